"""Dry speech for simulated scenes."""

from pathlib import Path

#: Synthetic speech: our own sentences, spoken by three public-domain Piper voices, at 16 kHz.
BUNDLED = Path(__file__).parent / "speech"

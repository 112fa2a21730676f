"""Speaks the bundled transcripts with three public-domain Piper voices.

    pip install piper-tts huggingface_hub soundfile scipy
    python scripts/make_speech.py

Piper samples its prosody, so each run gives slightly different audio.
"""

from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper import PiperVoice
from scipy.signal import resample_poly

FOLDER = Path(__file__).parent.parent / "torch_rtf" / "experiments" / "speech"
RATE = 16_000
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}


def load(model: str) -> PiperVoice:
    return PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", model + s) for s in ("", ".json"))
    )


def main() -> None:
    voices = {name: load(model) for name, model in VOICES.items()}
    for line in (FOLDER / "transcripts.tsv").read_text("utf-8").splitlines():
        name, sentence = line.split("\t")
        voice = voices[name.split("-")[0]]
        speech = np.concatenate([each.audio_float_array for each in voice.synthesize(sentence)])
        speech = resample_poly(speech, RATE, voice.config.sample_rate)
        soundfile.write(
            FOLDER / f"{name}.ogg", 0.05 * speech / speech.std(), RATE, compression_level=0.4
        )


if __name__ == "__main__":
    main()

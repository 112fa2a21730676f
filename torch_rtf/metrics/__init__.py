"""Scores of enhanced speech, of diarization and of transcripts."""

from torch_rtf.metrics.diarization import DiarizationErrors, diarization_errors
from torch_rtf.metrics.intelligibility import stoi
from torch_rtf.metrics.ratios import si_sdr, snr
from torch_rtf.metrics.reference_packages import pesq, sdr, stoi_by_pystoi
from torch_rtf.metrics.words import WordErrors, word_errors

__all__ = [
    "DiarizationErrors",
    "WordErrors",
    "diarization_errors",
    "pesq",
    "sdr",
    "si_sdr",
    "snr",
    "stoi",
    "stoi_by_pystoi",
    "word_errors",
]

"""Batched scores of enhanced speech, on any device."""

from torch_rtf.metrics.intelligibility import stoi, stoi_by_pystoi
from torch_rtf.metrics.ratios import si_sdr, snr

__all__ = ["si_sdr", "snr", "stoi", "stoi_by_pystoi"]

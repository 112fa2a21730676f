"""Polyphase resampling with the low-pass filter that STOI is defined on."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf.numerics import matmul

_REJECTION_DB = 60
# Outputs computed from one window of the input: enough for an efficient matrix product.
_OUTPUTS_PER_ROW = 64


def _filter_bank(up: int, down: int, like: Tensor) -> tuple[Tensor, int, int]:
    """An ``(input, output)`` matrix, the input's step from row to row, and its left margin.

    A Kaiser-windowed sinc whose transition band is a tenth of its cutoff.
    """
    cutoff = 0.5 / max(up, down)
    reach = math.ceil((_REJECTION_DB - 8) / (2.8714 * cutoff))
    times = torch.arange(-reach, reach + 1, dtype=torch.float64, device=like.device)
    window = torch.i0(0.1102 * (_REJECTION_DB - 8.7) * (1 - (times / reach).square()).sqrt())
    taps = window * torch.sinc(2 * cutoff * times)
    periods, margin = -(-_OUTPUTS_PER_ROW // up), reach // up
    inputs = torch.arange(-margin, periods * down + margin + 1, device=like.device)
    lags = torch.arange(periods * up, device=like.device) * down - inputs[:, None] * up
    bank = pad(taps * (up / taps.sum()), (1, 1))[lags.clamp(-reach - 1, reach + 1) + reach + 1]
    return bank.to(like.dtype), periods * down, margin


def resampled_length(samples: Tensor, from_rate: int, to_rate: int) -> Tensor:
    """A plain ``int`` works too."""
    return (samples * to_rate + from_rate - 1) // from_rate


def resample(waveform: Tensor, from_rate: int, to_rate: int) -> Tensor:
    """``(..., sample)`` at another rate, with no delay."""
    if from_rate == to_rate:
        return waveform
    common = math.gcd(from_rate, to_rate)
    bank, step, margin = _filter_bank(to_rate // common, from_rate // common, waveform)
    samples = waveform.shape[-1]
    rows = pad(waveform, (margin, len(bank))).unfold(-1, len(bank), step)
    length = (samples * to_rate + from_rate - 1) // from_rate
    return matmul(rows.contiguous(), bank).flatten(-2)[..., :length]

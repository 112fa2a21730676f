"""Scores that their reference packages compute, an item at a time on the CPU."""

import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torch_rtf.acoustics.resampling import resample
from torch_rtf.metrics.pairs import valid_samples

_DISTORTION_TAPS = 512


def _each(
    score: Callable[[np.ndarray, np.ndarray], float],
    estimate: Tensor,
    reference: Tensor,
    lengths: Tensor | None,
) -> Tensor:
    """NaN where the reference is silent, or either signal is not finite."""
    estimate, reference = valid_samples(lengths, estimate=estimate, reference=reference)
    batch, samples = estimate.shape[:-1], estimate.shape[-1]
    ends = (
        [samples] * batch.numel() if lengths is None else lengths.expand(batch).flatten().tolist()
    )
    pairs = torch.stack([estimate, reference], -2).reshape(-1, 2, samples).numpy(force=True)
    with warnings.catch_warnings(action="ignore"):
        scores = [
            float(score(*pair[:, :end])) if pair[1].any() and np.isfinite(pair).all() else math.nan
            for pair, end in zip(pairs, ends, strict=True)
        ]
    return estimate.new_tensor(scores).reshape(batch)


def stoi_by_pystoi(
    estimate: Tensor,
    *,
    reference: Tensor,
    sample_rate: int,
    extended: bool = False,
    lengths: Tensor | None = None,
) -> Tensor:
    """:func:`stoi` by pystoi, with the same arguments, and NaN in place of its placeholder."""
    import pystoi

    def score(own: np.ndarray, clean: np.ndarray) -> float:
        is_long = len(clean) > 0.3 * sample_rate
        value = pystoi.stoi(clean, own, sample_rate, extended) if is_long else math.nan
        return math.nan if value == 1e-5 else value

    return _each(score, estimate, reference, lengths)


def sdr(estimate: Tensor, *, reference: Tensor, lengths: Tensor | None = None) -> Tensor:
    """BSS Eval's SDR, which forgives a filter of 512 taps. Needs the ``scores`` extra.

    Args:
        estimate: ``(..., sample)``
        reference: ``(..., sample)``
        lengths: ``(...)``, the valid samples.

    Returns:
        ``(...)`` in dB, by fast_bss_eval; NaN where either signal is silent or under 512 samples.
    """
    from fast_bss_eval.numpy import sdr_loss

    def score(own: np.ndarray, clean: np.ndarray) -> float:
        if len(clean) < _DISTORTION_TAPS or not own.any():
            return math.nan
        pair = (each[None].astype(float) / np.abs(each).max() for each in (own, clean))
        try:
            return -sdr_loss(*pair, filter_length=_DISTORTION_TAPS, pairwise=True).item()
        except np.linalg.LinAlgError:
            return math.nan

    return _each(score, estimate, reference, lengths)


def pesq(
    estimate: Tensor, *, reference: Tensor, sample_rate: int, lengths: Tensor | None = None
) -> Tensor:
    """Perceptual evaluation of speech quality, by the pesq package. Needs the ``scores`` extra.

    Args:
        estimate: ``(..., sample)``
        reference: ``(..., sample)``
        sample_rate: In Hz. From 16 kHz up the score is wide-band, and below it narrow-band.
        lengths: ``(...)``, the valid samples.

    Returns:
        ``(...)``, from about 1 to 4.6; NaN where it finds no speech.
    """
    import pesq as package

    rate, band = (16_000, "wb") if sample_rate >= 16_000 else (8_000, "nb")

    def score(*pair: np.ndarray) -> float:
        own, clean = resample(torch.from_numpy(np.stack(pair)), sample_rate, rate).numpy()
        try:
            return package.pesq(rate, clean, own, band)
        except (package.PesqError, ValueError):
            return math.nan

    return _each(score, estimate, reference, lengths)

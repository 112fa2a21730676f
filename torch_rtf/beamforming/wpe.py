"""Dereverberation by weighted prediction error (Nakatani et al., 2010)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torch_rtf import kernels
from torch_rtf.beamforming.batching import conform
from torch_rtf.checks import batch_shape, check_integer
from torch_rtf.numerics import channel_power, load_diagonal, scale, unit_gain, zero_padding

#: In rounding errors. With less, an ill-conditioned bin of a small array can blow up.
LEAST_LOADING = 500
# Relative to a bin's mean power, so that near-silent frames cannot take over.
_POWER_FLOOR = 1e-5
# On the CPU, bins go through in bands that stay in cache.
_BAND_VALUES = 1 << 19


def stacked(frames: Tensor, taps: int) -> Tensor:
    """``(..., tap · channel, freq, time)``, as a view of ``(..., time, channel, freq)``."""
    channels, rows = frames.shape[-2], frames.contiguous().flatten(-3, -2)
    return rows.unfold(-2, taps * channels, channels).transpose(-3, -1)


def past_frames(specgram: Tensor, taps: int, delay: int) -> Tensor:
    """``(..., tap · channel, freq, time)``: each frame's predictors, as a view of one copy."""
    padded = pad(specgram.movedim(-1, -3), (0, 0, 0, 0, taps + delay - 1, 0))
    return stacked(padded, taps)[..., : specgram.shape[-1]]


def inverse_of(power: Tensor, lengths: Tensor | None = None) -> Tensor:
    """Each frame's weight, ``(..., freq, time)``; zero in silent bins."""
    frames = power.shape[-1] if lengths is None else lengths.clamp(min=1)[..., None, None]
    mean = power.sum(-1, keepdim=True) / frames
    gain, _ = unit_gain(mean)
    return gain / torch.maximum(power * gain, _POWER_FLOOR * mean * gain).masked_fill(gain == 0, 1)


def correlations(
    past: Tensor, present: Tensor, weights: Tensor, lengths: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Σ w x̃ x̃ᴴ, ``(..., freq, size, size)``, and Σ w x̃ xᴴ, ``(..., freq, size, channel)``."""
    weighted = scale(present.mT, weights.mT.unsqueeze(-3)).mT
    cross = kernels.correlate(past, weighted, lengths).movedim(-3, -1)
    return kernels.outer_sums(past, [weights], lengths)[0][0], cross


def prediction_filter(auto: Tensor, cross: Tensor, loading: float = 0.0) -> Tensor:
    """``(..., channel, freq, size)``: a beamformer over the past for each channel."""
    loaded = load_diagonal(auto, max(loading, LEAST_LOADING * torch.finfo(auto.dtype).eps))
    return kernels.hermitian_solve(loaded.matrices, scale(cross, loaded.gain)).movedim(-1, -3)


def folded(weights: Tensor, filters: Tensor, delay: int) -> Tensor:
    """``(beam, freq, channel)`` weights after WPE, as one filter over ``stacked`` frames."""
    past = -kernels.beamform(filters, weights.conj())
    skipped = weights.new_zeros(*weights.shape[:-1], (delay - 1) * weights.shape[-1])
    return torch.cat([past, skipped, weights], -1)


def dereverberate(
    specgram: Tensor,
    taps: int,
    delay: int,
    iterations: int,
    loading: float = 0.0,
    lengths: Tensor | None = None,
    *,
    every: int = 1,
) -> tuple[Tensor, Tensor]:
    """Every so many frames without their reverberation, and the filter that was fitted to those."""

    def fitted(band: Tensor) -> tuple[Tensor, Tensor]:
        past = past_frames(band, taps, delay)[..., ::every]
        estimate = present = band[..., ::every]
        for _ in range(iterations):
            weights = inverse_of(channel_power(estimate), lengths)
            filters = prediction_filter(*correlations(past, present, weights, lengths), loading)
            estimate = present - kernels.beamform(past, filters, lengths, layout_of=present)
        return estimate, filters

    if torch.compiler.is_compiling() or not specgram.is_cpu or specgram.numel() <= _BAND_VALUES:
        return fitted(specgram)
    bins = specgram.shape[-2]
    width = 32 * max(1, _BAND_VALUES * bins // specgram.numel() // 32)
    bands = specgram.tensor_split(list(range(width, bins - 1, width)), -2)
    estimates, filters = zip(*map(fitted, bands), strict=True)
    return torch.cat([each.mT for each in estimates], -1).mT, torch.cat(filters, -2)


def wpe(
    specgram: Tensor,
    *,
    taps: int = 10,
    delay: int = 3,
    iterations: int = 3,
    loading: float = 0.0,
    lengths: Tensor | None = None,
) -> Tensor:
    """Subtracts from ``(..., channel, freq, time)`` what earlier frames predict of it.

    y = x - Gᴴ x̃, where x̃ stacks the earlier frames, G = (Σₜ x̃ x̃ᴴ / λ)⁻¹ Σₜ x̃ xᴴ / λ, and λ is
    the power of the last round's y.

    Args:
        specgram: ``(..., channel, freq, time)``
        taps: Earlier frames in each prediction.
        delay: How far back the latest of them lies. Earlier reflections are kept.
        iterations: Rounds of estimating the speech's power and then the filter.
        loading: Added to the predictors' covariance, relative to its mean diagonal. At least
            500 rounding errors are added: 6e-5 in complex64.
        lengths: ``(...)``, the valid frames. The output is zero after them.

    Returns:
        ``(..., channel, freq, time)``
    """
    batch = batch_shape(specgram=specgram, lengths=lengths)
    if lengths is not None:
        lengths = conform(lengths.to(specgram.device), batch, torch.int64)
    specgram = zero_padding(conform(specgram, batch, specgram.dtype), lengths)
    taps, delay = check_integer("taps", taps, 1, 100), check_integer("delay", delay, 1, 100)
    iterations = check_integer("iterations", iterations, 1)
    return dereverberate(specgram, taps, delay, iterations, loading, lengths)[0]


class WPE(nn.Module):
    """:func:`wpe` as a layer: removes the late reverberation, which earlier frames predict.

    Args:
        taps: Earlier frames in each prediction.
        delay: How far back the latest of them lies. Earlier reflections are kept.
        iterations: Rounds of estimating the speech's power and then the filter.
    """

    def __init__(self, taps: int = 10, delay: int = 3, *, iterations: int = 3) -> None:
        super().__init__()
        self.taps = check_integer("taps", taps, 1, 100)
        self.delay = check_integer("delay", delay, 1, 100)
        self.iterations = check_integer("iterations", iterations, 1)

    def forward(self, specgram: Tensor, *, lengths: Tensor | None = None) -> Tensor:
        """Dereverberate.

        Args:
            specgram: ``(..., channel, freq, time)``
            lengths: ``(...)``, the valid frames. The output is zero after them.

        Returns:
            ``(..., channel, freq, time)``
        """
        return wpe(
            specgram, taps=self.taps, delay=self.delay, iterations=self.iterations, lengths=lengths
        )

    def extra_repr(self) -> str:
        return f"taps={self.taps}, delay={self.delay}, iterations={self.iterations}"

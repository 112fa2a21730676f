"""Looking around an array: what a beam lets through, and where each frame's sound comes from."""

import torch
from torch import Tensor

from torch_rtf.beamforming.masks import check_mask
from torch_rtf.checks import batch_shape, check_tensor
from torch_rtf.numerics import (
    is_negligible,
    matmul,
    negligible_weight,
    real_dtype,
    scale,
    zero_padding,
)


def _shared(steering: Tensor, axes: int) -> Tensor:
    """One array's vectors, with no batch axes, serve a batch with so many."""
    check_tensor("steering", steering)
    return steering[(None,) * axes] if steering.ndim == 3 else steering


def _power(values: Tensor) -> Tensor:
    return values.real.square() + values.imag.square()


def _divided(values: Tensor, power: Tensor) -> Tensor:
    """By the root of a power, or zero where that is negligible."""
    is_silent = is_negligible(power)
    return scale(values, power.masked_fill(is_silent, 1).rsqrt().masked_fill(is_silent, 0))


def beam_pattern(beamform_weights: Tensor, steering: Tensor) -> Tensor:
    """A beamformer's gain towards each direction: √C |wᴴa| / ‖a‖ for C microphones.

    It is 1 where a wave comes out as loud as the microphones hear it, so 20 log₁₀ gives decibels.

    Args:
        beamform_weights: ``(..., freq, channel)``
        steering: ``(direction, freq, channel)`` of any scale, from :func:`steering_vectors` or
            measured. It may have the batch axes too.

    Returns:
        ``(..., direction, freq)``, real.
    """
    check_tensor("beamform_weights", beamform_weights)
    steering = _shared(steering, beamform_weights.ndim - 2)
    batch_shape(beamform_weights=beamform_weights, steering=steering)
    waves = _divided(steering, _power(steering).mean(-1)).to(beamform_weights.dtype)
    return (beamform_weights.unsqueeze(-3).conj() * waves).sum(-1).abs()


def _cross_terms(phases: Tensor, lag: int) -> Tensor:
    """``(..., freq, channel)`` to ``(..., freq, pair, 2)``, for microphones ``lag`` apart."""
    return torch.view_as_real(phases[..., lag:] * phases[..., :-lag].conj())


def directions(
    specgram: Tensor, steering: Tensor, mask: Tensor | None = None, *, lengths: Tensor | None = None
) -> Tensor:
    """A spatial spectrum for each frame: the steered response power with the phase transform.

    SRP-PHAT is Σ m |aᴴz|² / (C² Σ m) over the bins, where z and a are a frame and a steering
    vector with every entry scaled to size 1, m is the mask, and there are C microphones.

    Args:
        specgram: ``(..., channel, freq, time)``
        steering: ``(direction, freq, channel)`` at the same frequencies, from
            :func:`steering_vectors` or measured. It may have the batch axes too.
        mask: ``(..., freq, time)``, not negative: how much each bin counts, as for one speaker or
            one band. The default counts all alike.
        lengths: ``(...)``, the valid frames. The output is zero after them.

    Returns:
        ``(..., direction, time)``: 1 where every bin comes from that direction, about 1 / C for
        uncorrelated noise, and 0 in silence.
    """
    check_tensor("specgram", specgram)
    steering = _shared(steering, specgram.ndim - 3).to(specgram.dtype)
    batch = batch_shape(
        specgram=specgram,
        steering=steering,
        mask=mask,
        lengths=lengths,
        optional=("mask", "lengths"),
    )
    channels, bins, frames = specgram.shape[-3:]
    if mask is None:
        mask = specgram.new_ones((), dtype=real_dtype(specgram)).expand(*batch, bins, frames)
    else:
        check_mask("mask", mask, lengths)
    weights = zero_padding(mask.to(real_dtype(specgram)), lengths).mT
    total = weights.sum(-1, keepdim=True)
    weights = weights / total.masked_fill(total < negligible_weight(total.dtype), torch.inf)
    heard = zero_padding(specgram, lengths).transpose(-3, -1)
    heard, waves = (_divided(each, _power(each)) for each in (heard, steering))

    def matched(terms: Tensor, expected: Tensor) -> Tensor:
        return matmul(expected.flatten(-3), (terms * weights[..., None, None]).flatten(-3).mT)

    # Pair by pair, the sum over bins is a product of matrices, and no direction's beam is stored.
    power = matched(_power(heard).unsqueeze(-1), _power(waves).unsqueeze(-1))
    for lag in range(1, channels):
        power = power + 2 * matched(_cross_terms(heard, lag), _cross_terms(waves, lag))
    return (power / channels**2).clamp(min=0)

"""Mixture EM with weights that change from frame to frame and are shared by all bins."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from torch_rtf.beamforming.batching import conform
from torch_rtf.checks import batch_shape, check_flag, check_integer
from torch_rtf.mixture import densities
from torch_rtf.mixture.densities import Components, Directions
from torch_rtf.mixture.dictionary import SpatialDictionary
from torch_rtf.numerics import matmul, zero_padding

# Both keep products clear of subnormal numbers, which are slow, and of zero.
_LEAST_LOG_RATIO, _LEAST_WEIGHT = -50, 1e-10
# With fewer frames, reading the entries again for each stretch would cost more than it saves.
_VALUES_AT_ONCE, _LEAST_FRAMES = 1 << 21, 64


class Mixture(NamedTuple):
    weights: Tensor  #: ``(..., entry, time)``, summing to 1 in each frame
    posteriors: Tensor  #: ``(..., entry, freq, time)``
    log_likelihood: Tensor  #: ``(...)``, summed over the bins and frames that are not silent


class _Likelihoods:
    """Densities as ``(..., time, entry, freq)``, over each bin's largest."""

    def __init__(self, log_density: Tensor) -> None:
        by_frame = log_density.movedim(-1, -3)
        self.peaks = by_frame.detach().amax(-2, keepdim=True)
        self.ratios = (by_frame - self.peaks).clamp(min=_LEAST_LOG_RATIO).exp()

    def evidence(self, weights: Tensor) -> Tensor:
        """``(..., time, 1, freq)``, for ``(..., time, entry)`` weights."""
        return matmul(weights.unsqueeze(-2), self.ratios)

    def reweigh(self, weights: Tensor, shares: Tensor, activity: Tensor | float) -> Tensor:
        """One EM step. ``shares`` is each bin's part in its frame."""
        pull = matmul(shares / self.evidence(weights), self.ratios.mT).squeeze(-2)
        weights = (weights * pull + _LEAST_WEIGHT) * activity
        return weights / weights.sum(-1, keepdim=True)

    def posteriors(self, weights: Tensor) -> Tensor:
        return (self.ratios * weights.unsqueeze(-1) / self.evidence(weights)).movedim(-3, -1)


def _iterate(
    z: Directions,
    components: Components,
    iterations: int,
    adapt: bool,
    importance: Tensor,
    activity: Tensor | None,
) -> tuple[Tensor, _Likelihoods, Tensor]:
    log_density, forms = densities.evaluate(components, z)
    likelihoods = _Likelihoods(log_density)
    shares = (importance / importance.sum(-2, keepdim=True).clamp(min=1e-20)).mT.unsqueeze(-2)
    guide = 1.0 if activity is None else activity.mT.to(forms.dtype)
    weights = torch.ones_like(likelihoods.ratios[..., 0]) * guide
    weights = weights / weights.sum(-1, keepdim=True)
    for _ in range(iterations):
        posteriors = likelihoods.posteriors(weights) if adapt else None
        weights = likelihoods.reweigh(weights, shares, guide)
        if posteriors is not None:
            components = densities.maximise(z, posteriors, forms, components.density)
            log_density, forms = densities.evaluate(components, z)
            likelihoods = _Likelihoods(log_density)
    return weights, likelihoods, forms


def frame_weights(
    z: Directions, components: Components, iterations: int, importance: Tensor
) -> Tensor:
    """``(..., time, entry)`` over fixed components, with ``(..., freq, time)`` bin weights."""
    return _iterate(z, components, iterations, False, importance, None)[0]


def fit_mixture(
    z: Directions,
    components: Components,
    iterations: int,
    *,
    adapt: bool,
    activity: Tensor | None = None,
) -> tuple[Mixture, Tensor]:
    """The mixture and its quadratic forms, guided by ``(..., entry, time)`` activity."""
    is_heard = (~z.is_silent).to(components.offsets.dtype)
    weights, likelihoods, forms = _iterate(z, components, iterations, adapt, is_heard, activity)
    by_bin = (likelihoods.evidence(weights).log() + likelihoods.peaks).squeeze(-2).mT
    return Mixture(
        weights.mT, likelihoods.posteriors(weights), (by_bin * is_heard).sum((-2, -1))
    ), forms


def _stretches(specgram: Tensor, entries: int) -> Sequence[Tensor]:
    """Along time, so that on the CPU the densities of each stay in cache."""
    if torch.compiler.is_compiling() or not specgram.is_cpu:
        return [specgram]
    per_frame = max(1, entries * specgram.shape[:-3].numel() * specgram.shape[-2])
    return specgram.split(max(_LEAST_FRAMES, _VALUES_AT_ONCE // per_frame), -1)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    """The inverse of :func:`_stretches`, with time outside frequency in memory."""
    return parts[0] if len(parts) == 1 else torch.cat([each.mT for each in parts], -2).mT


class WatsonMixtureEM(nn.Module):
    """Each frame's weights over a spatial dictionary of either density (Ito et al., 2017).

    Args:
        dictionary: The components. Entry 0 is the noise.
        iterations: EM steps. With fixed components the likelihood is concave in the weights.
        adapt: Whether to re-estimate each item's components too, starting from the dictionary's.
    """

    def __init__(
        self, dictionary: SpatialDictionary, *, iterations: int = 10, adapt: bool = False
    ) -> None:
        super().__init__()
        self.dictionary, self.adapt = dictionary, check_flag("adapt", adapt)
        self.iterations = check_integer("iterations", iterations, 1)

    def forward(self, specgram: Tensor, *, lengths: Tensor | None = None) -> Mixture:
        """``specgram`` is ``(..., channel, freq, time)``. Results are zero after ``lengths``."""
        batch = batch_shape(specgram=specgram, lengths=lengths)
        components = self.dictionary.components_for(specgram)
        if lengths is not None:
            lengths = conform(lengths.to(specgram.device), batch, torch.int64)
        specgram = zero_padding(conform(specgram, batch, specgram.dtype), lengths)
        # With fixed components, no frame depends on another.
        entries = len(self.dictionary.roots)
        parts = [specgram] if self.adapt else _stretches(specgram, entries)
        fits = (
            fit_mixture(
                densities.directions_of(each), components, self.iterations, adapt=self.adapt
            )[0]
            for each in parts
        )
        weights, posteriors, totals = zip(*fits, strict=True)
        return Mixture(
            zero_padding(_joined(weights), lengths),
            zero_padding(_joined(posteriors), lengths),
            torch.stack(totals).sum(0),
        )

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}, adapt={self.adapt}"

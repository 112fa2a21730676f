"""A spatial mixture learned from the recording alone: blind, started from masks, or guided."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from torch_rtf.beamforming.batching import conform
from torch_rtf.beamforming.masks import check_mask
from torch_rtf.checks import batch_shape, check_choice, check_integer, check_number
from torch_rtf.mixture import blind, densities
from torch_rtf.mixture.steps import Steps
from torch_rtf.numerics import load_diagonal, real_dtype, zero_padding

MOST_SOURCES = 64


class SpatialMixture(NamedTuple):
    """What :class:`SpatialMixtureEM` fitted."""

    #: ``(..., source, time)``, or ``(..., source, freq)`` for ``weights="bin"``; they sum to 1
    weights: Tensor
    posteriors: Tensor  #: ``(..., source, freq, time)``: masks that sum to 1
    log_likelihood: Tensor  #: ``(...)``, summed over the bins and frames that are not silent
    #: ``(..., source, freq, channel, channel)``: the cACG's B with a mean diagonal near 1, or the
    #: Watson's κ a aᴴ, whose trace is the concentration
    parameters: Tensor


class SpatialMixtureEM(nn.Module):
    """Clusters the time-frequency bins by their direction z = x / |x|, with no dictionary.

    Each source has one density in each frequency bin. The complex angular central Gaussian (cACG)
    is p(z) ∝ (zᴴ B⁻¹ z)^(-channels) / det B, and the complex Watson is p(z) ∝ exp(κ |aᴴz|²).

    Args:
        sources: Classes, with the noise if it is to have one. They may outnumber the microphones.
        density: ``"cacg"`` or ``"watson"``. The cACG also models reverberation and diffuse noise.
        iterations: EM steps after the start.
        weights: ``"frame"`` gives each frame mixture weights that all bins share, which ties a
            source's bins together. ``"bin"`` gives each bin weights that all frames share.
        loading: Added to the diagonal of the cACG's B, relative to its mean.
    """

    def __init__(
        self,
        sources: int,
        *,
        density: str = "cacg",
        iterations: int = 20,
        weights: str = "frame",
        loading: float = densities.LOADING,
    ) -> None:
        super().__init__()
        self.sources = check_integer("sources", sources, 1, MOST_SOURCES)
        self.density = check_choice("density", density, densities.DENSITIES)
        self.iterations = check_integer("iterations", iterations, 0)
        self.weights = check_choice("weights", weights, ("frame", "bin"))
        self.loading = check_number("loading", loading, 0)

    def forward(
        self,
        specgram: Tensor,
        *,
        init: Tensor | None = None,
        activity: Tensor | None = None,
        lengths: Tensor | None = None,
    ) -> SpatialMixture:
        """Fit each item's mixture.

        With neither ``init`` nor ``activity`` the fit is blind: each class is one source in all
        bins, but their order is arbitrary. Nothing is random.

        Args:
            specgram: ``(..., channel, freq, time)``
            init: ``(..., source, freq, time)``, masks that stand for the first posteriors. They
                are not negative, and need not sum to 1.
            activity: ``(..., source, time)``, boolean or from 0 to 1. It multiplies the weights at
                every step, and is the start unless ``init`` is given. Frames in which no class is
                active are left out like padding, so keep a class for the noise active throughout.
            lengths: ``(...)``, the valid frames. Posteriors and frames' weights are zero after.

        Returns:
            The weights, the posteriors ``(..., source, freq, time)``, the log-likelihood and the
            densities' parameters.
        """
        batch = self._batch_shape(specgram=specgram, init=init, activity=activity, lengths=lengths)
        real, is_guided = real_dtype(specgram), activity is not None
        specgram = conform(specgram, batch, specgram.dtype)
        if activity is None:
            activity = specgram.new_ones(*batch, self.sources, specgram.shape[-1], dtype=real)
        if lengths is not None:
            lengths = conform(lengths.to(specgram.device), batch, torch.int64)
        activity = zero_padding(conform(activity, batch, real), lengths)
        if is_guided:
            check_mask("activity", activity)
        is_used = (activity != 0).any(-2, keepdim=True)

        def used(frames: Tensor) -> Tensor:
            is_whole = lengths is None and not is_guided
            return frames if is_whole else frames.mT.where(is_used.unsqueeze(-1), 0).mT

        z, activity = densities.directions_of(used(specgram)), activity.where(is_used, 1)
        em = Steps(z, activity, self.density, self.weights, self.loading)
        if init is not None:
            masks = used(conform(init, batch, real))
            check_mask("init", masks)
            masks = masks * activity.unsqueeze(-2) if is_guided else masks
        else:
            masks = activity.unsqueeze(-2) if is_guided else blind.first_masks(z, self.sources)
        model, statistics = em.fit(masks, self.iterations)

        posteriors, log_likelihood = em.posteriors(model)
        parameters = model.components.matrices
        if self.density == "cacg":
            parameters = load_diagonal(statistics.scatter, self.loading).matrices
        weights = model.weights * is_used if em.is_by_frame else model.weights
        return SpatialMixture(weights, used(posteriors), log_likelihood, parameters)

    def _batch_shape(self, **arguments: Tensor | None) -> tuple[int, ...]:
        batch = batch_shape(**arguments, optional=("init", "activity", "lengths"))
        for name, axis in ("init", -3), ("activity", -2):
            if (given := arguments[name]) is not None and given.shape[axis] != self.sources:
                raise ValueError(
                    f"{name} has {given.shape[axis]} sources, but the mixture has {self.sources}. "
                    "Give one for each class, including the noise."
                )
        return batch

    def extra_repr(self) -> str:
        return (
            f"{self.sources}, density={self.density!r}, iterations={self.iterations}, "
            f"weights={self.weights!r}"
        )

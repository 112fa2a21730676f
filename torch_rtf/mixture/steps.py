"""The E-step and the M-step of every mixture whose components are learned."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.covariance import weighted_mean
from torch_rtf.kernels.cacg import LEAST_LOG_RATIO, weigh
from torch_rtf.mixture import densities
from torch_rtf.mixture.densities import Components, Directions
from torch_rtf.mixture.redundancy import is_redundant
from torch_rtf.numerics import negligible_weight, scale

#: Keeps products clear of subnormal numbers, which are slow, and of zero.
LEAST_WEIGHT = 1e-10
# EM multiplies weights, so one that started at zero would return late and with a huge gradient.
_LEAST_FIRST_WEIGHT = 1e-3


class Model(NamedTuple):
    components: Components
    weights: Tensor  #: ``(..., source, time)`` or ``(..., source, freq)``


class Statistics(NamedTuple):
    """All that the M-step needs of the posteriors."""

    scatter: Tensor  #: ``(..., source, freq, channel, channel)``, a weighted mean of z zᴴ
    by_frame: Tensor  #: ``(..., source, time)``, the posteriors summed over the bins
    by_bin: Tensor  #: ``(..., source, freq)``, and over the frames


def normalised(counts: Tensor) -> Tensor:
    """``(..., source, step)`` over its sum over the sources, or zero where that is."""
    total = counts.sum(-2, keepdim=True)
    return counts / total.masked_fill(total < negligible_weight(total.dtype), torch.inf)


class Steps:
    """EM over one batch of directions.

    Args:
        activity: ``(..., source, time)``, which multiplies the weights. No frame is all zero.
        weights: ``"frame"`` or ``"bin"``, whichever has weights of its own.
    """

    def __init__(
        self,
        z: Directions,
        activity: Tensor,
        density: str,
        weights: str = "frame",
        loading: float = densities.LOADING,
    ) -> None:
        self.z, self.activity, self.density, self.loading = z, activity, density, loading
        self.is_by_frame = weights == "frame"
        self._ones = activity.new_ones(*activity.shape[:-1], z.vectors.shape[-2])
        self._ranks = activity.new_full(activity.shape[:-2], z.vectors.shape[-3])

    def _priors(self, model: Model) -> tuple[Tensor, Tensor]:
        return (model.weights, self._ones) if self.is_by_frame else (self.activity, model.weights)

    def _cacg_arguments(self, model: Model) -> tuple[Tensor, ...]:
        """The matrices take up the offsets, apart from what ``_common_offset`` gives."""
        matrices, offsets, _ = model.components
        offsets = offsets - self._common_offset(model)
        matrices = matrices.expand(*self._ones.shape, *matrices.shape[-2:])
        matrices = scale(matrices, (offsets / -self._ranks[..., None, None]).exp())
        return self.z.vectors, matrices, *self._priors(model), self._ranks

    def _common_offset(self, model: Model) -> Tensor:
        return model.components.offsets.detach().amin(-2, keepdim=True)

    def expect(self, model: Model) -> tuple[Tensor, Tensor]:
        """The posteriors, and the log density of each bin and frame."""
        if self.density == "cacg":
            posteriors, evidence, least = kernels.cacg.posteriors(*self._cacg_arguments(model))
            peaks = self._common_offset(model).mT - least.log() * self._ranks[..., None, None]
        else:
            log_density = densities.evaluate(model.components, self.z)[0]
            peaks = log_density.detach().amax(-3)
            ratios = (log_density - peaks.unsqueeze(-3)).clamp(min=LEAST_LOG_RATIO).exp()
            posteriors, evidence = weigh(ratios, *self._priors(model))
        return posteriors, evidence.log() + peaks

    def posteriors(self, model: Model) -> tuple[Tensor, Tensor]:
        """``(..., source, freq, time)``, and the log-likelihood of all that is not silent."""
        posteriors, log_density = self.expect(model)
        return posteriors, log_density.masked_fill_(self.z.is_silent, 0).sum((-2, -1))

    def statistics_of(self, masks: Tensor) -> Statistics:
        """Of ``(..., source, freq, time)`` masks that stand for the posteriors."""
        is_heard = (~self.z.is_silent).to(self.activity.dtype)
        masks = (is_heard.mT.unsqueeze(-3) * masks.mT).mT
        (sums,), (by_bin,) = kernels.outer_sums(self.z.vectors, [masks])
        return Statistics(weighted_mean(sums, by_bin), masks.sum(-2), by_bin)

    def statistics(self, model: Model) -> Statistics:
        """The E-step."""
        if self.density == "watson":
            return self.statistics_of(self.expect(model)[0])
        sums, by_frame, by_bin = kernels.cacg.statistics(*self._cacg_arguments(model))
        return Statistics(weighted_mean(sums, by_bin), by_frame, by_bin)

    def maximise(self, statistics: Statistics, least_weight: float = LEAST_WEIGHT) -> Model:
        """The M-step. For the cACG it is one step of a fixed-point iteration."""
        counts = statistics.by_frame if self.is_by_frame else statistics.by_bin
        weights = normalised(counts).clamp(min=least_weight)
        if self.is_by_frame:
            weights = weights * self.activity
        components = densities.fitted(statistics.scatter, self.density, self.loading)
        return Model(components, weights / weights.sum(-2, keepdim=True))

    def fit(self, masks: Tensor, iterations: int) -> tuple[Model, Statistics]:
        """An M-step from masks, and then whole steps.

        Dead and duplicated microphones do not count in the cACG's exponent, where they would make
        the posteriors too sure.
        """
        statistics = self.statistics_of(masks)
        is_useful = ~is_redundant(statistics.scatter.sum(-4))
        self._ranks = is_useful.sum(-1).to(self._ranks.dtype)
        model = self.maximise(statistics, _LEAST_FIRST_WEIGHT)
        for _ in range(iterations):
            statistics = self.statistics(model)
            model = self.maximise(statistics)
        return model, statistics

"""The enhancer's MVDR filters, each towards its item's own reference microphone.

Covariances here are ``(item, node, freq, channel, channel)``: a node is a moment with a filter of
its own. The noise has one node.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, one_hot

from torch_rtf import kernels
from torch_rtf.beamforming.mvdr import mvdr_weights_rtf
from torch_rtf.manifold.rtf_manifold import RTFManifold
from torch_rtf.numerics import DEFAULT_LOADING, scale

# What the beam removes is put back as far as it is this many times stronger than its noise.
_NOISE_MARGIN = 5
_BINS_SMOOTHED = 17
# In a bin without speech, GEVD finds the noise and MVDR would pass it. So a beam is turned down,
# at most this far, where its speech is weaker than its noise.
_LEAST_GAIN = 0.1


def beam_power(weights: Tensor, psd: Tensor) -> Tensor:
    """wᴴΦw, ``(item, node, freq)``. Either argument may have one node for all."""
    if psd.shape[1] == 1:
        as_frames, matrices = weights.transpose(1, 3), psd[:, 0]
    else:
        as_frames, matrices = weights.expand(psd.shape[:-1]).mT.unsqueeze(-1), psd
    offsets = matrices.real.new_zeros(matrices.shape[:-2])
    (power,) = kernels.quadratic_forms(as_frames, [matrices], [offsets])
    return power.mT if psd.shape[1] == 1 else power[..., 0]


class Filters:
    """Designs filters against one noise covariance. ``reference`` is ``(item,)``."""

    def __init__(self, psd_n: Tensor, reference: Tensor, manifold: RTFManifold | None) -> None:
        self.psd_n, self.manifold = psd_n, manifold
        self._unit = one_hot(reference, psd_n.shape[-1]).to(psd_n.dtype)[:, None, None]

    def solve(self, psd_x: Tensor, bins: slice = slice(None)) -> kernels.Eigenpair:
        psd_n = self.psd_n[:, :, bins].expand_as(psd_x)
        return kernels.principal_eigenpair(psd_x, psd_n, DEFAULT_LOADING)

    def _steered(
        self, manifold: RTFManifold, psd_x: Tensor, pair: kernels.Eigenpair
    ) -> tuple[Tensor, Tensor]:
        """An eigenvector and a steering vector. Bins above the manifold's range keep GEVD's."""
        psd_n, known = self.psd_n.expand_as(psd_x), len(manifold.scatter)
        found = manifold.match_lowest_bins(psd_x[:, :, :known], psd_n[:, :, :known])
        steering = torch.cat([found.steering, pair.steering[:, :, known:]], 2)
        return mvdr_weights_rtf(steering, psd_n), steering

    def beams(self, psd_x: Tensor, bins: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """``(item, node, freq, channel)`` weights, and the power that they remove.

        A manifold needs all bins at once.
        """
        pair = self.solve(psd_x, bins)
        vector, steering = (
            self._steered(self.manifold, psd_x, pair)
            if self.manifold
            else (pair.vector, pair.steering)
        )
        is_empty, pivot = pair.value == 0, (steering * self._unit).sum(-1, keepdim=True)
        weights = torch.where(is_empty[..., None], self._unit, vector * pivot.conj())
        presence = (pair.value * pair.gain - 1).clamp(_LEAST_GAIN, 1).masked_fill(is_empty, 1)
        return scale(weights, presence), beam_power(self._unit - weights, psd_x)

    def spare_clean_speech(self, weights: Tensor, removed: Tensor) -> Tensor:
        """Lean towards the reference microphone in bins where the beam removes mostly speech.

        Where there is next to no noise, its covariance holds the talker's own reverberation, and
        MVDR would cancel that. The blend still passes the RTF undistorted.
        """
        difference = self._unit - weights
        powers = torch.stack([beam_power(difference, self.psd_n).sum(1), removed.sum(1)], 1)
        noise, total = avg_pool1d(powers, _BINS_SMOOTHED, 1, _BINS_SMOOTHED // 2).unbind(1)
        share = (1 - _NOISE_MARGIN * noise / total.masked_fill(total <= 0, 1)).clamp(0, 1)
        return weights + difference * share[:, None, :, None]

    def design(self, psd_x: Tensor) -> Tensor:
        return self.spare_clean_speech(*self.beams(psd_x))

"""The separation of Ito et al., a block at a time."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.gevd import rtf_gevd
from torch_rtf.beamforming.mvdr import mvdr_weights_rtf
from torch_rtf.mixture import densities
from torch_rtf.mixture.dictionary import SpatialDictionary
from torch_rtf.mixture.em import fit_weights
from torch_rtf.recordings.state import State, accumulate
from torch_rtf.separation.beams import with_noise

_EM_STEPS = 10


class PaperChain:
    """Masks from the fixed dictionary, GEVD against everything else, and MVDR."""

    def __init__(
        self,
        dictionary: SpatialDictionary,
        sample_rate: int,
        n_fft: int,
        zones: Callable[[list[int]], np.ndarray],
    ) -> None:
        """``zones`` gives each seat's ``(position, seat)`` share of the dictionary's positions."""
        self._zones = zones
        factors = dictionary.factors_at(sample_rate, n_fft, slice(None))
        self._components = dictionary.components_of(factors)

    def __call__(
        self, block: Tensor, active: np.ndarray, seats: list[int], reference: int, state: State
    ) -> Tensor:
        talking = np.flatnonzero(active.any(0)).tolist()
        total = kernels.outer_sums(block, [torch.ones_like(block[0].real)])[0][0][None]
        everything = accumulate(state, "power", [0], total, total.real.new_tensor([len(active)]))[0]
        output = block.new_zeros(len(seats), *block.shape[1:])
        if not talking:
            return output
        known = self._components.offsets.shape[1]
        z = densities.directions_of(block[:, :known])
        mixture = fit_weights(z, self._components, _EM_STEPS)[0]
        posteriors = torch.cat(
            [mixture.posteriors, mixture.weights[:, None].expand(-1, block.shape[1] - known, -1)], 1
        )
        zones = torch.from_numpy(self._zones(seats)[:, talking]).to(posteriors)
        gates = with_noise(active[:, talking], block)[1:]
        masks = torch.einsum("ks,kft->sft", zones, posteriors[1:]) * gates[:, None]
        (own, rest), _ = kernels.outer_sums(block, [masks, 1 - masks])
        classes, frames = [each + 1 for each in talking], gates.sum(-1).float()
        own = torch.stack(accumulate(state, "power", classes, own, frames))
        rest = torch.stack(accumulate(state, "rest", classes, rest, frames))
        # A trace of the whole meeting keeps a newcomer's first few frames from being singular.
        rest = rest + 1e-3 * everything
        weights = mvdr_weights_rtf(rtf_gevd(own, rest, reference), rest, reference)
        output[talking] = kernels.beamform(block, weights) * gates[:, None]
        return output

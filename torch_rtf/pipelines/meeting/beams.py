"""One beam for each speaker, against the noise and whoever else is speaking."""

import numpy as np
import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.souden import mvdr_weights_souden
from torch_rtf.beamforming.wiener import wiener_weights
from torch_rtf.kernels.loading import scale

#: Weighted prediction error. More taps or a shorter delay were worse than none.
TAPS, DELAY = 5, 4
_MASK_FLOOR = 0.6
_LOADING = 1e-4


def speaker_beams(
    specgram: Tensor,
    psds: Tensor,
    masks: Tensor,
    active: np.ndarray,
    reference: int,
    wiener_share: float,
) -> Tensor:
    """``(speaker, freq, time)``, zero where ``(time, speaker)`` ``active`` is false.

    ``psds`` and ``masks`` have the noise first and then the speakers. Each set of speakers who talk
    together gets filters of its own: Souden's MVDR, moved by ``wiener_share`` towards the Wiener
    filter, which removes more but costs words.
    """
    beams = specgram.new_zeros(active.shape[1], len(active), specgram.shape[1])
    starts = [0, *np.flatnonzero((active[1:] != active[:-1]).any(1)) + 1]
    filters: dict[bytes, Tensor] = {}
    for start, stop in zip(starts, [*starts[1:], len(active)], strict=True):
        talking, key = np.flatnonzero(active[start]).tolist(), active[start].tobytes()
        if not talking:
            continue
        own = [each + 1 for each in talking]
        if key not in filters:
            others = torch.stack([psds[[0, *(o for o in own if o != s)]].sum(0) for s in own])
            souden, wiener = (
                design(psds[own], others, reference, loading=_LOADING)
                for design in (mvdr_weights_souden, wiener_weights)
            )
            filters[key] = torch.lerp(souden, wiener, wiener_share)
        beam = kernels.beamform(specgram[..., start:stop], filters[key]).mT
        beams[talking, start:stop] = scale(
            beam, masks[own, :, start:stop].mT.clamp(min=_MASK_FLOOR)
        )
    return beams.mT


def with_noise(active: np.ndarray, like: Tensor) -> Tensor:
    """``(1 + speaker, time)``: which classes each frame may hold. The noise is always there."""
    return torch.from_numpy(np.pad(active.T, ((1, 0), (0, 0)), constant_values=True)).to(
        like.device
    )

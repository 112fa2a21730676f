"""How far a frame has a pitch, which tells a voice from a clatter."""

import numpy as np
import torch
from torch import Tensor

from torch_rtf.numerics import matmul

_PITCH_HZ, _PITCHES = (75, 400), 150
# Higher harmonics smear when the pitch glides.
_HIGHEST_HZ = 1100
# The spectrum's envelope is its mean within this distance.
_ENVELOPE_HZ = 115
# Noise correlates with its best comb at about the first value, and a clear vowel at the second.
_UNVOICED, _VOICED = 0.3, 0.45
# A ripple this shallow, in nepers, is the noise floor's own.
_FLAT = 0.02


class Voicing:
    """Correlates the ripple of a log spectrum, whose bins lie at ``hertz``, with harmonic combs."""

    def __init__(self, hertz: Tensor) -> None:
        hertz = hertz[hertz < _HIGHEST_HZ]
        near = ((hertz[:, None] - hertz).abs() <= _ENVELOPE_HZ).to(hertz)
        self._ripple = torch.eye(len(hertz)).to(hertz) - near / near.sum(0)
        pitches = hertz.new_tensor(np.geomspace(*_PITCH_HZ, _PITCHES))
        self._combs = (2 * torch.pi * hertz[:, None] / pitches).cos() / len(hertz)

    def __call__(self, over_noise: Tensor) -> Tensor:
        """``(time, freq)`` power ratios to ``(time, 1)`` from 0 to 1."""
        ripple = matmul(over_noise[:, : len(self._ripple)].log1p(), self._ripple)
        depth = ripple.square().mean(1, keepdim=True).sqrt()
        likeness = matmul(ripple, self._combs).amax(1, keepdim=True) / (depth + _FLAT)
        return ((likeness - _UNVOICED) / (_VOICED - _UNVOICED)).nan_to_num(0).clamp(0, 1)

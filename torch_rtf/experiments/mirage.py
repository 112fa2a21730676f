"""The geometry of Sofer et al.'s experiment on the MIRaGe database, for simulating it."""

import torch
from torch import Tensor

GRID_SHAPE = (24, 19, 9)
_GRID_STEPS = (0.02, 0.02, 0.04)
_GRID_CENTRE = (2.85, 3.45, 1.15)
#: Two metres in front of the grid.
ARRAY_CENTRE = (2.85, 1.45, 1.15)
#: The paper does not say which two of the database's positions it used.
NOISE_POSITIONS = ((0.9, 4.6, 1.3), (5.1, 2.7, 1.0))


def grid(shape: tuple[int, ...] = GRID_SHAPE) -> Tensor:
    """``(position, 3)``. A smaller shape keeps the steps and the centre."""
    axes = [
        (torch.arange(n) - (n - 1) / 2) * step for n, step in zip(shape, _GRID_STEPS, strict=True)
    ]
    return torch.tensor(_GRID_CENTRE) + torch.cartesian_prod(*axes)

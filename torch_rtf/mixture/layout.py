"""Where a dictionary's positions lie, and how far apart the array sees them. All in degrees."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.acoustics.propagation import unit_vectors
from torch_rtf.checks import check_integer
from torch_rtf.mixture.entries import DIFFUSE_LOADING, MOST_ENTRIES
from torch_rtf.numerics import load_diagonal, scale, trace


class Layout(NamedTuple):
    separation: Tensor  #: ``(position, position)``
    angles: Tensor | None = None  #: ``(position, 2)``, azimuth and elevation
    mirror: float | None = None  #: the azimuth of a line array's axis


def _angles_between(points: Tensor) -> Tensor:
    """For unit vectors, or for their shadows on a line array."""
    gaps = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    return 2 * (gaps / 2).clamp(max=1).asin().rad2deg()


def grid(
    azimuths: int | Sequence[float], elevations: float | Sequence[float], axis: Tensor | None
) -> Tensor:
    """``(position, 2)``. A line array gets half a circle: the rest is its mirror image."""
    if not isinstance(azimuths, int):
        around = torch.as_tensor(azimuths, dtype=torch.float64).flatten()
    else:
        count = check_integer("azimuths", azimuths, 2, MOST_ENTRIES)
        around = torch.arange(count, dtype=torch.float64) * (360 / count)
        if axis is not None:
            cosines = torch.linspace(1, -1, count // 2 + 1, dtype=torch.float64)
            around = (cosines.acos() + axis[1].atan2(axis[0])).rad2deg()
    up = torch.as_tensor(elevations, dtype=torch.float64).flatten()
    angles = torch.cartesian_prod(up, around % 360).flip(-1)
    if not len(angles) or not angles.isfinite().all() or (up.abs() > 90).any():
        raise ValueError("azimuths and elevations must be finite degrees, the latter within ±90.")
    return angles


def of_grid(angles: Tensor, axis: Tensor | None) -> Layout:
    seen = unit_vectors(angles[:, 0], angles[:, 1] - angles[:, 1].mean())
    if axis is None:
        return Layout(_angles_between(seen), angles)
    mirror = float(axis[1].atan2(axis[0]).rad2deg())
    return Layout(_angles_between((seen @ axis).unsqueeze(-1)), angles, mirror)


def of_positions(positions: Tensor) -> Layout:
    """From ``(position, 3)`` around the array's centre."""
    points = torch.nn.functional.normalize(positions, dim=-1)
    x, y, z = points.T
    angles = torch.stack([y.atan2(x) % (2 * torch.pi), z.clamp(-1, 1).asin()], -1)
    return Layout(_angles_between(points), angles.rad2deg())


def by_likeness(scatter: Tensor) -> Layout:
    """Where positions are unknown, from their ``(position, freq, channel, channel)`` scatter."""
    band = scatter[:, 1 :: max(1, scatter.shape[1] // 32)]
    diffuse = load_diagonal(band.mean(0), DIFFUSE_LOADING).matrices.expand_as(band)
    whitened = kernels.hermitian_solve(diffuse, band)
    whitened = scale(whitened, 1 / trace(whitened))
    overlap = (whitened.flatten(1) @ whitened.mT.flatten(1).T).real
    sizes = overlap.diagonal().sqrt()
    cosines = (overlap / sizes / sizes[:, None]).clamp(-1, 1)
    return Layout(0.5 * cosines.acos().rad2deg().fill_diagonal_(0))

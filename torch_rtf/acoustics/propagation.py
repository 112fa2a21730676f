"""Sound in free space: steering vectors and the diffuse field. Frequencies are in Hz."""

import torch
from torch import Tensor

SPEED_OF_SOUND = 343.0


def unit_vectors(azimuths: Tensor, elevations: Tensor) -> Tensor:
    """``(..., 3)``, from degrees."""
    around, up = azimuths.deg2rad(), elevations.deg2rad()
    return torch.stack([around.cos() * up.cos(), around.sin() * up.cos(), up.sin()], -1)


def steering_vectors(
    microphones: Tensor, directions: Tensor, hertz: Tensor, distance: float | None = None
) -> Tensor:
    """``(direction, freq, channel)`` with unit norm: plane waves, or spherical from a distance."""
    extra_path = -directions @ microphones.T
    gains = torch.ones_like(extra_path)
    if distance is not None:
        paths = (distance * directions[:, None] - microphones).norm(dim=-1)
        extra_path, gains = paths - distance, 1 / paths
    phases = -2 * torch.pi / SPEED_OF_SOUND * hertz[:, None] * extra_path[:, None]
    return torch.polar(
        (gains / gains.norm(dim=-1, keepdim=True))[:, None].expand_as(phases), phases
    )


def diffuse_coherence(microphones: Tensor, hertz: Tensor) -> Tensor:
    """``(freq, channel, channel)``, real."""
    gaps = (microphones[:, None] - microphones).norm(dim=-1)
    return torch.sinc(2 / SPEED_OF_SOUND * hertz[:, None, None] * gaps)

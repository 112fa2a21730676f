"""Microphone positions, ``(channel, 3)`` in metres."""

import torch
from torch import Tensor


def on_circle(azimuths: Tensor, radius: float) -> Tensor:
    """Points at these angles in degrees, counter-clockwise from +x."""
    angles = azimuths.deg2rad()
    return radius * torch.stack([angles.cos(), angles.sin(), torch.zeros_like(angles)], -1)


def circle(count: int, radius: float) -> Tensor:
    return on_circle(torch.arange(count) * (360 / count), radius)

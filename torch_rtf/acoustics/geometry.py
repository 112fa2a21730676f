"""Microphone positions, ``(channel, 3)`` in metres."""

import re
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from torch_rtf.acoustics.position_tables import read_table
from torch_rtf.checks import MOST_CHANNELS
from torch_rtf.files import AnyPath

#: A table's path, a preset's name, or ``(channel, 2 or 3)`` positions in metres.
Geometry = AnyPath | Tensor | Sequence[Sequence[float]]

# Metres across. Outside these, the numbers are plainly in another unit.
_NARROWEST, _WIDEST = 0.004, 3


def on_circle(azimuths: Tensor, radius: float) -> Tensor:
    """Points on a horizontal circle around the origin.

    Args:
        azimuths: ``(...)`` in degrees, counter-clockwise from +x.
        radius: In metres.

    Returns:
        ``(..., 3)`` in metres.
    """
    angles = azimuths.deg2rad()
    return radius * torch.stack([angles.cos(), angles.sin(), torch.zeros_like(angles)], -1)


def circle(count: int, radius: float) -> Tensor:
    """A uniform circular array, counter-clockwise from +x.

    Args:
        count: The number of microphones.
        radius: In metres.

    Returns:
        ``(count, 3)`` in metres.
    """
    return on_circle(torch.arange(count) * (360 / count), radius)


def line(count: int, length: float) -> Tensor:
    """A uniform linear array, from -x to +x.

    Args:
        count: The number of microphones.
        length: From the first to the last, in metres.

    Returns:
        ``(count, 3)`` in metres.
    """
    return torch.linspace(-length / 2, length / 2, count)[:, None] * torch.tensor([1.0, 0, 0])


def cube(side: float) -> Tensor:
    """The corners of a cube around the origin. z changes fastest, then y.

    Args:
        side: In metres.

    Returns:
        ``(8, 3)`` in metres.
    """
    return torch.cartesian_prod(*[torch.tensor([-side / 2, side / 2])] * 3)


def _centre_and(ring: Tensor) -> Tensor:
    return torch.cat([torch.zeros(1, 3), ring])


_NAMED: dict[str, Callable[[], Tensor]] = {
    "libricss": lambda: _centre_and(circle(6, 0.0425)),
    "uma8": lambda: _centre_and(on_circle(90 - 60 * torch.arange(6.0), 0.043)),
    "respeaker-v2": lambda: on_circle(180 + 90 * torch.arange(4.0), 0.032),
    "respeaker-xvf3800": lambda: (
        0.033 * torch.tensor([[1, -1, 0], [1, 1, 0], [-1, 1, 0], [-1, -1, 0]])
    ),
    "chime4": lambda: torch.tensor(
        [[x, y, -0.02 * (x == 0 and y > 0)] for y in (0.095, -0.095) for x in (-0.1, 0, 0.1)]
    ),
    "ami": lambda: circle(8, 0.1),
    "cube": lambda: cube(0.04),
}
_OTHER_NAMES = {"respeaker": "respeaker-v2", "xvf3800": "respeaker-xvf3800"}
PRESETS = (*_NAMED, "circle:COUNT:RADIUS", "line:COUNT:LENGTH", "cube:SIDE")


def preset_key(name: str) -> str:
    """A preset's name as ``PRESETS`` spells it, whatever its letter case and hyphens."""
    key = re.sub(r"(?<=[a-z])[-_ ]", "", name.lower())
    return ({each.replace("-", ""): each for each in _NAMED} | _OTHER_NAMES).get(key, key)


def preset(name: str) -> Tensor:
    """A known array's microphones, in the order of its channels.

    Args:
        name: One of ``PRESETS``, with sizes in metres. ``respeaker`` is ``respeaker-v2``.

    Returns:
        ``(channel, 3)`` in metres.
    """
    key = preset_key(name)
    if key in _NAMED:
        return _NAMED[key]()
    if found := re.fullmatch(r"(circle|line):(\d{1,3}):(\d*\.?\d+)", key):
        return (circle if found[1] == "circle" else line)(max(1, int(found[2])), float(found[3]))
    if found := re.fullmatch(r"cube:(\d*\.?\d+)", key):
        return cube(float(found[1]))
    raise ValueError(
        f"{name} is neither a file nor a preset. The presets are {', '.join(PRESETS)}."
    )


def checked_microphones(positions: Geometry) -> Tensor:
    """An array's microphones, refused if their number, size or spacing is implausible.

    Args:
        positions: A table's path, a preset's name, or ``(channel, 2 or 3)`` in metres.

    Returns:
        ``(channel, 3)`` in metres around their own centre, as float64.
    """
    if not isinstance(positions, str | PathLike):
        return _centred(torch.as_tensor(positions))
    path = Path(positions)
    points = read_table(path).positions if path.is_file() else preset(str(positions))
    try:
        return _centred(points)
    except ValueError as error:
        raise ValueError(f"{positions}: {error}") from None


def _centred(points: Tensor) -> Tensor:
    if points.ndim != 2 or points.shape[1] not in (2, 3) or not 2 <= len(points) <= MOST_CHANNELS:
        raise ValueError(
            f"An array needs 2 to {MOST_CHANNELS} rows of x, y and z, "
            f"but this one has the shape {tuple(points.shape)}."
        )
    if not points.isfinite().all():
        raise ValueError("A microphone's position is NaN or infinite.")
    points = torch.nn.functional.pad(points.detach().double(), (0, 3 - points.shape[1]))
    gaps = (points[:, None] - points).norm(dim=-1)
    width, nearest = float(gaps.max()), gaps.fill_diagonal_(torch.inf).min()
    if width > _WIDEST or 0 < width < _NARROWEST:
        raise ValueError(
            f"The array would be {width:g} m across, but {_NARROWEST} to {_WIDEST} m is expected. "
            "Give positions in metres, or state the unit in a table's header, as in x (cm)."
        )
    if nearest < 1e-4:
        first, second = (gaps == nearest).nonzero()[0].tolist()
        raise ValueError(f"Microphones {first} and {second} are at the same place. Correct one.")
    return points - points.mean(0)


def line_axis(microphones: Tensor) -> Tensor | None:
    """The axis of a linear array, as seen from above.

    Args:
        microphones: ``(channel, 3)`` around their own centre.

    Returns:
        A unit vector ``(3,)``, or ``None`` if they do not lie on a line.
    """
    _, spread, axes = torch.linalg.svd(microphones[:, :2])
    if spread[0] < _NARROWEST / 2:
        raise ValueError(
            "The microphones lie on a vertical line, which cannot tell azimuths apart."
        )
    if spread[1] > 0.03 * spread[0]:
        return None
    return torch.nn.functional.pad(axes[0] * axes[0, axes[0].abs().argmax()].sign(), (0, 1))


def checked_sources(positions: Tensor, count: int) -> Tensor:
    """A float32 copy of ``positions``, refused unless it is ``(count, 3)`` and finite."""
    positions = torch.as_tensor(positions).detach().float().clone()
    if positions.shape != (count, 3) or not positions.isfinite().all():
        raise ValueError(
            f"positions must be {count} finite rows of x, y and z, "
            f"but its shape is {tuple(positions.shape)}."
        )
    return positions

"""Sound in free space: steering vectors and the diffuse field. Frequencies are in Hz."""

from collections.abc import Sequence
from functools import reduce
from os import PathLike

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from torch_rtf.acoustics.geometry import Geometry, checked_microphones
from torch_rtf.checks import check_number, check_reference

#: In metres a second.
SPEED_OF_SOUND = 343.0


def unit_vectors(azimuths: Tensor, elevations: Tensor) -> Tensor:
    """Directions as (cos a cos e, sin a cos e, sin e).

    Args:
        azimuths: ``(...)``, in degrees counter-clockwise from +x.
        elevations: ``(...)``, in degrees above the x-y plane.

    Returns:
        ``(..., 3)``
    """
    around, up = azimuths.deg2rad(), elevations.deg2rad()
    return torch.stack([around.cos() * up.cos(), around.sin() * up.cos(), up.sin()], -1)


def _points(name: str, points: Tensor, axis: str) -> Tensor:
    if points.ndim < 2 or points.shape[-1] not in (2, 3):
        raise ValueError(
            f"{name} must be (..., {axis}, 3), but its shape is {tuple(points.shape)}."
        )
    return pad(points, (0, 3 - points.shape[-1]))


def steering_vectors(
    microphones: Geometry,
    directions: Tensor | Sequence[float],
    hertz: Tensor,
    distance: float | None = None,
    *,
    reference_channel: int | None = None,
) -> Tensor:
    """How an array in free space hears a source in each direction.

    For a plane wave from the unit vector e, microphone m at rₘ hears exp(2πi f e·rₘ / c) / √C.
    A spherical wave is delayed by its path to each microphone, and weakened in proportion.

    Args:
        microphones: ``(..., channel, 3)`` in metres, a preset's name, or a table's path.
        directions: ``(..., direction, 3)`` vectors towards the sources, or ``(direction,)``
            azimuths in degrees, counter-clockwise from +x in the x-y plane.
        hertz: ``(freq,)``. An STFT's are ``torch.fft.rfftfreq(n_fft, 1 / sample_rate)``.
        distance: From the origin to the sources, in metres. The default is plane waves.
        reference_channel: If given, the result is the RTF relative to this microphone.

    Returns:
        ``(..., direction, freq, channel)``, with unit norm or with 1 at the reference channel.
    """
    hertz = torch.as_tensor(hertz)
    if hertz.ndim != 1:
        raise ValueError(f"hertz must be (freq,), but its shape is {tuple(hertz.shape)}.")
    given = (each.dtype for each in (microphones, directions, hertz) if isinstance(each, Tensor))
    real = reduce(torch.promote_types, given, torch.float32)
    if isinstance(microphones, str | PathLike):
        microphones = checked_microphones(microphones)
    positions, towards = (
        torch.as_tensor(each, dtype=real, device=hertz.device) for each in (microphones, directions)
    )
    if towards.ndim == 1:
        towards = unit_vectors(towards, torch.zeros_like(towards))
    positions = _points("microphones", positions, "channel").unsqueeze(-3)
    towards = normalize(_points("directions", towards, "direction"), dim=-1).unsqueeze(-2)
    extra_path = -(towards * positions).sum(-1)
    gains = torch.ones_like(extra_path)
    if distance is not None:
        paths = (check_number("distance", distance, 1e-3) * towards - positions).norm(dim=-1)
        extra_path, gains = paths - distance, 1 / paths
    if reference_channel is None:
        gains = gains / gains.norm(dim=-1, keepdim=True)
    else:
        reference = check_reference(reference_channel, gains.shape[-1])
        gains = gains / gains[..., reference, None]
        extra_path = extra_path - extra_path[..., reference, None]
    phases = -2 * torch.pi / SPEED_OF_SOUND * hertz[:, None] * extra_path.unsqueeze(-2)
    return torch.polar(gains.unsqueeze(-2).expand_as(phases), phases)


def diffuse_coherence(microphones: Tensor, hertz: Tensor) -> Tensor:
    """The coherence of noise from all directions alike: sin(2π f d / c) / (2π f d / c).

    Args:
        microphones: ``(channel, 3)`` in metres, whose distances from each other are d.
        hertz: ``(freq,)``

    Returns:
        ``(freq, channel, channel)``, real.
    """
    gaps = (microphones[:, None] - microphones).norm(dim=-1)
    return torch.sinc(2 / SPEED_OF_SOUND * hertz[:, None, None] * gaps)

"""Pictures over azimuth: beam patterns and spatial spectra."""

from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor


def _draw(
    panels: Mapping[str, Tensor],
    azimuths: Tensor,
    steps: Tensor,
    labels: tuple[str, str],
    limits: tuple[float, float] | None = None,
) -> Figure:
    """Each ``(direction, step)`` panel above the next, on one scale."""
    angles, order = torch.as_tensor(azimuths).cpu().sort()
    if not panels:
        raise ValueError("There is nothing to draw. Give at least one tensor.")
    for values in panels.values():
        if angles.ndim != 1 or values.shape != (len(angles), len(steps)):
            raise ValueError(
                f"A panel must be {len(angles)} azimuths by {len(steps)} steps, but its shape is "
                f"{tuple(values.shape)}. Draw one item of a batch, with one azimuth a direction."
            )
    images = {title: each.detach().cpu()[order].float().numpy() for title, each in panels.items()}
    low, high = limits or np.nanquantile(np.stack(list(images.values())), [0.05, 0.999])
    figure = Figure((10, 0.6 + 2.6 * len(images)), layout="constrained")
    rows = figure.subplots(len(images), sharex=True, squeeze=False)[:, 0]
    for axes, (title, image) in zip(rows, images.items(), strict=True):
        mesh = axes.pcolormesh(
            steps.numpy(force=True), angles.numpy(force=True), image, cmap="magma", rasterized=True
        )
        mesh.set_clim(low, high)
        axes.set_title(title, loc="left", parse_math=False)
        axes.set_ylabel("azimuth in degrees")
    rows[-1].set_xlabel(labels[0])
    figure.colorbar(mesh, ax=rows, label=labels[1], aspect=40, pad=0.01)
    return figure


def _titled(panels: Tensor | Mapping[str, Tensor], title: str) -> Mapping[str, Tensor]:
    return {title: panels} if isinstance(panels, Tensor) else panels


def draw_beam_pattern(
    patterns: Tensor | Mapping[str, Tensor], azimuths: Tensor, hertz: Tensor
) -> Figure:
    """Gain from -30 to 10 dB, by frequency and azimuth.

    Args:
        patterns: ``(direction, freq)`` from ``functional.beam_pattern``, or several by title.
        azimuths: ``(direction,)`` in degrees.
        hertz: ``(freq,)``

    Returns:
        A figure, to show in a notebook or to save with ``savefig``.
    """
    titled = _titled(patterns, "Beam pattern")
    decibels = {title: 20 * each.clamp(min=1e-6).log10() for title, each in titled.items()}
    return _draw(decibels, azimuths, torch.as_tensor(hertz) / 1000, ("kHz", "dB"), (-30, 10))


def draw_directions(
    spectra: Tensor | Mapping[str, Tensor], azimuths: Tensor, seconds: float
) -> Figure:
    """Where the sound comes from over time.

    Args:
        spectra: ``(direction, time)`` from ``functional.directions``, or several by title.
        azimuths: ``(direction,)`` in degrees.
        seconds: The duration that the frames span.

    Returns:
        A figure, to show in a notebook or to save with ``savefig``.
    """
    titled = _titled(spectra, "Directions")
    frames = max((each.shape[-1] for each in titled.values()), default=0)
    return _draw(titled, azimuths, torch.linspace(0, seconds, frames), ("seconds", "SRP-PHAT"))

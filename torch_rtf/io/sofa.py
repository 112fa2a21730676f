"""Impulse responses from SOFA files (AES69), of any convention that stores them as FIR filters."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torch_rtf.acoustics.propagation import unit_vectors
from torch_rtf.acoustics.table_units import unit_named, words_in
from torch_rtf.checks import check_sample_rate

_OTHER_DATA = {"TF": "spectra", "TF-E": "spectra", "SOS": "second-order sections"}
_DEFAULTS = {"Position": (0.0, 0, 0), "View": (1.0, 0, 0), "Up": (0.0, 0, 1)}


def _arranged(variable: Any, axes: str) -> np.ndarray:
    """With SOFA's dimensions in this order. One that the variable lacks has size 1."""
    own = ["M" if each == "I" else each for each in variable.dimensions]
    if not set(own) <= set(axes):
        raise ValueError(f"{variable.name} has the unknown dimensions {variable.dimensions}")
    values = np.ma.filled(np.ma.asarray(variable[:], np.float64), np.nan)
    values = values.transpose([own.index(each) for each in axes if each in own])
    return np.expand_dims(values, [n for n, each in enumerate(axes) if each not in own])


def _vectors(sofa: Any, subject: str, kind: str) -> np.ndarray:
    """``(measurement, emitter, 3)``, Cartesian and in metres. The first two may have size 1."""
    if subject + kind not in sofa.variables:
        return np.reshape(_DEFAULTS[kind], (1, 1, 3))
    variable = sofa[subject + kind]
    values = _arranged(variable, "MEC")
    # An Up vector has the coordinate system of its View.
    if kind == "Up" and not hasattr(variable, "Type"):
        variable = sofa.variables.get(subject + "View")
    system = getattr(variable, "Type", "cartesian").lower()
    units = words_in(getattr(variable, "Units", ""))
    if system == "spherical":
        azimuths, elevations, radii = torch.from_numpy(values).unbind(-1)
        if units and units[0].startswith("rad"):
            azimuths, elevations = azimuths.rad2deg(), elevations.rad2deg()
        values = (radii[..., None] * unit_vectors(azimuths, elevations)).numpy()
    elif system != "cartesian":
        raise ValueError(f"its {subject}{kind} is in {system}, which are not places")
    return values * next(filter(None, map(unit_named, units)), 1.0)


def _axes(sofa: Any, subject: str) -> np.ndarray:
    """``(measurement, 1, 3, 3)``, whose rows point ahead, left and up."""
    ahead, up = np.broadcast_arrays(*(_vectors(sofa, subject, each) for each in ("View", "Up")))
    left = np.cross(up, ahead)
    axes = np.stack([ahead, left, np.cross(ahead, left)], -2)
    return axes / np.linalg.norm(axes, axis=-1, keepdims=True)


def _seen_by_listener(sofa: Any) -> np.ndarray:
    """``(measurement, emitter, 3)``. Emitters are placed on their source's own axes."""
    places = _vectors(sofa, "Source", "Position") - _vectors(sofa, "Listener", "Position")
    emitters = _vectors(sofa, "Emitter", "Position")
    if emitters.any():
        places = places + (emitters[..., None] * _axes(sofa, "Source")).sum(-2)
    seen: np.ndarray = (_axes(sofa, "Listener") * places[..., None, :]).sum(-1)
    if not np.isfinite(seen).all():
        raise ValueError("a position is missing, or a view is zero or along its own up vector")
    return seen


def _delayed(
    responses: np.ndarray, delays: np.ndarray, check_size: Callable[[int], None]
) -> np.ndarray:
    delays = delays - min(delays.min(), 0)
    size = responses.shape[-1] + int(delays.max()) + 64
    check_size(8 * responses[..., 0].size * size)
    turn = np.exp(-2j * np.pi * np.fft.rfftfreq(size) * delays[..., None])
    return np.fft.irfft(np.fft.rfft(responses, size) * turn, size)


def read_sofa(
    path: Path, check_size: Callable[[int], None]
) -> tuple[np.ndarray, int, np.ndarray | None, bool]:
    """Each emitter of each measurement is one position.

    Args:
        path: The file.
        check_size: Called with the bytes that are about to be unpacked.

    Returns:
        ``(position, channel, tap)`` responses; the sample rate; ``(position, 3)`` in metres on the
        listener's own axes, or ``None`` if they are all alike; and whether the file places the
        listener anywhere but at its origin.
    """
    if not find_spec("netCDF4"):
        raise ValueError("the SOFA reader is missing: pip install 'torch_rtf[sofa]'")
    from netCDF4 import Dataset

    with Dataset(path) as sofa:
        if "Data.IR" not in sofa.variables:
            kind, convention = (
                getattr(sofa, each, "?") for each in ("DataType", "SOFAConventions")
            )
            raise ValueError(
                f"it holds {_OTHER_DATA.get(kind, 'other data')} ({convention}, {kind}), "
                "and impulse responses are needed. Convert it to a FIR convention"
            )
        check_size(8 * sum(math.prod(each.shape) for each in sofa.variables.values()))
        responses, rates = (
            _arranged(sofa["Data.IR"], "MERN"),
            np.unique(sofa["Data.SamplingRate"][:]),
        )
        has_delays = "Data.Delay" in sofa.variables
        delays = _arranged(sofa["Data.Delay"], "MER") if has_delays else np.zeros(1)
        places = _seen_by_listener(sofa)
        is_placed = bool(_vectors(sofa, "Listener", "Position").any())
    if len(rates) != 1:
        raise ValueError("its measurements differ in their sample rate")
    rate = check_sample_rate(float(rates[0]))
    if not (np.abs(delays) <= rate).all():
        raise ValueError("a delay is missing, or over a second long")
    if delays.any():
        responses = _delayed(responses, delays, check_size)
    if responses.shape[1] == 1:
        # The drivers of one loudspeaker, measured together.
        places = places.mean(1, keepdims=True)
    places = np.broadcast_to(places, (*responses.shape[:2], 3)).reshape(-1, 3)
    responses = responses.reshape(-1, *responses.shape[2:])
    return responses, rate, places if np.ptp(places, 0).any() else None, is_placed

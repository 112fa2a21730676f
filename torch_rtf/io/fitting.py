"""Dictionaries and manifolds from calibration files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_rtf.acoustics.resampling import resample
from torch_rtf.checks import check_choice
from torch_rtf.files import AnyPath
from torch_rtf.io.reading import read_audio
from torch_rtf.io.responses import ResponseSet
from torch_rtf.manifold.rtf_manifold import RTFManifold
from torch_rtf.mixture.dictionary import SpatialDictionary

_RESPONSE_SECONDS = 0.1


def _are_responses(found: ResponseSet, channels: list[int] | None) -> bool:
    """A response has most of its energy just after its peak, and a recording does not."""
    if isinstance(found.signals, Tensor) or "_t60-" in found.files[0].name:
        return True
    energy = read_audio(found.files[0], channels=channels)[0].square().sum(0)
    peak, reach = int(energy.argmax()), int(_RESPONSE_SECONDS * found.sample_rate)
    return bool(energy[max(0, peak - reach // 10) : peak + reach].sum() > 0.6 * energy.sum())


def fit_dictionary(
    found: ResponseSet,
    *,
    noise: AnyPath | None = None,
    channels: list[int] | None = None,
    signals: str = "auto",
    centre: Tensor | Sequence[float] | None = None,
    device: torch.device | str = "cpu",
    **options: Any,
) -> SpatialDictionary:
    """A dictionary with an entry for each position of a calibration set.

    Args:
        found: From :func:`read_responses`.
        noise: An audio file of noise alone, at any sample rate.
        channels: Those that ``found`` was read with. The noise gives the same ones.
        signals: ``"responses"``, ``"recordings"``, or ``"auto"`` to tell them by their decay.
        centre: The array's place among the positions. The default is what the file states.
        device: Where ``found``'s signals are.
        options: For :meth:`SpatialDictionary.from_recordings`.

    Returns:
        The dictionary, at the set's sample rate.
    """
    kind = check_choice("signals", signals, ("auto", "responses", "recordings"))
    if noise is not None:
        waveform, rate = read_audio(Path(noise), channels=channels)
        options["noise"] = resample(waveform.to(device), rate, found.sample_rate)
    return SpatialDictionary.from_recordings(
        found.signals,
        found.sample_rate,
        positions=found.positions,
        centre=found.centre if centre is None else centre,
        are_responses=_are_responses(found, channels) if kind == "auto" else kind == "responses",
        **options,
    )


def fit_manifold(found: ResponseSet, **options: Any) -> RTFManifold:
    """The RTF manifold of a calibration set.

    Args:
        found: From :func:`read_responses`.
        options: For :meth:`RTFManifold.from_rirs`.

    Returns:
        The manifold, at the set's sample rate.
    """
    return RTFManifold.from_rirs(
        found.signals, found.sample_rate, positions=found.positions, **options
    )

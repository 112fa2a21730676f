"""A separator for each recording, from an array's name or a dictionary's file, or from neither."""

from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any, Self

import torch

from torch_rtf.files import AnyPath
from torch_rtf.io.geometry import pick_microphones, read_geometry
from torch_rtf.io.reading import pick_channels
from torch_rtf.meeting.separator import MeetingSeparator
from torch_rtf.mixture.dictionary import SpatialDictionary

_GRID = "density", "azimuths", "elevations", "distance"
_TRIAL_RATE = 16_000


class SeparatorBuilder:
    """Checks the options at once, and builds a separator when a recording's format is known.

    Args:
        array: A preset or a table of positions.
        dictionary: A file made by ``fit-dictionary``, in its place.
        channels: The recordings' channels to use. The default is the array's, or all.
        device: Where the separators run.
        options: For ``MeetingSeparator``, and the grid of ``SpatialDictionary.from_geometry``.
            ``mode`` may be ``"auto"``, which leaves it to each call.
    """

    def __init__(
        self,
        array: str | None = None,
        dictionary: AnyPath | None = None,
        *,
        channels: Sequence[int] | None = None,
        device: torch.device | str = "cpu",
        **options: Any,
    ) -> None:
        self._array, self._channels, self._device = array, channels, device
        self._stored = None if dictionary is None else SpatialDictionary.load(dictionary)
        self._grid = {key: options.pop(key) for key in _GRID if key in options}
        self._options = {k: each for k, each in options.items() if (k, each) != ("mode", "auto")}
        trial = self._options
        if array is not None:
            read_geometry(array)
            trial = trial | {"seats": None, "chain": "default"}
        MeetingSeparator(self._stored, sample_rate=_TRIAL_RATE, **trial)

    @classmethod
    def from_options(
        cls,
        array: str | None,
        dictionary: AnyPath | None,
        options: Mapping[str, Any],
        device: torch.device,
    ) -> Self:
        """From a command's options, of which those that mean nothing here are left out."""
        known = {*signature(MeetingSeparator).parameters, *_GRID, "channels"} - {"sample_rate"}
        return cls(array, dictionary, device=device, **{k: options[k] for k in known & {*options}})

    def __call__(
        self, present: int, name: str, sample_rate: int, mode: str = "offline"
    ) -> tuple[list[int], MeetingSeparator]:
        """The channels to take from a recording that has ``present``, and their separator."""
        dictionary, array = self._stored, self._stored.channels if self._stored else self._array
        if array is None:
            picked = pick_channels(self._channels, present, name)
        else:
            picked, positions = pick_microphones(array, present, self._channels, name)
            if positions is not None:
                dictionary = SpatialDictionary.from_geometry(positions, sample_rate, **self._grid)
        options: dict[str, Any] = {"mode": mode} | self._options
        dictionary = dictionary and dictionary.to(self._device)
        return picked, MeetingSeparator(dictionary, sample_rate=sample_rate, **options)

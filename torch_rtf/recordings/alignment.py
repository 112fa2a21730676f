"""Recordings from separate devices, as one recording on the first device's clock."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv1d

from torch_rtf.recordings.clocks import Clock, find_clock, listen
from torch_rtf.recordings.recording import Recording, read_padded

_REACH, _DEGREE, _KAISER_BETA = 32, 6, 8.0
_SAMPLES_PER_PIECE = 1 << 17


@cache
def _farrow_filters() -> np.ndarray:
    """``(power, 1, tap)``: a windowed sinc's taps, as polynomials in the fraction less a half."""
    fractions = 0.5 * np.cos(np.linspace(0, np.pi, 64))
    times = np.arange(1 - _REACH, _REACH + 1) - 0.5 - fractions[:, None]
    window = np.i0(_KAISER_BETA * np.sqrt(1 - np.square(times / _REACH))) / np.i0(_KAISER_BETA)
    return np.ascontiguousarray(np.polyfit(fractions, window * np.sinc(times), _DEGREE)[:, None])


def _read(recording: Recording, start: int, stop: int, like: Tensor) -> Tensor:
    if stop <= 0 or start >= recording.samples:
        return like.new_zeros(*like.shape[:-1], stop - start)
    return read_padded(recording, start, stop)


def _interpolated(recording: Recording, places: np.ndarray, like: Tensor) -> Tensor:
    """The recording at these rising, fractional samples, and zeros outside it."""
    whole = np.floor(places).astype(np.int64)
    samples = _read(recording, int(whole[0]) + 1 - _REACH, int(whole[-1]) + _REACH + 1, like)
    terms = conv1d(samples.flatten(0, 1)[:, None], like.new_tensor(_farrow_filters()))
    if whole[-1] - whole[0] != len(whole) - 1:
        terms = terms.index_select(-1, torch.from_numpy(whole - whole[0]).to(like.device))
    fractions, (result, *lower) = like.new_tensor(places - whole - 0.5), terms.unbind(1)
    for term in lower:
        result = torch.addcmul(term, result, fractions)
    return result.unflatten(0, like.shape[:2])


class AlignedDevices:
    """A `Recording` with every device's channels in turn, on the first device's clock.

    It starts with the first device and ends with the last to stop. A device is zeros where it did
    not record, which the judge of channel health takes for dead channels.

    Args:
        recordings: One for each device, at the same nominal rate.
        clocks: One for each device. A clock with no drift and a whole offset copies the samples.
        notices: Lines for the user about the clocks.
    """

    def __init__(
        self, recordings: Sequence[Recording], clocks: Sequence[Clock], notices: Sequence[str] = ()
    ) -> None:
        self.clocks, self.notices = list(clocks), list(notices)
        self._devices = [
            (recording, clock, recording.read(0, 1))
            for recording, clock in zip(recordings, clocks, strict=True)
        ]
        self.samples = max(
            math.floor((recording.samples - clock.offset) / (1 + clock.drift))
            for recording, clock, _ in self._devices
        )

    def read(self, start: int, stop: int) -> Tensor:
        """``(item, channel, sample)``, for ``0 <= start < stop <= samples``."""
        parts = []
        for recording, (offset, drift), like in self._devices:
            if not drift and offset == int(offset):
                parts.append(_read(recording, start + int(offset), stop + int(offset), like))
                continue
            step = max(1024, _SAMPLES_PER_PIECE // like.numel())
            times = (np.arange(at, min(at + step, stop)) for at in range(start, stop, step))
            pieces = [_interpolated(recording, offset + each * (1 + drift), like) for each in times]
            parts.append(torch.cat(pieces, -1))
        return torch.cat(parts, -2)


def _notice(name: str, first: str, clock: Clock | None, sample_rate: int) -> str:
    if clock is None:
        return f"{name} has no sound in common with {first}, so they are taken to start together."
    seconds, when = abs(clock.offset) / sample_rate, "before" if clock.offset > 0 else "after"
    pace = "fast" if clock.drift > 0 else "slow"
    drift = f" and runs {abs(clock.drift) * 1e6:.1f} ppm {pace}" if clock.drift else ""
    cut = " To keep what it heard earlier, name it first." if clock.offset > sample_rate else ""
    return f"{name} starts {seconds:.3f} s {when} {first}{drift}, and is aligned to it.{cut}"


def align_devices(
    recordings: Sequence[Recording], sample_rate: int, names: Sequence[str] | None = None
) -> AlignedDevices:
    """Finds each device's offset and drift from the sound, and joins the devices.

    Devices that already share a clock are left untouched. An offset can be of any size, and is
    right to within the sound's travel time between the devices. A drift is taken to be constant,
    and at most 250 ppm.

    Args:
        recordings: One for each device, of any lengths and numbers of channels. The clocks are
            found from the first item of each.
        sample_rate: Their nominal rate in Hz.
        names: What the notices call them.

    Returns:
        The joined recording, with its ``clocks`` and a line in ``notices`` for each device that was
        moved or could not be matched.
    """
    if not recordings:
        raise ValueError("There are no recordings to align. Give one for each device.")
    names = names or [f"Device {number}" for number in range(len(recordings))]
    found: list[Clock | None] = [Clock()]
    if len(recordings) > 1:
        first = listen(recordings[0], sample_rate)
        found += [
            find_clock(first, listen(each, sample_rate), sample_rate) for each in recordings[1:]
        ]
    notices = [
        _notice(name, names[0], clock, sample_rate)
        for name, clock in zip(names, found, strict=True)
        if clock != Clock()
    ]
    return AlignedDevices(recordings, [clock or Clock() for clock in found], notices)

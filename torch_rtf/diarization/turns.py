"""Turns, from evidence or from labels. Arrays are ``(speaker, time)`` in NumPy."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from torch_rtf.diarization.config import DiarizationConfig
from torch_rtf.diarization.frames import Frames
from torch_rtf.diarization.segments import Segment
from torch_rtf.mixture.hearing import SYLLABLE

MOST_SPEAKERS = 64


class Turn(NamedTuple):
    first: int  #: frames
    stop: int
    talker: int  #: a row of the activity


def latched(opens: np.ndarray, closes: np.ndarray, was_on: np.ndarray | bool) -> np.ndarray:
    """Hysteresis: on from each frame that opens until the next that closes."""
    steps = np.arange(1, opens.shape[1] + 1, dtype=np.int32)
    before = np.reshape(was_on, (-1, 1)).astype(np.int32) - 1
    last_open = np.maximum.accumulate(np.where(opens, steps, before), 1)
    return np.asarray(last_open >= np.maximum.accumulate(np.where(closes, steps, 0), 1))


def activity_of(evidence: np.ndarray, frames: Frames, config: DiarizationConfig) -> np.ndarray:
    """Hysteresis in both directions of time, with short pauses bridged."""
    smooth = uniform_filter1d(evidence, SYLLABLE, 1)
    opens, closes = smooth > config.on, smooth < config.off
    active = (
        latched(opens, closes, False) | latched(opens[:, ::-1], closes[:, ::-1], False)[:, ::-1]
    )
    size = frames.count(config.pause) | 1
    padded = np.pad(active, ((0, 0), (size, size)))
    return np.asarray(minimum_filter1d(maximum_filter1d(padded, size), size)[:, size:-size])


def checked_turns(segments: Sequence[Segment], duration: float) -> list[Segment]:
    """Sorted and cut at the recording's end. Labels often run a little past it."""
    given = sorted(Segment(float(start), float(end), str(name)) for start, end, name in segments)
    if bad := [each for each in given if not 0 <= each.start <= each.end]:
        raise ValueError(
            f"{bad[0].speaker}'s segment from {bad[0].start:g} to {bad[0].end:g} s does not "
            f"lie within the recording's {duration:g} s."
        )
    kept = [each._replace(end=min(each.end, duration)) for each in given if each.start < duration]
    late = (
        f"{len(given) - len(kept)} of {len(given)} segments start after the end at {duration:g} s"
    )
    if 2 * len(kept) < len(given):
        raise ValueError(f"{late}. Check that they are in seconds, and belong to this recording.")
    if (count := len({each.speaker for each in kept})) > MOST_SPEAKERS:
        raise ValueError(f"There are {count} speakers, but the limit is {MOST_SPEAKERS}.")
    if len(kept) < len(given):
        warnings.warn(f"{late}, and are left out.", stacklevel=2)
    return kept

"""The faults of a channel, and the evidence for each in the levels of a few frames.

Microphones in one room hear the same sounds come and go, however far apart they are and whatever
their gains and phases. So the test of a channel is how well the others predict its band levels.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from torch_rtf.recordings.levels import SILENT, typical

#: In place of a `Fault`: no evidence either way, so the last verdict stands.
UNDECIDED = -1
#: Frames over which a sudden change is measured.
LOOK_BACK = 6
# Copies of one signal differ in their band levels by a constant, to within this variance in dB².
_SAME = 1e-4
# The peaks of steady noise never lie this far under the least of their predecessors.
_UNDER_FLOOR_DB = 6


class Fault(IntEnum):
    """Why a channel is left out."""

    NONE = 0
    DEAD = 1  #: silent, stuck at one value, or left with faint noise
    HISSING = 2
    CRACKLING = 3
    DUPLICATE = 4
    UNRELATED = 5  #: such as a playback loopback


@dataclass(frozen=True)
class HealthConfig:
    """The numbers by which channels are judged.

    Attributes:
        window: Seconds over which channels' band levels are compared.
        modulation_db: The others' levels must move by this much together, as a standard deviation,
            before a channel is blamed for not following. Steady noise moves by about 2 dB.
        unrelated: A channel goes when its correlation with the others is under this share of
            theirs with each other.
        related: It comes back at this correlation.
        mismatch_db: It also goes when the others mispredict its levels by this much, and comes
            back at half of it.
        drop_db: A channel that alone falls this far at once is dead, as is one twice as far under
            the others.
        click_db: A click stands out this much more than anything that the others hear.
        clicks: So many clicks within ``click_memory`` are crackling.
        click_memory: Seconds for which a click counts.
    """

    window: float = 0.5
    modulation_db: float = 2.5
    unrelated: float = 0.25
    related: float = 0.55
    mismatch_db: float = 10.0
    drop_db: float = 25.0
    click_db: float = 12.0
    clicks: int = 3
    click_memory: float = 2.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise ValueError(f"{name} must be positive, but is {value}.")


def _witnesses(channels: np.ndarray) -> np.ndarray:
    """How many others must agree with a channel: two faulty ones may agree with each other."""
    return np.where(channels > 4, 2, 1)


def find_dead(peaks: np.ndarray, past: int, config: HealthConfig) -> np.ndarray:
    """``(past + frame, channel)`` peaks in dB, to ``(frame, channel)`` flags."""
    latest = peaks[past - LOOK_BACK :]
    # Two frames, since a sound may reach a distant microphone a frame late.
    now = np.maximum(latest[6:], latest[5:-1])
    fall = np.minimum(np.minimum(latest[:-6], latest[1:-5]), latest[2:-4]) - now
    if fall.max() < config.drop_db and (now.max(-1) - now.min(-1)).max() < 2 * config.drop_db:
        return np.zeros(now.shape, bool)
    is_dead = now < typical(np.minimum(latest[6:], latest[5:-1]))[:, None] - 2 * config.drop_db
    usual_fall = typical(np.where(now > SILENT, fall.clip(0), SILENT)).clip(0)[:, None]
    for row, channel in np.argwhere((fall > usual_fall + config.drop_db) & ~is_dead):
        # A near talker who stops, or a hiss that ends, leaves the room's noise.
        earlier, level = peaks[row : row + past - 3, channel], now[row, channel] + _UNDER_FLOOR_DB
        is_dead[row, channel] = level < min(earlier[earlier > SILENT].min(), now[row].max())
    return np.asarray(is_dead)


def find_clicks(peaks: np.ndarray, config: HealthConfig) -> np.ndarray:
    """``(LOOK_BACK + frame, channel)`` peaks, to flags two frames after each unshared click."""
    peaks = peaks[LOOK_BACK - 4 :]
    base = np.maximum(np.minimum(peaks[:-4], peaks[1:-3]), np.minimum(peaks[3:-1], peaks[4:]))
    heard = np.maximum(np.maximum(peaks[1:-3], peaks[2:-2]), peaks[3:-1]) - base
    witness = np.sort(heard, -1)[:, -2:][:, :1]
    # A single witness may itself be the faulty channel, so it counts for less.
    others = (base > SILENT).sum(-1, keepdims=True) - 1
    margin = config.click_db * np.where(others > 1, 1, 1.5)
    return np.asarray((peaks[2:-2] - base > witness + margin) & (others > 0))


def _ranked(values: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """The value of ``(window, ..., channel)`` that ``(window,)`` others exceed."""
    return np.asarray(np.sort(values, -1)[np.arange(len(values)), ..., -1 - rank])


def compare(
    levels: np.ndarray, is_usable: np.ndarray, order: np.ndarray, config: HealthConfig
) -> np.ndarray:
    """Judges each channel by the others.

    Args:
        levels: ``(window, channel, band, frame)`` in dB.
        is_usable: ``(window, channel)``, false where a channel is neither judged nor a witness.
        order: ``(channel,)``; of two copies, the one with the lower number stays.
        config: The thresholds.

    Returns:
        ``(window, channel)``, each a `Fault` or `UNDECIDED`.
    """
    means = levels.mean(-1, keepdims=True)
    moves = (levels - means).reshape(*is_usable.shape, -1)
    covariance = moves @ moves.swapaxes(1, 2) / moves.shape[-1]
    variance = np.einsum("wcc->wc", covariance)
    mismatch = variance[:, :, None] + variance[:, None] - 2 * covariance
    is_copy = ((mismatch < _SAME) & is_usable[:, None] & (order < order[:, None])).any(-1)
    is_copy &= is_usable
    is_usable = is_usable & ~is_copy
    count = is_usable.sum(-1)
    is_pair = is_usable[:, None] & is_usable[:, :, None] & (order != order[:, None])

    def with_others(values: np.ndarray) -> np.ndarray:
        return _ranked(np.where(is_pair, values, -1e9), _witnesses(count) - 1)

    def usual(values: np.ndarray) -> np.ndarray:
        return _ranked(np.where(is_usable, values, -1e9), (count - 1).clip(0) // 2)[:, None]

    correlation = with_others(covariance / np.sqrt(variance[:, :, None] * variance[:, None] + 1e-9))
    shared, mismatch = with_others(covariance), -with_others(-mismatch)
    level, modulation = means.mean((2, 3)), config.modulation_db**2
    is_steady, usual_correlation = variance < modulation, usual(correlation)
    usual_level, usual_mismatch = usual(level), -usual(-mismatch)

    has_sound = (usual(shared) > modulation) | (level > usual_level + config.mismatch_db)
    is_deaf = has_sound & (correlation < config.unrelated * usual_correlation)
    is_astray = mismatch > np.maximum(config.mismatch_db**2, 9 * usual_mismatch)
    is_faulty = (is_deaf | is_astray) & (usual_correlation > config.related)
    # Two channels have no majority: blame a steady one that is wholly over or under the other.
    course = levels.mean(2)
    is_apart = level > with_others(course.max(-1)[:, None]) + config.mismatch_db / 2
    is_apart |= level < with_others(course.min(-1)[:, None]) - config.drop_db
    is_lone = (count == 2)[:, None] & (usual(variance) > 4 * modulation) & is_steady
    is_faulty |= is_lone & is_apart & (correlation < config.unrelated)

    is_close = mismatch < np.maximum(config.mismatch_db**2 / 4, 2 * usual_mismatch)
    verdict = np.where((correlation > config.related) & is_close, Fault.NONE, UNDECIDED)
    noise = np.where(level < usual_level - config.mismatch_db, Fault.DEAD, Fault.HISSING)
    verdict = np.where(is_faulty, np.where(is_steady, noise, Fault.UNRELATED), verdict)
    return np.where(is_copy, Fault.DUPLICATE, np.where(is_usable, verdict, UNDECIDED))

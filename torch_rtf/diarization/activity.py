"""Who speaks when, from the spatial spectrum. Arrays are ``(time, ...)`` in NumPy.

Thresholds are shares of a frame's bins, and durations are in frames of 16 ms.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from torch_rtf.diarization.seating import Seating, Seats


class Features(NamedTuple):
    spectrum: np.ndarray  #: ``(time, position)``
    voicing: np.ndarray  #: ``(time, 1)``, from 0 to 1: how far the frame has a pitch


class Rules(NamedTuple):
    smoothing: int
    #: A position becomes a seat once its voice has led at this level for so many frames.
    birth: float
    birth_frames: int
    #: A turn opens on a voice above ``on``, and lasts until the whole spectrum is below ``off``.
    on: float
    off: float
    #: Online, how long a speaker stays on. Offline, the longest pause that is bridged.
    pause: int


ONLINE = Rules(9, 0.013, 5, 0.01, 0.003, 12)
OFFLINE = Rules(21, 0.008, 15, 0.006, 0.005, 24)
# A clatter is loud but brief, and has no pitch. So one frame can count only this much. Unvoiced
# sound counts for less towards a turn.
_MOST, _UNVOICED = 0.15, 0.3
# Noise seems up to this voiced by chance, and anything less speaks against a new seat.
_CHANCE = 0.15
_SUSTAINED = 3
# So soon after speaking, a seat resumes on any level above ``on``, voiced or not.
_RESUMING = 36
_VOTE_MEMORY = 250
# After two minutes a newcomer needs more votes, or a long meeting would gather stray seats.
_SETTLED, _LATE_VOTES = 7500, 3
_HISTORY = ONLINE.smoothing + _SUSTAINED


def _moving_mean(values: np.ndarray, width: int) -> np.ndarray:
    """Centred, but over the last ``width`` frames wherever it would reach past the end."""
    running = np.zeros((len(values) + 1, values.shape[1]))
    values.cumsum(0, np.float64, running[1:])
    ends = np.minimum(np.arange(len(values)) + width // 2 + 1, len(values))
    return (running[ends] - running[(ends - width).clip(0)]).astype(np.float32) / width


def _voice(values: np.ndarray, shares: np.ndarray, rules: Rules) -> np.ndarray:
    """These shares of the part of ``values`` that is sustained, smoothed."""
    sustained = values.clip(max=_MOST)
    for _ in range(_SUSTAINED - 1):
        sustained[1:] = np.minimum(sustained[1:], sustained[:-1])
    return _moving_mean(sustained * shares, rules.smoothing)


def _newcomers(features: Features, seating: Seating, rules: Rules) -> np.ndarray:
    """``(time, position)``: the voice that counts towards a new seat."""
    shares = (features.voicing - _CHANCE) / (1 - _CHANCE)
    return _voice(seating.pooled(features.spectrum).clip(0), shares, rules)


def _votes(voice: np.ndarray, rules: Rules) -> np.ndarray:
    """``(position,)``: in how many frames each position clearly leads."""
    leaders = voice.argmax(1)[voice.max(1) > rules.birth]
    return np.bincount(leaders, minlength=voice.shape[1]).astype(np.float32)


def _levels(scores: np.ndarray, voicing: np.ndarray, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Each seat's voice, and its whole level."""
    shares = _UNVOICED + (1 - _UNVOICED) * voicing
    return _voice(scores, shares, rules), _moving_mean(scores.clip(max=_MOST), rules.smoothing)


def _latched(opens: np.ndarray, closes: np.ndarray, was_on: np.ndarray | bool) -> np.ndarray:
    """Hysteresis: on from each frame that opens until the next that closes."""
    steps = np.arange(1, len(opens) + 1, dtype=np.int32)[:, None]
    last_open = np.maximum.accumulate(np.where(opens, steps, np.int32(was_on) - 1), 0)
    return last_open >= np.maximum.accumulate(np.where(closes, steps, 0), 0)


def _most_votes(features: Features, seating: Seating) -> np.ndarray:
    voice = _newcomers(features, seating, OFFLINE)
    # Counted in stretches, or the stray votes of a long meeting would add up to a seat.
    starts = range(0, len(voice), _VOTE_MEMORY)
    return np.max([_votes(voice[s : s + 2 * _VOTE_MEMORY], OFFLINE) for s in starts], 0)


def diarize(
    features: Features, seating: Seating, given: list[int] | None
) -> tuple[Seats, np.ndarray]:
    """A whole meeting's seats, and their ``(time, seat)`` activity."""
    seats, smooth = seating.at(given or []), _moving_mean(features.spectrum, ONLINE.smoothing)
    votes = _most_votes(features, seating) if given is None else None
    for _ in range(2):
        if votes is None:
            seats = seating.having_heard(seats, smooth)
        else:
            seats = seating.with_newcomers(seats, votes, OFFLINE.birth_frames)
            seats = seating.recentred(seating.having_heard(seats, smooth))
    voice, level = _levels(seating.scores(seats, features.spectrum), features.voicing, OFFLINE)
    opens, closes = voice > OFFLINE.on, level < OFFLINE.off
    active = _latched(opens, closes, False) | _latched(opens[::-1], closes[::-1], False)[::-1]
    size = OFFLINE.pause + 1
    padded = np.pad(active, ((size, size), (0, 0)))
    return seats, minimum_filter1d(maximum_filter1d(padded, size, 0), size, 0)[size:-size]


class Tracker(NamedTuple):
    """The memory of online diarization."""

    spectrum: np.ndarray  #: the latest features
    voicing: np.ndarray
    votes: np.ndarray  #: ``(position,)``
    positions: np.ndarray  #: the seats
    profiles: np.ndarray
    silence: np.ndarray  #: ``(seat,)``, frames since each was last on
    frames: np.ndarray  #: ``(1,)``, how many have been decided

    @classmethod
    def start(cls, seats: Seats) -> "Tracker":
        count, positions = seats.profiles.shape
        shapes = (_HISTORY, positions), (_HISTORY, 1), (positions,)
        spectrum, voicing, votes = (np.zeros(each, np.float32) for each in shapes)
        return cls(
            spectrum,
            voicing,
            votes,
            *seats,
            np.full(count, _RESUMING, np.int64),
            np.zeros(1, np.int64),
        )

    @property
    def seats(self) -> Seats:
        return Seats(self.positions, self.profiles)

    def advance(
        self, new: Features, seating: Seating, discovers: bool
    ) -> tuple["Tracker", np.ndarray]:
        """Decides a block of frames for good. Its last frames see less of their future."""
        spectrum = np.concatenate([self.spectrum, new.spectrum])
        voicing = np.concatenate([self.voicing, new.voicing])
        frames, seats, votes = len(new.spectrum), self.seats, self.votes
        if discovers:
            voice = _newcomers(Features(spectrum, voicing), seating, ONLINE)[_HISTORY:]
            votes = votes * np.float32(1 - frames / _VOTE_MEMORY) + _votes(voice, ONLINE)
            least = ONLINE.birth_frames * (_LATE_VOTES if self.frames[0] > _SETTLED else 1)
            seats = seating.with_newcomers(seats, votes, least)
        seats = seating.having_heard(seats, _moving_mean(spectrum, ONLINE.smoothing)[_HISTORY:])
        seats = seating.recentred(seats) if discovers else seats

        silence = np.full(len(seats.positions), _RESUMING, np.int64)
        silence[: len(self.silence)] = self.silence
        voice, level = _levels(seating.scores(seats, spectrum), voicing, ONLINE)
        opens = np.where(silence < _RESUMING, level, voice)[_HISTORY:] > ONLINE.on
        is_on = _latched(opens, level[_HISTORY:] < ONLINE.off, silence == 0)
        steps = np.arange(1, frames + 1)[:, None]
        silences = steps - np.maximum.accumulate(np.where(is_on, steps, -silence), 0)
        latest = spectrum[-_HISTORY:], voicing[-_HISTORY:]
        tracker = Tracker(*latest, votes, *seats, silences[-1], self.frames + frames)
        return tracker, silences <= ONLINE.pause

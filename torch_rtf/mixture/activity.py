"""From evidence for positions to seats and who speaks when. Arrays are ``(time, ...)`` in NumPy.

Thresholds are shares of a frame's bins, and durations are in frames of 16 ms.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

# Degrees: seats are at least this far apart, and each gathers the evidence this near to it.
_SEAT_GAP, _SEAT_REACH = 25.0, 21.0
_POOLING = 15.0


class Rules(NamedTuple):
    smoothing: int
    on: float
    off: float
    #: Of the strongest seat's score, which its echoes lend to the others.
    leakage: float
    #: A position's pooled evidence must lead at this level for so long to become a seat.
    birth: float
    birth_frames: int
    #: Online, how long a speaker stays on. Offline, the longest pause that is bridged.
    hangover: int


ONLINE = Rules(11, 0.018, 0.005, 0.05, 0.033, 5, 16)
OFFLINE = Rules(21, 0.021, 0.004, 0.05, 0.02, 25, 28)
_LOOKAHEAD = 4
_VOTE_MEMORY = 250


class Seating:
    """Which positions belong together. ``separation`` is ``(position, position)`` in degrees."""

    def __init__(self, separation: np.ndarray) -> None:
        self.separation = separation
        self._pooling = np.exp(-((separation / _POOLING) ** 2)).astype(np.float32)

    def votes(self, smooth: np.ndarray, rules: Rules) -> np.ndarray:
        """``(position,)``: in how many frames each position clearly leads."""
        pooled = smooth @ self._pooling
        leaders = pooled.argmax(1)[pooled.max(1) > rules.birth]
        return np.bincount(leaders, minlength=len(self._pooling)).astype(np.float32)

    def add_seats(self, seats: list[int], votes: np.ndarray, rules: Rules) -> list[int]:
        seats = list(seats)
        while True:
            free = votes * (self.separation[seats] >= _SEAT_GAP).all(0)
            support = (free @ self._pooling) * (free > 0)
            if support.max() < rules.birth_frames:
                return seats
            seats.append(int(support.argmax()))

    def zones(self, seats: list[int]) -> np.ndarray:
        """``(position, seat)``: each position near a seat belongs to the nearest, or is shared."""
        gaps = self.separation[:, seats]
        is_near = (gaps <= _SEAT_REACH) & (gaps <= gaps.min(1, keepdims=True, initial=360) + 0.1)
        return (is_near / np.maximum(is_near.sum(1, keepdims=True), 1)).astype(np.float32)

    def peak(self, totals: np.ndarray) -> int:
        return int((totals @ self._pooling).argmax())

    def recentre(self, seats: list[int], totals: np.ndarray) -> list[int]:
        """Moves each seat to the middle of the evidence in its zone."""
        pooled = (self.zones(seats).T * totals) @ self._pooling
        return [
            int(row.argmax()) if row.max() > 0 else seat
            for seat, row in zip(seats, pooled, strict=True)
        ]


def _latched(scores: np.ndarray, rules: Rules, was_on: np.ndarray) -> np.ndarray:
    """Hysteresis: on from passing ``on`` until falling below ``off``."""
    own = scores - rules.leakage * (scores.max(1, keepdims=True, initial=0) - scores)
    steps = np.arange(1, len(scores) + 1, dtype=np.int32)[:, None]
    last_on = np.maximum.accumulate(np.where(own > rules.on, steps, was_on - 1), 0)
    return last_on >= np.maximum.accumulate(np.where(own < rules.off, steps, 0), 0)


def smoothed(evidence: np.ndarray) -> np.ndarray:
    return uniform_filter1d(evidence, OFFLINE.smoothing, 0, mode="constant")


def offline_activity(scores: np.ndarray) -> np.ndarray:
    """``(time, seat)`` from smoothed scores."""
    off = np.zeros(scores.shape[1], np.int32)
    active = _latched(scores, OFFLINE, off) | _latched(scores[::-1], OFFLINE, off)[::-1]
    size = OFFLINE.hangover + 1
    padded = np.pad(active, ((size, size), (0, 0)))
    return minimum_filter1d(maximum_filter1d(padded, size, 0), size, 0)[size:-size]


class Tracker(NamedTuple):
    """The memory of online diarization."""

    recent: np.ndarray  #: ``(smoothing, position)``, the latest evidence
    votes: np.ndarray  #: ``(position,)``
    totals: np.ndarray  #: ``(position,)``, all the evidence so far
    seats: np.ndarray  #: ``(seat,)`` positions
    silence: np.ndarray  #: ``(seat,)``, frames since each was last on

    @classmethod
    def start(cls, positions: int, seats: list[int]) -> "Tracker":
        zeros = np.zeros((ONLINE.smoothing, positions), np.float32)
        silence = np.full(len(seats), ONLINE.hangover + 1, np.int64)
        return cls(zeros, zeros[0].copy(), zeros[0].copy(), np.array(seats, np.int64), silence)

    def advance(
        self, evidence: np.ndarray, seating: Seating, discovers: bool
    ) -> tuple["Tracker", np.ndarray]:
        """Decides a block of frames for good. Its last frames see less of their future."""
        frames, joined = len(evidence), np.concatenate([self.recent, evidence])
        ends = np.minimum(np.arange(frames) + _LOOKAHEAD, frames - 1) + ONLINE.smoothing
        running = joined.cumsum(0)
        smooth = (running[ends] - running[ends - ONLINE.smoothing]) / ONLINE.smoothing
        votes = self.votes * np.float32(1 - frames / _VOTE_MEMORY) + seating.votes(smooth, ONLINE)
        seats, totals = self.seats.tolist(), self.totals + evidence.sum(0)
        if discovers:
            seats = seating.add_seats(seating.recentre(seats, totals), votes, ONLINE)
        silence = np.append(
            self.silence, [ONLINE.hangover + 1] * (len(seats) - len(self.seats))
        ).astype(np.int64)
        is_on = _latched(smooth @ seating.zones(seats), ONLINE, (silence == 0).astype(np.int32))
        steps = np.arange(1, frames + 1)[:, None]
        silences = steps - np.maximum.accumulate(np.where(is_on, steps, -silence), 0)
        tracker = Tracker(
            joined[-ONLINE.smoothing :], votes, totals, np.array(seats, np.int64), silences[-1]
        )
        return tracker, silences <= ONLINE.hangover

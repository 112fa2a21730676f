"""Where the talkers sit, from ``(time, position)`` spectrum in NumPy.

The spatial spectrum is a share of a frame's bins, and angles are in degrees.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Seats are found at least this far apart, and none owns a position beyond its reach.
_SEAT_GAP, _SEAT_REACH = 25.0, 30.0
# In a coarse dictionary, the next talker may show a little nearer, where no seat is much heard.
_COARSE_GAP, _UNOWNED = 22.0, 0.3
_POOLING = 15.0
# The profile of a seat that has not been heard yet weighs about as much as one frame.
_PRIOR = 0.01
# A seat owns half of a position at which its profile has fallen to this share of its peak.
_HALF_OWNED = 0.1
# A frame teaches a seat its profile as far as it leads this level and twice all the others.
_ALONE = 0.02
# A profile also holds a little of whoever overlapped, so only part of it is taken for leakage.
_LEAKAGE = 0.35


class Seats(NamedTuple):
    positions: np.ndarray  #: ``(seat,)``
    #: ``(seat, position)``: where the spectrum falls while each one speaks alone. A talker who
    #: sits between positions spreads over several, and their echoes show further off.
    profiles: np.ndarray


class Seating:
    """Which positions belong together. ``separation`` is ``(position, position)``."""

    def __init__(self, separation: np.ndarray) -> None:
        self.separation = separation
        self._pooling = np.exp(-((separation / _POOLING) ** 2)).astype(np.float32)
        # Subnormal numbers would slow every product.
        self._pooling[self._pooling < 1e-6] = 0

    def pooled(self, spectrum: np.ndarray) -> np.ndarray:
        """Each position with its neighbours."""
        return spectrum @ self._pooling

    def at(self, positions: Sequence[int]) -> Seats:
        return Seats(indices := np.array(positions, np.int64), _PRIOR * self._pooling[indices])

    def with_newcomers(self, seats: Seats, votes: np.ndarray, least: float) -> Seats:
        """Adds a seat wherever ``least`` of the ``(position,)`` votes gather away from the rest."""
        while votes.sum() >= least:
            gaps = self.separation[seats.positions].min(0, initial=360)
            is_unheard = self.zones(seats).sum(1) < _UNOWNED
            free = votes * (gaps >= np.where(is_unheard, _COARSE_GAP, _SEAT_GAP))
            support = self.pooled(free) * (free > 0)
            if support.max() < least:
                break
            pairs = zip(seats, self.at([support.argmax()]), strict=True)
            seats = Seats(*map(np.concatenate, pairs))
        return seats

    def zones(self, seats: Seats) -> np.ndarray:
        """``(position, seat)``: each seat's share of each position."""
        shapes = seats.profiles / seats.profiles.max(1, keepdims=True)
        claims = (shapes * (self.separation[seats.positions] <= _SEAT_REACH)) ** 2
        return (claims / (claims.sum(0) + _HALF_OWNED**2)).T

    def having_heard(self, seats: Seats, smooth: np.ndarray) -> Seats:
        scores = smooth @ self.zones(seats)
        others = (scores.sum(1, keepdims=True) - scores).clip(0)
        alone = (scores - 2 * others - _ALONE).clip(0)
        return seats._replace(profiles=seats.profiles + alone.T @ smooth.clip(0))

    def recentred(self, seats: Seats) -> Seats:
        own = self.pooled(seats.profiles * self.zones(seats).T)
        return seats._replace(positions=own.argmax(1))

    def scores(self, seats: Seats, spectrum: np.ndarray) -> np.ndarray:
        """``(time, seat)``: the spectrum in each zone, less what other seats leak into it."""
        zones = self.zones(seats)
        leakage = seats.profiles @ zones
        leakage = leakage / leakage.diagonal()[:, None].clip(1e-9) - np.eye(
            len(leakage), dtype=np.float32
        )
        heard = spectrum @ zones
        return heard - _LEAKAGE * heard.clip(0) @ leakage

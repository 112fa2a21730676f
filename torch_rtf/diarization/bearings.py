"""Where a dictionary puts the places that were heard, and whether it fits them at all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.checks import check_number
from torch_rtf.mixture import densities
from torch_rtf.mixture.dictionary import SpatialDictionary
from torch_rtf.mixture.salience import Band
from torch_rtf.numerics import trace

# In degrees. A given seat owns the positions this near to it.
_SEAT_REACH = 30
# Elevation and a tape measure may scale all delays alike, which leaves azimuths as they are.
_SCALES = (0.5, 1.3)
_LAGS, _TYPICAL_POSITIONS = 4096, 6
MISFIT = (
    "The recording does not fit the geometry or dictionary: check the microphones' order and "
    "positions. Speakers are found from the recording alone, and get no azimuths."
)


class Bearings(NamedTuple):
    """``(place,)`` arrays."""

    positions: np.ndarray  #: the dictionary's nearest
    azimuths: np.ndarray  #: degrees, or NaN where the dictionary has none
    misfits: np.ndarray  #: the share of the delays that the position leaves unexplained


def positions_of(seats: Sequence[float], dictionary: SpatialDictionary) -> list[int]:
    """From azimuths, or from indices where the dictionary has no azimuths."""
    if isinstance(seats, str) or not isinstance(seats, Sequence) or not seats:
        raise ValueError(f"seats must be a list of azimuths in degrees, not {seats!r}.")
    if dictionary.angles is None:
        name, last = (
            "Without azimuths, a seat is a position's index, and",
            len(dictionary.roots) - 2,
        )
        found = [int(check_number(name, seat, 0, last)) for seat in seats]
    else:
        azimuths = [check_number("A seat's azimuth", seat, -360, 360) for seat in seats]
        found = list(map(dictionary.position_nearest, azimuths))
    if len(set(found)) < len(found):
        raise ValueError(f"Two of the seats {list(seats)} fall on one position of the dictionary.")
    return found


def _delays(vectors: Tensor, weights: Tensor) -> Tensor:
    """``(place, pair)`` by GCC-PHAT, from ``(place, freq, channel)`` on consecutive bins."""
    first, second = torch.triu_indices(*2 * vectors.shape[-1:], 1, device=vectors.device)
    cross = (vectors[..., first] * vectors[..., second].conj()).sgn() * weights.unsqueeze(-1)
    peaks = torch.fft.ifft(cross, _LAGS, 1).real.argmax(1)
    return ((peaks + _LAGS // 2) % _LAGS - _LAGS // 2).float()


class Locator:
    """Compares places with a dictionary's entries."""

    def __init__(self, dictionary: SpatialDictionary, band: Band) -> None:
        self._dictionary, self._band = dictionary, band
        self._separation = dictionary.separation.float().numpy(force=True)
        angles = dictionary.angles
        unknown = np.full(len(self._separation), np.nan)
        self._azimuths = unknown if angles is None else angles[:, 0].double().numpy(force=True)

    def azimuth_of(self, position: int) -> float:
        """In degrees, or NaN."""
        return float(self._azimuths[position])

    def seat_of(self, position: int, seats: Sequence[int]) -> int:
        """The index of the nearest seat, or -1 if none is near."""
        gaps = self._separation[position, list(seats)]
        return int(gaps.argmin()) if gaps.min(initial=360) <= _SEAT_REACH else -1

    def _between(self, scores: np.ndarray) -> float:
        """The azimuth of the peak, from the best position and its two neighbours."""
        best = int(scores.argmax())
        turns = np.exp(1j * np.radians(self._azimuths - self._azimuths[best]))
        gaps = np.where(abs(turns - 1) < 0.01, np.inf, self._separation[best])
        near = [best, *np.argsort(gaps, kind="stable")[:2]]
        weights = (scores[near] - scores[near].min()) ** 2
        return float(self._azimuths[best] + np.angle(weights @ turns[near] + 1e-9, deg=True))

    def _entries(self, channels: list[int]) -> Tensor:
        band = self._band
        factors = self._dictionary.factors_at(band.sample_rate, band.n_fft, slice(1, None))
        return factors[:, band.used.start : band.used.stop : band.used.step][:, :, channels]

    def _misfits(self, vectors: Tensor, weights: Tensor, entries: Tensor, at: list[int]) -> Tensor:
        entries = entries[[*at, *range(0, len(entries), -(-len(entries) // _TYPICAL_POSITIONS))]]
        if self._dictionary.density == "cacg":
            covariances = entries @ entries.mH
            entries = _principal(covariances)
        # The used bins are a step apart, and the first is this many steps from 0 Hz.
        lead = self._band.used.start // self._band.used.step
        vectors, entries = (torch.nn.functional.pad(x, (0, 0, lead, 0)) for x in (vectors, entries))
        heard = _delays(vectors, torch.nn.functional.pad(weights, (lead, 0)))
        stated = _delays(entries, torch.ones_like(entries[..., 0].real))
        own, typical = stated[: len(at)], stated[len(at) :].square().mean()
        scales = ((heard * own).sum(1) / own.square().sum(1).clamp(min=1)).clamp(*_SCALES)
        errors = (heard - scales[:, None] * own).square() / typical.clamp(min=1)
        return errors.clamp(max=1).mean(1)

    def locate(self, scatter: Tensor, whitener: Tensor, channels: list[int]) -> Bearings:
        """From ``(place, freq, channel, channel)`` whitened scatter over these channels."""
        entries = self._entries(channels)
        scatter, whitener = scatter[:, : entries.shape[1]], whitener[: entries.shape[1]]
        counts = trace(scatter)
        weights = counts / (counts + counts.mean(1, keepdim=True)).clamp(min=1e-9)
        modes = _principal(scatter).permute(1, 2, 0)
        vectors = torch.linalg.solve_triangular(whitener, modes, upper=False).permute(2, 0, 1)
        # In free space all microphones hear the same level, so differences are gain errors.
        vectors = vectors.sgn() if self._dictionary.is_physical else vectors
        z = densities.directions_of(vectors.permute(2, 1, 0).contiguous())
        log_density = densities.evaluate(self._dictionary.components_of(entries), z)[0]
        # As posteriors of each bin, so that a few bins with a strong echo cannot outvote the rest.
        scores = (log_density.softmax(0) * weights.T).sum(1).T.numpy(force=True).astype(float)
        positions = scores.argmax(1)
        misfits = self._misfits(vectors, weights, entries, positions.tolist())
        azimuths = np.array(list(map(self._between, scores)))
        return Bearings(positions, azimuths.round(1) % 360, misfits.numpy(force=True))


def _principal(matrices: Tensor) -> Tensor:
    return kernels.principal_eigenpair(matrices, kernels.identity_like(matrices), 0.0).steering

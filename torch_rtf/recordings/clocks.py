"""The offset and drift between two devices' clocks, from the sound that both heard.

Onsets give the offset to a frame. The drift is then the one under which the cross-spectra of short
segments agree best. Only segments that are much alike count, those of one talker in one place, so a
change of talker is not mistaken for drift as it would be by a line through the delays.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.signal import correlate

from torch_rtf.recordings import levels
from torch_rtf.recordings.health import HealthJudge
from torch_rtf.recordings.recording import Recording, read_padded

_MOST_DRIFT = 250e-6
_CANDIDATES = 4
_SAMPLES_PER_READ = 1 << 21
_SEGMENT_SECONDS, _MOST_SEGMENTS = 0.512, 256
# So many segments in a row mostly hold one talker.
_SEGMENTS_PER_TURN = 6
# The power of their likeness by which pairs of segments are weighted.
_SELECTIVITY = 6
# A drift is proved by this share of near pairs, or by most of them and this gain in summed power.
_CONSENSUS, _POWER_GAIN = 0.8, 1.12
_BAND_HZ = (100, 4000)
# Sound crosses a large room in this many seconds, so a smaller offset may be no clock's.
_TRAVEL_SECONDS = 0.03
# Standard deviations by which the correlation peaks if the devices heard the same sound.
_SIGNIFICANT = 7.0


class Clock(NamedTuple):
    """At sample ``n`` of the first device, this one is at ``offset + n * (1 + drift)``."""

    offset: float = 0.0
    drift: float = 0.0


class Device(NamedTuple):
    recording: Recording
    onsets: np.ndarray  #: ``(frame,)``, how sharply the level rises
    channels: np.ndarray  #: ``(frame,)``, one that works then
    frame: int


def listen(recording: Recording, sample_rate: int) -> Device:
    """One pass over a device's recording."""
    judge, state = HealthJudge(sample_rate), None
    frames = recording.samples // judge.frame
    step = max(1, _SAMPLES_PER_READ // (recording.read(0, 1).shape[1] * judge.frame))
    powers, channels = np.zeros(frames + 1), np.zeros(frames + 1, np.int16)
    for first in range(0, frames, step):
        last = min(first + step, frames)
        chunk = recording.read(first * judge.frame, last * judge.frame)[0]
        health, state = judge.step(chunk, state)
        powers[first:last] = health.powers[np.arange(last - first), health.reference]
        channels[first:last] = health.reference
    is_heard = np.minimum(powers[1:], powers[:-1]) > levels.NO_POWER
    rises = np.diff(np.log(powers + levels.NO_POWER)).clip(-2, 2)
    return Device(recording, np.where(is_heard, rises, 0), channels, judge.frame)


def _match_onsets(first: Device, other: Device) -> tuple[list[Clock], float]:
    """The likeliest clocks to about a frame, and how far their drift may be out."""
    frames = len(first.onsets)
    step = 2 / min(frames, len(other.onsets))
    reach = round(_MOST_DRIFT / step)
    matches = []
    for drift in step * np.arange(-reach, reach + 1):
        times = np.arange(round(frames * (1 + drift))) / (1 + drift)
        stretched = np.interp(times, np.arange(frames), first.onsets)
        scores = correlate(other.onsets, stretched, method="fft")
        for _ in range(_CANDIDATES):
            peak = int(scores.argmax())
            offset = (peak - len(stretched) + 1) * first.frame
            matches.append((scores[peak], Clock(offset, float(drift))))
            scores[max(0, peak - 4) : peak + 5] = -np.inf
    return [clock for _, clock in sorted(matches)[::-1][:_CANDIDATES]], min(_MOST_DRIFT, 3 * step)


def _spectrum(device: Device, start: int, size: int) -> np.ndarray:
    """Of a working channel, at unit magnitude."""
    channel = int(
        device.channels[np.clip((start + size) // device.frame, 0, len(device.onsets) - 1)]
    )
    samples = read_padded(device.recording, start, start + size)[0, channel].numpy(force=True)
    steps = np.diff(np.nan_to_num(samples.astype(np.float64), posinf=0, neginf=0))
    spectrum = scipy.fft.rfft(steps * np.hanning(size - 1), size)
    return np.asarray(spectrum / (np.abs(spectrum) + 1e-300))


class _CrossSpectra(NamedTuple):
    values: np.ndarray  #: ``(segment, freq)``, at unit magnitude
    bins: np.ndarray  #: ``(freq,)``
    times: np.ndarray  #: ``(segment,)``, evenly spaced centres in samples
    size: int

    def without(self, drift: float) -> np.ndarray:
        """The values as they would be with this much less drift."""
        angles = 2 * np.pi * (np.outer(self.times * drift / self.size, self.bins) % 1)
        angles = angles.astype(np.float32)
        return np.asarray(self.values * (np.cos(angles) + 1j * np.sin(angles)))

    def most_coherent(self, doubt: float, run: int) -> float:
        """The drift within ``±doubt`` under which runs of segments add up to the most power.

        A drift turns each bin evenly from one segment to the next, so the sum that undoes it is one
        point of a Fourier transform over the segments.
        """
        run = min(run, len(self.times))
        turns = self.bins / self.size * (self.times[1] - self.times[0])
        step = 0.05 / (turns[-1] * run)
        drifts = step * np.arange(-math.ceil(doubt / step), math.ceil(doubt / step) + 1)
        runs = self.values[: len(self.times) // run * run].T.reshape(len(turns), -1, run)
        size, scores = scipy.fft.next_fast_len(16 * run), np.zeros(len(drifts))
        for first in range(0, len(turns), 64):
            part = slice(first, first + 64)
            powers = np.square(np.abs(scipy.fft.fft(runs[part], size))).sum(1)
            places = np.rint(-size * turns[part, None] * drifts).astype(np.int64) % size
            scores += np.take_along_axis(powers, places, 1).sum(0)
        return float(drifts[scores.argmax()])

    def _pairs(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The real inner product of each two segments that share no samples."""
        products = left.view(np.float32) @ right.view(np.float32).T
        return np.asarray(products[np.triu_indices(len(left), 2)], np.float64)

    def agreement(self, drift: float) -> float:
        """How alike the most alike segments are, under this drift."""
        values = self.without(drift)
        return float((self._pairs(values, values).clip(0) ** _SELECTIVITY).sum())

    def power(self, drift: float) -> float:
        """Of the sum of all segments, to which a room's steady noise adds most."""
        return float(np.square(np.abs(self.without(drift).sum(0))).sum())

    def support(self, drift: float, rival: float) -> float:
        """Of the near pairs that tell the two drifts apart, the share that favours the first."""
        ours, theirs = (self._pairs(each, each) for each in map(self.without, (drift, rival)))
        earlier, later = np.triu_indices(len(self.times), 2)
        chance = math.sqrt(len(self.bins))
        counts = (np.abs(ours - theirs) > chance) & (np.maximum(ours, theirs) > 4 * chance)
        counts &= later - earlier <= 2 * _SEGMENTS_PER_TURN
        return float((ours > theirs)[counts].sum() / (counts.sum() + 1))

    def holds_throughout(self, drift: float, rival: float) -> bool:
        """Whether each half of the segments, alone, gives this drift rather than its rival."""
        halves = map(
            _CrossSpectra,
            np.array_split(self.values, 2),
            [self.bins] * 2,
            np.array_split(self.times, 2),
            [self.size] * 2,
        )
        return self.agreement(rival) < 2 * self.agreement(drift) and all(
            abs(half.polished(drift, _SEGMENTS_PER_TURN) - drift) < abs(rival - drift) / 4
            for half in halves
        )

    def is_drifting(self, drift: float, steady: float) -> bool:
        """A talker who moves looks like drift, but not throughout, and not in the room's noise."""
        support = self.support(drift, steady)
        if support > _CONSENSUS:
            return True
        # In a few seconds, one steady walk can outweigh the noise.
        is_long = len(self.times) > 6 * _SEGMENTS_PER_TURN
        return is_long and support > 0.5 and self.power(drift) > _POWER_GAIN * self.power(steady)

    def polished(self, drift: float, run: int) -> float:
        """Corrects a drift by the weighted median of what pairs imply, from near pairs to far."""
        radians = (2 * np.pi * self.bins / self.size).astype(np.float32)
        earlier, later = np.triu_indices(len(self.times), 2)
        spans = self.times[later] - self.times[earlier]
        doublings = math.ceil(math.log2(max(1, len(self.times) / run)))
        for doubling in [0, *range(doublings + 1), doublings]:
            values = self.without(drift)
            # One Newton step towards the delay at which each pair is most alike.
            slope = self._pairs(values, values * (1j * radians))
            curvature = self._pairs(values, values * radians**2)
            counts = (curvature > np.abs(slope) * radians.mean()) & (
                later - earlier <= run << doubling
            )
            if counts.any():
                implied = slope[counts] / (curvature * spans)[counts]
                weights = (self._pairs(values, values).clip(0) ** _SELECTIVITY * spans)[counts]
                order = implied.argsort()
                total = weights[order].cumsum()
                drift += implied[order[np.searchsorted(total, total[-1] / 2)]]
        return float(drift)

    def lag(self, drift: float) -> int | None:
        """Samples by which the other device is late, if it clearly heard the same sound."""
        total = np.zeros(self.size // 2 + 1, complex)
        total[self.bins] = self.without(drift).sum(0)
        correlation = np.abs(scipy.fft.irfft(total, self.size))
        has_peak = correlation.max() > _SIGNIFICANT * np.sqrt(np.square(correlation).mean())
        # Reverberation leaves no peak. By chance, the median power is ln 2 for each segment.
        is_coherent = np.median(np.abs(total[self.bins])) ** 2 > len(self.times)
        if not (has_peak or is_coherent):
            return None
        return (int(correlation.argmax()) + self.size // 2) % self.size - self.size // 2


def _refine(first: Device, other: Device, rough: Clock, doubt: float, rate: int) -> Clock | None:
    size = scipy.fft.next_fast_len(round(_SEGMENT_SECONDS * rate), real=True)
    begin = max(0, math.ceil(-rough.offset / (1 + rough.drift)))
    end = min(first.recording.samples, (other.recording.samples - rough.offset) / (1 + rough.drift))
    if end - begin < 2 * size:
        return None
    hop = max(size // 2, int(end - begin) // _MOST_SEGMENTS)
    starts = np.arange(begin, int(end) - size + 1, hop)
    bins = np.arange(_BAND_HZ[0] * size // rate, min(_BAND_HZ[1] * size // rate, size // 2))
    cycles, cross = bins / size, np.empty((len(starts), len(bins)), np.complex64)
    for row, start in enumerate(starts.tolist()):
        place = rough.offset + start + (start + size / 2) * rough.drift
        pair = _spectrum(other, round(place), size) * _spectrum(first, start, size).conj()
        cross[row] = pair[bins] * np.exp(2j * np.pi * cycles * (place - round(place)))

    spectra = _CrossSpectra(cross, bins, starts + size / 2, size)

    # The whole overlap hears faint sounds best, and short runs are not misled by turn-taking.
    runs = (_SEGMENTS_PER_TURN, len(starts))
    near, far = (spectra.polished(spectra.most_coherent(doubt, run), run) for run in runs)
    drift = near if spectra.holds_throughout(near, far) else max(near, far, key=spectra.agreement)
    if (lag := spectra.lag(-rough.drift)) is not None:
        starts_together = abs(rough.offset + lag) <= _TRAVEL_SECONDS * rate
        if starts_together and not spectra.is_drifting(drift, -rough.drift):
            return Clock()
        if spectra.agreement(-rough.drift) > 0.98 * spectra.agreement(drift):
            return Clock() if starts_together else Clock(rough.offset + lag)
    lag = spectra.lag(drift)
    return None if lag is None else Clock(rough.offset + lag, rough.drift + drift)


def find_clock(first: Device, other: Device, sample_rate: int) -> Clock | None:
    """The other device's clock, or ``None`` if the two have no sound in common.

    Clips of under a second are taken to share one.
    """
    if max(first.recording.samples, other.recording.samples) < 2 * _SEGMENT_SECONDS * sample_rate:
        return Clock()
    if not (first.onsets.any() and other.onsets.any()):
        return None
    (likeliest, *others), doubt = _match_onsets(first, other)
    # Steady sound has no onsets to go by, so a common start is always tried.
    for rough in dict.fromkeys([likeliest, Clock(), *others]):
        if clock := _refine(first, other, rough, doubt, sample_rate):
            return clock
    return None

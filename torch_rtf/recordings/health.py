"""The one judge of which channels work, and which is the reference, as a recording goes on."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from torch_rtf.recordings import levels
from torch_rtf.recordings.faults import (
    LOOK_BACK,
    UNDECIDED,
    Fault,
    HealthConfig,
    compare,
    find_clicks,
    find_dead,
)

_FRAME_SECONDS = 0.016
FRAMES_PER_VERDICT = 8
# Samples of all channels that are judged at once: about what the cache holds.
_PIECE_SAMPLES = 1 << 18
_WORDS = {
    Fault.DEAD: "is dead",
    Fault.HISSING: "only hisses",
    Fault.CRACKLING: "crackles",
    Fault.DUPLICATE: "is a copy of another channel",
    Fault.UNRELATED: "does not hear what the others hear",
}


class Outage(NamedTuple):
    """A time for which a channel is left out, in samples."""

    channel: int
    fault: Fault
    start: int
    stop: int | None  #: ``None`` while it lasts

    def describe(self, sample_rate: int) -> str:
        """One line for the user."""
        start = f"from {self.start / sample_rate:.1f} s"
        times = (
            f"{start} on" if self.stop is None else f"{start} to {self.stop / sample_rate:.1f} s"
        )
        if not self.start and self.stop is None:
            times = "throughout"
        return f"Channel {self.channel} {_WORDS[self.fault]}, and is left out {times}."


class Health(NamedTuple):
    """The verdicts at the end of each frame that a chunk completed, as NumPy arrays."""

    faults: np.ndarray  #: ``(frame, channel)``, each a `Fault`; 0 where the channel works
    reference: np.ndarray  #: ``(frame,)``
    is_muted: np.ndarray  #: ``(frame,)``
    evidence: np.ndarray  #: ``(frame, channel)``, the `Fault` just seen, or `UNDECIDED`
    powers: np.ndarray  #: ``(frame, channel)``, in the band of speech
    outages: tuple[Outage, ...]  #: those that began (with no ``stop``) or ended in this chunk


class HealthState(NamedTuple):
    """What the judge remembers. Every field is a real CPU tensor, and none is ever changed."""

    pending: Tensor  #: ``(channel, sample)``, less than a frame
    frames: Tensor  #: how many have been judged
    loudest: Tensor  #: the loudest peak so far, in dB
    peaks: Tensor  #: ``(frame, channel)`` of the latest frames, in dB
    powers: Tensor  #: ``(frame, channel, band)`` of the latest frames
    is_silent: Tensor  #: ``(frame, channel)``: dead or muted in the latest frames
    faults: Tensor  #: ``(channel,)``, each a `Fault`
    since: Tensor  #: ``(channel,)``, the frame at which each fault began
    reference: Tensor  #: a working channel

    @property
    def working(self) -> list[int]:
        """The channels that work now: at least one."""
        return [channel for channel, fault in enumerate(self.faults.tolist()) if not fault]


def _count_within(flags: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """How many of the ``length`` rows up to each of ``ends`` are set."""
    total = flags.cumsum(0)
    return np.asarray(total[ends] - total[ends - length])


class HealthJudge:
    """Leaves out channels that are dead, hissing, crackling, duplicated or unrelated to the rest.

    It is causal, needs no geometry, and gives the same verdicts at any gain and for any chunking.
    A channel comes back once it is heard to follow the others. One channel always stays.

    Args:
        sample_rate: In Hz.
        reference: The channel to use as the reference whenever it works. Without one, the
            reference starts at channel 0 and moves only when it fails, to the best SNR.
        config: The thresholds.

    Attributes:
        frame: Samples from one verdict to the next, 16 ms.
        window: Frames over which channels are compared.
    """

    def __init__(
        self, sample_rate: int, *, reference: int | None = None, config: HealthConfig | None = None
    ) -> None:
        if sample_rate < 1000:
            raise ValueError(f"sample_rate is in Hz and must be at least 1000, not {sample_rate}.")
        self.sample_rate, self.reference = sample_rate, reference
        self.config = config or HealthConfig()
        self.frame = round(_FRAME_SECONDS * sample_rate)
        self.window = max(FRAMES_PER_VERDICT, round(self.config.window / _FRAME_SECONDS))
        self._click_frames = max(self.window, round(self.config.click_memory / _FRAME_SECONDS))

    def start(self, channels: int) -> HealthState:
        """The state before any audio, in which every channel works."""
        if not 0 <= (self.reference or 0) < channels:
            raise ValueError(
                f"The reference is channel {self.reference}, but the recording has {channels} "
                f"channels. Choose one from 0 to {channels - 1}."
            )
        bands = levels.band_count(self.frame, self.sample_rate)
        arrays = (
            np.zeros((channels, 0), np.float32),
            np.array(0),
            np.array(levels.SILENT),
            np.full((self._click_frames + LOOK_BACK, channels), levels.SILENT),
            np.full((self.window + 1, channels, bands), 1e-112),
            np.ones((self.window + 1, channels), bool),
            np.zeros(channels, np.int64),
            np.zeros(channels, np.int64),
            np.array(self.reference or 0),
        )
        return HealthState(*map(torch.from_numpy, arrays))

    def step(self, chunk: Tensor, state: HealthState | None = None) -> tuple[Health, HealthState]:
        """Judges the next ``(channel, sample)`` chunk, of any length, as it was recorded.

        Returns:
            The verdicts for each frame that the chunk completed, and the state for the next call,
            whose ``working`` and ``reference`` are the latest verdict.
        """
        channels = len(chunk)
        state = state or self.start(channels)
        if chunk.ndim != 2 or channels != len(state.faults):
            raise ValueError(
                f"chunk must be (channel, sample) with {len(state.faults)} channels, "
                f"but its shape is {tuple(chunk.shape)}."
            )
        samples = (chunk if chunk.dtype == torch.float64 else chunk.float()).numpy(force=True)
        if state.pending.shape[-1]:
            samples = np.concatenate([state.pending.numpy(), samples], -1)
        count = samples.shape[-1] // self.frame
        whole, rest = samples[:, : count * self.frame], samples[:, count * self.frame :]
        frames = whole.reshape(channels, count, self.frame).swapaxes(0, 1)
        if rest.size or state.pending.numel():
            state = state._replace(pending=levels.as_state(rest))
        if not count:
            none = np.zeros((0, channels), np.int64)
            return Health(none, none[:, 0], none[:, 0] > 0, none, none * 1.0, ()), state
        size, pieces = max(self.window, _PIECE_SAMPLES // (channels * self.frame)), []
        for first in range(0, count, size):
            health, state = self._judge(frames[first : first + size], state)
            pieces.append(health)
        if len(pieces) > 1:
            *arrays, outages = zip(*pieces, strict=True)
            health = Health._make([*map(np.concatenate, arrays), sum(outages, ())])
        return health, state

    def _judge(self, frames: np.ndarray, state: HealthState) -> tuple[Health, HealthState]:
        count, done = len(frames), int(state.frames)
        steps, new_peaks = levels.steps_of(frames)
        is_muted, loudest = levels.find_mutes(steps, new_peaks, float(state.loudest))
        new_peaks[is_muted] = levels.SILENT
        new_powers = levels.band_powers(steps, new_peaks, self.sample_rate)
        powers = np.concatenate([state.powers.numpy(), new_powers])
        peaks = np.concatenate([state.peaks.numpy(), new_peaks])
        is_dead = find_dead(peaks, len(peaks) - count, self.config)
        is_silent = is_dead | (new_peaks == levels.SILENT)
        is_silent = np.concatenate([state.is_silent.numpy(), is_silent])

        verdicts = np.full(is_dead.shape, UNDECIDED)
        due = np.arange((-1 - done) % FRAMES_PER_VERDICT, count, FRAMES_PER_VERDICT)
        if len(due):
            verdicts[due] = self._compare(due, peaks, powers, is_silent)
        verdicts[is_dead] = int(Fault.DEAD)
        faults, references, outages, state = self._follow(verdicts, powers, state)
        kept = (done + count, loudest, peaks[count:], powers[count:], is_silent[count:])
        state = HealthState._make([state.pending, *map(levels.as_state, kept), *state[-3:]])
        return Health(faults, references, is_muted, verdicts, new_powers.sum(-1), outages), state

    def _compare(
        self, due: np.ndarray, peaks: np.ndarray, powers: np.ndarray, is_silent: np.ndarray
    ) -> np.ndarray:
        """The verdicts on the windows that end at these new frames."""
        memory = self.window + 1
        clicks = _count_within(
            find_clicks(peaks, self.config), due + self._click_frames, self._click_frames
        )
        # Pairs of frames, so that the travel time between distant microphones matters little.
        decibels = 10 * np.log10(powers[1:] + powers[:-1])
        windows = sliding_window_view(decibels, self.window, 0)[due + 1]
        is_usable = _count_within(is_silent, due + memory, memory) == 0
        order = np.arange(peaks.shape[1])
        order[self.reference or 0] = -1
        verdicts = compare(windows, is_usable, order, self.config)
        verdicts[(verdicts == Fault.NONE) & (clicks > 0)] = UNDECIDED
        verdicts[clicks >= self.config.clicks] = Fault.CRACKLING
        return verdicts

    def _follow(
        self, verdicts: np.ndarray, powers: np.ndarray, state: HealthState
    ) -> tuple[np.ndarray, np.ndarray, tuple[Outage, ...], HealthState]:
        """Applies the verdicts in turn. An outage keeps the name that it began with."""
        now, since, reference = state.faults.numpy(), state.since.numpy(), int(state.reference)
        faults, references = np.empty_like(verdicts), np.empty(len(verdicts), np.int64)
        outages: list[Outage] = []
        done = row = 0
        while True:
            is_change = np.where(now, verdicts[row:] == 0, verdicts[row:] > 0)
            rows = is_change.nonzero()[0]
            stop = row + rows[0] if len(rows) else len(verdicts)
            faults[done:stop], references[done:stop] = now, reference
            if not len(rows):
                return faults, references, tuple(outages), state
            new = np.where(is_change[rows[0]], verdicts[stop], now)
            recent = powers[stop + 1 : stop + self.window + 2].sum(-1)
            if new.all():
                new[
                    reference if recent[-1, reference] > levels.NO_POWER else recent[-1].argmax()
                ] = 0
            frame, since = int(state.frames) + int(stop) + 1, since.copy()
            for channel in np.flatnonzero(new != now).tolist():
                since[channel] = frame if new[channel] else since[channel]
                fault = Fault(new[channel] or now[channel])
                end = None if new[channel] else frame * self.frame
                outages.append(Outage(channel, fault, int(since[channel]) * self.frame, end))
            if self.reference is not None and not new[self.reference]:
                reference = self.reference
            elif new[reference]:
                working = np.flatnonzero(new == 0)
                quality = levels.reference_quality(*levels.signal_and_noise(recent[:, working]))
                reference = int(working[quality.round(3).argmax()])
            now, done, row = new, stop, stop + 1
            state = HealthState._make([*state[:-3], *map(levels.as_state, (now, since, reference))])

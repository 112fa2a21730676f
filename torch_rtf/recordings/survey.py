"""One pass of the judge of channel health over a whole recording, with hindsight."""

import math
from typing import NamedTuple

import numpy as np

from torch_rtf.recordings import levels
from torch_rtf.recordings.faults import LOOK_BACK, Fault
from torch_rtf.recordings.health import HealthJudge, Outage
from torch_rtf.recordings.recording import Recording

_SAMPLES_PER_READ = 1 << 21
# A channel that fails again within so many seconds never recovered.
_SHORTEST_RECOVERY = 3.0
# The causal judge cannot know that a faint start is a mute. This far down in power, it is one.
_INAUDIBLE = 1e-12


class Survey(NamedTuple):
    level: (
        float  #: about the loudest frame's RMS in a working channel; NaN if a sample is not finite
    )
    quality: np.ndarray  #: ``(channel,)``, about the SNR in dB
    outages: list[Outage]  #: by channel, then time
    mutes: np.ndarray  #: ``(mute, 2)``, each one's first sample and the one after its last


def _joined(outages: list[Outage], shortest: float, samples: int) -> list[Outage]:
    joined: list[Outage] = []
    for each in sorted(outages, key=lambda outage: (outage.channel, outage.start)):
        last = joined[-1] if joined and joined[-1].channel == each.channel else None
        if last and each.start - (last.stop or samples) < shortest:
            joined[-1] = last._replace(stop=each.stop)
        else:
            joined.append(each)
    return joined


def _runs(is_set: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(is_set, prepend=False, append=False)).reshape(-1, 2)


def survey(recording: Recording, judge: HealthJudge, item: int = 0) -> Survey:
    """Reads one item of the recording once. What it keeps is 2 MB for each hour."""
    channels, frame = recording.read(0, 1).shape[1], judge.frame
    state, frames = judge.start(channels), recording.samples // frame
    reads = math.ceil(recording.samples * channels / _SAMPLES_PER_READ)
    step = frame * max(judge.window, math.ceil((frames + 1) / reads))
    # Allocated once: small results kept between large reads would fragment the heap.
    loudest, sums = np.zeros(frames), np.full((2, channels), 1e-200)
    confirmed, is_finite, size = np.zeros(channels, np.int64), True, 0.0
    begun: dict[int, Outage] = {}
    ended = []
    for start in range(0, recording.samples, step):
        chunk = recording.read(start, min(start + step, recording.samples))[item].detach().cpu()
        size = max(size, peak := max(float(chunk.amax()), -float(chunk.amin())))
        is_finite &= math.isfinite(peak)
        health, state = judge.step(chunk, state)
        first, count = start // frame, len(health.faults)
        # The first frame of the last window in which each channel was seen to work.
        seen = np.where(health.is_confirmed, np.arange(count)[:, None] + first - judge.window, 0)
        seen = np.maximum.accumulate(np.vstack([confirmed, seen]))
        confirmed = seen[-1]
        for outage in health.outages:
            if outage.stop is not None:
                ended.append(begun.pop(outage.channel)._replace(stop=outage.stop))
                continue
            row = outage.start // frame - first
            since = int(seen[row, outage.channel])
            if outage.fault == Fault.DEAD and health.powers[row - 1, outage.channel] < 1e-99:
                since = max(first + row - LOOK_BACK, 0) if since else 0
            begun[outage.channel] = outage._replace(start=since * frame)
        powers = health.powers[~health.is_muted]
        if len(powers):
            heard = np.where(health.faults[~health.is_muted] == 0, powers, 0)
            loudest[first : first + count][~health.is_muted] = heard.max(-1)
            sums += len(powers) * levels.signal_and_noise(powers)
    top = loudest.max(initial=0)
    # A click or two may be far louder than the talk.
    usual = np.quantile(loudest[loudest > 0], 0.99, method="lower") if top else 0
    mutes = _runs(loudest <= _INAUDIBLE * usual) * frame
    if len(mutes) and mutes[-1, 1] == frames * frame and top:
        mutes[-1, 1] = recording.samples
    shortest = _SHORTEST_RECOVERY * judge.sample_rate
    return Survey(
        (math.sqrt(top) if top > 1e-99 else size) if is_finite else math.nan,
        levels.reference_quality(*sums),
        _joined([*ended, *begun.values()], shortest, recording.samples),
        mutes,
    )

"""A whole meeting in two passes: who speaks when, and then what each one says."""

import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d
from torch import Tensor

from torch_rtf.diarization.activity import Features, diarize
from torch_rtf.diarization.salience import restart
from torch_rtf.diarization.seating import Seats
from torch_rtf.diarization.segments import Segment, Speaker
from torch_rtf.meeting.plan import Plan, runs
from torch_rtf.recordings.blocks import BlockSTFT
from torch_rtf.recordings.channel_selection import select_channels
from torch_rtf.recordings.recording import Recording
from torch_rtf.recordings.state import State
from torch_rtf.separation import gss

# In frames.
_PIECE, _PAPER_PIECE, _CONTEXT = 125, 16, 96
# Separation runs a little past each end of a segment, so that no word is cut.
_MARGIN = 10
_WINDOW_SECONDS = 60
_FIRST_PIECES, _MOST_SPEAKERS = 6, 64


def _within(segments: Sequence[Segment], duration: float) -> list[Segment]:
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
    if len(kept) < len(given):
        warnings.warn(f"{late}, and are left out.", stacklevel=2)
    return kept


class OfflineMeeting:
    """Diarizes on construction, unless ``segments`` say who speaks when."""

    def __init__(
        self, plan: Plan, recording: Recording, segments: Sequence[Segment] | None
    ) -> None:
        self._plan, self._selection = plan, select_channels(recording, plan.sample_rate)
        if not self._selection.level.isfinite().all():
            raise ValueError("waveform holds NaN or infinite samples. Repair or cut them first.")
        self._outages = np.zeros(plan.dictionary.channels, int)
        self._stft = BlockSTFT(recording, plan.sample_rate, plan.n_fft, 1, 0, self._selection.level)
        self.speakers: list[Speaker]
        if segments is None:
            self._diarize()
        else:
            self._adopt(segments)

    @cached_property
    def _reference(self) -> int:
        """By default the first microphone, unless it drops out or hardly hears the talkers."""
        if self._plan.reference_channel is not None:
            return self._plan.reference_channel
        quality = self._selection.quality.clone()
        quality[0, np.flatnonzero(self._outages > self._outages.min()).tolist()] = -torch.inf
        return int(self._selection._replace(quality=quality).best(0))

    def _features(self) -> Features:
        plan, stft, state = self._plan, self._stft, State()
        extract = plan.feature_extractor()
        # A first look settles the gains and the noise, so the opening seconds fare like the rest.
        for piece in stft.specgram(stft.blocks[0])[0].split(_PIECE, -1)[:_FIRST_PIECES]:
            extract(piece, state)
        restart(state)
        widths = len(plan.dictionary.separation), 1
        features = Features(*(np.zeros((stft.frames, width), np.float32) for width in widths))
        for block in stft.blocks:
            core, start = stft.specgram(block)[0, ..., block.core_slice], block.core.start
            for piece in core.tensor_split(max(1, core.shape[-1] // _PIECE), -1):
                for whole, part in zip(features, extract(piece, state), strict=True):
                    whole[start : start + len(part)] = part
                start += piece.shape[-1]
                self._outages += np.isin(range(len(piece)), state["live"].tolist(), invert=True)
        return features

    def _diarize(self) -> None:
        plan = self._plan
        seats, active = diarize(self._features(), plan.seating, plan.seats)
        if plan.seats is None:
            heard = np.flatnonzero(active.any(0))
            order = heard[np.argsort(active.argmax(0)[heard], kind="stable")]
            seats, active = Seats(*(each[order] for each in seats)), active[:, order]
        self._active, self.speakers = active, plan.speakers(seats)
        samples = self._stft.recording.samples
        self.segments = sorted(
            segment
            for speaker, flags in zip(self.speakers, self._active.T, strict=True)
            for first, stop in runs(flags)
            for segment in plan.segment(first, stop, speaker.name, samples)
        )

    def _adopt(self, segments: Sequence[Segment]) -> None:
        plan, duration = self._plan, self._stft.recording.samples / self._plan.sample_rate
        self.segments = _within(segments, duration)
        names = list(dict.fromkeys(each.speaker for each in self.segments))
        if len(names) > _MOST_SPEAKERS:
            raise ValueError(f"There are {len(names)} speakers, but the limit is {_MOST_SPEAKERS}.")
        self._active = np.zeros((self._stft.frames, len(names)), bool)
        for start, end, name in self.segments:
            self._active[plan.frame(start) : plan.frame(end), names.index(name)] = True
        # Each sits where the spectrum points while they speak, above all while they are alone.
        weights = self._active / self._active.sum(1, np.float32, keepdims=True).clip(1) ** 4
        profiles = (weights.T @ self._features().spectrum).clip(1e-9)
        positions = plan.seating.pooled(profiles).argmax(1)
        self.speakers = plan.speakers(Seats(positions, profiles), names)

    def _paper_beams(self, seats: list[int], active: np.ndarray) -> Iterator[Tensor]:
        chain, state = self._plan.causal_chain(), State()
        for block in self._stft.blocks:
            core = self._stft.specgram(block)[0, ..., block.core_slice]
            flags = active[block.core.start : block.core.stop]
            pieces = (slice(at, at + _PAPER_PIECE) for at in range(0, len(flags), _PAPER_PIECE))
            beams = [chain(core[..., b], flags[b], seats, self._reference, state) for b in pieces]
            yield torch.cat(beams, -1)

    def _gss_beams(self, stft: BlockSTFT, seats: list[int], active: np.ndarray) -> Iterator[Tensor]:
        # In both STFTs, frame 1 is centred on the first sample.
        centres = 1 + (np.arange(stft.frames) - 1) * stft.hop // self._plan.hop
        active = active[centres.clip(0, len(active) - 1)]
        for block in stft.blocks:
            specgram = stft.specgram(block)[0]
            activity = active[block.with_context.start : block.with_context.stop]
            beams = specgram.new_zeros(len(seats), len(block.core), specgram.shape[1])
            if activity[block.core_slice].any():
                talking = np.flatnonzero(activity.any(0)).tolist()
                init = self._plan.dictionary.covariances_at(
                    self._plan.sample_rate, stft.n_fft, [seats[each] for each in talking]
                )
                beams[talking] = gss.separate_window(
                    specgram, init, activity[:, talking], block.core_slice, self._reference
                )
            del specgram
            yield beams.mT

    def tracks(self) -> Iterator[Tensor]:
        """Consecutive stretches of ``(speaker, sample)``."""
        if not (seats := [each.position for each in self.speakers]):
            return iter(())
        plan, active = self._plan, maximum_filter1d(self._active, 2 * _MARGIN + 1, 0)
        if plan.chain == "paper":
            return self._stft.synthesise(self._paper_beams(seats, active))
        layout = plan.sample_rate, plan.beam_n_fft, 1, _CONTEXT
        stft = BlockSTFT(self._stft.recording, *layout, self._selection.level, _WINDOW_SECONDS)
        return stft.synthesise(self._gss_beams(stft, seats, active))

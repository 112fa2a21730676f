"""A whole meeting in two passes: who speaks when, and then what each one says."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import maximum_filter1d
from torch import Tensor

from torch_rtf.mixture.activity import Cues, diarize
from torch_rtf.mixture.seating import Seats
from torch_rtf.pipelines.meeting import guided
from torch_rtf.pipelines.meeting.evidence import Evidence
from torch_rtf.pipelines.meeting.paper_chain import PaperChain
from torch_rtf.pipelines.meeting.plan import Plan, runs
from torch_rtf.pipelines.meeting.records import Segment, Speaker
from torch_rtf.pipelines.meeting.salience import restart
from torch_rtf.pipelines.meeting.state import State
from torch_rtf.pipelines.recording import Recording
from torch_rtf.pipelines.sections import Grid
from torch_rtf.pipelines.survey import survey

# In frames.
_BLOCK, _PAPER_BLOCK, _CONTEXT = 125, 16, 96
# Separation runs a little past each end of a segment, so that no word is cut.
_MARGIN = 10
_WINDOW_SECONDS = 60
_FIRST_BLOCKS, _MOST_SPEAKERS = 6, 64


class OfflineMeeting:
    """Diarizes on construction, unless ``segments`` say who speaks when."""

    def __init__(
        self, plan: Plan, recording: Recording, segments: Sequence[Segment] | None
    ) -> None:
        self._plan, self._survey = plan, survey(recording, plan.sample_rate)
        if not self._survey.level.isfinite().all():
            raise ValueError("waveform holds NaN or infinite samples. Repair or cut them first.")
        self._outages = np.zeros(plan.dictionary.channels, int)
        self._grid = Grid(recording, plan.sample_rate, plan.n_fft, 1, 0, self._survey.level)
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
        quality = self._survey.quality.clone()
        quality[0, np.flatnonzero(self._outages > self._outages.min()).tolist()] = -torch.inf
        return int(self._survey._replace(quality=quality).best(0))

    def _cues(self) -> Cues:
        plan, grid, state = self._plan, self._grid, State()
        evidence = Evidence(plan)
        # A first look settles the gains and the noise, so the opening seconds fare like the rest.
        for block in grid.specgram(grid.sections[0])[0].split(_BLOCK, -1)[:_FIRST_BLOCKS]:
            evidence(block, state)
        restart(state)
        widths = len(plan.dictionary.separation), 1
        cues = Cues(*(np.zeros((grid.frames, width), np.float32) for width in widths))
        for section in grid.sections:
            core, start = grid.specgram(section)[0, ..., section.core_slice], section.core.start
            for block in core.tensor_split(max(1, core.shape[-1] // _BLOCK), -1):
                for whole, part in zip(cues, evidence(block, state), strict=True):
                    whole[start : start + len(part)] = part
                start += block.shape[-1]
                self._outages += np.isin(range(len(block)), state["live"].tolist(), invert=True)
        return cues

    def _diarize(self) -> None:
        plan = self._plan
        seats, active = diarize(self._cues(), plan.seating, plan.seats)
        if plan.seats is None:
            heard = np.flatnonzero(active.any(0))
            order = heard[np.argsort(active.argmax(0)[heard], kind="stable")]
            seats, active = Seats(*(each[order] for each in seats)), active[:, order]
        self._active, self.speakers = active, plan.speakers(seats)
        samples = self._grid.recording.samples
        self.segments = sorted(
            segment
            for speaker, flags in zip(self.speakers, self._active.T, strict=True)
            for first, stop in runs(flags)
            for segment in plan.segment(first, stop, speaker.name, samples)
        )

    def _adopt(self, segments: Sequence[Segment]) -> None:
        plan, duration = self._plan, self._grid.recording.samples / self._plan.sample_rate
        given = sorted(
            Segment(float(start), float(end), str(name)) for start, end, name in segments
        )
        if bad := [each for each in given if not 0 <= each.start <= min(each.end, duration)]:
            raise ValueError(
                f"{bad[0].speaker}'s segment from {bad[0].start:g} to {bad[0].end:g} s does not "
                f"lie within the recording's {duration:g} s."
            )
        self.segments = [each._replace(end=min(each.end, duration)) for each in given]
        names = list(dict.fromkeys(each.speaker for each in given))
        if len(names) > _MOST_SPEAKERS:
            raise ValueError(f"There are {len(names)} speakers, but the limit is {_MOST_SPEAKERS}.")
        self._active = np.zeros((self._grid.frames, len(names)), bool)
        for start, end, name in self.segments:
            self._active[plan.frame(start) : plan.frame(end), names.index(name)] = True
        # Each sits where the evidence points while they speak, above all while they are alone.
        weights = self._active / self._active.sum(1, np.float32, keepdims=True).clip(1) ** 4
        profiles = (weights.T @ self._cues().evidence).clip(1e-9)
        positions = plan.seating.pooled(profiles).argmax(1)
        self.speakers = plan.speakers(Seats(positions, profiles), names)

    def _paper_beams(self, seats: list[int], active: np.ndarray) -> Iterator[Tensor]:
        chain, state = PaperChain(self._plan), State()
        for section in self._grid.sections:
            core = self._grid.specgram(section)[0, ..., section.core_slice]
            flags = active[section.core.start : section.core.stop]
            blocks = (slice(at, at + _PAPER_BLOCK) for at in range(0, len(flags), _PAPER_BLOCK))
            beams = [chain(core[..., b], flags[b], seats, self._reference, state) for b in blocks]
            yield torch.cat(beams, -1)

    def _guided_beams(self, grid: Grid, seats: list[int], active: np.ndarray) -> Iterator[Tensor]:
        # In both grids, frame 1 is centred on the first sample.
        centres = 1 + (np.arange(grid.frames) - 1) * grid.hop // self._plan.hop
        active = active[centres.clip(0, len(active) - 1)]
        for section in grid.sections:
            specgram = grid.specgram(section)[0]
            seen = active[section.seen.start : section.seen.stop]
            beams = specgram.new_zeros(len(seats), len(section.core), specgram.shape[1])
            if seen[section.core_slice].any():
                talking = np.flatnonzero(seen.any(0)).tolist()
                starts = self._plan.covariances([seats[each] for each in talking])
                beams[talking] = guided.separate_window(
                    specgram, starts, seen[:, talking], section.core_slice, self._reference
                )
            del specgram
            yield beams.mT

    def tracks(self) -> Iterator[Tensor]:
        """Consecutive stretches of ``(speaker, sample)``."""
        if not (seats := [each.position for each in self.speakers]):
            return iter(())
        plan, active = self._plan, maximum_filter1d(self._active, 2 * _MARGIN + 1, 0)
        if plan.chain == "paper":
            return self._grid.synthesise(self._paper_beams(seats, active))
        layout = plan.sample_rate, plan.beam_n_fft, 1, _CONTEXT
        grid = Grid(self._grid.recording, *layout, self._survey.level, _WINDOW_SECONDS)
        return grid.synthesise(self._guided_beams(grid, seats, active))

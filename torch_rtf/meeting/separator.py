"""From a meeting's array recording to who spoke when, and one track for each speaker."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from torch_rtf import storage
from torch_rtf.checks import (
    check_choice,
    check_number,
    check_reference,
    check_sample_rate,
    check_tensor,
)
from torch_rtf.diarization.seating import Seating
from torch_rtf.diarization.segments import Meeting, Segment, Speaker
from torch_rtf.files import AnyPath
from torch_rtf.meeting.identity import check_identity, identity_of
from torch_rtf.meeting.offline import OfflineMeeting
from torch_rtf.meeting.online import OnlineMeeting, joined_tracks
from torch_rtf.meeting.plan import Plan
from torch_rtf.mixture.dictionary import SpatialDictionary
from torch_rtf.recordings.recording import InMemory, Recording
from torch_rtf.recordings.state import State

_SECONDS_PER_READ = 10


class _Prepared(NamedTuple):
    key: tuple[int, int]  #: where the dictionary's entries lie in memory, and their version
    meeting: OnlineMeeting
    identity: State


def _positions_of(seats: Sequence[float], dictionary: SpatialDictionary) -> list[int]:
    if isinstance(seats, str) or not isinstance(seats, Sequence) or not seats:
        raise ValueError(f"seats must be a list of azimuths in degrees, not {seats!r}.")
    count = len(dictionary.separation)
    if dictionary.angles is None:
        found = [
            int(
                check_number("Without azimuths, a seat is a position's index, and", s, 0, count - 1)
            )
            for s in seats
        ]
    else:
        found = [
            dictionary.position_nearest(check_number("A seat's azimuth", s, -360, 360))
            for s in seats
        ]
    if len(set(found)) < len(found):
        raise ValueError(f"Two of the seats {list(seats)} fall on one position of the dictionary.")
    return found


class MeetingSeparator(nn.Module):
    """Diarization and separation by direction, for talkers who keep their seats.

    Args:
        dictionary: The array's spatial dictionary (Ito et al., 2017). Another may be assigned.
        mode: ``"offline"`` for the best result, or ``"online"``, which is causal.
        sample_rate: Of the recordings, in Hz. The default is the dictionary's.
        seats: Azimuths in degrees, or indices of positions if the dictionary has no azimuths. By
            default the seats are discovered.
        reference_channel: The microphone whose speech is estimated, or the first that works.
        chain: ``"paper"`` separates by the dictionary's own masks, GEVD and MVDR.
    """

    def __init__(
        self,
        dictionary: SpatialDictionary,
        *,
        mode: str = "offline",
        sample_rate: int | None = None,
        seats: Sequence[float] | None = None,
        reference_channel: int | Literal["auto"] = "auto",
        chain: str = "default",
    ) -> None:
        super().__init__()
        self.mode = check_choice("mode", mode, ("offline", "online"))
        self._given_rate = None if sample_rate is None else check_sample_rate(sample_rate)
        self._seats, self._reference = seats, reference_channel
        self._chain = check_choice("chain", chain, ("default", "paper"))
        self._prepared: _Prepared | None = None
        self.dictionary: SpatialDictionary = dictionary

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "dictionary":
            self._plan, self._prepared = self._plan_for(value), None
        super().__setattr__(name, value)

    def _plan_for(self, dictionary: object) -> Plan:
        if not isinstance(dictionary, SpatialDictionary):
            raise TypeError("dictionary must be a SpatialDictionary, such as from_geometry makes.")
        is_auto = self._reference == "auto"
        return Plan(
            dictionary,
            Seating(dictionary.separation.float().numpy(force=True)),
            self._given_rate or dictionary.sample_rate,
            None if self._seats is None else _positions_of(self._seats, dictionary),
            None if is_auto else check_reference(self._reference, dictionary.channels),
            self._chain,
        )

    @property
    def sample_rate(self) -> int:
        """Of the recordings, in Hz."""
        return self._plan.sample_rate

    def _prepare(self) -> _Prepared:
        """It keeps what it derives from the dictionary, until that is moved or trained."""
        roots = self.dictionary.roots
        key = roots.data_ptr(), 0 if roots.is_inference() else roots._version
        if self._prepared is None or self._prepared.key != key:
            self._prepared = _Prepared(key, OnlineMeeting(self._plan), identity_of(self._plan))
        return self._prepared

    @property
    def _online(self) -> OnlineMeeting:
        return self._prepare().meeting

    @property
    def latency(self) -> float:
        """Online, the most seconds from a sample's arrival until its output and label are final."""
        return self._online.latency

    def _checked(self, waveform: Tensor) -> Tensor:
        check_tensor("waveform", waveform, ("channel", "sample"))
        if waveform.ndim > 2:
            raise ValueError(
                f"waveform is {tuple(waveform.shape)}, but it must be one (channel, sample) "
                "recording: meetings differ in their number of speakers. Loop over the batch."
            )
        self.dictionary.check_signal("waveform", waveform, len(waveform))
        return waveform.detach().float()

    @torch.no_grad()
    def forward(self, waveform: Tensor, *, segments: Sequence[Segment] | None = None) -> Meeting:
        """Finds the speakers of one recording, and separates them. It gives no gradients.

        Args:
            waveform: ``(channel, sample)``
            segments: Offline, ``(start, end, speaker)`` turns that replace the diarization. They
                are cut at the recording's end.

        Returns:
            The sorted segments, ``(speaker, sample)`` tracks aligned with the waveform, and the
            speakers in the tracks' order.
        """
        samples = self._checked(waveform)
        if not samples.shape[-1]:
            raise ValueError(f"waveform has no samples: its shape is {tuple(waveform.shape)}.")
        parts = list(self.stream(InMemory(samples[None]), segments=segments))
        speakers = parts[-1].speakers
        tracks = joined_tracks([each.tracks for each in parts], len(speakers), samples)
        tracks = tracks if speakers else samples[:0]
        return Meeting(
            sorted(s for each in parts for s in each.segments), tracks.to(waveform.dtype), speakers
        )

    @torch.no_grad()
    def stream(
        self, recording: Recording, *, segments: Sequence[Segment] | None = None
    ) -> Iterator[Meeting]:
        """:meth:`forward` a stretch at a time, in bounded memory.

        Args:
            recording: One item that is read in pieces, such as open audio files.
            segments: Offline, ``(start, end, speaker)`` turns that replace the diarization. They
                are cut at the recording's end.

        Returns:
            Parts like those of :meth:`step`.
        """
        first = recording.read(0, 1)[0]
        self.dictionary.check_signal("The recording", first, len(first))
        if self.mode == "offline":
            meeting = OfflineMeeting(self._plan, recording, segments)
            yield Meeting(
                meeting.segments, first.new_zeros(len(meeting.speakers), 0), meeting.speakers
            )
            yield from (Meeting([], each, meeting.speakers) for each in meeting.tracks())
            return
        if segments is not None:
            raise ValueError("A given diarization needs the offline mode.")
        state, size = None, _SECONDS_PER_READ * self.sample_rate
        for start in range(0, recording.samples, size):
            part, state = self.step(
                recording.read(start, min(start + size, recording.samples))[0], state
            )
            yield part
        yield self.flush(state)

    def _resumed(self, state: State | None) -> State:
        if self.mode != "online":
            raise ValueError('step and flush need mode="online".')
        like = self.dictionary.roots.new_zeros(self.dictionary.channels, 0, dtype=torch.float32)
        identity = self._prepare().identity
        if state is None:
            return self._online.start(like) | identity
        check_identity(state, identity)
        state = state | identity
        if state["waiting"].device != like.device:
            return {name: each.to(like.device) for name, each in state.items()}
        return state

    @torch.no_grad()
    def step(self, chunk: Tensor, state: State | None = None) -> tuple[Meeting, State]:
        """Online, takes the next samples. Chunks of any size give the same result.

        Args:
            chunk: ``(channel, sample)`` of any length.
            state: From the last step, or ``None`` to begin. It is left as it was. State from
                another array or dictionary is refused.

        Returns:
            The segments that have just ended, the tracks' next ``(speaker, sample)`` for all
            speakers so far, and those speakers; and the new state, a flat dictionary of tensors.
        """
        samples, state = self._checked(chunk), self._resumed(state)
        if not samples.isfinite().all():
            raise ValueError("chunk holds NaN or infinite samples. The state is as it was.")
        return self._online.step(samples, state)

    @torch.no_grad()
    def flush(self, state: State | None) -> Meeting:
        """Ends a stream.

        Args:
            state: From the last step.

        Returns:
            The segments that were still open, the rest of the tracks, and the speakers.
        """
        state = self._resumed(state)
        return self._online.step(state["waiting"][:, :0], state, is_last=True)[0]

    def speaking(self, state: State) -> list[Speaker]:
        """Who is speaking at the end of what has been handled.

        Args:
            state: From the last step.

        Returns:
            Those of the speakers so far whose segment is open.
        """
        speakers = self._online.speakers(self._resumed(state))
        return [speakers[seat] for seat in np.flatnonzero(state["opened"].numpy(force=True) >= 0)]

    def save_state(self, state: State, path: AnyPath) -> None:
        """Writes a stream's state as a safetensors file, whole or not at all.

        Args:
            state: From the last step.
            path: The file.
        """
        settings = {
            "sample_rate": self.sample_rate,
            "n_fft": self._plan.n_fft,
            "channels": self.dictionary.channels,
        }
        # Before the first speaker some tensors are empty, with strides that cannot be stored.
        copies = {k: each.clone(memory_format=torch.contiguous_format) for k, each in state.items()}
        storage.save(path, "meeting state", copies, **settings)

    def load_state(self, path: AnyPath) -> State:
        """Opens what :meth:`save_state` wrote, in this release or an earlier one.

        Args:
            path: The file. State from another array, sample rate or chain is refused.

        Returns:
            The state for the next :meth:`step`, on the dictionary's device.
        """
        return self._resumed(storage.load(path, "meeting state")[0])

    def extra_repr(self) -> str:
        return f"mode={self.mode}, sample_rate={self.sample_rate}, chain={self._plan.chain}"

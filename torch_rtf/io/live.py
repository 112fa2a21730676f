"""A live meeting, which cannot be heard again: its files are usable at every moment."""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from torch import Tensor

from torch_rtf.diarization.segments import Segment
from torch_rtf.files import AnyPath, free_stem
from torch_rtf.io.meetings import MeetingSummary, MeetingWriter
from torch_rtf.io.writing import live_writer, not_ours
from torch_rtf.meeting.separator import MeetingSeparator

_SECONDS_PER_RTTM = 2
# Room is held for the last RTTM, in case the disk fills: the latest one's size and this much more.
_SPARE_BYTES = 1 << 15


def record_meeting(
    folder: AnyPath,
    separator: MeetingSeparator,
    chunks: Iterable[Tensor],
    *,
    stem: str | None = None,
    on_segment: Callable[[Segment], object] = lambda _: None,
) -> MeetingSummary:
    """Separate a meeting as it happens, into the files that :func:`write_meeting` writes.

    The tracks are playable after each chunk, and the RTTM is rewritten every 2 s with the turns
    that are still open. After any exception the files are finished as far as the disk allows.

    Args:
        folder: It is made if it is missing.
        separator: With ``mode="online"``.
        chunks: ``(channel, sample)`` of any lengths, as from :func:`read_pcm`.
        stem: Starts each file's name. The default is the first of ``live``, ``live-2``, ... that
            is free. No file is ever replaced.
        on_segment: Called with each turn as it ends.

    Returns:
        As :func:`write_meeting`.
    """
    place, rate = Path(folder), separator.sample_rate
    stem = stem or free_stem(place, "live")
    place.mkdir(parents=True, exist_ok=True)

    def unused(path: Path) -> Path:
        if path.exists():
            raise not_ours(path)
        return path

    unused(place / f"{stem}.rttm")
    unused(place / f"{stem}.json")
    state, heard, described = None, 0, 0
    with ExitStack() as stack:
        reserve = stack.enter_context(tempfile.TemporaryFile(buffering=0, dir=place))
        reserve.write(bytes(_SPARE_BYTES))
        writer = MeetingWriter(place, stem, rate, stack, lambda to: live_writer(unused(to), rate))

        def finish(*, with_tracks: bool) -> MeetingSummary:
            reserve.close()
            rest = separator.flush(state)
            summary = writer.describe(heard, rest.segments, live=True)
            if with_tracks:
                writer.add(rest)
                summary = writer.describe(heard, live=True)
            for segment in rest.segments:
                on_segment(segment)
            return summary

        try:
            for chunk in chunks:
                part, state = separator.step(chunk, state)
                heard += chunk.shape[-1]
                writer.add(part)
                if heard - described >= _SECONDS_PER_RTTM * rate:
                    rttm = writer.describe(heard, separator.flush(state).segments, live=True).rttm
                    wanted = rttm.stat().st_size + _SPARE_BYTES
                    reserve.write(bytes(max(0, wanted - reserve.tell())))
                    described = heard
                for segment in part.segments:
                    on_segment(segment)
        except BaseException as error:
            # The first error is the one to report. After a failed write, a track may have a gap.
            with suppress(Exception):
                if heard:
                    finish(with_tracks=not isinstance(error, OSError))
            raise
        return finish(with_tracks=True)

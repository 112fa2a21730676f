"""``torch-rtf meeting``"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor

from torch_rtf.acoustics import geometry
from torch_rtf.checks import MOST_CHANNELS, check_flag, check_integer, check_sample_rate
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.batches import for_each, progress_bar, recordings_of
from torch_rtf.cli.building import device_from, microphones_from
from torch_rtf.cli.errors import report
from torch_rtf.cli.jobs import Options
from torch_rtf.diarization.segments import Meeting, Segment
from torch_rtf.files import check_target, write_text
from torch_rtf.io.pcm import read_pcm
from torch_rtf.io.reading import AudioFiles, pick_channels
from torch_rtf.io.rttm import read_rttm, write_rttm
from torch_rtf.io.writing import audio_writer
from torch_rtf.meeting.separator import MeetingSeparator
from torch_rtf.mixture.dictionary import SpatialDictionary
from torch_rtf.plots.saving import write_picture

_SILENCE_AT_ONCE = 1 << 20


class _Array:
    """The dictionary or the geometry that the command line names."""

    def __init__(self, request: Request, options: Options) -> None:
        self._options, self.device = options, device_from(options)
        self._stored = SpatialDictionary.load(request.dictionary) if request.dictionary else None
        self._microphones = None if self._stored else microphones_from(request.array)
        self._count = (
            self._stored.channels if self._stored else len(cast(Tensor, self._microphones))
        )
        self._raw = geometry.RAW_CHANNELS.get(geometry.preset_key(request.array or ""))

    def channels(self, present: int, name: str) -> list[int]:
        asked = self._options["channels"]
        if asked is None and self._raw and present == self._raw[0]:
            asked = list(self._raw[1])
        picked = pick_channels(asked, present, name)
        if len(picked) != self._count:
            example = ",".join(map(str, range(self._count)))
            remedy = (
                f"Pick them with channels=[{example}]"
                if len(picked) > self._count
                else "Check the array, or add --mic-files"
            )
            raise ValueError(
                f"{name} has {len(picked)} channels but the array has {self._count}. {remedy}."
            )
        return picked

    def separator(self, sample_rate: int, mode: str) -> MeetingSeparator:
        options, dictionary = self._options, self._stored
        if dictionary is None:
            settings = {
                key: options[key] for key in ("density", "azimuths", "elevations", "distance")
            }
            dictionary = SpatialDictionary.from_geometry(
                cast(Tensor, self._microphones), sample_rate, **settings
            )
        settings = {key: options[key] for key in ("seats", "reference_channel", "chain")}
        return MeetingSeparator(
            dictionary.to(self.device), mode=mode, sample_rate=sample_rate, **settings
        )


def _with_safe_names(segments: list[Segment]) -> list[Segment]:
    """A speaker's name becomes part of a file name, so it must be plain, short and its own."""
    names: dict[str, str] = {}
    for name in dict.fromkeys(each.speaker for each in segments):
        safe = re.sub(r"[^\w-]", "_", name)[:40] or "_"
        while safe.casefold() in map(str.casefold, names.values()):
            safe += "_"
        names[name] = safe
    return [each._replace(speaker=names[each.speaker]) for each in segments]


def _write(
    parts: Iterable[Meeting],
    request: Request,
    options: Options,
    stem: str,
    rate: int,
    samples: int | None,
) -> None:
    def target(suffix: str) -> Path:
        check_target(path := Path(request.output, f"{stem}.{suffix}"), request.files_read())
        return path

    rttm, summary, picture = target("rttm"), target("json"), target("png")
    segments: list[Segment] = []
    writers: list[Callable[[Tensor], None]] = []
    done = 0
    with ExitStack() as stack, progress_bar(stem, samples and samples / rate) as bar:
        for ended, tracks, speakers in parts:
            for speaker in speakers[len(writers) :]:
                writers.append(
                    stack.enter_context(
                        audio_writer(target(f"{speaker.name}.wav"), rate, samples=samples)
                    )
                )
                for first in range(0, done, _SILENCE_AT_ONCE):
                    writers[-1](torch.zeros(min(_SILENCE_AT_ONCE, done - first)))
            for append, track in zip(writers, tracks, strict=True):
                append(track)
            segments, done = segments + ended, done + tracks.shape[-1]
            bar.update(tracks.shape[-1] / rate)
            for start, end, name in ended if samples is None else ():
                bar.write(f"{start:8.2f} {end:8.2f}  {name}")
                sys.stdout.flush()
    seconds = (samples or done) / rate
    write_rttm(rttm, stem, segments)
    details: dict[str, Any] = {
        name: {
            "azimuth": azimuth,
            "position": position,
            "seconds": round(sum(s.end - s.start for s in segments if s.speaker == name), 3),
        }
        for name, azimuth, position in speakers
    }
    write_text(
        summary,
        json.dumps({"speakers": details, "seconds": seconds, "sample_rate": rate}, indent=2) + "\n",
    )
    if options["plot"]:
        from torch_rtf.plots.timeline import draw_timeline

        write_picture(picture, draw_timeline(segments, speakers, max(seconds, 0.1)))
    print(f"{rttm} ({seconds:.1f} s, {len(speakers)} speaker{'s' * (len(speakers) != 1)})")


def _from_pipe(request: Request, options: Options, array: _Array) -> int:
    if options["sample_rate"] is None or options["channels_in"] is None:
        raise ValueError(
            "Raw PCM has no header. Describe it, as in sample_rate=16000 channels_in=6."
        )
    if options["mode"] == "offline" or request.rttm or len(request.inputs) > 1 or request.multirun:
        raise ValueError(
            "Standard input is read once, online: drop other inputs, -m, --rttm and mode=offline."
        )
    rate = check_sample_rate(options["sample_rate"])
    present = check_integer("channels_in", options["channels_in"], 1, MOST_CHANNELS)
    picked, separator = array.channels(present, "Standard input"), array.separator(rate, "online")

    def parts() -> Iterator[Meeting]:
        state = None
        try:
            for chunk in read_pcm(cast(Any, sys.stdin.buffer), present):
                part, later = separator.step(chunk[picked].to(array.device), state)
                state = later
                yield part
        except KeyboardInterrupt:
            # Ctrl-C is how a live recording ends, and it cannot be made again.
            report("Stopped. Writing what has been heard.")
        yield separator.flush(state)

    _write(parts(), request, options, "stdin", rate, None)
    return 0


def run(request: Request, options: Options) -> int:
    check_flag("plot", options["plot"])
    array = _Array(request, options)
    mode = "offline" if options["mode"] == "auto" else options["mode"]
    if Path(request.output).is_file():
        raise ValueError(f"{request.output} is a file. Name a folder for the meeting's outputs.")
    if Path("-") in request.inputs:
        return _from_pipe(request, options, array)

    def process(stem: str, paths: list[Path]) -> None:
        segments = _with_safe_names(read_rttm(request.rttm, stem)) if request.rttm else None
        with AudioFiles(paths, channels=options["channels"], device=array.device) as recording:
            recording.channels = array.channels(recording.present, recording.name)
            parts = array.separator(recording.sample_rate, mode).stream(
                recording, segments=segments
            )
            _write(parts, request, options, stem, recording.sample_rate, recording.samples)

    return for_each(recordings_of(request), process)

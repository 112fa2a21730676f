"""``torch-rtf meeting``"""

from pathlib import Path
from typing import cast

from torch import Tensor

from torch_rtf import io
from torch_rtf.checks import MOST_CHANNELS, check_flag, check_integer, check_sample_rate
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.batches import for_each, progress_bar
from torch_rtf.cli.building import device_from
from torch_rtf.cli.errors import report, say
from torch_rtf.cli.jobs import Options
from torch_rtf.meeting.separator import MeetingSeparator
from torch_rtf.mixture.dictionary import SpatialDictionary
from torch_rtf.plots.saving import write_picture


def _conclude(summary: io.MeetingSummary, options: Options) -> None:
    rttm, segments, speakers, seconds = summary
    # An earlier run's picture is gone by now, so one that is left is the user's.
    picture = rttm.with_suffix(".png")
    if options["plot"] and picture.exists() and not options["overwrite"]:
        report(f"{picture} is not an earlier result, so it is kept and no timeline is drawn.")
    elif options["plot"]:
        from torch_rtf.plots.timeline import draw_timeline

        write_picture(picture, draw_timeline(segments, speakers, seconds))
    say(f"{rttm} ({seconds:.1f} s, {len(speakers)} speaker{'s' * (len(speakers) != 1)})")


def run(request: Request, options: Options) -> int:
    # Bad options fail once, and before any audio is read.
    _, overwrite = (check_flag(key, options[key]) for key in ("plot", "overwrite"))
    device = device_from(options)
    stored = SpatialDictionary.load(request.dictionary) if request.dictionary else None
    if stored is None:
        io.read_geometry(request.array)

    def build(present: int, name: str, rate: int, mode: str) -> tuple[list[int], MeetingSeparator]:
        array = stored.channels if stored else request.array
        picked, positions = io.pick_microphones(array, present, options["channels"], name)
        grid = {key: options[key] for key in ("density", "azimuths", "elevations", "distance")}
        dictionary = stored or SpatialDictionary.from_geometry(
            cast(Tensor, positions), rate, **grid
        )
        chosen = {key: options[key] for key in ("seats", "reference_channel", "chain")}
        mode = mode if options["mode"] == "auto" else options["mode"]
        return picked, MeetingSeparator(
            dictionary.to(device), mode=mode, sample_rate=rate, **chosen
        )

    def process(stem: str, paths: list[Path]) -> None:
        read_turns = io.read_rttm_of if len(recordings) > 1 else io.read_rttm
        segments = read_turns(request.rttm, stem) if request.rttm else None
        with io.AudioFiles(paths, channels=options["channels"], device=device) as recording:
            rate, samples = recording.sample_rate, recording.samples
            recording.channels, separator = build(
                recording.present, recording.name, rate, "offline"
            )
            parts = separator.stream(recording, segments=segments)
            settings: Options = {
                "stem": stem,
                "samples": samples,
                "overwrite": overwrite,
                "keep": keep,
            }
            with progress_bar(stem, samples / rate) as bar:
                done = io.write_meeting(
                    request.output, parts, rate, progress=bar.update, **settings
                )
        _conclude(done, options)

    if Path("-") not in request.inputs:
        recordings = io.find_recordings(request.inputs, mic_files=request.mic_files)
        keep = [path for paths in recordings.values() for path in paths]
        keep += [each for each in request.files_read() if each not in request.inputs]
        return for_each(recordings, process)
    if options["sample_rate"] is None or options["channels_in"] is None:
        raise ValueError("Raw PCM has no header. Describe it: sample_rate=16000 channels_in=6.")
    if options["mode"] == "offline" or request.rttm or len(request.inputs) > 1 or request.multirun:
        raise ValueError("A pipe is read once: drop other inputs, -m, --rttm and mode=offline.")
    rate = check_sample_rate(options["sample_rate"])
    present = check_integer("channels_in", options["channels_in"], 1, MOST_CHANNELS)
    picked, separator = build(present, "Standard input", rate, "online")
    chunks = io.read_pcm(request.pipe, present, sample_format=options["sample_format"])
    summary = io.record_meeting(
        request.output,
        separator,
        (chunk[picked].to(device) for chunk in chunks),
        stem=request.stem,
        on_segment=lambda turn: say(f"{turn.start:8.2f} {turn.end:8.2f}  {turn.speaker}"),
    )
    _conclude(summary, options)
    return 0

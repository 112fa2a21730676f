"""``torch-rtf meeting``"""

from importlib.util import find_spec
from pathlib import Path

from torch_rtf import io
from torch_rtf.checks import MOST_CHANNELS, check_flag, check_integer, check_sample_rate
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.batches import for_each, progress_bar
from torch_rtf.cli.building import device_from
from torch_rtf.cli.errors import report, say
from torch_rtf.cli.jobs import Options
from torch_rtf.evaluation.recognition import Whisper
from torch_rtf.io import summaries
from torch_rtf.io.separators import SeparatorBuilder
from torch_rtf.plots.saving import write_picture

_EXTRAS = {"clips": ("lhotse", "lhotse"), "transcript": ("transformers", "meeting-scores")}


def run(request: Request, options: Options) -> int:
    # Bad options fail once, and before any audio is read.
    plot, overwrite = (check_flag(key, options[key]) for key in ("plot", "overwrite"))
    for key, (package, extra) in _EXTRAS.items():
        if check_flag(key, options[key]) and not find_spec(package):
            raise ValueError(f"{key} needs more: pip install 'torch_rtf[{extra}]'")
    shards = check_integer("shards", options["shards"], 1)
    shard = check_integer("shard", options["shard"], 0, shards - 1)
    device, folder = device_from(options), Path(request.output)
    build = SeparatorBuilder.from_options(request.array, request.dictionary, options, device)
    recogniser = Whisper(options["recogniser"], device)

    def conclude(summary: io.MeetingSummary) -> None:
        rttm, segments, speakers, seconds = summary
        # An earlier run's picture is gone by now, so one that is left is the user's.
        if plot and (picture := rttm.with_suffix(".png")).exists() and not overwrite:
            report(f"{picture} is not an earlier result, so it is kept and no timeline is drawn.")
        elif plot:
            from torch_rtf.plots.timeline import draw_timeline

            write_picture(picture, draw_timeline(segments, speakers, seconds))
        if options["clips"]:
            io.write_clips(summary, overwrite=overwrite)
        if options["transcript"]:
            io.write_transcript(summary, recogniser, overwrite=overwrite)
        say(f"{rttm} ({seconds:.1f} s, {len(speakers)} speaker{'s' * (len(speakers) != 1)})")

    def process(stem: str, paths: list[Path]) -> None:
        settings = {k: v for k, v in options.items() if k not in ("shard", "shards", "overwrite")}
        key = summaries.fingerprint(settings | {"array": request.array}, [*paths, *named])
        if not overwrite and summaries.is_done(folder, stem, key):
            return say(f"{folder / stem}.rttm (done already; overwrite=true makes it again)")
        read_turns = io.read_rttm_of if len(recordings) > 1 else io.read_rttm
        segments = read_turns(request.rttm, stem) if request.rttm else None
        files = io.DeviceFiles if len(paths) > 1 else io.AudioFiles
        with files(paths, channels=options["channels"], device=device) as recording:
            rate, samples = recording.sample_rate, recording.samples
            recording.channels, separator = build(recording.present, recording.name, rate)
            parts = separator.stream(recording, segments=segments)
            how: Options = {"stem": stem, "samples": samples, "overwrite": overwrite, "keep": keep}
            with progress_bar(stem, samples / rate) as bar:
                summary = io.write_meeting(folder, parts, rate, progress=bar.update, **how)
        conclude(summary)
        return summaries.mark_done(folder, stem, key)

    if Path("-") not in request.inputs:
        recordings = io.find_recordings(request.inputs, mic_files=request.mic_files)
        named = [each for each in request.files_read() if each not in request.inputs]
        keep = [*named, *(path for paths in recordings.values() for path in paths)]
        return for_each(dict([*recordings.items()][shard::shards]), process)
    if options["sample_rate"] is None or options["channels_in"] is None:
        raise ValueError("Raw PCM has no header. Describe it: sample_rate=16000 channels_in=6.")
    if options["mode"] == "offline" or request.rttm or len(request.inputs) > 1 or request.multirun:
        raise ValueError("A pipe is read once: drop other inputs, -m, --rttm and mode=offline.")
    rate = check_sample_rate(options["sample_rate"])
    present = check_integer("channels_in", options["channels_in"], 1, MOST_CHANNELS)
    picked, separator = build(present, "Standard input", rate, "online")
    chunks = io.read_pcm(request.pipe, present, sample_format=options["sample_format"])
    summary = io.record_meeting(
        folder,
        separator,
        (chunk[picked].to(device) for chunk in chunks),
        stem=request.stem,
        on_segment=lambda turn: say(f"{turn.start:8.2f} {turn.end:8.2f}  {turn.speaker}"),
    )
    conclude(summary)
    return 0

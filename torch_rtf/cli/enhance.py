"""``torch-rtf enhance``"""

from pathlib import Path

import torch

from torch_rtf.checks import SAMPLE_RATES, check_flag
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.batches import for_each, progress_bar, recordings_of
from torch_rtf.cli.building import device_from, enhancer_from
from torch_rtf.cli.jobs import Options
from torch_rtf.files import check_target
from torch_rtf.io.reading import AudioFiles
from torch_rtf.io.writing import SUFFIXES, audio_writer
from torch_rtf.manifold.rtf_manifold import RTFManifold
from torch_rtf.plots.saving import write_picture

_UNWRITABLE_AUDIO = (".mp3", ".ogg", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".w64", ".caf")


def _names_one_file(output: str, recordings: int) -> bool:
    path = Path(output)
    if path.is_dir() or output.endswith(("/", "\\")):
        return False
    if path.suffix.lower() in _UNWRITABLE_AUDIO:
        raise ValueError(f"{output} cannot be written. Use the suffix {' or '.join(SUFFIXES)}.")
    if path.suffix.lower() in SUFFIXES and recordings > 1:
        raise ValueError(
            f"{output} is one file, but there are {recordings} recordings. Name a folder, or add "
            "--mic-files if the inputs are one recording's microphones."
        )
    if path.exists() and path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{output} is neither a folder nor a {' or '.join(SUFFIXES)} file.")
    return path.suffix.lower() in SUFFIXES


def _enhance(
    recording: AudioFiles, target: Path, options: Options, manifold: RTFManifold | None
) -> None:
    if len(recording.channels) < 2:
        raise ValueError(
            f"{recording.name} gives one channel, but beamforming needs at least two. "
            "If each microphone has a file of its own, name them all and add --mic-files."
        )
    rate, samples = recording.sample_rate, recording.samples
    if options["plot"]:
        from torch_rtf.plots.sonograms import Sonogram, draw_sonograms

        before, after = Sonogram(samples, rate), Sonogram(samples, rate)
    with (
        progress_bar(target.name, samples / rate) as bar,
        audio_writer(target, rate, samples=samples) as append,
    ):
        references, stretches = enhancer_from(options, rate, manifold).stream(
            recording, noise=options["noise"]
        )
        reference, done = int(references), 0
        for (stretch,) in stretches:
            append(stretch)
            if options["plot"] and len(stretch):
                before.add(recording.read(done, done + len(stretch))[0, reference])
                after.add(stretch)
            done += len(stretch)
            bar.update(done / rate - bar.n)
    if options["plot"]:
        figure = draw_sonograms({f"Reference channel {reference}": before, "Enhanced": after})
        write_picture(target.with_suffix(".png"), figure)
    print(f"{target} ({samples / rate:.1f} s, reference channel {reference})")


@torch.no_grad()
def run(request: Request, options: Options) -> int:
    # Bad options fail once, and before any audio is read.
    check_flag("plot", options["plot"])
    enhancer_from(options, SAMPLE_RATES[0])
    device, recordings = device_from(options), recordings_of(request)
    manifold = RTFManifold.load(request.manifold).to(device) if request.manifold else None
    is_file = _names_one_file(request.output, len(recordings))

    def process(stem: str, paths: list[Path]) -> None:
        target = Path(request.output) if is_file else Path(request.output, f"{stem}.wav")
        for each in [target, target.with_suffix(".png")][: 1 + options["plot"]]:
            check_target(each, request.files_read())
        with AudioFiles(paths, channels=options["channels"], device=device) as recording:
            _enhance(recording, target, options, manifold)

    return for_each(recordings, process)

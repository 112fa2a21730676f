"""Whole processes: start-up, and memory on long files."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import soundfile
import torch

from benchmarks.measure import print_table
from torch_rtf.acoustics.geometry import preset
from torch_rtf.experiments import meetings
from torch_rtf.experiments.corpus import BUNDLED, by_speaker, utterances_in
from torch_rtf.experiments.mixing import Noise, around_the_walls, generator_for
from torch_rtf.experiments.rooms import Room

RATE = 16_000

# The kernel's own high-water mark starts afresh at exec, unlike getrusage's.
_REPORT_PEAK = (
    "import atexit, re; atexit.register(lambda: print(re.search("
    r"r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1]))"
)


def python(code: str, **environment: str) -> tuple[float, float]:
    """Seconds and peak megabytes of a fresh interpreter, on Linux."""
    start = time.perf_counter()
    command = [sys.executable, "-c", f"{_REPORT_PEAK}\n{code}"]
    printed = subprocess.check_output(command, env=os.environ | environment, text=True)
    return time.perf_counter() - start, int(printed.split()[-1]) / 1024


def command(*words: object, **environment: str) -> tuple[float, float]:
    code = f"from torch_rtf.cli.main import run; raise SystemExit(run({list(map(str, words))}))"
    return python(code, **environment)


def write_repeated(path: Path, waveform: torch.Tensor, seconds: float) -> None:
    with soundfile.SoundFile(path, "w", RATE, len(waveform), "PCM_16") as file:
        for start in range(0, int(seconds * RATE), waveform.shape[-1]):
            file.write(waveform.T[: int(seconds * RATE) - start].numpy())


def meeting_of_eight() -> torch.Tensor:
    """A minute of three synthetic voices around the cube, which needs no outside data."""
    voices, generator = by_speaker(utterances_in(BUNDLED)), generator_for("benchmark")
    turns, room = meetings.random_turns(voices, 55, RATE, generator), Room((6, 5, 2.8), 0.4)
    centre = torch.tensor([2.8, 2.4, 0.8])
    seats = centre + meetings.seat_positions(len(voices), generator)
    sources = torch.cat([seats, around_the_walls(room.size, 4, generator)])
    rirs = room.cached(centre + preset("cube"), sources)
    noise = partial(Noise(4, -30).heard, rirs[len(voices) :], generator=generator)
    return meetings.simulate(turns, list(voices), rirs, noise, 10, RATE).scene.waveform


def startup(device: torch.device) -> None:
    training = (
        "import torch, torch_rtf; m = torch.rand(2, 9, 9, requires_grad=True);"
        "x = torch.randn(2, 9, 9, dtype=torch.cfloat, requires_grad=True);"
        "torch_rtf.MaskBeamformer()(x, *m).abs().sum().backward()"
    )
    with TemporaryDirectory() as folder:
        write_repeated(Path(folder, "in.wav"), meeting_of_eight(), 10)
        enhance = "enhance", f"{folder}/in.wav", "-o", f"{folder}/out.wav", f"device={device}"
        times = {
            "`import torch`": python("import torch"),
            "`from torch_rtf import *`": python("from torch_rtf import *"),
            "`torch-rtf --help`": command("--help"),
            "first `enhance` of 10 s, compiling": command(*enhance, NUMBA_CACHE_DIR=f"{folder}/a"),
            "the same again": command(*enhance, NUMBA_CACHE_DIR=f"{folder}/a"),
            "first training step, compiling": python(training, NUMBA_CACHE_DIR=f"{folder}/b"),
            "the same step again": python(training, NUMBA_CACHE_DIR=f"{folder}/b"),
        }
    rows = ([name, f"{seconds:.2f}"] for name, (seconds, _) in times.items())
    print_table("Start-up", ["process", "seconds"], rows)


def long_file(device: torch.device) -> None:
    imports = python("import torch_rtf.cli.meeting, torch_rtf.kernels.cpu")[1]
    mixture = meeting_of_eight()

    def row(name: str, *options: str) -> list[object]:
        with TemporaryDirectory() as folder:
            write_repeated(path := Path(folder, "in.wav"), mixture, 7200)
            seconds, peak = command(
                name, path, "-o", f"{folder}/out/", f"device={device}", *options
            )
            summary = Path(folder, "out", "in.json")
            speakers = len(json.loads(summary.read_text())["speakers"]) if summary.exists() else ""
        return [
            " ".join([name, *options[2:]]),
            f"{7200 / seconds:.0f}×",
            f"{peak - imports:.0f}",
            speakers,
        ]

    jobs = (
        ["meeting", "--array", "cube"],
        ["enhance"],
        ["meeting", "--array", "cube", "mode=online"],
    )
    header = ["", "real time", "MB above the imports", "speakers"]
    print_table("Two hours of 8 channels", header, (row(*each) for each in jobs))

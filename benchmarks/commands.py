"""Whole processes: start-up, and memory on long files."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import soundfile
import torch

from benchmarks.measure import print_table
from torch_rtf.experiments.demo import RATE, noisy_room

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


def _eight_channels() -> torch.Tensor:
    mixture = sum(noisy_room(0, 0.3, 0))
    return torch.cat([mixture, mixture[:2].roll(3, -1) + 1e-3 * torch.randn_like(mixture[:2])])


def startup(device: torch.device) -> None:
    training = (
        "import torch, torch_rtf; m = torch.rand(2, 9, 9, requires_grad=True);"
        "x = torch.randn(2, 9, 9, dtype=torch.cfloat, requires_grad=True);"
        "torch_rtf.MaskBeamformer()(x, *m).abs().sum().backward()"
    )
    with TemporaryDirectory() as folder:
        write_repeated(Path(folder, "in.wav"), _eight_channels(), 10)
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
    imports = python("import torch_rtf.cli.enhance, torch_rtf.kernels.cpu")[1]

    def row(minutes: int) -> list[object]:
        with TemporaryDirectory() as folder:
            write_repeated(Path(folder, "in.wav"), _eight_channels(), 60 * minutes)
            seconds, peak = command(
                "enhance", f"{folder}/in.wav", "-o", f"{folder}/out.wav", f"device={device}"
            )
        return [
            minutes,
            f"{seconds:.1f}",
            f"{60 * minutes / seconds:.0f}×",
            f"{peak - imports:.0f}",
        ]

    header = ["minutes", "seconds", "real time", "MB above the imports"]
    print_table("`torch-rtf enhance`, 8 channels", header, map(row, (12, 120)))

"""A folder of pairs from disk to table, beside a loop of soundfile and pystoi."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pystoi
import soundfile
import torch

from benchmarks.commands import RATE, command
from benchmarks.measure import print_table, seconds
from torch_rtf import evaluation
from torch_rtf.experiments.corpus import BUNDLED, utterances_in

_FILES = 500


def _write_pairs(folder: Path) -> None:
    """Of 2 to 10 s. Ten times as many, under ``many``, are links to the same files."""
    speech = torch.cat([each.read(RATE) for each in utterances_in(BUNDLED)]).numpy()
    random = np.random.default_rng(0)
    for index in range(_FILES):
        samples = int(random.uniform(2, 10) * RATE)
        clean = 0.5 * speech[random.integers(len(speech) - samples) :][:samples]
        noisy = clean + clean.std() * random.standard_normal(samples)
        for kind, signal in ("clean", clean), ("noisy", noisy):
            for each in "few", "many":
                (folder / each / kind).mkdir(parents=True, exist_ok=True)
            soundfile.write(path := folder / "few" / kind / f"{index}.wav", signal, RATE)
            for copy in range(10):
                (folder / "many" / kind / f"{index}-{copy}.wav").hardlink_to(path)


def _by_loop(folder: Path) -> tuple[float, float]:
    rows = []
    for path in sorted((folder / "noisy").iterdir()):
        noisy, clean = (soundfile.read(each)[0] for each in (path, folder / "clean" / path.name))
        target = clean * (noisy @ clean) / (clean @ clean)
        ratio = 10 * np.log10((target @ target) / np.square(noisy - target).sum())
        rows.append((100 * pystoi.stoi(clean, noisy, RATE), ratio))
    return tuple(np.mean(rows, 0))


def _by_evaluate(folder: Path, device: torch.device) -> str:
    with TemporaryDirectory() as output:
        items = evaluation.from_folders(folder / "noisy", folder / "clean")
        options = {"name": "unprocessed", "scorer": evaluation.Scorer(device=device)}
        return str(evaluation.evaluate(items, evaluation.Unprocessed(), output, **options))


def speed(device: torch.device) -> None:
    with TemporaryDirectory() as name:
        _write_pairs(folder := Path(name))
        _by_evaluate(folder / "few", device)
        ours = seconds(partial(_by_evaluate, folder / "few", device))
        theirs = seconds(partial(_by_loop, folder / "few"))
        row = [f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}×"]
        print_table(f"STOI and SI-SDR of {_FILES} pairs", ["s", "the loop", "ratio"], [row])

        def whole(size: str, count: int) -> list[object]:
            data = "--inputs", folder / size / "noisy", "--references", folder / size / "clean"
            options = "method=unprocessed", f"device={device}"
            duration, peak = command("evaluate", "-o", folder / size / "run", *data, *options)
            return [count, f"{duration:.1f}", f"{peak:.0f}"]

        rows = (whole(*each) for each in [("few", _FILES), ("many", 10 * _FILES)])
        print_table("The command, with its imports and report", ["pairs", "s", "peak MB"], rows)

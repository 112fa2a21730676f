"""Running a method over a data set in batches, and saving each recording's scores."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from torch_rtf.checks import check_integer, check_number
from torch_rtf.evaluation.audio import Layout
from torch_rtf.evaluation.cache import digest
from torch_rtf.evaluation.datasets import Item, Scene, load
from torch_rtf.evaluation.examples import save_worst
from torch_rtf.evaluation.methods import Batched, Method, Output, Unprocessed
from torch_rtf.evaluation.runs import Row, Run, open_run
from torch_rtf.evaluation.scoring import Scorer
from torch_rtf.evaluation.settings import BASELINE
from torch_rtf.evaluation.summaries import Summary, summarise
from torch_rtf.files import AnyPath

# For each place in a batch, over all channels, so that long recordings come in small batches.
_SAMPLES_PER_ITEM = 1 << 21
_READERS = 4


def batches_by_length(layouts: Sequence[Layout], size: int) -> Iterator[list[int]]:
    """Indices of recordings that have one rate and channel count, and much the same length."""
    batch: list[int] = []
    # The longest first, so that too little memory shows at once, and the heap need not grow.
    for index in sorted(range(len(layouts)), key=layouts.__getitem__, reverse=True):
        first = layouts[batch[0] if batch else index]
        room = size * _SAMPLES_PER_ITEM // (first.channels * first.samples)
        if batch and (first[:2] != layouts[index][:2] or len(batch) >= min(size, room)):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def _stamp(paths: Sequence[Path]) -> str:
    return digest([(s.st_size, s.st_mtime_ns) for s in (p.stat() for p in paths if p.exists())])


@dataclass
class Evaluator:
    """Scores a method, and the first microphone beside it. :func:`evaluate` lists the options."""

    items: Sequence[Item]
    method: Method
    name: str
    scorer: Scorer
    batch_size: int = 8
    channels: Sequence[int] | None = None
    max_delay: float = 0.1

    def __post_init__(self) -> None:
        check_integer("batch_size", self.batch_size, 1)
        check_number("max_delay", self.max_delay, 0, 10)
        if "snr" in (self.scorer.names or ()):
            raise ValueError("snr needs the speech and the noise apart. Use si_sdr or sdr.")
        if self.name == BASELINE and not isinstance(self.method, Unprocessed):
            raise ValueError(f"{BASELINE} names the microphone. Give the method another name.")

    def _load(self, item: Item) -> Scene:
        return load(item, channels=self.channels, max_delay=self.max_delay)

    def _outputs(self, scenes: Sequence[Scene]) -> dict[str, list[Output]]:
        device = self.scorer.device
        return {BASELINE: Unprocessed()(scenes, device), self.name: self.method(scenes, device)}

    @torch.no_grad()
    def _rows(self, scenes: Sequence[Scene]) -> tuple[list[list[Row]], float]:
        """Each scene's rows, and the seconds that the method took."""
        start, outputs = time.perf_counter(), self._outputs(scenes)
        if self.scorer.device.type == "cuda":
            torch.cuda.synchronize(self.scorer.device)
        seconds = time.perf_counter() - start
        scores = {name: self.scorer(scenes, each) for name, each in outputs.items()}
        rows = []
        for index, scene in enumerate(scenes):
            labels: Row = {"groups": scene.item.groups}
            labels |= {"delay": max(scene.delays, key=abs)} if any(scene.delays) else {}
            rows.append([{"method": name} | own[index] | labels for name, own in scores.items()])
        return rows, seconds

    def _fail(self, run: Run, item: Item, error: Exception) -> None:
        cause = str(error) if isinstance(error, ValueError | OSError) else repr(error)
        row = {"method": self.name, "groups": item.groups, "error": " ".join(cause.split())}
        run.save(item.name, [row], "failed")

    def _score(self, run: Run, scenes: Sequence[Scene], stamps: dict[str, str]) -> None:
        try:
            rows, seconds = self._rows(scenes)
        except Exception as error:  # the user's method may raise anything
            if len(scenes) == 1:
                return self._fail(run, scenes[0].item, error)
            rows = []
        if not rows:
            # Alone, only the one at fault fails, and a batch that was too large fits.
            for scene in scenes:
                self._score(run, [scene], stamps)
            return None
        durations = [each.waveform.shape[-1] / each.sample_rate for each in scenes]
        for scene, own, audio in zip(scenes, rows, durations, strict=True):
            name = scene.item.name
            run.save(name, own, stamps[name], seconds=seconds * audio / sum(durations), audio=audio)
        return None

    def _layout(self, item: Item) -> Layout:
        if item.problem or item.input is None:
            raise ValueError(item.problem)
        return item.input.layout()

    def __call__(self, run: Run) -> Iterator[int]:
        """Scores this shard's unfinished recordings, and counts them as they are done."""
        self.method.prepare(self.items)
        items, layouts, stamps = [], [], {}
        for item in self.items[run.shard]:
            stamps[item.name] = _stamp(item.paths + self.method.paths(item))
            if not run.is_finished(item.name, stamps[item.name]):
                try:
                    layouts.append(self._layout(item))
                    items.append(item)
                except Exception as error:  # as may Lhotse
                    self._fail(run, item, error)
        batches = [[items[i] for i in own] for own in batches_by_length(layouts, self.batch_size)]
        with ThreadPoolExecutor(_READERS, "reader") as pool:
            reads = ([(each, pool.submit(self._load, each)) for each in own] for own in batches)
            ahead = next(reads, None)
            while batch := ahead:
                ahead, scenes = next(reads, None), []
                for item, read in batch:
                    try:
                        scenes.append(read.result())
                    except Exception as error:
                        self._fail(run, item, error)
                if scenes:
                    self._warn_of_images(scenes[0])
                    self._score(run, scenes, stamps)
                yield len(batch)
        save_worst(run, self._listen)

    def _warn_of_images(self, scene: Scene) -> None:
        is_one_file = len(scene.item.references) == 1 and not scene.item.are_images
        if is_one_file and len(scene.delays) == len(scene.waveform) > 1:
            warnings.warn(
                "A reference has as many channels as its input, and each is scored as a source. "
                "If they are one source at each microphone, add images=true.",
                stacklevel=1,
            )

    @torch.no_grad()
    def _listen(self, name: str) -> tuple[Scene, dict[str, Output]]:
        scene = self._load({each.name: each for each in self.items}[name])
        return scene, {name: own for name, (own,) in self._outputs([scene]).items()}


def evaluate(
    items: Sequence[Item],
    method: Method | Callable[..., Any],
    folder: AnyPath,
    *,
    name: str = "method",
    scorer: Scorer | None = None,
    batch_size: int = 8,
    channels: Sequence[int] | None = None,
    max_delay: float = 0.1,
) -> Summary:
    """Score a method on a data set. Run again, it does only what is new, changed or failed.

    Args:
        items: From ``from_folders`` or ``from_manifest``.
        method: A callable as :class:`Batched` describes it, or a :class:`Method`.
        folder: Where the results go. ``write_report`` reads it, or a folder of many.
        name: The method's, in the results. Give each method a folder of its own.
        scorer: The metrics, and the device that everything runs on.
        batch_size: The most recordings at once.
        channels: The microphones to use, counted from 0.
        max_delay: A reference that leads or lags the array by up to so many seconds is moved.

    Returns:
        Every row, and the table of means. It prints as Markdown.
    """
    wrapped = method if isinstance(method, Method) else Batched(lambda _: method)
    scorer = scorer or Scorer()
    work = Evaluator(items, wrapped, name, scorer, batch_size, channels, max_delay)
    config = {
        "method": name,
        "metrics": {"names": scorer.names and list(scorer.names), "collar": scorer.collar},
        "channels": channels and list(channels),
        "max_delay": max_delay,
    }
    with open_run(Path(folder), config) as run:
        sum(work(run))
    return summarise(folder)

"""Training clips cut from the user's own noisy recordings and their clean speech."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from torch_rtf.acoustics.resampling import resample
from torch_rtf.evaluation.audio import Files, Layout
from torch_rtf.evaluation.datasets import Item, load
from torch_rtf.experiments.mixing import generator_for

# Longer recordings are cut up, in seconds, so that a clip never costs a long read.
_LONGEST_PIECE = 30
# Decoded audio that each process keeps.
_CACHE_BYTES = 1 << 30
_HELD_OUT_SHARE = 0.1


def _checked(item: Item) -> tuple[Item, Layout]:
    """From the headers alone, so that a bad pair is found before the first step."""
    if item.problem or item.input is None:
        raise ValueError(item.problem)
    if len(item.references) != 1:
        raise ValueError(
            f"{item.name} has {len(item.references)} clean signals, but training needs one."
        )
    noisy, clean = item.input.layout(), item.references[0].layout()
    if noisy.channels < 2:
        raise ValueError(
            f"{item.name} has one channel, so a beamformer cannot change it. "
            "The inputs are the array's recordings, and the references their clean speech."
        )
    if clean.channels not in (1, noisy.channels):
        raise ValueError(
            f"The clean signal of {item.name} has {clean.channels} channels. Give the speech "
            f"at the first microphone, or at all {noisy.channels}."
        )
    seconds, clean_seconds = (each.samples / each.sample_rate for each in (noisy, clean))
    if abs(seconds - clean_seconds) > 1:
        raise ValueError(
            f"{item.name} lasts {seconds:.2f} s, but its clean signal {clean_seconds:.2f} s."
        )
    shared = min(noisy.samples, int(clean_seconds * noisy.sample_rate))
    return item._replace(are_images=True), noisy._replace(samples=shared)


def _pieces(item: Item, layout: Layout, longest: float) -> list[Item]:
    seconds, noisy, clean = layout.samples / layout.sample_rate, item.input, item.references[0]
    count = int(seconds / longest) + 1
    if count == 1 or not (isinstance(noisy, Files) and isinstance(clean, Files)):
        return [item]
    # Whole seconds fall on a sample at every rate.
    edges = [int(seconds) * index // count for index in range(count + 1)]
    return [
        item._replace(
            name=f"{item.name}@{start}",
            input=replace(noisy, start=noisy.start + start, duration=stop - start),
            references=(replace(clean, start=clean.start + start, duration=stop - start),),
            groups={"recording": item.name} | item.groups,
        )
        for start, stop in pairwise(edges)
    ]


def split_pairs(items: Sequence[Item], seconds: float) -> tuple[list[Item], list[Item], int]:
    """Check the pairs, and hold a tenth of them out.

    Whole speakers are held out if a manifest has a ``speaker`` column, and else whole recordings.
    Of a single long recording, a stretch is.

    Args:
        items: From ``evaluation.datasets.from_folders`` or ``from_manifest``.
        seconds: The length of a clip.

    Returns:
        The items to train on, those to validate on, and the inputs' most common sample rate.
    """
    checked = [_checked(each._replace(transcript=None, rttm=None)) for each in items]
    longest = max(_LONGEST_PIECE, 4 * seconds)
    pieces = [piece for each in checked for piece in _pieces(*each, longest)]
    for column in "speaker", "recording", None:
        keys = [each.groups.get(column, each.name) if column else each.name for each in pieces]
        if len(groups := sorted(set(keys))) > 1:
            break
    else:
        raise ValueError("Training needs two pairs or more, so that one can be held out.")
    order = torch.randperm(len(groups), generator=generator_for("held out")).tolist()
    unseen = {groups[index] for index in order[: max(1, int(_HELD_OUT_SHARE * len(groups)))]}
    return (
        [each for each, key in zip(pieces, keys, strict=True) if key not in unseen],
        [each for each, key in zip(pieces, keys, strict=True) if key in unseen],
        Counter(layout.sample_rate for _, layout in checked).most_common(1)[0][0],
    )


class PairClips(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """Random excerpts without end, each chosen by its index and the seed alone.

    An item is a ``(channel, sample)`` mixture and its ``(sample,)`` target at microphone 0.

    Args:
        items: From :func:`split_pairs`.
        sample_rate: What every pair is resampled to.
        seconds: The longest clip.
        seed: Other seeds give other clips.
    """

    def __init__(self, items: Sequence[Item], sample_rate: int, seconds: float, seed: int) -> None:
        self.items, self.sample_rate, self.seconds, self.seed = items, sample_rate, seconds, seed
        self._decoded: dict[int, Tensor] = {}
        self._bytes = 0

    def _read(self, index: int) -> Tensor:
        """``(channel + 1, sample)``, with the target last."""
        if index in self._decoded:
            return self._decoded[index]
        scene = load(self.items[index])
        assert scene.references is not None
        rows = torch.cat([scene.waveform, scene.references[:1]])
        if not rows.isfinite().all():
            raise ValueError(f"{scene.item.name} holds NaN or infinity. Leave that pair out.")
        rows = resample(rows, scene.sample_rate, self.sample_rate)
        if self._bytes + rows.nbytes <= _CACHE_BYTES:
            self._decoded[index], self._bytes = rows, self._bytes + rows.nbytes
        return rows

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        which, where = torch.rand(2, generator=generator_for(self.seed, "pair", index)).tolist()
        rows = self._read(int(which * len(self.items)))
        samples = min(rows.shape[-1], int(self.seconds * self.sample_rate))
        clip = rows.narrow(-1, int(where * (rows.shape[-1] - samples + 1)), samples)
        return clip[:-1], clip[-1]

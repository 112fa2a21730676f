"""What ``torch-rtf train`` does: choose the data, hold some out, build a front-end and train it."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from torch_rtf.acoustics.stft import default_n_fft
from torch_rtf.beamforming.mask_beamformer import BEAMFORMERS, MaskBeamformer
from torch_rtf.checks import check_choice, check_integer, check_number
from torch_rtf.enhancement.front_end import FrontEnd
from torch_rtf.evaluation.datasets import Item, from_folders, from_manifest
from torch_rtf.experiments.clips import RATE, Clips, random_room
from torch_rtf.experiments.corpus import BUNDLED, by_speaker, read_mono, utterances_in
from torch_rtf.experiments.pairs import PairClips, split_pairs
from torch_rtf.experiments.training import ClipSet, train
from torch_rtf.files import AnyPath
from torch_rtf.io.geometry import read_geometry
from torch_rtf.manifold.rtf_manifold import RTFManifold

_VALIDATION_ROOMS = 3
_FRAME_SECONDS = 0.032
_SIMULATION_OPTIONS = "corpus", "noise", "array", "rooms", "trouble"


@dataclass(frozen=True)
class Recipe:
    """The options of ``torch-rtf train``. The first five shape the simulated scenes."""

    corpus: str | None = None  #: a folder of speech; the default is the bundled synthetic speech
    noise: str | None = None  #: a recording to use beside pink noise
    array: str | list[list[float]] = "circle:6:0.05"  #: a preset, a table's name, or positions
    rooms: int = 8  #: simulated for training; three more are for validation
    trouble: float = 0.0  #: the share of clips that are silent, have dead microphones or wild gains
    beamformer: str = "mvdr"
    steps: int = 600
    batch_size: int = 8  #: in each process
    seconds: float = 2.0  #: the longest clip
    learning_rate: float = 0.002
    workers: int = 1  #: DataLoader processes
    checkpoint_every: int = 100
    seed: int = 0

    def __post_init__(self) -> None:
        for name in "steps", "batch_size", "rooms", "checkpoint_every":
            check_integer(name, getattr(self, name), 1)
        check_integer("workers", self.workers, 0)
        check_integer("seed", self.seed, 0)
        check_number("learning_rate", self.learning_rate, 0)
        check_number("seconds", self.seconds, 0.5, 60)
        check_number("trouble", self.trouble, 0, 1)
        check_choice("beamformer", self.beamformer, [n for n in BEAMFORMERS if n != "lcmv"])

    def simulated_clips(self) -> tuple[Clips, Clips]:
        """Clips to train on, and twice as long ones of other speakers in other rooms."""
        folder = BUNDLED if self.corpus is None else Path(str(self.corpus))
        voices = list(by_speaker(utterances_in(folder)).values())
        if len(voices) < 2:
            raise ValueError("The corpus needs two speakers or more, named as in SPEAKER-take.wav.")
        noise = None if self.noise is None else read_mono(Path(str(self.noise)), RATE)
        microphones = read_geometry(self.array).float()
        rooms = [
            random_room(microphones, self.seed, index)
            for index in range(_VALIDATION_ROOMS + self.rooms)
        ]
        count = max(1, len(voices) // 5)
        unseen = [utterance for own in voices[:count] for utterance in own]
        seen = [utterance for own in voices[count:] for utterance in own]
        return (
            Clips(seen, rooms[_VALIDATION_ROOMS:], noise, self.seconds, self.seed, self.trouble),
            Clips(unseen, rooms[:_VALIDATION_ROOMS], noise, 2 * self.seconds, self.seed + 1),
        )

    def run(
        self,
        folder: AnyPath,
        *,
        pairs: Sequence[Item] | None = None,
        manifold: RTFManifold | AnyPath | None = None,
        device: torch.device | str = "cpu",
    ) -> Iterator[dict[str, Any]]:
        """Train as the result is iterated, or resume. Under ``torchrun``, each process calls it.

        Args:
            folder: Takes ``checkpoint.pt``, for ``FrontEnd.load``, and ``log.jsonl``.
            pairs: Noisy and clean pairs from :func:`list_pairs`, in place of simulated scenes.
                The model takes their sample rate.
            manifold: A fitted manifold or its file, to steer by.
            device: Under ``torchrun``, each process takes a GPU of its own.

        Returns:
            The progress at each checkpoint, as :func:`training.train` gives it.
        """
        if manifold is not None and not isinstance(manifold, RTFManifold):
            manifold = RTFManifold.load(manifold)
        clips: ClipSet
        held_out: ClipSet
        if pairs is None:
            (clips, held_out), rate, listing = self.simulated_clips(), RATE, None
        else:
            if idle := [n for n in _SIMULATION_OPTIONS if getattr(self, n) != getattr(Recipe, n)]:
                raise ValueError(f"{idle[0]} shapes simulated scenes, not pairs. Leave it out.")
            seen, unseen, rate = split_pairs(pairs, self.seconds)
            rate = manifold.sample_rate if manifold else rate
            clips = PairClips(seen, rate, self.seconds, self.seed)
            held_out = PairClips(unseen, rate, 2 * self.seconds, self.seed + 1)
            # Other pairs would move the split, and so validate on what was trained on.
            listing = hashlib.sha256(repr([each.name for each in seen]).encode()).hexdigest()
        channels = len(held_out[0][0])
        if manifold and (manifold.sample_rate, manifold.channels) != (rate, channels):
            raise ValueError(
                f"The manifold has {manifold.channels} channels at {manifold.sample_rate} Hz, "
                f"but the clips have {channels} at {rate} Hz. Fit one for this array and rate."
            )
        torch.manual_seed(self.seed)
        model = FrontEnd(
            MaskBeamformer(estimator=manifold, beamformer=self.beamformer),
            manifold.n_fft if manifold else default_n_fft(rate, _FRAME_SECONDS),
            sample_rate=rate,
        )
        options = {k: str(v) if isinstance(v, Path) else v for k, v in asdict(self).items()}
        options["set of pairs"] = listing
        return train(model, clips, held_out, Path(folder), options, _own_device(device))


def _own_device(asked: torch.device | str) -> torch.device:
    device = torch.device(asked)
    if device.type == "cuda" and "LOCAL_RANK" in os.environ:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    return device


def list_pairs(
    inputs: AnyPath | None = None,
    references: AnyPath | None = None,
    manifest: AnyPath | None = None,
) -> list[Item] | None:
    """The noisy and clean pairs of two folders, or of a manifest.

    Args:
        inputs: A folder of array recordings.
        references: A folder of their clean speech, under the same names.
        manifest: In place of both, a file with ``input`` and ``reference`` columns.

    Returns:
        The pairs for :meth:`Recipe.run`, or ``None`` if nothing is named.
    """
    if (inputs is None) != (references is None) or None not in (inputs, manifest):
        raise ValueError(
            "Name the pairs by both --inputs and --references, or by --manifest alone."
        )
    if manifest is not None:
        return from_manifest(manifest)
    return None if inputs is None else from_folders(inputs, references)

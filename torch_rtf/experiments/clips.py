"""Noisy array clips for training, each made from its index and the seed alone."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from torch_rtf.experiments.corpus import Utterance
from torch_rtf.experiments.meetings import seat_positions
from torch_rtf.experiments.mixing import (
    Noise,
    around_the_walls,
    excerpt,
    generator_for,
    noise_gain,
    spatialise,
)
from torch_rtf.experiments.rooms import Room

#: Of every simulated clip, in Hz.
RATE = 16_000
_SEATS, _NOISE_SPOTS = 6, 4


class Batch(NamedTuple):
    """Clips side by side, followed by zeros."""

    mixture: Tensor  #: ``(clip, channel, sample)``, padded
    target: Tensor  #: ``(clip, sample)``, the speech at microphone 0
    lengths: Tensor  #: ``(clip,)``, in samples


def random_room(microphones: Tensor, seed: int, index: int) -> Tensor:
    """Responses from seats around the array, and then from noise sources by the walls.

    The room is 4.5 to 7.5 m long, with a T60 of 0.15 to 0.35 s.

    Args:
        microphones: ``(channel, 3)`` in metres, around the array's centre.
        seed: Other seeds give other rooms.
        index: Which of that seed's rooms.

    Returns:
        ``(10, channel, tap)`` at 16 kHz: six seats, then four noise sources.
    """
    generator = generator_for(seed, "room", index)
    draws = torch.rand(4, generator=generator)
    size = torch.tensor([4.5, 4.0, 2.5]) + draws[:3] * torch.tensor([3, 2, 0.7])
    centre = size * torch.tensor([0.48, 0.53, 0.33])
    sources = (
        centre + seat_positions(_SEATS, generator),
        around_the_walls(size.tolist(), _NOISE_SPOTS, generator),
    )
    return Room(size.tolist(), round(0.15 + 0.2 * float(draws[3]), 2)).cached(
        centre + microphones, torch.cat(sources)
    )


class Clips(torch.utils.data.Dataset[tuple[Tensor, Tensor]]):
    """One talker and one noise source at -8 to 2 dB, at 16 kHz, for every index from 0 on.

    An item is a ``(channel, sample)`` mixture and its ``(sample,)`` speech at microphone 0.

    Args:
        corpus: The speech, from ``corpus.utterances_in``.
        rooms: Each from :func:`random_room`.
        recording: ``(sample,)`` noise for half of the clips. The rest, or all, have pink noise.
        seconds: The longest clip. The shortest has 60% of that.
        seed: Other seeds give other clips.
        trouble: The share of clips that are silent, or have dead microphones or a wild gain.
    """

    def __init__(
        self,
        corpus: Sequence[Utterance],
        rooms: Sequence[Tensor],
        recording: Tensor | None,
        seconds: float,
        seed: int,
        trouble: float = 0,
    ) -> None:
        self.corpus, self.rooms, self.recording = corpus, rooms, recording
        self.seconds, self.seed, self.trouble = seconds, seed, trouble

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        generator = generator_for(self.seed, "clip", index)
        voice, room, seat, spot, length, level, kind, spoil, how = torch.rand(
            9, generator=generator
        ).tolist()
        rirs = self.rooms[int(room * len(self.rooms))]
        samples = int(self.seconds * RATE * (0.6 + 0.4 * length))
        dry = excerpt(self.corpus[int(voice * len(self.corpus))].read(RATE), samples, generator)
        speech = spatialise(dry, rirs[int(seat * _SEATS)])
        source = Noise(1, -35, self.recording if kind < 0.5 else None)
        noise = source.heard(rirs[None, _SEATS + int(spot * _NOISE_SPOTS)], samples, generator)
        mixture = speech + noise * noise_gain(speech[0], noise[0], 10 * level - 8).nan_to_num(1, 1)
        gains = torch.ones(len(mixture), 1)
        if spoil < self.trouble:
            wild = gains * 10 ** (15 * level - 6)
            dead = gains * (torch.rand(gains.shape, generator=generator) < 0.6)
            gains = (0 * gains, dead, wild)[int(3 * how)]
        return mixture * gains, speech[0] * gains[0]


def collate(clips: Sequence[tuple[Tensor, Tensor]]) -> Batch:
    """Pad clips to the longest. A smaller array gets silent microphones.

    Args:
        clips: Each a ``(channel, sample)`` mixture and its ``(sample,)`` target.

    Returns:
        The mixtures, the targets and their lengths.
    """
    mixtures, targets = zip(*clips, strict=True)
    channels, samples = max(map(len, mixtures)), max(map(len, targets))
    mixture = torch.stack(
        [pad(each, (0, samples - each.shape[1], 0, channels - len(each))) for each in mixtures]
    )
    return Batch(
        mixture,
        pad_sequence(list(targets), batch_first=True),
        torch.tensor(list(map(len, targets))),
    )

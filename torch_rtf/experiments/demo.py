"""A simulated noisy room, made from the bundled synthetic speech."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf.acoustics.geometry import circle
from torch_rtf.experiments.corpus import BUNDLED
from torch_rtf.experiments.mixing import Noise, noise_gain, spatialise
from torch_rtf.experiments.rooms import Room
from torch_rtf.io.reading import read_audio

RATE = 16_000
_ROOM = (6.0, 5.0, 2.8)
_ARRAY_CENTRE = (3.1, 2.3, 1.1)
_TALKER_THEN_NOISES = ((4.2, 3.3, 1.5), (1.0, 3.9, 0.8), (2.4, 0.6, 1.9))


def noisy_room(snr_db: float, t60: float, seed: int) -> tuple[Tensor, Tensor]:
    """The talker and two sources of pink noise, each ``(channel, sample)`` at a 6-mic circle."""
    generator = torch.Generator().manual_seed(seed)
    sentences = [read_audio(BUNDLED / f"ljspeech-0{index}.ogg")[0][0] for index in range(3)]
    dry = torch.cat([pad(each, (RATE // 2, 0)) for each in sentences])
    microphones = torch.tensor(_ARRAY_CENTRE) + circle(6, 0.08)
    rirs = Room(_ROOM, t60, RATE).simulate(microphones, torch.tensor(_TALKER_THEN_NOISES))
    speech = spatialise(dry, rirs[0])
    noise = Noise(2, -40).heard(rirs[1:], len(dry), generator)
    noise = noise * noise_gain(speech[0], noise[0], snr_db)
    gain = 0.5 / (speech + noise).abs().max()
    return speech * gain, noise * gain

"""A simulated noisy room, made from the bundled synthetic speech."""

import json
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf import metrics
from torch_rtf.acoustics.geometry import circle
from torch_rtf.checks import check_integer, check_number
from torch_rtf.enhancement.enhancer import Enhancer
from torch_rtf.experiments.corpus import BUNDLED
from torch_rtf.experiments.mixing import Noise, noise_gain, spatialise
from torch_rtf.experiments.rooms import Room
from torch_rtf.files import AnyPath, write_text
from torch_rtf.io.reading import read_audio
from torch_rtf.io.writing import not_ours, write_audio
from torch_rtf.plots.saving import write_picture
from torch_rtf.plots.sonograms import Sonogram, draw_sonograms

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


@torch.no_grad()
def write_demo(
    folder: AnyPath,
    enhancer: Enhancer,
    *,
    snr: float = 0.0,
    t60: float = 0.3,
    seed: int = 0,
    device: torch.device | str = "cpu",
    overwrite: bool = False,
) -> dict[str, dict[str, float]]:
    """Enhance :func:`noisy_room`, and write the audio, ``sonograms.png`` and ``scores.json``.

    Args:
        folder: Where the files go.
        enhancer: For 16 kHz.
        snr: In dB at the first microphone.
        t60: The reverberation time in seconds.
        seed: Of the noise.
        device: Where the enhancer runs.
        overwrite: Also replace files that are not an earlier demo's.

    Returns:
        The ``stoi`` and ``si_sdr`` of ``noisy`` and of ``enhanced``.
    """
    audio = [Path(folder, f"{name}.wav") for name in ("array", "noisy", "enhanced", "clean")]
    picture, summary = Path(folder, "sonograms.png"), Path(folder, "scores.json")
    taken = [each for each in (*audio, picture, summary) if each.exists()]
    if taken and not (overwrite or (picture in taken and summary in taken)):
        raise not_ours(taken[0])
    speech, noise = noisy_room(
        check_number("snr", snr, -60, 100),
        check_number("t60", t60, 0.15, 1),
        check_integer("seed", seed, 0),
    )
    mixture = speech + noise
    enhanced = enhancer(mixture.to(device)).cpu()
    reference = int(enhancer.reference_of(mixture.to(device)))
    clean = speech[reference]
    signals = {"noisy": mixture[reference], "enhanced": enhanced, "clean": clean}
    scores = {
        name: {
            "stoi": float(metrics.stoi(signals[name], reference=clean, sample_rate=RATE)),
            "si_sdr": float(metrics.si_sdr(signals[name], reference=clean)),
        }
        for name in ("noisy", "enhanced")
    }
    for path, signal in zip(audio, (mixture, *signals.values()), strict=True):
        write_audio(path, signal, RATE)
    sonograms = {name: Sonogram(len(each), RATE).add(each) for name, each in signals.items()}
    write_picture(picture, draw_sonograms(sonograms))
    write_text(summary, json.dumps(scores, indent=2) + "\n")
    return scores

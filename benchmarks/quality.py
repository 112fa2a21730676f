"""How well the enhancer's defaults do, on speakers and positions that they were not tuned on."""

from statistics import mean

import torch

from benchmarks import measured, oracle
from benchmarks.measure import print_table
from benchmarks.measured import RATE, Scene
from torch_rtf import Enhancer


def scores(scene: Scene, device: torch.device) -> dict[str, float]:
    """STOI in percent at the first microphone."""
    enhancer, mixture = (
        Enhancer(RATE, reference_channel=0, dereverberate=False),
        scene.mixture.to(device),
    )
    exact = oracle.enhance(scene.mixture.numpy(), scene.lead, enhancer.n_fft)
    no_lead = Scene(scene.speech[:, scene.lead :], scene.noise[:, scene.lead :], 0)
    return {
        "noisy": scene.stoi(scene.mixture[0]),
        "float64 SciPy": scene.stoi(torch.from_numpy(exact)),
        "with the interval": scene.stoi(enhancer(mixture, noise=(0, scene.lead / RATE)).cpu()),
        "without it": scene.stoi(enhancer(mixture).cpu()),
        "lead-in cut off": no_lead.stoi(enhancer(mixture[:, scene.lead :]).cpu()),
        "no noise": no_lead.stoi(enhancer(no_lead.speech.to(device)).cpu()),
    }


def talker_levels(window: float | None, device: torch.device) -> torch.Tensor:
    """The change in dB over each 2 s of ``av163`` in which the talker speaks."""
    waveform = measured.audio(measured.data_folder() / "av163" / "array1.flac").to(device)
    enhancer = Enhancer(RATE, window=window)
    pair = torch.stack([enhancer(waveform), waveform[enhancer.reference_of(waveform)]])
    after, before = pair[:, 4 * RATE : 30 * RATE].unflatten(1, (-1, 2 * RATE)).square().sum(-1)
    return 10 * (after / before).log10()


def enhancement(device: torch.device) -> None:
    groups = {
        n: [scores(measured.scene(n, i), device) for i in range(16)] for n in measured.RESPONSES
    }
    groups["walking, simulated"] = [scores(measured.walking_scene(i), device) for i in range(4)]
    columns = list(groups["surrey"][0])
    rows = (
        [n, *(f"{mean(s[c] for s in each):.1f}" for c in columns)] for n, each in groups.items()
    )
    print_table("Mean STOI %, point noise at 0 dB", ["responses", *columns], rows)
    levels = {window: talker_levels(window, device) for window in (2.0, None)}
    rows = ([window, f"{each.mean():.1f}", f"{each.min():.1f}"] for window, each in levels.items())
    print_table("The moving talker's level in av163, dB", ["window", "mean", "lowest"], rows)

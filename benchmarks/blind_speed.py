"""The blind layers against their peers, at equal steps."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from statistics import geometric_mean

import torch
from torch import Tensor

from benchmarks.measure import Job, milliseconds, peak_bytes, print_table, race, seconds
from torch_rtf import IVA, STFT, SpatialMixtureEM

MICROPHONES, SECONDS = (2, 4, 8), (4, 15, 60)
STEPS, _TRIAL_STEPS, _TRAINING_STEPS = 20, 2, 10
_CLASSES, _RATE = 3, 16_000

Peer = Callable[[int], object]


def _recording(channels: int, duration: int, device: torch.device) -> Tensor:
    """As many sources as microphones, each in bursts. No contender's work depends on the values."""
    generator = torch.Generator().manual_seed(0)
    bursts = torch.rand(channels, 4 * duration, generator=generator).square() + 0.01
    sources = torch.randn(channels, duration * _RATE, generator=generator)
    mixing = torch.eye(channels) + 0.3 * torch.randn(channels, channels, generator=generator)
    waveform = mixing @ (sources * bursts.repeat_interleave(_RATE // 4, -1))
    return STFT(1024, 512)(waveform.to(device))


def _torchiva(specgram: Tensor) -> dict[str, Callable[[Tensor, int], Tensor]]:
    import torchiva

    options = {"model": torchiva.models.GaussModel().requires_grad_(False)}
    layers = {
        "torchiva IP": torchiva.AuxIVA_IP(n_src=len(specgram), **options),
        "torchiva ISS": torchiva.T_ISS(**options),
    }
    if len(specgram) == 2:
        layers["torchiva IP2"] = torchiva.AuxIVA_IP2(**options)
    return {name: layer.to(specgram.device) for name, layer in layers.items()}


def _iva_peers(specgram: Tensor) -> dict[str, Peer]:
    """Each gets single precision, in the layout that it asks for."""
    from pyroomacoustics.bss import auxiva
    from ssspy.bss.iva import AuxGaussIVA

    array = specgram.contiguous().cpu().numpy()
    by_frame = array.T.copy()
    return {
        "pyroomacoustics": lambda steps: auxiva(by_frame, n_iter=steps, model="gauss"),
        "ssspy": lambda steps: AuxGaussIVA(record_loss=False)(array, n_iter=steps),
        **{n: partial(layer, specgram.contiguous()) for n, layer in _torchiva(specgram).items()},
    }


def _fastest(peers: dict[str, Peer]) -> str:
    return min(peers, key=lambda name: seconds(partial(peers[name], _TRIAL_STEPS)))


def _table(
    title: str,
    compare: Callable[[Tensor], tuple[str, dict[str, float]]],
    device: torch.device,
) -> None:
    ratios = []

    def rows() -> Iterator[list[object]]:
        for channels, duration in product(MICROPHONES, SECONDS):
            name, times = compare(_recording(channels, duration, device))
            ratios.append(times["peer"] / times["ours"])
            both = map(milliseconds, (times["ours"], times["peer"]))
            yield [channels, duration, *both, name, f"{ratios[-1]:.1f}×"]

    print_table(title, ["mics", "s", "ms", "peer's ms", "fastest peer", "ratio"], rows())
    print(f"\nGeometric mean: {geometric_mean(ratios):.1f}×")


def iva(device: torch.device) -> None:
    def compare(specgram: Tensor) -> tuple[str, dict[str, float]]:
        peers = _iva_peers(specgram)
        name, ours = _fastest(peers), partial(IVA(iterations=STEPS), specgram)
        return name, race({"ours": ours, "peer": partial(peers[name], STEPS)})

    _table(f"IVA, {STEPS} steps, as many sources as microphones", compare, device)


def mixture(device: torch.device) -> None:
    """ssspy's time is that of one step, multiplied. It leaves out its start and its alignment."""
    from ssspy.bss.cacgmm import CACGMM

    def compare(specgram: Tensor) -> tuple[str, dict[str, float]]:
        peer = CACGMM(_CLASSES, permutation_alignment=False, record_loss=False)
        peer(specgram.contiguous().cpu().numpy(), n_iter=0)
        ours = partial(SpatialMixtureEM(_CLASSES, iterations=STEPS), specgram)
        times = race({"ours": ours, "peer": peer.update_once})
        return "ssspy", times | {"peer": STEPS * times["peer"]}

    _table(f"A blind cACG mixture of {_CLASSES} classes, {STEPS} steps", compare, device)


def _train(layer: Callable[..., Tensor], specgram: Tensor, *steps: int) -> None:
    output = layer(specgram.detach().requires_grad_(), *steps)
    output.backward(output.detach())


def _peak_bytes(job: Job, device: torch.device) -> int:
    """Torch's peak plus NumPy's, in which our loops keep each iteration's matrices."""
    tracemalloc.start()
    job()
    arrays = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes(job, device) + arrays


def iva_training(device: torch.device) -> None:
    """Longer clips would not fit torchiva's graph in memory."""
    ratios, shares = [], []

    def rows() -> Iterator[list[object]]:
        for channels, duration in product(MICROPHONES, SECONDS[:2]):
            specgram = _recording(channels, duration, device)
            peers: dict[str, Peer] = {
                name: partial(_train, layer, specgram.contiguous())
                for name, layer in _torchiva(specgram).items()
            }
            name = _fastest(peers)
            jobs = {
                "ours": partial(_train, IVA(iterations=_TRAINING_STEPS), specgram),
                "peer": partial(peers[name], _TRAINING_STEPS),
            }
            times = race(jobs)
            ours, theirs = (_peak_bytes(job, device) / 1e6 for job in jobs.values())
            ratios.append(times["peer"] / times["ours"])
            shares.append(ours / theirs)
            speed = milliseconds(times["ours"]), name, f"{ratios[-1]:.1f}×"
            yield [channels, duration, *speed, f"{ours:.0f}", f"{theirs:.0f}"]

    header = ["mics", "s", "ms", "fastest peer", "ratio", "MB", "peer's MB"]
    print_table(f"IVA forward and backward, {_TRAINING_STEPS} steps", header, rows())
    print(f"\nGeometric means: {geometric_mean(ratios):.1f}×, in {geometric_mean(shares):.0%}")

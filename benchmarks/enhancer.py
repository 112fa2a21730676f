"""The enhancer's speed beside the peers' chain, and what it keeps of its gain when live."""

from functools import partial

import torch

from benchmarks.chains import chain
from benchmarks.commands import RATE, meeting_of_eight
from benchmarks.measure import milliseconds, print_table, race, seconds
from benchmarks.measured import data_folder, split
from torch_rtf import Enhancer, evaluation, metrics
from torch_rtf.experiments.catalogue import items_of

_SETTLED = 3 * RATE


def speed(device: torch.device) -> None:
    mixture, offline = meeting_of_eight()[:, 5 * RATE :], Enhancer(RATE)

    def row(channels: int, duration: int) -> list[object]:
        waveform = mixture[:channels, : duration * RATE]
        ours = race({"ours": partial(offline, waveform.to(device))})["ours"]
        theirs = seconds(partial(chain, waveform, "ssspy"))
        return [channels, duration, *map(milliseconds, (ours, theirs)), f"{theirs / ours:.0f}×"]

    chain(mixture[:2, :RATE], "ssspy")
    header = ["mics", "s", "ms", "nara_wpe, ssspy and MVDR", "ratio"]
    print_table(
        "Offline", header, (row(*each) for each in [(2, 4), (2, 20), (4, 10), (8, 4), (8, 10)])
    )

    def live(waveform: torch.Tensor) -> None:
        online, state = Enhancer(RATE, mode="online"), None
        for chunk in waveform.to(device).split(256, -1):
            state = online.step(chunk, state)[1]

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    live(mixture[:, : 2 * RATE])
    factor = 20 / seconds(partial(live, mixture[:, : 20 * RATE]))
    torch.set_num_threads(threads)
    print_table("Online, 8 microphones, 16 ms chunks", ["on one thread"], [[f"{factor:.1f}×"]])


def online_gain(device: torch.device) -> None:
    """On the test split's clips of 6 to 20 s, without their first 3 s."""
    scores: dict[str, list[torch.Tensor]] = {}
    for item in items_of("enhancement", data_folder(), split("test")):
        scene = evaluation.load(item, max_delay=0)
        if not 6 * RATE <= scene.waveform.shape[-1] <= 20 * RATE:
            continue
        waveform, early = scene.waveform.to(device), scene.references[:1].to(device)
        outputs = [
            Enhancer(RATE, mode=m, reference_channel=0)(waveform) for m in ("offline", "online")
        ]
        signals = torch.stack([waveform[0], *outputs])[:, _SETTLED:]
        stoi = 100 * metrics.stoi(signals, reference=early[:, _SETTLED:], sample_rate=RATE)
        for key in item.groups["condition"], "all":
            scores.setdefault(key, []).append(stoi)

    def row(name: str) -> list[object]:
        microphone, offline, online = means = torch.stack(scores[name]).mean(0).tolist()
        share = (online - microphone) / (offline - microphone)
        return [name, len(scores[name]), *(f"{each:.1f}" for each in means), f"{share:.0%}"]

    header = ["", "clips", "microphone", "offline", "online", "share of the gain"]
    print_table("STOI after the first 3 s", header, map(row, sorted(scores)))

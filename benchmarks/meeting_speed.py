"""The meeting separator against the clock, and its WPE against nara_wpe."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks import meeting_scenes
from benchmarks.measure import check_agreement, milliseconds, print_table, race, seconds
from benchmarks.measured import RATE
from torch_rtf import STFT, WPE, MeetingSeparator


def _real_time(mixture: Tensor) -> None:
    dictionary = meeting_scenes.dictionary_for("cube").to(mixture.device)
    online, offline = (MeetingSeparator(dictionary, mode=m) for m in ("online", "offline"))

    def in_chunks() -> None:
        state = None
        for chunk in mixture.split(256, -1):
            _, state = online.step(chunk, state)

    jobs = {
        "offline": partial(offline, mixture),
        "online": partial(online, mixture),
        "online, 16 ms chunks": in_chunks,
    }
    for each in online, offline:
        each(mixture[:, : 8 * RATE])
    duration = mixture.shape[-1] / RATE
    rows = (
        [name, f"{duration / np.median([seconds(job) for _ in range(3)]):.0f}×"]
        for name, job in jobs.items()
    )
    print_table(f"{duration:.0f} s of a meeting on 8 microphones", ["", "real time"], rows)


def _against_nara_wpe(specgram: Tensor) -> tuple[dict[str, float], float]:
    from nara_wpe.wpe import wpe_v8

    by_bin = specgram.cpu().numpy().astype(np.complex128).transpose(1, 0, 2)
    ours = partial(WPE(5, 3, iterations=2), specgram)
    peer = partial(wpe_v8, by_bin, taps=5, delay=3, iterations=2)
    theirs = torch.from_numpy(peer()).transpose(0, 1).to(specgram)
    return race({"ours": ours, "peer": peer}), check_agreement("nara_wpe", theirs, ours(), 0.05)


def speed(device: torch.device) -> None:
    mixture = meeting_scenes.scene("cube", "babble", 0).scene.waveform.to(device)
    _real_time(mixture)
    # The cube's lowest bins are too ill-conditioned for any two implementations to agree on.
    clip = mixture[:, : 8 * RATE]
    specgram = STFT(512)(clip + 0.003 * torch.randn_like(clip))[:, 16:]
    times, difference = _against_nara_wpe(specgram)
    ratio = f"{times['peer'] / times['ours']:.1f}×"
    rows = [["WPE, nara_wpe", *map(milliseconds, times.values()), ratio, f"{difference:.0e}"]]
    print_table("8 microphones, 8 s", ["", "ms", "peer", "ratio", "differs by"], rows)

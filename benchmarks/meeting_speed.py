"""The meeting separator against the clock, and its parts against their peers."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks import meeting_scenes
from benchmarks.measure import check_agreement, milliseconds, print_table, race, seconds
from benchmarks.measured import RATE
from torch_rtf import STFT, WPE, MeetingSeparator
from torch_rtf.mixture import densities
from torch_rtf.mixture.em import fit_mixture

_EM_STEPS = 5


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


def _against_ssspy(specgram: Tensor) -> tuple[dict[str, float], float]:
    """ssspy has mixing weights for each bin and we for each frame, so both hold theirs fixed."""
    from ssspy.bss.cacgmm import CACGMM

    options = {"permutation_alignment": False, "record_loss": False}
    peer = CACGMM(n_sources=4, rng=np.random.default_rng(0), **options)
    peer(specgram.cpu().numpy().astype(np.complex128), n_iter=0)
    z = densities.directions_of(specgram)
    start = components = densities.cacg(torch.from_numpy(peer.covariance).to(specgram))
    for _ in range(_EM_STEPS):
        peer.mixing[:] = 1 / 4
        peer.update_once()
        log_density, forms = densities.evaluate(components, z)
        posteriors = log_density.softmax(0)
        components = densities.maximise(z, posteriors, forms, "cacg")
    theirs = torch.from_numpy(peer.posterior).to(posteriors)
    difference = check_agreement("ssspy", theirs, posteriors, 0.05)
    ours = partial(fit_mixture, z, start, _EM_STEPS, adapt=True)
    times = race({"ours": ours, "peer": peer.update_once})
    return times | {"ours": times["ours"] / _EM_STEPS}, difference


def _against_nara_wpe(specgram: Tensor) -> tuple[dict[str, float], float]:
    from nara_wpe.wpe import wpe_v8

    by_bin = specgram.cpu().numpy().astype(np.complex128).transpose(1, 0, 2)
    ours = partial(WPE(5, 3, iterations=2), specgram)
    peer = partial(wpe_v8, by_bin, taps=5, delay=3, iterations=2)
    theirs = torch.from_numpy(peer()).transpose(0, 1).to(specgram)
    return race({"ours": ours, "peer": peer}), check_agreement("nara_wpe", theirs, ours(), 0.05)


def speed(device: torch.device) -> None:
    mixture = meeting_scenes.scene("cube", "babble", 0).heard.mixture.to(device)
    _real_time(mixture)
    # The cube's lowest bins are too ill-conditioned for any two implementations to agree on.
    clip = mixture[:, : 8 * RATE]
    specgram = STFT(512)(clip + 0.003 * torch.randn_like(clip))[:, 16:]
    races = {"cACG EM step, ssspy": _against_ssspy, "WPE, nara_wpe": _against_nara_wpe}
    rows = []
    for name, against in races.items():
        times, difference = against(specgram)
        ratio = f"{times['peer'] / times['ours']:.1f}×"
        rows.append([name, *map(milliseconds, times.values()), ratio, f"{difference:.0e}"])
    print_table("8 microphones, 8 s", ["", "ms", "peer", "ratio", "differs by"], rows)

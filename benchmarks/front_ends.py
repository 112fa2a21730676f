"""The other beamformers, and a whole training step, beside their peers. 8 × 4 s, 8 microphones."""

from collections import defaultdict
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

from benchmarks import peers
from benchmarks.layers import HOP, N_FFT, recording
from benchmarks.measure import (
    against_fastest_peer,
    check_agreement,
    milliseconds,
    print_table,
    race,
)
from torch_rtf import STFT, MaskBeamformer, metrics
from torch_rtf.enhancement.front_end import FrontEnd, MaskNetwork
from torch_rtf.experiments.clips import Batch, collate
from torch_rtf.experiments.recipe import Recipe
from torch_rtf.experiments.training import loss_of


def plain(name: str, specgram: Tensor, mask_s: Tensor, mask_n: Tensor) -> Tensor:
    """Each closed form in careful plain torch. The tests use it in float64."""
    x = specgram.transpose(-3, -2).contiguous()
    adjoint = x.mH.resolve_conj()
    psd_s, psd_n = ((x * (m / m.sum(-1, True)).unsqueeze(-2)) @ adjoint for m in (mask_s, mask_n))
    if name == "wiener":
        return (torch.linalg.solve(psd_s + psd_n, psd_s[..., :1]).mH @ x).squeeze(-2)
    if name == "souden":
        ratio = torch.linalg.solve(psd_n, psd_s)
        return (
            (ratio[..., :1] / ratio.diagonal(0, -2, -1).sum(-1)[..., None, None]).mH @ x
        ).squeeze(-2)
    vector, steering = peers.plain_gevd(psd_s, psd_n)
    rtf = steering / steering[..., :1, :]
    if name == "gev":
        weights = (
            vector
            * steering[..., :1, :].sgn().conj()
            * steering.abs().square().mean(-2, True).sqrt()
        )
    elif name == "lcmv":
        constraints = rtf.transpose(-4, -1)
        pulled = torch.linalg.solve(psd_n, constraints.expand(*psd_n.shape[:-1], -1))
        every = pulled @ torch.linalg.inv(constraints.mH @ pulled)
        weights = every.transpose(-4, -1)
    else:
        power = x.abs().square().sum(-2) * mask_s
        power = torch.maximum(power, 1e-5 * power.mean(-1, True))
        past = [torch.nn.functional.pad(x, (lag, 0))[..., : x.shape[-1]] for lag in range(3, 8)]
        x = torch.cat([x, *past], -2)
        rtf = torch.nn.functional.pad(rtf, (0, 0, 0, x.shape[-2] - rtf.shape[-2]))
        pulled = torch.linalg.solve((x / power.unsqueeze(-2)) @ x.mH, rtf)
        weights = pulled / (rtf.mH @ pulled)
    return (weights.mH @ x).squeeze(-2)


def with_espnet(name: str, specgram: Tensor, mask_s: Tensor, mask_n: Tensor) -> Tensor:
    from espnet2.enh.layers import beamformer as peer

    x = specgram.transpose(-3, -2)
    psd_s, psd_n = (
        peer.get_power_spectral_density_matrix(x, m.unsqueeze(-2)) for m in (mask_s, mask_n)
    )
    design = {"wiener": peer.get_sdw_mwf_vector, "souden": peer.get_mvdr_vector}[name]
    first = torch.eye(x.shape[-2], device=x.device, dtype=x.dtype)[0].expand(len(x), -1)
    return peer.apply_beamforming_vector(design(psd_s, psd_n, first), x)


def beamformers(device: torch.device) -> None:
    waveform, mask_s, mask_n = recording(8, 8, 4, device)
    waveform = waveform + waveform.flip(1).roll(4000, -1)
    specgram = STFT(N_FFT, HOP)(waveform)

    def row(name: str) -> list[object]:
        inputs = specgram, mask_s, mask_n
        if name == "lcmv":
            inputs = (
                specgram[:, None],
                torch.stack([mask_s, mask_s.roll(31, -1)], 1),
                torch.ones_like(mask_n[:, None]),
            )
        jobs = {
            "ours": partial(MaskBeamformer(beamformer=name), *inputs),
            "plain torch": partial(plain, name, *inputs),
        }
        if name in ("wiener", "souden") and find_spec("espnet2"):
            jobs["ESPnet"] = partial(with_espnet, name, *inputs)
        worst = max(
            check_agreement(peer, job(), jobs["ours"](), 0.05)
            for peer, job in list(jobs.items())[1:]
        )
        peer, ratio = against_fastest_peer(times := race(jobs))
        return [
            name,
            milliseconds(times["ours"]),
            f"{milliseconds(times[peer])} ({peer})",
            f"{ratio:.1f}×",
            f"{worst:.0e}",
        ]

    header = ["", "ms", "fastest peer", "ratio", "peers differ by"]
    print_table(
        "The other beamformers", header, map(row, ("souden", "gev", "wiener", "lcmv", "wpd"))
    )


def training_step(device: torch.device) -> None:
    waveform, stft = recording(8, 8, 4, device)[0], STFT(N_FFT, HOP)
    frames = stft.frames(torch.full((8,), waveform.shape[-1], device=device))
    network = MaskNetwork(N_FFT // 2 + 1).to(device)
    # From equal masks the peers' gradients are NaN.
    torch.nn.init.normal_(network.last.weight, std=0.1)
    optimiser = torch.optim.Adam(network.parameters(), 0.0)

    def step(beamformer: peers.Beamformer) -> None:
        specgram = stft(waveform)
        output = stft.inverse(beamformer(specgram, *network(specgram, frames)), waveform.shape[-1])
        optimiser.zero_grad()
        loss_of(output, waveform[:, 0]).backward()
        optimiser.step()

    times = race(
        {n: partial(step, f) for n, f in ({"ours": MaskBeamformer()} | peers.installed()).items()}
    )
    rows = (
        [name, milliseconds(each), f"{each / times['ours']:.1f}×"] for name, each in times.items()
    )
    print_table("A training step with the recipe's network", ["beamformer", "ms", ""], rows)


def _gains(batch: Batch, output: Tensor) -> list[float]:
    """SI-SDR in dB and STOI in points, over those of the reference microphone."""
    pair, target = torch.stack([batch.mixture[:, 0], output]), batch.target[None]
    stoi = metrics.stoi(pair, reference=target, sample_rate=16_000, lengths=batch.lengths[None])
    scores = metrics.si_sdr(pair, reference=target), 100 * stoi
    return [float(each.diff(dim=0).nanmean()) for each in scores]


def trained_beamformers(device: torch.device, seeds: int = 3, steps: int = 300) -> None:
    """Each beamformer with masks trained through each, which tells training from the filter."""
    names, found = ("mvdr", "souden"), defaultdict(list)
    for seed in range(seeds):
        clips, held_out = Recipe(seed=seed).simulated_clips()
        models = {}
        for name in names:
            torch.manual_seed(seed)
            models[name] = FrontEnd(MaskBeamformer(beamformer=name)).to(device)
        optimisers = {n: torch.optim.Adam(each.parameters(), 2e-3) for n, each in models.items()}
        for step in range(steps):
            batch = Batch(*(x.to(device) for x in collate([clips[4 * step + i] for i in range(4)])))
            for name, model in models.items():
                optimisers[name].zero_grad()
                loss_of(model(batch.mixture, batch.lengths), batch.target).backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
                optimisers[name].step()
        batch = Batch(*(each.to(device) for each in collate([held_out[i] for i in range(48)])))
        stft = models["mvdr"].stft
        specgram, frames = stft(batch.mixture), stft.frames(batch.lengths)
        speech, noise = (
            stft(each).abs().square() for each in (batch.target, batch.mixture[:, 0] - batch.target)
        )
        with torch.no_grad():
            masks = {
                f"trained through {n}": m.masks(specgram, lengths=frames) for n, m in models.items()
            }
        masks["ideal ratio"] = ((speech / (speech + noise)).nan_to_num(0),)
        for source, pair in masks.items():
            for name, model in models.items():
                beam = model.beamformer(specgram, *pair, lengths=frames)
                output = stft.inverse(beam, batch.target.shape[-1], lengths=batch.lengths)
                found[source, name].append(_gains(batch, output))
    rows = (
        [*key, *(", ".join(f"{x:.1f}" for x in each) for each in zip(*gains, strict=True))]
        for key, gains in found.items()
    )
    header = ["masks", "beamformer", "SI-SDR gain in dB", "STOI gain"]
    print_table("Held-out voice and simulated rooms, for each seed", header, rows)

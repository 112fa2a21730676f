"""Batched scoring, and the whole Sofer protocol, beside loops over NumPy, SciPy and pystoi."""

import dataclasses
from functools import partial

import numpy as np
import pystoi
import scipy.signal
import torch

from benchmarks import manifold, measured, oracle
from benchmarks.measure import check_agreement, milliseconds, print_table, race, seconds
from benchmarks.measured import RATE
from torch_rtf.evaluation import Scorer
from torch_rtf.experiments import sofer
from torch_rtf.metrics import stoi, stoi_by_pystoi


def stoi_speed(device: torch.device) -> None:
    def row(rate: int) -> list[object]:
        clips = [measured.audio(path)[: 4 * RATE] for path in measured.utterances(True)]
        clips = np.stack([each for each in clips if len(each) == 4 * RATE] * 8)[:64]
        clean = torch.from_numpy(scipy.signal.resample_poly(clips, rate, RATE, 1)).to(device)
        noisy = clean + 0.05 * torch.randn_like(clean)
        jobs = {
            n: partial(f, noisy, reference=clean, sample_rate=rate)
            for n, f in (("ours", stoi), ("pystoi", stoi_by_pystoi))
        }
        difference, times = (jobs["ours"]() - jobs["pystoi"]()).abs().max(), race(jobs)
        return [
            rate,
            *map(milliseconds, times.values()),
            f"{times['pystoi'] / times['ours']:.1f}×",
            f"{difference:.0e}",
        ]

    print_table(
        "STOI of 64 × 4 s",
        ["Hz", "ms", "pystoi", "ratio", "differs by"],
        map(row, (8_000, 16_000, 48_000)),
    )


def _by_loop(scenes: sofer.Scenes, reference: int, snrs: tuple[float, ...]) -> list[float]:
    """The first scene's STOI: unprocessed, with GEVD and with the true RTF."""
    options, scores = {"nperseg": 2048, "noverlap": 1536, "padded": False}, []
    speech, noise, lead_in = (each[0].double().cpu().numpy() for each in scenes)
    spectra = [scipy.signal.stft(each, **options)[2] for each in (speech, noise, lead_in)]

    def covariance(specgram: np.ndarray) -> np.ndarray:
        return oracle.psd(specgram, np.ones(specgram.shape[1:]))

    psd_s, unit_psd_n = covariance(spectra[0]), covariance(spectra[2])
    true = oracle.rtf_gevd(psd_s, np.broadcast_to(np.eye(len(speech)), psd_s.shape), reference)
    for gain in (10 ** (-each / 20) for each in snrs):
        mixture, psd_n = spectra[0] + gain * spectra[1], unit_psd_n * gain**2
        outputs = [speech[reference] + gain * noise[reference]]
        for rtf in oracle.rtf_gevd(covariance(mixture), psd_n, reference), true:
            beam = np.einsum("fc,cft->ft", oracle.mvdr_weights(rtf, psd_n).conj(), mixture)
            outputs.append(scipy.signal.istft(beam, nperseg=2048, noverlap=1536)[1])
        scores += [100 * pystoi.stoi(speech[reference], each, RATE) for each in outputs]
    return scores


def protocol_speed(device: torch.device) -> None:
    """With the two estimators that a plain loop has. Ours also mixes its scenes in that time."""
    snrs = (-10, -6, -2, 2, 6, 10)
    region = manifold.simulated(0.3)
    count = 8 if device.type == "cpu" else 256
    protocol = dataclasses.replace(
        manifold.protocol(device, snrs),
        estimators={"gevd": "gevd", "true": "true_rtf"},
        scorer=Scorer(["snr", "stoi"], device=device),
    )
    loop = partial(_by_loop, protocol.mix(region, [0]), region.reference, snrs)
    ours = torch.tensor([row["stoi"] for row in protocol.rows(region, range(count))[0]])
    difference = check_agreement("the loop", torch.tensor(loop()).float(), ours, 1e-3)
    rates = (
        count / race({"ours": partial(protocol.rows, region, range(count))})["ours"],
        1 / seconds(loop),
    )
    row = [*(f"{each:.2f}" for each in rates), f"{rates[0] / rates[1]:.1f}×", f"{difference:.0e}"]
    print_table(
        "Scenes a second, each at six SNRs", ["ours", "loop", "ratio", "scores differ by"], [row]
    )

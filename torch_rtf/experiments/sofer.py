"""Sofer et al.'s protocol: RTF estimators steering MVDR, for talkers in one region of a room."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rtf import metrics
from torch_rtf.acoustics.stft import STFT, default_n_fft
from torch_rtf.beamforming.covariance import psd
from torch_rtf.beamforming.gevd import rtf_gevd
from torch_rtf.beamforming.mvdr import MVDR
from torch_rtf.evaluation.cache import cached, code_digest, digest
from torch_rtf.evaluation.examples import save_example
from torch_rtf.evaluation.runs import Row, Run
from torch_rtf.evaluation.scoring import SIGNAL_METRICS, Scorer
from torch_rtf.experiments.corpus import Utterance
from torch_rtf.experiments.mixing import Noise, excerpt, generator_for, noise_gain, spatialise
from torch_rtf.manifold.rtf_manifold import RTFManifold

RATE = 16_000
METHODS = {
    "gevd": "GEVD",
    "centre": "grid centre",
    "paper": "the paper's",
    "manifold": "ours",
    "true_rtf": "true RTF",
}
METRICS = ("snr", *SIGNAL_METRICS)
NOISE_SAMPLES, SPEECH_SAMPLES = 3 * RATE, 4 * RATE
TAKES = 3
_STFT = STFT(default_n_fft(RATE))
_MANIFOLD_CODE = "numerics", "kernels", "acoustics", "beamforming", "manifold"


@dataclass
class Region:
    """One room's responses, split by the seed into positions to train on and to test at."""

    name: str
    rirs: Tensor
    noise_rirs: Tensor
    positions: Tensor | None
    reference: int
    training: float
    seed: int

    def __post_init__(self) -> None:
        count = int(self.training if self.training >= 1 else self.training * len(self.rirs))
        if not 2 <= count < len(self.rirs):
            raise ValueError(
                f"room.training leaves {count} of {len(self.rirs)} positions to train on."
            )
        order = torch.randperm(len(self.rirs), generator=generator_for(self.seed, "split"))
        self.train, self.test = order[:count], order[count:].flip(0)

    @cached_property
    def manifold(self) -> RTFManifold:
        rirs = self.rirs[self.train]
        return cached(
            f"manifold-{digest(rirs, self.reference, code_digest(*_MANIFOLD_CODE))}",
            lambda path: RTFManifold.from_rirs(rirs, RATE, reference_channel=self.reference).save(
                path
            ),
            RTFManifold.load,
        )

    @cached_property
    def centre(self) -> Tensor:
        """The RTF nearest to the middle of the region, or the first where positions are unknown."""
        index = (
            0
            if self.positions is None
            else int((self.positions - self.positions.mean(0)).norm(dim=-1).argmin())
        )
        return rtf_gevd(
            psd(_STFT(torch.nn.functional.pad(self.rirs[index], (_STFT.n_fft,) * 2))),
            None,
            self.reference,
        )


class Scenes(NamedTuple):
    """``(scene, channel, sample)``, with speech and noise at 0 dB."""

    speech: Tensor
    noise: Tensor
    lead_in: Tensor  #: the same noise alone, just before


@dataclass
class Protocol:
    corpus: Sequence[Utterance]
    noise: Noise
    snrs: Sequence[float]
    #: Each is a key of ``METHODS``, or an estimator of the user's.
    estimators: Mapping[str, str | Callable[[Tensor, Tensor], Any]]
    beamformer: Callable[[Tensor, Tensor, Tensor], Tensor]
    scorer: Scorer

    @property
    def device(self) -> torch.device:
        return self.scorer.device

    @property
    def metrics(self) -> Sequence[str]:
        return self.scorer.names or ("snr", "stoi", "si_sdr")

    def mix(self, region: Region, indices: Sequence[int]) -> Scenes:
        """Scene ``i`` is at test position ``i`` modulo their number, with speech of its own."""
        dry, noises, noise_rirs = [], [], region.noise_rirs.to(self.device)
        for index in indices:
            generator = generator_for(region.seed, "scene", index)
            utterance = self.corpus[int(torch.randint(len(self.corpus), (), generator=generator))]
            dry.append(excerpt(utterance.read(RATE), SPEECH_SAMPLES, generator))
            noises.append(self.noise.heard(noise_rirs, NOISE_SAMPLES + SPEECH_SAMPLES, generator))
        rirs = region.rirs[region.test[torch.tensor(indices) % len(region.test)]]
        speech = spatialise(torch.stack(dry).to(self.device), rirs.to(self.device))
        noise = torch.stack(noises)
        noise = (
            noise
            * noise_gain(
                speech[:, region.reference], noise[:, region.reference, NOISE_SAMPLES:], 0
            )[:, None, None]
        )
        return Scenes(speech, noise[..., NOISE_SAMPLES:], noise[..., :NOISE_SAMPLES])

    def _rtf(
        self, method: Any, region: Region, psd_x: Tensor, psd_n: Tensor, true: Tensor
    ) -> Tensor:
        if method == "true_rtf":
            return true
        if method == "centre":
            return region.centre.to(self.device).expand_as(true)
        if method in ("gevd", "paper"):
            rtf = rtf_gevd(psd_x, psd_n, region.reference)
            return rtf if method == "gevd" else region.manifold.to(self.device).project(rtf)
        estimator = region.manifold.to(self.device) if method == "manifold" else method
        estimate = estimator(psd_x.to(torch.complex64), psd_n.to(torch.complex64))
        rtf = getattr(estimate, "rtf", estimate)
        return rtf / rtf[..., region.reference, None]

    def outputs(
        self, region: Region, scenes: Scenes
    ) -> Iterator[tuple[float, str, Tensor, Tensor]]:
        """For each SNR and method, the speech and the noise through the same filter."""
        parts, reference = _STFT(torch.stack([scenes.speech, scenes.noise])), region.reference
        # In double precision. The FFT's rounding differs with the number of threads, and a noise
        # covariance's condition number would turn that into 0.01 points of STOI.
        psd_s, psd_v, psd_both, unit_psd_n = (
            psd(each.cdouble()) for each in (*parts, parts.sum(0), _STFT(scenes.lead_in))
        )
        true, cross = rtf_gevd(psd_s, None, reference), psd_both - psd_s - psd_v
        for snr_db in self.snrs:
            gain = 10 ** (-snr_db / 20)
            psd_x, psd_n = psd_s + gain * cross + gain**2 * psd_v, unit_psd_n * gain**2
            yield (
                snr_db,
                "unprocessed",
                scenes.speech[:, reference],
                gain * scenes.noise[:, reference],
            )
            for name, method in self.estimators.items():
                rtf = self._rtf(method, region, psd_x, psd_n, true)
                # A user's beamformer gets one precision throughout.
                dtype = torch.cdouble if isinstance(self.beamformer, MVDR) else parts.dtype
                beams = self.beamformer(parts, rtf[None].to(dtype), psd_n[None].to(dtype))
                speech, noise = _STFT.inverse(beams, SPEECH_SAMPLES)
                yield snr_db, name, speech, gain * noise

    def _score(self, metric: str, speech: Tensor, noise: Tensor, clean: Tensor) -> Tensor:
        if metric == "snr":
            return metrics.snr(speech, noise=noise)
        return self.scorer.of_signals(metric, speech + noise, clean, RATE)

    @torch.no_grad()
    def rows(self, region: Region, indices: Sequence[int]) -> list[list[Row]]:
        """For each scene."""
        scenes, labels, scores = self.mix(region, indices), [], []
        for snr_db, method, speech, noise in self.outputs(region, scenes):
            labels.append({"condition": region.name, "method": method, "input_snr": snr_db})
            scores.append(
                torch.stack(
                    [
                        self._score(m, speech, noise, scenes.speech[:, region.reference])
                        for m in self.metrics
                    ]
                )
            )
        return [
            [
                label | dict(zip(self.metrics, values, strict=True))
                for label, values in zip(labels, scene, strict=True)
            ]
            for scene in torch.stack(scores).permute(2, 0, 1).tolist()
        ]

    @torch.no_grad()
    def examples(self, region: Region) -> dict[str, Tensor]:
        """The first scene at the lowest SNR."""
        scenes, lowest = self.mix(region, [0]), min(self.snrs)
        heard = {
            m: (speech + noise)[0]
            for snr, m, speech, noise in self.outputs(region, scenes)
            if snr == lowest
        }
        return {"clean": scenes.speech[0, region.reference], **heard}

    def run(
        self, run: Run, regions: Iterable[Region], count: int | None, batch_size: int
    ) -> Iterator[int]:
        """Saves the scenes that a run lacks, and counts them. ``None`` is the paper's number."""
        for region in regions:
            scenes = [f"{region.name}/{i}" for i in range(count or TAKES * len(region.test))]
            for batch in run.batches(scenes, batch_size):
                start, rows = time.perf_counter(), self.rows(region, batch)
                seconds = (time.perf_counter() - start) / len(batch)
                for index, own in zip(batch, rows, strict=True):
                    run.save(scenes[index], own, seconds=seconds)
                yield len(batch)
        if not run.shard.start:
            save_example(run.folder / "examples", self.examples(region), RATE)

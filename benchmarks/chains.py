"""The peers' blind chains, as methods for ``evaluate``: see ``conf/method``.

Each returns all its outputs, so that the scorer takes the best.
"""

from contextlib import suppress

import numpy as np
import torch

from torch_rtf import STFT
from torch_rtf.evaluation import Method, Output

_TAPS, _DELAY, _EM_STEPS, _IVA_STEPS = 6, 2, 20, 30


def _by_nara_wpe(specgram: np.ndarray) -> np.ndarray:
    from nara_wpe.wpe import wpe_v8

    return wpe_v8(specgram.transpose(1, 0, 2), taps=_TAPS, delay=_DELAY).transpose(1, 0, 2)


def _by_ssspy_and_mvdr(dry: np.ndarray) -> np.ndarray:
    """Two cACG classes, and Souden's MVDR for each."""
    from ssspy.bss.cacgmm import CACGMM

    mixture = CACGMM(n_sources=2, rng=np.random.default_rng(0), record_loss=False)
    mixture(dry, n_iter=_EM_STEPS)
    x = dry.transpose(1, 0, 2)
    psds = (x * mixture.posterior[:, :, None]) @ x.conj().mT
    loading = 1e-6 * np.einsum("sfcc->sf", psds)[..., None, None] * np.eye(len(dry))
    ratios = np.linalg.solve((psds + loading)[::-1], psds)
    weights = ratios[..., 0] / np.einsum("sfcc->sf", ratios)[..., None]
    return np.einsum("sfc,fct->sft", weights.conj(), x)


def _by_auxiva(dry: np.ndarray) -> np.ndarray:
    """With two sources, and with as many as microphones unless that meets a singular matrix."""
    from pyroomacoustics.bss import auxiva

    found = []
    for count in {2, len(dry)}:
        with suppress(np.linalg.LinAlgError):
            found.append(auxiva(dry.T, count, _IVA_STEPS, model="gauss").T)
    return np.concatenate(found)


def chain(waveform: torch.Tensor, separation: str | None) -> torch.Tensor:
    """``(channel, sample)`` to ``(output, sample)``, at 16 kHz and in float64."""
    short, long, samples = STFT(1024), STFT(2048), waveform.shape[-1]
    dry = _by_nara_wpe(short(waveform.double()).numpy())
    if separation == "auxiva":
        specgram = long(short.inverse(torch.from_numpy(dry), samples))
        return long.inverse(torch.from_numpy(_by_auxiva(specgram.numpy())), samples).float()
    outputs = _by_ssspy_and_mvdr(dry) if separation == "ssspy" else dry[:1]
    return short.inverse(torch.from_numpy(outputs), samples).float()


class Chain(Method):
    def __init__(self, separation: str | None = None) -> None:
        self._separation = separation

    def __call__(self, scenes, device):
        return [Output(chain(each.waveform, self._separation)) for each in scenes]

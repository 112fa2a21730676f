"""The blind layers on real simultaneous talk. Their speed is in ``blind_speed``."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from benchmarks import blind_speed
from benchmarks.measure import print_table
from benchmarks.measured import RATE, audio, data_folder
from torch_rtf import IVA, STFT, WPE, SpatialMixtureEM
from torch_rtf.metrics import stoi

_IVA_STEPS, _EM_STEPS = 30, 20


def _methods(specgram: Tensor, sources: int) -> dict[str, Callable[[], Tensor | np.ndarray]]:
    from pyroomacoustics.bss import auxiva
    from ssspy.bss.cacgmm import CACGMM

    array = specgram.cpu().numpy().astype(np.complex128)
    peer = CACGMM(sources, record_loss=False, rng=np.random.default_rng(0))
    return {
        "microphone": lambda: specgram[:1].expand(sources, -1, -1),
        "IVA": lambda: IVA(sources)(specgram),
        "pyroomacoustics, Gauss": lambda: auxiva(array.T, sources, _IVA_STEPS, model="gauss").T,
        "pyroomacoustics, Laplace": lambda: auxiva(array.T, sources, _IVA_STEPS).T,
        "SpatialMixtureEM": lambda: SpatialMixtureEM(sources)(specgram).posteriors * specgram[0],
        "ssspy's cACGMM": lambda: peer(array, n_iter=_EM_STEPS),
    }


def _score(outputs: Tensor, talkers: Tensor) -> float:
    """The mean STOI in percent, with the outputs in their best order."""
    table = stoi(outputs[None], reference=talkers[:, None], sample_rate=RATE).cpu().numpy()
    return 100 * float(table[linear_sum_assignment(-table)].mean())


def quality(device: torch.device) -> None:
    """Defaults were tuned on other rooms."""
    stft, scenes = STFT(2048), []
    for sources in 2, 3:
        paths = (data_folder() / "aira" / f"noisy-{sources}source_{n}.flac" for n in ("mix", "dry"))
        mixture, talkers = (audio(path).to(device) for path in paths)
        scenes.append((_methods(WPE(5, 1)(stft(mixture)), sources), talkers))

    def rows() -> Iterator[list[object]]:
        for name in scenes[0][0]:
            row: list[object] = [name]
            for methods, talkers in scenes:
                separated = torch.as_tensor(methods[name]()).to(device, torch.complex64)
                row.append(f"{_score(stft.inverse(separated, talkers.shape[-1]), talkers):.2f}")
            yield row

    print_table("STOI on AIRA's reverberant room, after WPE", ["", "2 talkers", "3"], rows())


def speed(device: torch.device) -> None:
    blind_speed.iva(device)
    blind_speed.iva_training(device)
    blind_speed.mixture(device)

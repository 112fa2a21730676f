"""The ``voices`` extra: Resemblyzer's pretrained speaker embedding.

Only its weights are used. Importing the package would load webrtcvad, which needs a setuptools
that still has ``pkg_resources``.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from torch_rtf.acoustics.resampling import resample

# What the model was trained on: mel powers of speech at -30 dBFS, in stretches of 1.6 s.
_RATE, _N_FFT, _HOP, _MELS = 16_000, 400, 160, 40
_LEVEL, _STRETCH, _WIDTH = 10 ** (-30 / 20), 160, 256


def is_installed() -> bool:
    return all(map(find_spec, ("resemblyzer", "librosa")))


@cache
def _model() -> tuple[nn.ModuleDict, Tensor]:
    from librosa.filters import mel

    spec = find_spec("resemblyzer")
    assert spec is not None and spec.origin is not None
    stored = torch.load(Path(spec.origin).with_name("pretrained.pt"), "cpu", weights_only=True)
    with torch.device("meta"):
        lstm = nn.LSTM(_MELS, _WIDTH, 3, batch_first=True)
        model = nn.ModuleDict({"lstm": lstm, "linear": nn.Linear(_WIDTH, _WIDTH)})
    weights = {name: stored["model_state"][name] for name in model.state_dict()}
    model.load_state_dict(weights, assign=True)
    return model, torch.from_numpy(mel(sr=_RATE, n_fft=_N_FFT, n_mels=_MELS))


@torch.no_grad()
def embed(waveform: Tensor, sample_rate: int) -> Tensor:
    """One talker's ``(sample,)`` waveform as a vector of unit length, computed on the CPU."""
    model, filters = _model()
    waveform = resample(waveform.float().cpu(), sample_rate, _RATE)
    waveform = normalize(waveform, dim=0) * (_LEVEL * len(waveform) ** 0.5)
    window = torch.hann_window(_N_FFT, dtype=torch.float32, device="cpu")
    mels = filters @ waveform.stft(_N_FFT, _HOP, window=window, return_complex=True).abs().square()
    size = min(_STRETCH, mels.shape[1])
    count = 1 + -(-(mels.shape[1] - size) // (size * 3 // 4))
    starts = ((mels.shape[1] - size) * index // max(1, count - 1) for index in range(count))
    hidden = model["lstm"](torch.stack([mels.T[at : at + size] for at in starts]))[1][0][-1]
    return normalize(normalize(model["linear"](hidden).relu()).sum(0), dim=0)

"""Batched, differentiable microphone-array processing in PyTorch.

Names are imported on first use, so that the command line can answer without loading torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch_rtf import functional as functional
    from torch_rtf import metrics as metrics
    from torch_rtf.acoustics.stft import STFT as STFT
    from torch_rtf.beamforming.causal import CausalMaskBeamformer as CausalMaskBeamformer
    from torch_rtf.beamforming.covariance import PSD as PSD
    from torch_rtf.beamforming.estimator import RTFEstimate as RTFEstimate
    from torch_rtf.beamforming.estimator import RTFEstimator as RTFEstimator
    from torch_rtf.beamforming.gevd import GEVD as GEVD
    from torch_rtf.beamforming.mask_beamformer import MaskBeamformer as MaskBeamformer
    from torch_rtf.beamforming.mvdr import MVDR as MVDR
    from torch_rtf.beamforming.reference import SoftReference as SoftReference
    from torch_rtf.beamforming.souden import SoudenMVDR as SoudenMVDR
    from torch_rtf.beamforming.wpe import WPE as WPE
    from torch_rtf.manifold.graph import HeatKernelGraph as HeatKernelGraph
    from torch_rtf.manifold.nystrom import NystromExtension as NystromExtension
    from torch_rtf.manifold.rtf_manifold import RTFManifold as RTFManifold
    from torch_rtf.mixture.dictionary import SpatialDictionary as SpatialDictionary
    from torch_rtf.mixture.em import WatsonMixtureEM as WatsonMixtureEM
    from torch_rtf.pipelines.enhancer import Enhancer as Enhancer
    from torch_rtf.pipelines.meeting.separator import MeetingSeparator as MeetingSeparator

_HOMES = {
    "STFT": "acoustics.stft",
    "PSD": "beamforming.covariance",
    "RTFEstimate": "beamforming.estimator",
    "RTFEstimator": "beamforming.estimator",
    "GEVD": "beamforming.gevd",
    "MaskBeamformer": "beamforming.mask_beamformer",
    "CausalMaskBeamformer": "beamforming.causal",
    "SoftReference": "beamforming.reference",
    "MVDR": "beamforming.mvdr",
    "SoudenMVDR": "beamforming.souden",
    "HeatKernelGraph": "manifold.graph",
    "NystromExtension": "manifold.nystrom",
    "RTFManifold": "manifold.rtf_manifold",
    "SpatialDictionary": "mixture.dictionary",
    "WatsonMixtureEM": "mixture.em",
    "WPE": "beamforming.wpe",
    "Enhancer": "pipelines.enhancer",
    "MeetingSeparator": "pipelines.meeting.separator",
}
_SUBMODULES = ("functional", "metrics")

__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

"""The pure functions behind the layers."""

from torch_rtf.beamforming.covariance import psd
from torch_rtf.beamforming.filtering import apply_beamforming
from torch_rtf.beamforming.gev import gev_weights
from torch_rtf.beamforming.gevd import rtf_gevd
from torch_rtf.beamforming.lcmv import lcmv_weights
from torch_rtf.beamforming.mvdr import mvdr_weights_rtf
from torch_rtf.beamforming.souden import mvdr_weights_souden
from torch_rtf.beamforming.wiener import wiener_weights
from torch_rtf.beamforming.wpe import wpe
from torch_rtf.mixture.watson import watson_concentration, watson_log_normaliser

__all__ = [
    "apply_beamforming",
    "gev_weights",
    "lcmv_weights",
    "mvdr_weights_rtf",
    "mvdr_weights_souden",
    "psd",
    "rtf_gevd",
    "watson_concentration",
    "watson_log_normaliser",
    "wiener_weights",
    "wpe",
]

"""The pure functions behind the layers."""

from torch_rtf.acoustics.propagation import steering_vectors
from torch_rtf.beamforming.covariance import psd
from torch_rtf.beamforming.directions import beam_pattern, directions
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
    "beam_pattern",
    "directions",
    "gev_weights",
    "lcmv_weights",
    "mvdr_weights_rtf",
    "mvdr_weights_souden",
    "psd",
    "rtf_gevd",
    "steering_vectors",
    "watson_concentration",
    "watson_log_normaliser",
    "wiener_weights",
    "wpe",
]

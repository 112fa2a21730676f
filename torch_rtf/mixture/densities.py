"""Densities of directions z = x / |x|. Both depend on z through one quadratic form, q = zᴴ M z.

Watson:  log p = q + offset,            M = κ a aᴴ
cACG:    log p = offset - C log q,      M = B⁻¹
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.mixture.watson import log_sphere_area, watson_concentration, watson_log_normaliser
from torch_rtf.numerics import channel_power, is_negligible, load_diagonal, scale

DENSITIES = ("cacg", "watson")
#: Added to the diagonal of a cACG's B, relative to its mean.
LOADING = 1e-4


class Directions(NamedTuple):
    vectors: Tensor  #: ``(..., channel, freq, time)``
    is_silent: Tensor  #: ``(..., freq, time)``: these bins have no direction
    power: Tensor  #: ``(..., freq, time)``, which the vectors have lost


class Components(NamedTuple):
    matrices: Tensor  #: ``(..., entry, freq, channel, channel)``
    offsets: Tensor  #: ``(..., entry, freq)``
    density: str


def directions_of(specgram: Tensor) -> Directions:
    power = channel_power(specgram).mT
    is_silent = is_negligible(power)
    gains = power.masked_fill(is_silent, 1).rsqrt().masked_fill(is_silent, 0)
    return Directions(scale(specgram.mT, gains.unsqueeze(-3)).mT, is_silent.mT, power.mT)


def watson(scaled_modes: Tensor) -> Components:
    """From √κ a, ``(..., entry, freq, channel)``."""
    kappa = torch.view_as_real(scaled_modes).square().sum((-2, -1))
    offsets = -watson_log_normaliser(kappa, scaled_modes.shape[-1]).to(kappa.dtype)
    return Components(
        scaled_modes.unsqueeze(-1) * scaled_modes.conj().unsqueeze(-2), offsets, "watson"
    )


def cacg(covariances: Tensor, loading: float = LOADING) -> Components:
    """From B of any scale."""
    loaded = load_diagonal(covariances, loading).matrices
    offsets = -kernels.log_determinant(loaded) - log_sphere_area(loaded.shape[-1])
    return Components(kernels.hermitian_inverse(loaded), offsets, "cacg")


def watson_modes(scatter: Tensor, *, exact: bool = True) -> Tensor:
    """The maximum-likelihood √κ a for mean(z zᴴ)."""
    pair = kernels.principal_eigenpair(scatter, kernels.identity_like(scatter), 0.0)
    kappa = watson_concentration(pair.value, scatter.shape[-1], exact=exact)
    return scale(pair.steering, kappa.clamp(min=1e-12).sqrt())


def evaluate(components: Components, z: Directions) -> tuple[Tensor, Tensor]:
    """``(..., entry, freq, time)`` log densities, which are uniform in silence, and the forms."""
    matrices, offsets, density = components
    batch, channels = z.vectors.shape[:-3], z.vectors.shape[-3]
    matrices = matrices.expand(*batch, *matrices.shape[-4:])
    offsets = offsets.expand(*batch, -1, -1)
    (forms,) = kernels.quadratic_forms(z.vectors, [matrices], [torch.zeros_like(offsets)])
    if density == "watson":
        log_density = forms + offsets.unsqueeze(-1)
    else:
        forms = forms.clamp(min=torch.finfo(forms.dtype).eps)
        log_density = forms.log().mul_(-channels).add_(offsets.unsqueeze(-1))
    return log_density.masked_fill_(z.is_silent.unsqueeze(-3), -log_sphere_area(channels)), forms


def scatter_sums(
    z: Directions, posteriors: Tensor, forms: Tensor, density: str
) -> tuple[Tensor, Tensor]:
    """The M-step's Σ w z zᴴ and Σ w. For the cACG it is one step of a fixed-point iteration."""
    weights = (posteriors if density == "watson" else posteriors / forms) * ~z.is_silent.unsqueeze(
        -3
    )
    (sums,), (totals,) = kernels.outer_sums(z.vectors, [weights])
    return sums, totals


def fitted(scatter: Tensor, density: str, loading: float = LOADING) -> Components:
    """The M-step, from the weighted mean of z zᴴ."""
    return watson(watson_modes(scatter)) if density == "watson" else cacg(scatter, loading)

"""The complex Watson distribution's normaliser and concentration, in float64."""

import math

import torch
from torch import Tensor

from torch_rtf.checks import check_integer

MOST_CONCENTRATION = 1e6
_NEWTON_STEPS = 4


def log_sphere_area(channels: int) -> float:
    """The log of the area of the unit sphere in a complex space of so many dimensions."""
    return math.log(2) + channels * math.log(math.pi) - math.lgamma(channels)


def _log_kummer(kappa: Tensor, channels: int) -> Tensor:
    """log ₁F₁(1; C; κ): by its series below κ = C, and by the incomplete gamma function above."""
    small, large = kappa.clamp(max=channels), kappa.clamp(min=channels)
    steps = torch.arange(30 + 9 * int(channels**0.5), dtype=kappa.dtype, device=kappa.device) + 1
    log_rising = torch.lgamma(channels + steps) - math.lgamma(channels)
    series = (
        (steps * small.clamp(min=1e-300).log().unsqueeze(-1) - log_rising).exp().sum(-1).log1p()
    )
    share = torch.special.gammainc(torch.full_like(large, channels - 1), large)
    closed = large - (channels - 1) * large.log() + math.lgamma(channels) + share.log()
    return torch.where(kappa < channels, series, closed)


def watson_log_normaliser(concentration: Tensor, channels: int) -> Tensor:
    """log Z in the Watson density log p(z) = κ |aᴴz|² - log Z (Ito et al., 2017, eq. 2).

    Args:
        concentration: ``(...)``, κ from 0 up.
        channels: The length of z, at least 2.

    Returns:
        ``(...)``, as float64.
    """
    channels = check_integer("channels", channels, 2)
    return log_sphere_area(channels) + _log_kummer(concentration.double(), channels)


def watson_concentration(eigenvalue: Tensor, channels: int, *, exact: bool = True) -> Tensor:
    """The maximum-likelihood concentration of a Watson density.

    Args:
        eigenvalue: ``(...)``, the largest of mean(z zᴴ) for unit vectors z.
        channels: The length of z, at least 2.
        exact: ``False`` gives the formula of Ito et al. (2017, sec. III-A, step 3), an upper
            bound that is up to 18% high.

    Returns:
        ``(...)``, κ from 0 to 1e6.
    """
    c = check_integer("channels", channels, 2)
    r = eigenvalue.double().clamp(1 / c + 1e-8, 1 - (c - 1) / MOST_CONCENTRATION)
    spread = r * (1 - r)
    kappa = (r * c - 1) / (2 * spread) * (1 + (1 + 4 * (c + 1) * spread / (c - 1)).sqrt())
    for _ in range(_NEWTON_STEPS if exact else 0):
        mean = 1 + (c - 1) * torch.expm1(-_log_kummer(kappa, c)) / kappa
        slope = mean * (1 - mean) + (1 - c * mean) / kappa
        kappa = (kappa - (mean - r) / slope).clamp(min=1e-8)
    return kappa.masked_fill(eigenvalue <= 1 / c, 0).to(eigenvalue.dtype)

"""The reference microphone: the one whose speech is estimated, and the fallback in empty bins.

Filters are ``(..., freq, weight, channel)``: a column of weights for each possible reference.
"""

import torch
from torch import Tensor, nn

from torch_rtf import kernels
from torch_rtf.checks import check_integer, check_number
from torch_rtf.numerics import DEFAULT_LOADING


class ReferencedLayer(nn.Module):
    """A layer that stores a reference channel and a diagonal loading."""

    def __init__(self, reference_channel: int = 0, *, loading: float = DEFAULT_LOADING) -> None:
        super().__init__()
        self.reference_channel = check_integer("reference_channel", reference_channel, 0)
        self.loading = check_number("loading", loading, 0)

    def extra_repr(self) -> str:
        return f"reference_channel={self.reference_channel}, loading={self.loading}"


class SoftReference(nn.Module):
    """A learnable mix of the microphones as the reference. It starts as their mean.

    Give it to ``MaskBeamformer`` as ``reference_channel``. The weights are then Σ uₘ wₘ, where wₘ
    estimates the speech at microphone m, and u is the softmax of the parameter ``logits``.

    Args:
        channels: The number of microphones.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(check_integer("channels", channels, 1)))

    def forward(self) -> Tensor:
        """u, ``(channel,)``: positive shares that add up to 1."""
        return self.logits.softmax(-1)


def pass_reference(weights: Tensor, is_empty: Tensor, reference: int) -> Tensor:
    """Replace ``(..., channel)`` weights by the reference channel where ``is_empty``."""
    unit = torch.arange(weights.shape[-1], device=weights.device) == reference
    return torch.where(is_empty.unsqueeze(-1), unit, weights)


def pass_references(filters: Tensor, is_empty: Tensor) -> Tensor:
    """Replace ``(..., weight, channel)`` filters by each column's reference where ``is_empty``."""
    rows, columns = filters.shape[-2:]
    identity = torch.eye(rows, columns, dtype=filters.dtype, device=filters.device)
    return torch.where(is_empty[..., None, None], identity, filters)


def mixed_reference(filters: Tensor, shares: Tensor) -> Tensor:
    """The weights towards a real ``(..., channel)`` mix of the microphones."""
    return (filters * shares[..., None, None, :]).sum(-1)


@torch.no_grad()
def best_reference(filters: Tensor, psd_s: Tensor, psd_n: Tensor) -> Tensor:
    """One-hot ``(..., channel)``: the column with the best SNR over all bins (Erdogan, 2016)."""
    channels = psd_s.shape[-1]
    as_frames = filters[..., :channels, :].transpose(-3, -2)
    zeros = psd_s.real.new_zeros(psd_s.shape[:-2])
    speech, noise = (
        each.sum(-2) for each in kernels.quadratic_forms(as_frames, [psd_s, psd_n], [zeros, zeros])
    )
    # A dead microphone's column is rounding error, whose ratio means nothing.
    ratio = speech / (noise + 1e-3 * noise.amax(-1, keepdim=True))
    ratio = ratio.nan_to_num(0)
    # The first of near ties: GEV's columns differ in phase alone, so rounding would choose.
    is_near_best = ratio >= 0.999 * ratio.amax(-1, keepdim=True)
    best = is_near_best.to(ratio.dtype).argmax(-1, keepdim=True)
    return (torch.arange(channels, device=best.device) == best).to(speech.dtype)

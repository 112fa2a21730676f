"""The reference microphone: the one whose speech is estimated, and the fallback in empty bins."""

import torch
from torch import Tensor, nn

from torch_rtf.checks import check_integer, check_number
from torch_rtf.kernels.loading import DEFAULT_LOADING


class ReferencedLayer(nn.Module):
    """A layer that stores a reference channel and a diagonal loading."""

    def __init__(self, reference_channel: int = 0, *, loading: float = DEFAULT_LOADING) -> None:
        super().__init__()
        self.reference_channel = check_integer("reference_channel", reference_channel, 0)
        self.loading = check_number("loading", loading, 0)

    def extra_repr(self) -> str:
        return f"reference_channel={self.reference_channel}, loading={self.loading}"


def pass_reference(weights: Tensor, is_empty: Tensor, reference: int) -> Tensor:
    """Replace ``(..., channel)`` weights by the reference channel where ``is_empty``."""
    unit = torch.arange(weights.shape[-1], device=weights.device) == reference
    return torch.where(is_empty.unsqueeze(-1), unit, weights)

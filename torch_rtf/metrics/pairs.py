"""What the metrics do to their two signals first."""

import torch
from torch import Tensor

from torch_rtf.checks import batch_shape


def valid_samples(lengths: Tensor | None, **signals: Tensor) -> list[Tensor]:
    """The signals broadcast, in at least float32, and zero from ``lengths`` on."""
    batch = batch_shape(optional=("lengths",), **signals, lengths=lengths)
    first, second = signals.values()
    dtype = torch.promote_types(torch.promote_types(first.dtype, second.dtype), torch.float32)
    pair = [each.to(dtype).expand(*batch, each.shape[-1]) for each in (first, second)]
    if lengths is None:
        return pair
    is_valid = (
        torch.arange(first.shape[-1], device=first.device) < lengths.to(first.device)[..., None]
    )
    return [each.where(is_valid, 0) for each in pair]


def unit_peak(signal: Tensor) -> Tensor:
    """Keeps squares in range at any gain. Silence stays silent."""
    peak = signal.detach().abs().amax(-1, keepdim=True)
    return signal / peak.masked_fill(peak == 0, 1)

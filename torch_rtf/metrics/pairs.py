"""What the metrics do to their two signals first."""

import torch
from torch import Tensor

from torch_rtf.checks import batch_shape
from torch_rtf.numerics import zero_padding


def valid_samples(lengths: Tensor | None, **signals: Tensor) -> list[Tensor]:
    """The signals broadcast, in at least float32, and zero from ``lengths`` on."""
    batch = batch_shape(optional=("lengths",), **signals, lengths=lengths)
    first, second = signals.values()
    dtype = torch.promote_types(torch.promote_types(first.dtype, second.dtype), torch.float32)
    pair = (each.to(dtype).expand(*batch, each.shape[-1]) for each in (first, second))
    return [zero_padding(each, lengths) for each in pair]


def unit_peak(signal: Tensor) -> Tensor:
    """Keeps squares in range at any gain. Silence stays silent."""
    peak = signal.detach().abs().amax(-1, keepdim=True)
    return signal / peak.masked_fill(peak == 0, 1)

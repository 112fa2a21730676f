"""What the metrics do to their two signals first."""

import torch
from torch import Tensor

from torch_rtf.checks import batch_shape
from torch_rtf.numerics import zero_padding


def valid_samples(lengths: Tensor | None, **signals: Tensor) -> list[Tensor]:
    """The signals broadcast, in at least float32, and zero from ``lengths`` on.

    An item with NaN or infinity in either signal is silenced in both. It then scores NaN as silence
    does, and its gradient is zero.
    """
    batch = batch_shape(optional=("lengths",), **signals, lengths=lengths)
    first, second = signals.values()
    dtype = torch.promote_types(torch.promote_types(first.dtype, second.dtype), torch.float32)
    pair = (each.to(dtype).expand(*batch, each.shape[-1]) for each in (first, second))
    first, second = (zero_padding(each, lengths) for each in pair)
    is_finite = (0 * first.detach()).sum(-1, True) == (0 * second.detach()).sum(-1, True)
    return [first.where(is_finite, 0), second.where(is_finite, 0)]


def unit_peak(signal: Tensor) -> Tensor:
    """Keeps squares in range at any gain. Silence stays silent."""
    peak = signal.detach().abs().amax(-1, keepdim=True)
    return signal / peak.masked_fill(peak == 0, 1)

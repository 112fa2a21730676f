"""From the interface's broadcasting batch axes to the kernels' items and speakers."""

import torch
from torch import Tensor


def conform(tensor: Tensor, batch: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Cast, and broadcast the leading axes to ``batch``."""
    if tensor.dtype != dtype:
        tensor = tensor.to(dtype)
    if tensor.shape[: len(batch)] != batch:
        tensor = tensor.expand(*batch, *tensor.shape[len(batch) :])
    return tensor


def match_batch(batch: tuple[int, ...], first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Two complex tensors with the same batch axes and the wider of their dtypes."""
    dtype = first.dtype if first.dtype == second.dtype else torch.complex128
    return conform(first, batch, dtype), conform(second, batch, dtype)


def signal_and_lengths(
    batch: tuple[int, ...], specgram: Tensor, lengths: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Drop the trailing batch axes that only masks or weights span.

    The kernels take those axes as speakers, and serve them all in one read of the signal.
    """
    for size in reversed(batch):
        if size == 1 or specgram.shape[-4] != 1 or (lengths is not None and lengths.shape[-1] != 1):
            break
        batch, specgram = batch[:-1], specgram.squeeze(-4)
        lengths = None if lengths is None else lengths.squeeze(-1)
    if lengths is not None:
        lengths = conform(lengths.to(specgram.device), batch, torch.int64)
    return conform(specgram, batch, specgram.dtype), lengths

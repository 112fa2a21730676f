"""From the interface's broadcasting batch axes to the kernels' items and masks."""

import math

import torch
from torch import Tensor


def _expand_batch(tensor: Tensor, batch: tuple[int, ...]) -> Tensor:
    """Broadcast the leading axes to ``batch``."""
    if tensor.shape[: len(batch)] == batch:
        return tensor
    return tensor.expand(*batch, *tensor.shape[len(batch) :])


def match_batch(batch: tuple[int, ...], first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Two tensors with the same batch axes and the wider of their dtypes."""
    dtype = torch.promote_types(first.dtype, second.dtype)
    return _expand_batch(first.to(dtype), batch), _expand_batch(second.to(dtype), batch)


class Folding:
    """Splits batch axes into items, which have a signal each, and speakers, who share one.

    The trailing batch axes that only the masks or weights span become speakers, so that the
    kernels serve them all in one read of the signal.
    """

    def __init__(self, batch: tuple[int, ...], specgram: Tensor, lengths: Tensor | None) -> None:
        split = len(batch)
        while split and all(t is None or t.shape[split - 1] == 1 for t in (specgram, lengths)):
            split -= 1
        self._batch = batch
        self._counts = math.prod(batch[:split]), math.prod(batch[split:])
        items = batch[:split] + (1,) * (len(batch) - split)
        self.signal = _expand_batch(specgram, items).reshape(self._counts[0], *specgram.shape[-3:])
        self.lengths = None
        if lengths is not None:
            self.lengths = _expand_batch(lengths.to(specgram.device, torch.int64), items).flatten()

    def fold(self, tensor: Tensor) -> Tensor:
        """``(..., a, b)`` to ``(item, speaker, a, b)``."""
        return _expand_batch(tensor, self._batch).reshape(*self._counts, *tensor.shape[-2:])

    def unfold(self, tensor: Tensor) -> Tensor:
        """``(item, speaker, *rest)`` to ``(..., *rest)``."""
        return tensor.reshape(*self._batch, *tensor.shape[2:])

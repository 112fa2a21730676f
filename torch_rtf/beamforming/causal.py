"""A mask beamformer for streams, whose covariances fade and whose state is a plain value."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torch_rtf import kernels
from torch_rtf.beamforming.batching import conform
from torch_rtf.beamforming.mask_beamformer import MaskBeamformer
from torch_rtf.checks import batch_shape, check_integer, check_number
from torch_rtf.kernels.precision import matmul, real_dtype


class CausalMaskBeamformer(nn.Module):
    """Each block of frames goes through the filter of the blocks before it.

    The result is the same for chunks of any size, and the first block passes the reference.

    Args:
        reference_channel: As for ``MaskBeamformer``, which also takes the other ``options``.
        forgetting: What the covariances are multiplied by for each frame.
        block: Frames from one filter to the next.
    """

    def __init__(
        self,
        reference_channel: Any = 0,
        *,
        forgetting: float = 0.995,
        block: int = 8,
        **options: Any,
    ) -> None:
        super().__init__()
        self.design = MaskBeamformer(reference_channel, **options)
        if self.design.beamformer in ("lcmv", "wpd"):
            raise ValueError(f"The {self.design.beamformer} beamformer has no causal form.")
        self.forgetting = check_number("forgetting", forgetting, 0.5, 1)
        self.block = check_integer("block", block, 1)

    def _before_each_block(self, blocks: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """From ``(item, block, n)`` sums. The state holds the finished blocks and the open one."""
        terms = torch.cat([state[:, :1], blocks[:, :1] + state[:, 1:], blocks[:, 1:]], 1)
        steps = torch.arange(blocks.shape[1], device=blocks.device, dtype=blocks.dtype)
        ages = (steps[:, None] - steps) * self.block
        fading = (self.forgetting ** ages.clamp(min=0)).tril()
        running = matmul(fading.masked_fill(fading < 1e-20, 0), terms[:, :-1])
        return running, torch.stack([running[:, -1], terms[:, -1]], 1)

    def forward(
        self, specgram: Tensor, mask_s: Tensor, mask_n: Tensor, state: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        """The ``(..., freq, time)`` beam and the next state, which carries no gradient."""
        batch = batch_shape(specgram=specgram, mask_s=mask_s, mask_n=mask_n)
        (channels, bins, frames), phase = specgram.shape[-3:], state["phase"] if state else 0

        def in_blocks(frames_last: Tensor, dtype: torch.dtype) -> Tensor:
            """``(item, block, ..., frame)``. The last block is always unfinished, if only empty."""
            rows = conform(frames_last, batch, dtype).reshape(
                math.prod(batch), *frames_last.shape[len(batch) :]
            )
            padded = pad(rows.mT, (0, 0, phase, self.block - (phase + frames) % self.block)).mT
            return padded.unflatten(-1, (-1, self.block)).movedim(-2, 1)

        signal = in_blocks(specgram, specgram.dtype)
        sums, totals = kernels.outer_sums(
            signal, [in_blocks(m, real_dtype(specgram)) for m in (mask_s, mask_n)]
        )
        parts = [*map(torch.view_as_real, sums), *totals]
        blocks = torch.cat([each.flatten(2) for each in parts], 2)
        earlier = (
            state["sums"].to(blocks) if state else blocks.new_zeros(len(blocks), 2, blocks.shape[2])
        )
        if earlier.shape != (len(blocks), 2, blocks.shape[2]) or not 0 <= phase < self.block:
            raise ValueError("This state is from a stream with another batch, size or block.")
        running, later = self._before_each_block(blocks, earlier)
        pieces = running.split([2 * bins * channels**2] * 2 + [bins] * 2, 2)
        sums = [torch.view_as_complex(each.reshape(parts[0].shape)) for each in pieces[:2]]
        beam = kernels.beamform(signal, self.design.weights(sums, list(pieces[2:])))
        beam = beam.mT.flatten(1, 2)[:, phase : phase + frames].mT.reshape(*batch, bins, frames)
        return beam, {"sums": later.detach(), "phase": (phase + frames) % self.block}

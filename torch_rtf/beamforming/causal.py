"""A mask beamformer for streams, with recursive covariances and a plain value as its state."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torch_rtf import kernels
from torch_rtf.beamforming.batching import conform
from torch_rtf.beamforming.mask_beamformer import MaskBeamformer
from torch_rtf.beamforming.masks import speech_and_noise
from torch_rtf.checks import batch_shape, check_integer, check_number
from torch_rtf.numerics import channel_power, matmul, real_dtype

# The recursive sums cost the square of this, and every block holds two covariances.
_BLOCKS_AT_ONCE = 32
# A frame this near to overflow would make the sums infinite.
_HEADROOM = 1e-6


class CausalMaskBeamformer(nn.Module):
    """Each block of frames goes through the filter of the blocks before it.

    Each covariance follows Φ ← αᴮ Φ + Σₜ m x xᴴ over the B frames of a block. The result is the
    same for chunks of any size, and the first block passes the reference. Where a bin of a frame
    holds NaN or infinity, the output is NaN there alone, and the covariances leave it out.

    Args:
        reference_channel: As for ``MaskBeamformer``, which also takes the other ``options``.
        forgetting: α, what the covariances are multiplied by for each frame.
        block: B, the frames from one filter to the next.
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
        if not self.design.method.is_causal:
            raise ValueError(f"The {self.design.beamformer} beamformer has no causal form.")
        self.forgetting = check_number("forgetting", forgetting, 0.5, 1)
        self.block = check_integer("block", block, 1)

    def _before_each_block(self, blocks: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """From ``(item, block, n)`` sums. The state holds the finished blocks and the open one."""
        terms = torch.cat([state[:, :1], blocks[:, :1] + state[:, 1:], blocks[:, 1:]], 1)
        steps = torch.arange(blocks.shape[1], device=blocks.device, dtype=blocks.dtype)
        ages = (steps[:, None] - steps) * self.block
        forgetting = (self.forgetting ** ages.clamp(min=0)).tril()
        running = matmul(forgetting.masked_fill(forgetting < 1e-20, 0), terms[:, :-1])
        return running, torch.stack([running[:, -1], terms[:, -1]], 1)

    def _in_blocks(self, frames: Tensor, phase: int) -> Tensor:
        """``(item, block, ..., frame)``. The last block is always unfinished, if only empty."""
        after = self.block - (phase + frames.shape[-1]) % self.block
        padded = pad(frames.mT, (0, 0, phase, after)).mT
        return padded.unflatten(-1, (-1, self.block)).movedim(-2, 1)

    def _advance(
        self, inputs: Sequence[Tensor], earlier: Tensor, phase: int
    ) -> tuple[Tensor, Tensor]:
        """A signal and two masks with one batch axis, to ``(item, time, freq)`` and the sums."""
        power = channel_power(inputs[0].detach()) * (1 + inputs[1].detach() + inputs[2].detach())
        is_usable = power.abs() < _HEADROOM * torch.finfo(power.dtype).max
        signal = self._in_blocks(inputs[0].where(is_usable.unsqueeze(1), 0), phase)
        masks = [self._in_blocks(each.where(is_usable, 0), phase) for each in inputs[1:]]
        sums, totals = kernels.outer_sums(signal, masks)
        parts = [*map(torch.view_as_real, sums), *totals]
        flat = [each.flatten(2) for each in parts]
        running, later = self._before_each_block(torch.cat(flat, 2), earlier)
        pieces = running.split([each.shape[2] for each in flat], 2)
        sums = [torch.view_as_complex(each.reshape(parts[0].shape)) for each in pieces[:2]]
        beam = kernels.beamform(signal, self.design.weights(sums, list(pieces[2:])))
        beam = beam.mT.flatten(1, 2)[:, phase : phase + inputs[0].shape[-1]]
        return beam.where(is_usable.mT, torch.nan), later

    def forward(
        self,
        specgram: Tensor,
        mask_s: Tensor,
        mask_n: Tensor | None = None,
        state: dict[str, Any] | None = None,
    ) -> tuple[Tensor, dict[str, Any]]:
        """Beamform the next frames of a stream.

        Args:
            specgram: ``(..., channel, freq, time)``, with any number of frames.
            mask_s: ``(..., freq, time)``, not negative, large where there is speech.
            mask_n: The same for the noise. The default is 1 - ``mask_s``.
            state: From the last call, or ``None`` at the start. It is left as it is.

        Returns:
            The ``(..., freq, time)`` beam, and the next state, which carries no gradient.
        """
        batch = batch_shape(specgram=specgram, mask_s=mask_s, mask_n=mask_n, optional=("mask_n",))
        items, (channels, bins, frames) = math.prod(batch), specgram.shape[-3:]
        signal = conform(specgram, batch, specgram.dtype).reshape(items, channels, bins, frames)
        masks = [
            each.reshape(items, bins, frames)
            for each in speech_and_noise(batch, real_dtype(specgram), mask_s, mask_n)
        ]
        shape = items, 2, 2 * bins * (2 * channels**2 + 1)
        sums = state["sums"].to(masks[0]) if state else masks[0].new_zeros(shape)
        phase = state["phase"] if state else 0
        if sums.shape != shape or not 0 <= phase < self.block:
            raise ValueError("This state is from a stream with another batch, size or block.")
        beams, size = [], _BLOCKS_AT_ONCE * self.block
        for inputs in zip(*(each.split(size, -1) for each in (signal, *masks)), strict=True):
            beam, sums = self._advance(inputs, sums, phase)
            beams.append(beam)
        beam = torch.cat(beams, 1).mT.reshape(*batch, bins, frames)
        return beam, {"sums": sums.detach(), "phase": (phase + frames) % self.block}

"""The STFT of a recording in fixed blocks that fit in memory.

Frames overlap fully up to both ends of the recording: frame ``t`` ends with hop ``t``. Frames
group into subblocks, and those into blocks, which depend on neither the batch nor the reader.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import pad

from torch_rtf import kernels
from torch_rtf.recordings.recording import Recording, read_padded

HOPS_PER_FRAME = 4
# The sum of the squares of Hann windows a quarter apart.
_ENVELOPE = 1.5
_BLOCK_SECONDS = 30
_SPEECH_HZ = (100, 4000)


class Block(NamedTuple):
    with_context: range  #: the frames that its statistics come from
    core: range  #: those among them that it is responsible for

    @property
    def core_slice(self) -> slice:
        return slice(
            self.core.start - self.with_context.start, self.core.stop - self.with_context.start
        )


class BlockSTFT:
    """``subblock`` is in frames and ``context`` in subblocks. ``level`` is ``(item,)``."""

    def __init__(
        self,
        recording: Recording,
        sample_rate: int,
        n_fft: int,
        subblock: int,
        context: int,
        level: Tensor,
        block_seconds: float | None = None,
    ) -> None:
        self.recording, self.n_fft, self.hop = recording, n_fft, n_fft // HOPS_PER_FRAME
        low, high = (min(hz * n_fft // sample_rate, n_fft // 2) for hz in _SPEECH_HZ)
        self.speech_bins = range(low, high + 1)
        self.frames = -(-recording.samples // self.hop) + HOPS_PER_FRAME - 1
        # A power of two, which keeps squares in range and costs no precision.
        self._unit = level.masked_fill(level == 0, 1).log2().round().exp2()[:, None]
        self._latest: tuple[range, Tensor] | None = None
        end = -(-self.frames // subblock) * subblock
        seconds = block_seconds or _BLOCK_SECONDS
        size = max(1, round(seconds * sample_rate / self.hop / subblock)) * subblock
        self.blocks = []
        for start in range(0, end, size):
            stop = min(start + size, end)
            # A short last block reaches back, to see as much as the others.
            with_context = range(
                max(0, stop - size - context * subblock), min(stop + context * subblock, end)
            )
            self.blocks.append(Block(with_context, range(start, stop)))

    def specgram(self, block: Block) -> Tensor:
        """``(item, channel, freq, time)``. The latest is kept, so one block is analysed once."""
        if self._latest is None or self._latest[0] != block.with_context:
            self._latest = None
            start = (block.with_context.start + 1) * self.hop - self.n_fft
            waveform = read_padded(self.recording, start, block.with_context.stop * self.hop)
            waveform = waveform.mul_(self._unit.reciprocal().to(waveform.dtype)[..., None])
            self._latest = block.with_context, kernels.analyse(waveform, self.n_fft, self.hop)
        return self._latest[1]

    def synthesise(self, beams: Iterable[Tensor]) -> Iterator[Tensor]:
        """From each block's core ``(item, freq, time)`` to stretches of ``(item, sample)``."""
        overlap = self.n_fft - self.hop
        position, tail = -overlap, None
        for beam in beams:
            waveform = kernels.synthesise(beam, self.n_fft, self.hop)
            if tail is not None:
                waveform = waveform + pad(tail, (0, waveform.shape[-1] - overlap))
            done, tail = waveform[:, :-overlap], waveform[:, -overlap:]
            inside = done[:, max(-position, 0) : max(self.recording.samples - position, 0)]
            yield inside * (self._unit / _ENVELOPE).to(inside.dtype)
            position += done.shape[-1]

"""Overlap-add in blocks, with less delay than the frames' own overlap."""

from torch import Tensor

from torch_rtf import kernels


class BlockSynthesis:
    """Finishes ``block`` samples from each block of frames, ``delay`` samples after their end.

    Samples that later frames would still add to are finished without those, and divided by the
    windows that did reach them. So an unchanged signal comes back exactly, whatever the delay.
    """

    def __init__(self, n_fft: int, block: int, delay: int, like: Tensor) -> None:
        hop = n_fft // 4
        self._n_fft, self._hop, self._block, self._delay = n_fft, hop, block, delay
        ones = kernels.analyse(like.new_ones(1, 2 * block + n_fft - hop), n_fft, hop)
        self._envelope = self._added(ones, like.new_zeros(1, delay))[0][0, 1]

    def _added(self, beams: Tensor, tail: Tensor) -> tuple[Tensor, Tensor]:
        blocks = beams.unflatten(-1, (-1, self._block // self._hop)).transpose(1, 2)
        waveforms = kernels.synthesise(blocks, self._n_fft, self._hop)
        done, tails = waveforms[..., -self._block - self._delay :].split(
            [self._block, self._delay], -1
        )
        done[:, 1:, : self._delay] += tails[:, :-1]
        done[: len(tail), 0, : self._delay] += tail
        return done, tails[:, -1].clone()

    def __call__(self, beams: Tensor, tail: Tensor) -> tuple[Tensor, Tensor]:
        """``(speaker, freq, time)`` and the last call's tail, to samples and the new tail."""
        done, tail = self._added(beams, tail)
        return (done / self._envelope).flatten(1), tail

"""Overlap-add in blocks, with less delay than the frames' own overlap."""

from torch import Tensor

from torch_rtf import kernels


class BlockSynthesis:
    """Finishes ``block`` samples from each block of frames, ``delay`` samples after their end.

    Samples that later frames would still add to are finished without those, and divided by the
    windows that did reach them. So an unchanged signal comes back exactly, whatever the delay.
    """

    def __init__(self, n_fft: int, block: int, delay: int, like: Tensor) -> None:
        self._n_fft, self._block, self._delay = n_fft, block, delay
        ones = kernels.analyse(like.new_ones(1, block + n_fft * 3 // 4), n_fft, n_fft // 4)
        self._envelope = self._added(ones, self._added(ones, like.new_zeros(0, delay))[1])[0]

    def _added(self, beams: Tensor, tail: Tensor) -> tuple[Tensor, Tensor]:
        samples = kernels.synthesise(beams, self._n_fft, self._n_fft // 4)
        samples = samples[:, -self._block - self._delay :]
        samples[: len(tail), : self._delay] += tail
        return samples[:, : self._block], samples[:, self._block :].clone()

    def __call__(self, beams: Tensor, tail: Tensor) -> tuple[Tensor, Tensor]:
        """A block's ``(speaker, freq, time)`` and the last tail, to samples and the new tail."""
        done, tail = self._added(beams, tail)
        return done / self._envelope, tail

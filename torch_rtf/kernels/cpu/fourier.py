"""The short-time transforms in cache-sized blocks, shared between threads.

The FFT is torch's. On a whole batch it waits for memory, and it makes poor use of threads.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rtf.kernels.cpu.threads import share_out
from torch_rtf.kernels.fourier import hann, overlap_add

_BLOCK_SAMPLES = 1 << 17
_WORK_PER_SAMPLE = 4


def _in_blocks(visit: Callable[[slice, int, int], None], rows: int, steps: int, n_fft: int) -> None:
    """Call ``visit(rows, first step, last step + 1)`` on blocks that cover ``rows`` × ``steps``."""
    most = max(32, _BLOCK_SAMPLES // n_fft)
    across, down = -(-steps // most), max(1, min(most // steps, rows // torch.get_num_threads()))

    def run(start: int, stop: int) -> None:
        for block in range(start, stop):
            row, part = divmod(block, across)
            rows = slice(row * down, (row + 1) * down)
            visit(rows, steps * part // across, steps * (part + 1) // across)

    share_out(run, -(-rows // down) * across, rows * steps * n_fft * _WORK_PER_SAMPLE)


def analyse(
    waveform: Tensor, n_fft: int, hop: int, margin: int, win_length: int, out: Tensor
) -> None:
    samples = waveform.detach().reshape(-1, waveform.shape[-1])
    spectra = out.numpy().reshape(len(samples), *out.shape[-2:]).swapaxes(1, 2)
    window = hann(n_fft, samples, win_length)

    def visit(rows: slice, first: int, last: int) -> None:
        begin, end = first * hop - margin, (last - 1) * hop - margin + n_fft
        block = samples[rows, max(begin, 0) : end]
        if block.shape[1] < end - begin:
            block = pad(block, (max(-begin, 0), max(end - samples.shape[1], 0)))
        spectra[rows, first:last] = torch.fft.rfft(block.unfold(1, n_fft, hop) * window).numpy()

    _in_blocks(visit, len(spectra), spectra.shape[1], n_fft)


def synthesise(specgram: Tensor, n_fft: int, hop: int, win_length: int, out: Tensor) -> None:
    spectra = specgram.detach().reshape(-1, *specgram.shape[-2:]).mT
    hops = out.numpy().reshape(len(spectra), -1, hop)
    window, overlap = hann(n_fft, out, win_length), (n_fft - 1) // hop

    def visit(rows: slice, first: int, last: int) -> None:
        begin = max(first - overlap, 0)
        frames = torch.fft.irfft(spectra[rows, begin:last], n_fft).mul_(window)
        total = overlap_add(frames, hop).numpy().reshape(len(frames), -1, hop)
        hops[rows, first:last] = total[:, first - begin : last - begin]

    _in_blocks(visit, *hops.shape[:2], n_fft)

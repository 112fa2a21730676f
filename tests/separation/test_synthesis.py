import pytest
import torch

from tests.signals import error
from torch_rtf import kernels
from torch_rtf.separation.synthesis import BlockSynthesis


@pytest.mark.parametrize(("n_fft", "block", "delay"), [(64, 96, 24), (64, 96, 48), (32, 40, 24)])
def test_synthesis_with_a_short_delay_gives_the_signal_back(n_fft, block, delay):
    signal, hop = torch.randn(2, 5 * block), n_fft // 4
    specgram = kernels.analyse(torch.nn.functional.pad(signal, (3 * hop, 0)), n_fft, hop)
    synthesis = BlockSynthesis(n_fft, block, delay, signal)
    parts, tail = [], torch.zeros(0, delay)
    for frames in specgram.split(block // hop, -1):
        samples, tail = synthesis(frames, tail)
        parts.append(samples)
    assert error(torch.cat(parts, -1)[:, delay:], signal[:, :-delay]) < 1e-5

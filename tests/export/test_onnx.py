import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from tests.signals import array_recording, complex_noise, error, mixture
from torch_rtf import PSD, STFT, WPE, CausalMaskBeamformer, MaskBeamformer
from torch_rtf.enhancement.front_end import FrontEnd
from torch_rtf.export import to_onnx
from torch_rtf.export.lowering import RealProgram
from torch_rtf.export.pairs import Pair
from torch_rtf.export.primitives import PRIMITIVES
from torch_rtf.kernels import ops

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["torch_rtf"] = None
import numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
for name in sys.argv[1:]:
    numpy.savez(name, *session.run(None, dict(numpy.load(name))))
"""


class Network(FrontEnd):
    """A front-end, and beside it a user's own steps around Souden's beamformer."""

    def __init__(self):
        super().__init__(n_fft=64)
        nn.init.normal_(self.network.last.weight, std=0.1)
        self.own_stft, self.psd = STFT(50, 20, win_length=40), PSD()
        self.souden, self.linear = MaskBeamformer(1, beamformer="souden"), nn.Linear(26, 26)

    def forward(self, waveform, lengths):
        specgram = self.own_stft(waveform)
        mask = self.linear(specgram[:, 0].abs().log1p().mT).mT.sigmoid()
        own = self.own_stft.inverse(self.souden(specgram, mask) * mask, waveform.shape[-1])
        return super().forward(waveform, lengths), own, self.psd(specgram, mask)


def recording(batch, samples):
    speech, noise = array_recording(batch, channels=3, seconds=4, rate=4000)
    waveform = (speech + noise + 0.01 * torch.randn(noise.shape))[..., 3000 : 3000 + samples]
    return waveform, samples - 111 * torch.arange(batch)


def test_a_network_runs_without_torch_at_other_lengths(tmp_path):
    onnx, _ = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    model = Network()
    to_onnx(model, recording(2, 2000), tmp_path / "model.onnx")
    assert model.training and all(each.requires_grad for each in model.parameters())
    written = onnx.load(tmp_path / "model.onnx")
    assert {node.domain for node in written.graph.node} == {""} and not written.functions
    assert b"test_onnx.py" not in written.SerializeToString()
    waveform, lengths = recording(4, 3333)
    gains = torch.tensor([[1e-6] * 3, [2.0**31] * 3, [1, 1, 0], [0, 0, 0]])[..., None]
    cases = {"a": recording(1, 12_001), "b": recording(3, 1599), "c": (waveform * gains, lengths)}
    for name, (waveform, lengths) in cases.items():
        np.savez(tmp_path / name, waveform=waveform.numpy(), lengths=lengths.numpy())
    command = [sys.executable, "-c", WITHOUT_TORCH, "a.npz", "b.npz", "c.npz"]
    subprocess.run(command, cwd=tmp_path, check=True)
    for name, inputs in cases.items():
        first, second, psd = model(*inputs)
        outputs = np.load(tmp_path / f"{name}.npz").values()
        for found, expected in zip(outputs, (first, second, torch.view_as_real(psd)), strict=True):
            for ours, eager in zip(torch.from_numpy(found), expected.double(), strict=True):
                assert (ours - eager).norm() <= 1e-2 * eager.norm()


def translated(name, *arguments):
    def paired(value):
        if isinstance(value, list):
            return list(map(paired, value))
        return Pair.of(value) if torch.is_tensor(value) and value.is_complex() else value

    found, expected = PRIMITIVES[name](*paired(list(arguments))), getattr(ops, name)(*arguments)
    found, expected = (each if isinstance(each, list) else [each] for each in (found, expected))
    return [torch.complex(x.real, x.imag) if isinstance(x, Pair) else x for x in found], expected


@pytest.mark.parametrize("channels", [1, 2, 5])
def test_each_translated_primitive_equals_its_op(channels):
    signal, *masks = mixture(2, channels=channels, dtype=torch.complex128)
    masks, lengths = [torch.stack([m, m.square()], 1) for m in masks], torch.tensor([60, 41])
    signal[1, ..., 41:], signal[0, :, 0], masks[0][0, :, 1], masks[1][0, :, 2] = torch.nan, 0, 0, 0
    psd_s, psd_n, *totals = ops.outer_sums(signal, masks, lengths)
    pencil = psd_s, psd_n, totals, 1e-5, channels - 1
    for name, *arguments in (
        ("outer_sums", signal, masks, lengths),
        ("quadratic_forms", signal, [psd_s], totals[:1], lengths, True),
        ("beamform", signal, psd_s[..., 0], lengths, True),
        ("hermitian_solve", psd_n + torch.eye(channels), psd_s),
    ):
        assert all(error(*pair) < 1e-10 for pair in zip(*translated(name, *arguments), strict=True))
    found, expected = translated("principal_eigenpair", *pencil)
    # The others are the gap, and vectors whose phase is free.
    assert all(error(found[index], expected[index]) < 1e-6 for index in (0, 2, 5, 6))


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_a_users_complex_arithmetic_is_made_real():
    def steps(z, x):
        return (
            (z[:, 1:] * z[:, :1].conj()).angle(),
            torch.polar(x.abs(), x) / z - 2j * x + (1 - z).exp(),
            torch.einsum("bct,bdt->bcd", z, z.conj()).mean(0) @ z,
            torch.cat([z.flip(-1), x.to(z.dtype)], 1).mH.reshape(2, -1).chunk(2, -1)[1],
            torch.where(x > 0, z, 0) + torch.zeros_like(z) + z.imag + z**2 + z.sgn(),
            nn.functional.pad(z, (1, 2)).masked_fill(x[..., :1] > 0, 3),
            torch.fft.irfft(torch.fft.rfft(x, dim=1, norm="ortho") * z[:, :2], 3, dim=1),
            torch.stft(x[0], 4, 2, window=torch.hann_window(4), return_complex=True),
        )

    inputs = complex_noise(2, 3, 8), torch.randn(2, 3, 8)
    program = RealProgram(torch.export.export(Calls(steps), inputs))
    found = program(torch.view_as_real(inputs[0]), inputs[1])
    for ours, eager in zip(found, steps(*inputs), strict=True):
        eager = torch.view_as_real(eager.resolve_conj()) if eager.is_complex() else eager
        assert ours.shape == eager.shape and error(ours, eager) < 1e-5


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: nn.Sequential(STFT(16), WPE()), r"1 \(WPE\) does not export"),
        (lambda: CausalMaskBeamformer(), r"\(CausalMaskBeamformer\) does not export"),
        (lambda: FrontEnd(MaskBeamformer(beamformer="wpd")), "with wpd.*'mvdr' or 'souden'"),
        (lambda: nn.Sequential(STFT(16), Calls(torch.tanh)), r"1 \(Calls\) uses aten.tanh"),
        (lambda: Calls(lambda x: x / int(x.shape[-1])), "only on inputs of the example's length"),
    ],
)
def test_what_cannot_be_exported_is_named(model, message, tmp_path):
    pytest.importorskip("onnxscript")
    with pytest.raises(ValueError, match=message):
        to_onnx(model(), torch.randn(3, 99), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())

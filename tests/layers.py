"""Every layer, with a way to make inputs for it on the default device.

A case gives a module and a function of ``frames`` that returns its arguments. The floating-point
ones are differentiated, and all have the same first batch axis.
"""

import torch
from torch import nn

from tests.signals import complex_noise, mixture
from torch_rtf import (
    GEVD,
    IVA,
    MVDR,
    PSD,
    STFT,
    WPE,
    CausalMaskBeamformer,
    MaskBeamformer,
    NystromExtension,
    RTFManifold,
    SoudenMVDR,
    SpatialDictionary,
    SpatialMixtureEM,
    WatsonMixtureEM,
    metrics,
)
from torch_rtf import functional as F


class WithLengths(nn.Module):
    """Passes its last argument on as ``lengths``."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, *arguments):
        return self.layer(*arguments[:-1], lengths=arguments[-1])


class RoundTrip(STFT):
    def forward(self, waveform, *, lengths):
        specgram = super().forward(waveform, lengths=lengths)
        return self.inverse(specgram * specgram.abs(), waveform.shape[-1], lengths=lengths)


def lengths(steps):
    return steps - torch.arange(2) * 3


def masked(frames):
    return *mixture(2, channels=3, bins=5, frames=frames), lengths(frames)


def covariances(frames):
    specgram, mask_s, mask_n, _ = masked(frames)
    return specgram, F.psd(specgram, mask_s), F.psd(specgram, mask_n)


def steered(frames):
    specgram, _, psd_n = covariances(frames)
    return specgram, complex_noise(2, 5, 3), psd_n


class Method(nn.Module):
    def __init__(self, module, name):
        super().__init__()
        self.module, self.name = module, name

    def forward(self, *arguments):
        return getattr(self.module, self.name)(*arguments)


def manifold():
    rirs = torch.randn(3, 4) + 0.3 * torch.randn(12, 3, 4)
    return RTFManifold.from_rirs(
        rirs, 8000, n_fft=16, positions=torch.rand(12, 3), epsilon=1, rank=4
    )


def near(fitted):
    """Inputs from a talker between the manifold's first two positions, in noise."""

    def make_inputs(frames):
        specgram, mask_s, mask_n = mixture(2, channels=3, frames=frames)
        steering = torch.view_as_complex(fitted.steering)[:, :2].mean(1).unsqueeze(-1)
        talker = steering * complex_noise(2, 1, 9, frames) * mask_s[:, None]
        return 3 * talker + complex_noise(*specgram.shape), mask_s, mask_n, lengths(frames)

    return make_inputs


def with_manifold(method):
    fitted = manifold()
    if method == "estimator":
        return WithLengths(MaskBeamformer(estimator=fitted)), near(fitted)
    if method == "project":
        return Method(fitted, method), lambda n: (complex_noise(2, 9, 3),)

    def make_inputs(frames):
        specgram, *masks, _ = near(fitted)(frames)
        return [F.psd(specgram, mask) for mask in masks]

    return Method(fitted, method), make_inputs


def extension():
    fitted = NystromExtension.fit(complex_noise(20, 3), epsilon=0.5, rank=5)
    return fitted, lambda n: (complex_noise(2, n, 3),)


def dictionary(density="cacg"):
    return SpatialDictionary.from_geometry(
        "circle:3:0.1", 8000, n_fft=16, azimuths=3, density=density
    )


def unmasked(frames):
    return complex_noise(2, 3, 9, frames), lengths(frames)


class Causal(CausalMaskBeamformer):
    def forward(self, *inputs):
        return super().forward(*inputs)[0]


def speakers(frames):
    specgram, mask_s, mask_n, valid = (each[:, None] for each in masked(frames))
    return specgram, torch.cat([mask_s, torch.rand_like(mask_s)], 1), mask_n, valid


class Started(SpatialMixtureEM):
    def forward(self, specgram, init, activity, lengths):
        return super().forward(specgram, init=init, activity=activity, lengths=lengths)


def started(frames):
    specgram, mask_s, mask_n, valid = masked(frames)
    return specgram, torch.stack([mask_s, mask_n], 1), 0.5 + torch.rand(2, 2, frames) / 2, valid


def inverse_magnitude(sources):
    return (0.1 + (sources * sources.conj()).real).rsqrt()


def stoi(estimate, reference, *, lengths):
    return metrics.stoi(estimate, reference=reference, sample_rate=8000, lengths=lengths)


CASES = {
    "STFT": lambda: (WithLengths(RoundTrip(16)), lambda n: (torch.randn(2, 4 * n), lengths(4 * n))),
    "PSD": lambda: (WithLengths(PSD()), lambda n: (*masked(n)[:2], lengths(n))),
    "GEVD": lambda: (GEVD(1), lambda n: covariances(n)[1:]),
    "EVD": lambda: (GEVD(), lambda n: covariances(n)[1:2]),
    "MVDR": lambda: (MVDR(), steered),
    "SoudenMVDR": lambda: (SoudenMVDR(), covariances),
    "MaskBeamformer": lambda: (WithLengths(MaskBeamformer()), masked),
    "with an estimator": lambda: (WithLengths(MaskBeamformer(estimator=GEVD())), masked),
    "GEV by SNR": lambda: (WithLengths(MaskBeamformer("snr", beamformer="gev")), masked),
    "Wiener": lambda: (WithLengths(MaskBeamformer(beamformer="wiener")), masked),
    "LCMV": lambda: (WithLengths(MaskBeamformer(beamformer="lcmv")), speakers),
    "WPD": lambda: (WithLengths(MaskBeamformer(beamformer="wpd", taps=1)), masked),
    "complement": lambda: (
        WithLengths(MaskBeamformer(beamformer="souden")),
        lambda n: (*masked(n)[:2], lengths(n)),
    ),
    "directions": lambda: (
        WithLengths(F.directions),
        lambda n: (masked(n)[0], complex_noise(2, 4, 5, 3), masked(n)[1], lengths(n)),
    ),
    "causal": lambda: (Causal(block=12), lambda n: masked(n)[:3]),
    "WPE": lambda: (WithLengths(WPE(2, 2, iterations=1)), unmasked),
    "SpatialDictionary": lambda: (dictionary("watson"), lambda n: unmasked(n)[:1]),
    "WatsonMixtureEM": lambda: (WithLengths(WatsonMixtureEM(dictionary(), iterations=2)), unmasked),
    "full EM": lambda: (
        WithLengths(WatsonMixtureEM(dictionary(), iterations=1, adapt=True)),
        unmasked,
    ),
    "SpatialMixtureEM": lambda: (WithLengths(SpatialMixtureEM(2, iterations=1)), unmasked),
    "guided Watson": lambda: (Started(2, density="watson", iterations=0, weights="bin"), started),
    "IVA": lambda: (WithLengths(IVA(2, iterations=2)), unmasked),
    "with a source model": lambda: (
        WithLengths(IVA(iterations=1, model=inverse_magnitude)),
        unmasked,
    ),
    "NystromExtension": extension,
    "RTFManifold": lambda: with_manifold("forward"),
    "RTFManifold.locate": lambda: with_manifold("locate"),
    "RTFManifold.project": lambda: with_manifold("project"),
    "with a manifold": lambda: with_manifold("estimator"),
    "stoi": lambda: (WithLengths(stoi), lambda n: (*torch.randn(2, 2, 200 * n), lengths(200 * n))),
}


def is_float(tensor):
    return tensor.is_floating_point() or tensor.is_complex()


def flat(result):
    """A result's floating-point parts as one real vector."""
    parts = [result] if isinstance(result, torch.Tensor) else result
    reals = (
        torch.view_as_real(p.resolve_conj()) if p.is_complex() else p for p in parts if is_float(p)
    )
    return torch.cat([each.flatten() for each in reals])


def forward_and_backward(layer, inputs):
    inputs = [each.detach().requires_grad_(is_float(each)) for each in inputs]
    output = flat(layer(*inputs))
    upstream = torch.arange(output.shape[0], device=output.device, dtype=output.dtype).cos()
    return output.detach(), *torch.autograd.grad(output, list(filter(is_float, inputs)), upstream)

"""The paper's estimate: a noisy RTF projected onto the training RTFs' graph (Algorithm 1).

The paper has one graph for each microphone. Their errors then disagree, which MVDR amplifies at low
frequencies, so by default the microphones share one graph.
"""

from typing import Self

import torch
from torch import Tensor, nn

from torch_rtf.manifold.graph import LANDMARKS, spread_sample
from torch_rtf.manifold.nystrom import NystromExtension
from torch_rtf.numerics import real_dtype, scale

# RTFs spike where the reference microphone has a notch, and those outliers would take over the top
# eigenvectors. These limits are in medians of a microphone's magnitudes.
_FEATURE_LIMIT, _VALUE_LIMIT = 0.5, 10.0
_SHARE_OF_TAPS = 3 / 16
_SHARE_LOST = 0.7


def _clipped(rtfs: Tensor, limits: Tensor) -> Tensor:
    power = rtfs.real.square() + rtfs.imag.square()
    return scale(rtfs, limits * power.clamp(min=limits.square()).rsqrt())


def _responses(rtfs: Tensor, typical: Tensor) -> Tensor:
    """The clipped RTFs in time. cuFFT's result is undefined unless the outer bins are real."""
    spectra = _clipped(rtfs, _FEATURE_LIMIT * typical)
    first, inner, last = spectra.tensor_split([1, spectra.shape[-1] - 1], -1)
    first, last = (torch.complex(each.real, torch.zeros_like(each.real)) for each in (first, last))
    return torch.fft.irfft(torch.cat([first, inner, last], -1))


def _by_microphone(rtfs: Tensor, reference: int) -> Tensor:
    """``(query, freq, channel)`` to ``(microphone, query, freq)``, without the reference."""
    rows = rtfs.permute(2, 0, 1)
    return torch.cat([rows[:reference], rows[reference + 1 :]])


def _by_graph(rows: Tensor, graphs: int) -> Tensor:
    """``(microphone, query, n)`` to ``(graph, query, n · microphones in a graph)``."""
    return rows.unflatten(0, (graphs, -1)).transpose(1, 2).flatten(2)


def _with_errors(rtfs: Tensor, typical: Tensor) -> Tensor:
    """As GEVD gives them in heavy noise: most bins scatter around the RTF of some other source."""
    generator = torch.Generator("cpu").manual_seed(0)
    is_lost = torch.rand(rtfs.shape[1:], generator=generator, device="cpu") < _SHARE_LOST
    scatter = torch.randn(rtfs.shape, dtype=rtfs.dtype, generator=generator, device="cpu")
    others = rtfs.roll(rtfs.shape[1] // 3, 1)
    return torch.where(is_lost.to(rtfs.device), others + typical * scatter.to(rtfs.device), rtfs)


class GraphProjection(nn.Module):
    """Distances are taken on the strongest taps of clipped RTFs, but whole RTFs are rebuilt.

    Args:
        typical: ``(microphone, 1, 1)``, each microphone's median magnitude.
        taps: ``(microphone, 1, tap)``, the indices of its strongest taps.
        extension: From those taps to RTFs.
        reference: The channel that the RTFs are relative to.
    """

    typical: Tensor  #: ``(microphone, 1, 1)``, the median magnitude
    taps: Tensor  #: ``(microphone, 1, tap)``

    def __init__(
        self, typical: Tensor, taps: Tensor, extension: NystromExtension, reference: int
    ) -> None:
        super().__init__()
        self.register_buffer("typical", typical)
        self.register_buffer("taps", taps)
        self.extension, self.reference = extension, reference

    @classmethod
    def fit(
        cls,
        steering: Tensor,
        reference: int,
        epsilon: float | None,
        rank: int | None,
        is_joint: bool,
    ) -> Self:
        """The training stage of Algorithm 1.

        Args:
            steering: ``(channel, freq, position)``, of any scale.
            reference: The channel that the RTFs are relative to.
            epsilon: ε, relative to the median squared distance; ``None`` cross-validates.
            rank: Eigenvectors after the constant one; ``None`` cross-validates.
            is_joint: Whether the microphones share one graph.

        Returns:
            The fitted projection.
        """
        vectors = steering.permute(2, 1, 0)
        if len(vectors) > LANDMARKS:
            vectors = vectors[spread_sample(len(vectors), LANDMARKS, steering.device)]
        pivot = vectors[..., reference]
        rtfs = _by_microphone(vectors, reference) / pivot.masked_fill(pivot.abs() < 1e-6, 1e-6)
        sample = spread_sample(rtfs.shape[1], 64, rtfs.device)
        typical = rtfs[:, sample].abs().flatten(1).median(1).values.clamp(min=1e-6)[:, None, None]
        responses = _responses(rtfs, typical)
        strength = responses[:, sample].square().sum(1, keepdim=True)
        taps = strength.topk(max(1, int(_SHARE_OF_TAPS * strength.shape[-1]))).indices.sort().values
        points = trials = responses.gather(-1, taps.expand(-1, rtfs.shape[1], -1))
        if epsilon is None or rank is None:
            trials = _features(_with_errors(rtfs, typical), typical, taps)
        values = _clipped(rtfs, _VALUE_LIMIT * typical)
        graphs = 1 if is_joint else len(rtfs)
        points, values, trials = (_by_graph(each, graphs) for each in (points, values, trials))
        extension = NystromExtension.fit(
            points, values, epsilon=epsilon, rank=rank, trial_queries=trials
        )
        return cls(typical, taps, extension, reference)

    def features(self, rtf: Tensor) -> Tensor:
        """``(..., freq, channel)`` RTFs to the graphs' ``(graph, query, feature)``."""
        rows = _by_microphone(rtf.reshape(-1, *rtf.shape[-2:]), self.reference)
        features = _features(rows, self.typical.to(real_dtype(rtf)), self.taps)
        return _by_graph(features, len(self.extension.keys))

    def embed(self, rtf: Tensor) -> Tensor:
        """``(..., freq, channel)`` to ``(..., graph, rank)``."""
        coordinates = self.extension.embed(self.features(rtf)).transpose(0, 1)
        return coordinates.reshape(*rtf.shape[:-2], *coordinates.shape[1:])

    def forward(self, rtf: Tensor) -> Tensor:
        """``(..., freq, channel)`` RTFs to their projections, in the same shape (eq. 18)."""
        values = self.extension(self.features(rtf))
        rows = values.unflatten(-1, (-1, rtf.shape[-2])).transpose(1, 2).flatten(0, 1)
        ones = torch.ones_like(rows[:1])
        whole = torch.cat([rows[: self.reference], ones, rows[self.reference :]])
        return whole.permute(1, 2, 0).reshape(rtf.shape)


def _features(rtfs: Tensor, typical: Tensor, taps: Tensor) -> Tensor:
    responses = _responses(rtfs, typical)
    return responses.gather(-1, taps.expand(-1, responses.shape[1], -1))

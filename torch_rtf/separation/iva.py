"""Independent vector analysis (IVA) by iterative projection."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import vecdot

from torch_rtf import kernels
from torch_rtf.beamforming import covariance
from torch_rtf.beamforming.batching import conform
from torch_rtf.checks import batch_shape, check_integer, check_reference
from torch_rtf.mixture.redundancy import is_redundant
from torch_rtf.numerics import DEFAULT_LOADING, load_diagonal, scale, unit_gain, zero_padding

# In rounding errors. The sources' covariances get more than the mixture's, or else the direction
# that a duplicated microphone leaves empty would grow from step to step and swallow a source.
_LOADING = 64


class _Basis(NamedTuple):
    whitener: Tensor  #: ``(..., channel, freq, channel)``: beamformers with uncorrelated outputs
    microphones: Tensor  #: the beamformers that make those outputs the microphones again
    is_dropped: Tensor  #: ``(..., channel)``: the microphone is dead, or a copy


def _white_basis(specgram: Tensor, lengths: Tensor | None) -> _Basis:
    """IVA's result does not depend on the basis, but its rounding errors do, a hundredfold."""
    psd = covariance.psd(specgram.detach(), lengths=lengths)
    matrices, gain, is_empty = load_diagonal(psd, DEFAULT_LOADING)
    factor, inverse = kernels.cholesky_factors(matrices)
    root = (gain + is_empty).sqrt()
    is_dropped = is_redundant(psd)
    return _Basis(
        scale(inverse, root.unsqueeze(-1) * ~is_dropped.unsqueeze(-2)).transpose(-3, -2).conj(),
        scale(factor, root.reciprocal()).transpose(-3, -2).conj(),
        is_dropped,
    )


def _start(basis: _Basis) -> Tensor:
    """The microphones, but with a silent channel, at the end, for each redundant one."""
    identity = kernels.identity_like(basis.microphones[..., 0, :]).unsqueeze(-2)
    is_dropped = basis.is_dropped[..., None, None]
    beams = basis.microphones.where(~is_dropped, basis.microphones * identity)
    return beams.take_along_dim(is_dropped.int().argsort(dim=-3, stable=True), -3)


def _modelled(model: Callable[[Tensor], Tensor], sources: Tensor, lengths: Tensor | None) -> Tensor:
    """The weight that the source model gives each source's bins and frames."""
    bins, frames = sources.shape[-2:]
    count = bins * (frames if lengths is None else lengths.clamp(min=1).unsqueeze(-1))
    power = torch.view_as_real(sources).square().sum((-3, -2, -1)) / count
    gain, is_silent = unit_gain(power)
    masks = model(scale(sources, (power * gain + is_silent).rsqrt() * gain.sqrt()))
    shapes = sources.shape, (*sources.shape[:-2], 1, frames)
    if masks.is_complex() or masks.shape not in shapes:
        raise ValueError(
            f"The source model returned {masks.dtype} {tuple(masks.shape)}. It must return "
            f"real weights, {tuple(shapes[0])} or {shapes[1]}."
        )
    # A model may well divide by the power of padding or of a silent source.
    return masks.to(power.dtype).where(sources != 0, 1)


def _times(columns: Tensor, weights: Tensor) -> Tensor:
    """Aᴴ w for each source. The sources pass for frames: matmul is slow on matrices this small."""
    return kernels.beamform(weights.transpose(-3, -1), columns).transpose(-3, -1)


def _projected_back(weights: Tensor, psd: Tensor, reference: Tensor) -> Tensor:
    """Scaled so that each output is its least-squares fit to that of the beam ``reference``."""
    images = _times(psd.movedim(-1, -3), weights)
    fit = vecdot(images, reference.unsqueeze(-3)) / vecdot(weights, images).real
    return weights * fit.unsqueeze(-1)


class IVA(nn.Module):
    """Separates simultaneous sources blindly, with one linear filter for each source and bin.

    This is auxiliary-function IVA with iterative projection (AuxIVA), and its overdetermined form
    where there are fewer sources than microphones. It starts from the first microphones that are
    neither dead nor copies, and nothing is random. It wants frames about as long as the room's
    early reflections, such as 128 ms, and gains much from :class:`WPE` before it.

    Args:
        sources: At most the number of microphones, which is the default.
        iterations: Updates of every filter.
        model: The source model, in place of the time-varying Gaussian. In each iteration it maps
            the current sources, complex ``(..., source, freq, time)`` with a mean power of 1 each,
            to weights that are not negative: the inverse of their variance. The weights have that
            shape, or ``(..., source, 1, time)``. A module's parameters are trained through it.
        reference_channel: The microphone whose sound the outputs have. By default it is each
            item's first live one.
    """

    def __init__(
        self,
        sources: int | None = None,
        *,
        iterations: int = 30,
        model: Callable[[Tensor], Tensor] | None = None,
        reference_channel: int | None = None,
    ) -> None:
        super().__init__()
        if model is not None and not callable(model):
            raise TypeError(f"model must be a module or a function, not {model!r}.")
        if reference_channel is not None:
            reference_channel = check_integer("reference_channel", reference_channel, 0)
        self.sources = None if sources is None else check_integer("sources", sources, 1)
        self.iterations = check_integer("iterations", iterations, 1)
        self.model, self.reference_channel = model, reference_channel

    def forward(self, specgram: Tensor, *, lengths: Tensor | None = None) -> Tensor:
        """Separate each item.

        Args:
            specgram: ``(..., channel, freq, time)``
            lengths: ``(...)``, the valid frames. The output is zero after them.

        Returns:
            ``(..., source, freq, time)``: the sources as the reference microphone hears them, in
            no particular order. Those beyond the number of distinct live microphones are silent.
        """
        batch = batch_shape(specgram=specgram, lengths=lengths)
        channels = specgram.shape[-3]
        sources = self._sources_for(channels)
        if lengths is not None:
            lengths = conform(lengths.to(specgram.device), batch, torch.int64)
        specgram = zero_padding(conform(specgram, batch, specgram.dtype), lengths)
        basis = _white_basis(specgram, lengths)
        weights = _start(basis)[..., :sources, :, :]
        reference = weights[..., 0, :, :]
        if self.reference_channel is not None:
            reference = basis.microphones.select(
                -3, check_reference(self.reference_channel, channels)
            )

        loading = _LOADING * torch.finfo(specgram.dtype).eps
        if self.model is None:
            weights, psd = kernels.gaussian_iva(
                specgram, basis.whitener, weights, self.iterations, loading
            )
        else:
            white = kernels.beamform(specgram, basis.whitener)
            psd = kernels.mixture_covariance(white).matrices
            for _ in range(self.iterations):
                masks = _modelled(self.model, kernels.beamform(white, weights), lengths)
                (weighted,), _ = kernels.outer_sums(white, [masks])
                weights = kernels.iterative_projection(weighted, psd, weights, loading)
        weights = _projected_back(weights, psd, reference)
        return kernels.beamform(specgram, _times(basis.whitener.transpose(-3, -1).conj(), weights))

    def _sources_for(self, channels: int) -> int:
        if self.sources is not None and self.sources > channels:
            raise ValueError(
                f"IVA cannot separate {self.sources} sources with {channels} channels. "
                "SpatialMixtureEM takes more sources than microphones."
            )
        return self.sources or channels

    def extra_repr(self) -> str:
        return f"{self.sources}, iterations={self.iterations}"

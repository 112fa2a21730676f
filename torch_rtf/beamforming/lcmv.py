"""The linearly constrained minimum variance beamformer: each speaker's beam nulls the others."""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.batching import match_batch
from torch_rtf.beamforming.method import Statistics, SteeredMethod
from torch_rtf.beamforming.mvdr import mvdr_weights_rtf
from torch_rtf.checks import batch_shape, check_tensor, is_readable
from torch_rtf.numerics import (
    DEFAULT_LOADING,
    effective_loading,
    load_diagonal,
    scale,
    unit_gain,
    zero_padding,
)

# Copies of one recording differ by less than this share of its peak, which allows for rounding.
_COPY_TOLERANCE = 1e-4


def lcmv_weights(rtf: Tensor, psd_n: Tensor, *, loading: float = DEFAULT_LOADING) -> Tensor:
    """Φn⁻¹ H (Hᴴ Φn⁻¹ H)⁻¹. Constraints that contradict each other are met halfway.

    Args:
        rtf: ``(..., speaker, freq, channel)``. A speaker of zeros is left out.
        psd_n: ``(..., speaker or 1, freq, channel, channel)``
        loading: Added to the diagonal of each matrix that is inverted, relative to its mean.

    Returns:
        ``(..., speaker, freq, channel)``, with wₛᴴ rtfₖ = 1 where s = k, and else 0.
    """
    check_tensor("rtf", rtf, ("speaker", "freq", "channel"))
    rtf, psd_n = match_batch(batch_shape(rtf=rtf, psd_n=psd_n), rtf, psd_n)
    speakers = rtf.shape[-3]
    gain = unit_gain(torch.view_as_real(rtf.resolve_conj()).abs().amax((-2, -1)))[0]
    columns = scale(rtf, gain).movedim(-3, -1).unsqueeze(-4).expand(*psd_n.shape[:-1], speakers)
    pulled = kernels.hermitian_solve(load_diagonal(psd_n, loading).matrices, columns)
    gram = (columns.conj().unsqueeze(-1) * pulled.unsqueeze(-2)).sum(-3)
    sizes = gram.diagonal(0, -2, -1).real
    gram = gram + torch.diag_embed(effective_loading(loading, gram.dtype) * sizes + (sizes == 0))
    own = torch.eye(speakers, dtype=gram.dtype, device=gram.device)[:, None, :, None]
    mixing = kernels.hermitian_solve(gram, own.expand(*gram.shape[:-1], 1))
    return scale((pulled * mixing.mT).sum(-1), gain)


def _warn(cause: str) -> None:
    warnings.warn(
        f"{cause} For LCMV, give specgram.unsqueeze(-4) and masks of (..., speaker, freq, time).",
        stacklevel=2,
    )


# The compiler then calls it once, while tracing, and keeps its graph whole.
_warn._dynamo_marked_constant = True  # type: ignore[attr-defined]


@torch.no_grad()
def _are_copies(specgram: Tensor, lengths: Tensor | None) -> Tensor:
    """``(...)``: whether ``(..., speaker, channel, freq, time)`` repeats its longest recording."""
    longest = specgram[..., :1, :, :, :]
    if lengths is not None:
        longest = specgram.take_along_dim(lengths.argmax(-1)[..., None, None, None, None], -4)
    gaps = (specgram - longest).abs().masked_fill(~specgram.isfinite() & ~longest.isfinite(), 0)
    sizes = specgram.abs().nan_to_num(0, 0)
    gap, size = (zero_padding(each, lengths).amax((-3, -2, -1)) for each in (gaps, sizes))
    return (gap <= _COPY_TOLERANCE * size).all(-1)


@dataclass(frozen=True)
class LCMVMethod(SteeredMethod):
    """``beamformer="lcmv"``. The speakers lie along the last batch axis, and share a recording.

    Different recordings along that axis are a plain batch. Its items must not depend on each
    other, so each is its own only speaker, for whom LCMV is MVDR.
    """

    is_causal: ClassVar[bool] = False

    def steer(self, steering: Tensor, statistics: Statistics) -> Tensor:
        """:func:`lcmv_weights`, ``(..., speaker, freq, channel)``."""
        assert statistics.observation is not None
        specgram, frames, _, lengths = statistics.observation
        psd_n, loading = statistics.psd_n, statistics.loading
        if steering.ndim < 3 or steering.shape[-3] == 1:
            _warn("The masks hold one speaker, so there is no one to null, and this is MVDR.")
            return mvdr_weights_rtf(steering, psd_n, loading=loading)
        if specgram.shape[-4] == 1 or specgram.stride(-4) == 0 or not specgram.numel():
            return lcmv_weights(steering, psd_n, loading=loading)
        is_shared = _are_copies(frames, lengths)[..., None, None, None]
        if not (is_readable(is_shared) and is_shared.all()):
            _warn("Where the last batch axis holds different recordings, each gets plain MVDR.")
        nulling = lcmv_weights(steering.where(is_shared, 0), psd_n, loading=loading)
        return nulling.where(is_shared, mvdr_weights_rtf(steering, psd_n, loading=loading))

"""The linearly constrained minimum variance beamformer: each speaker's beam nulls the others."""

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.batching import match_batch
from torch_rtf.checks import batch_shape, check_tensor
from torch_rtf.numerics import (
    DEFAULT_LOADING,
    effective_loading,
    load_diagonal,
    scale,
    unit_gain,
)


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

"""The noise-aware estimate: calibrated positions judged by the data's likelihood.

Euclidean distance trusts every bin alike, though most bins of a noisy RTF are noise. Here each
position is scored by the signal-to-noise ratio that its MVDR beam finds, the best few are averaged,
and each bin then moves towards its GEVD estimate as far as that is the more reliable.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from torch_rtf import kernels
from torch_rtf.manifold.graph import spread_sample
from torch_rtf.numerics import DEFAULT_LOADING, load_diagonal, scale, trace

# The last of these only sets the level at which a neighbour's weight reaches zero.
_NEIGHBOURS = 7
_TEMPERATURE = 0.4
# Larger sets are searched on a share of the bins first.
_POSITIONS_PER_STRIDE = 8192
_SCORES_AT_ONCE = {"cpu": 1 << 19}
# The variance of a whitened covariance's entries after a few seconds of frames.
_SAMPLING_VARIANCE = 0.03
_GEVD_DOUBT = 0.016
# Even a perfect neighbour is a little off: the least scatter, and the least loss to expect.
_LEAST_SCATTER, _SLACK = 5e-3, 0.02
#: Distances between which the estimate passes from the manifold to plain GEVD.
FALLBACK = (1.35, 1.75)


class Match(NamedTuple):
    """What :func:`match` returns."""

    steering: Tensor  #: ``(..., freq, channel)``, of any scale
    confidence: Tensor  #: ``(..., freq)``
    distance: Tensor  #: ``(...)``
    neighbours: Tensor  #: ``(..., neighbour)`` indices of positions
    weights: Tensor  #: ``(..., neighbour)``, summing to 1


def neighbour_scatter(steering: Tensor) -> Tensor:
    """``(freq, channel, channel)``: what a position's nearest neighbour fails to explain.

    ``steering`` is ``(channel, freq, position)``, with unit norms.
    """
    probes = spread_sample(steering.shape[-1], 64, steering.device)
    coarse = steering[:, :: max(1, steering.shape[1] // 64)]
    beams = kernels.beamform(coarse, coarse[..., probes].permute(2, 1, 0))
    likeness = beams.abs().square().mean(1).scatter(1, probes[:, None], -1)
    own, nearest = steering[..., probes], steering[..., likeness.argmax(1)]
    residuals = own - nearest * torch.linalg.vecdot(nearest, own, dim=0)
    weights = residuals.real.new_full(residuals.shape[1:], 1 / len(probes))
    pairs = torch.view_as_real(kernels.outer_sums(residuals, [weights])[0][0])
    smooth = avg_pool1d(pairs.flatten(1).T, 9, 1, 4, count_include_pad=False).T
    return torch.view_as_complex(smooth.reshape(pairs.shape).contiguous())


def _forms(vectors: Tensor, *matrices: Tensor) -> list[Tensor]:
    """aᴴ M a for ``(..., channel, freq, vector)``."""
    zeros = matrices[0].real.new_zeros(matrices[0].shape[:-2])
    return list(kernels.quadratic_forms(vectors, matrices, [zeros] * len(matrices)))


def _scores(vectors: Tensor, matrices: tuple[Tensor, Tensor], caps: Tensor) -> Tensor:
    """``(..., vector)`` log-likelihoods, in which no loud bin counts for more than a few."""
    passed, noise = _forms(vectors, *matrices)
    ratio = (passed / noise).clamp(min=1)
    return ((ratio - 1 - ratio.log()) / caps.unsqueeze(-1)).sum(-2)


@torch.no_grad()
def _search(steering: Tensor, matrices: tuple[Tensor, Tensor], caps: Tensor, count: int) -> Tensor:
    stride = -(-steering.shape[-1] // _POSITIONS_PER_STRIDE)
    coarse = (matrices[0][..., ::stride, :, :], matrices[1][..., ::stride, :, :])
    caps = caps[..., ::stride]
    blocks = [steering[:, ::stride]]
    if not torch.compiler.is_compiling():
        budget = _SCORES_AT_ONCE.get(caps.device.type, 1 << 26)
        blocks = blocks[0].split(max(32, budget // max(1, caps.numel()) // 8 * 8), -1)
    scores = [_scores(each.to(coarse[0].dtype), coarse, caps) for each in blocks]
    return torch.cat(scores, -1).topk(min(count * stride**2, steering.shape[-1])).indices


def _neighbours(
    steering: Tensor, matrices: tuple[Tensor, Tensor], caps: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The best positions, their weights and their ``(..., channel, freq, neighbour)`` vectors."""

    def vectors_of(indices: Tensor) -> Tensor:
        rows = steering.permute(2, 0, 1).index_select(0, indices.flatten())
        return rows.unflatten(0, indices.shape).movedim(-3, -1).to(matrices[0].dtype)

    count = min(_NEIGHBOURS, steering.shape[-1])
    candidates = _search(
        steering, (matrices[0].detach(), matrices[1].detach()), caps.detach(), count
    )
    scores, order = _scores(vectors_of(candidates), matrices, caps).topk(count)
    indices = candidates.gather(-1, order)
    lead = scores - scores[..., -1:]
    weights = (lead / (_TEMPERATURE * lead[..., :1] + 1e-3)).expm1() + 1e-6
    return indices, weights / weights.sum(-1, keepdim=True), vectors_of(indices)


def _expected_loss(vector: Tensor, inverse: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
    """The share of the beam's SNR that a typical neighbour's error costs, and aᴴ Φn⁻¹ a."""
    beam = (inverse * vector.unsqueeze(-2)).sum(-1)
    gain = torch.linalg.vecdot(vector, beam).real
    error = (inverse.mT * scatter).sum((-2, -1)).real
    along = _forms(beam.mT.unsqueeze(-1), scatter.expand_as(inverse))[0][..., 0] / gain
    return ((error - along) / (gain * (1 - trace(scatter)) + error)).clamp(0, 1), gain


def _noise_ratio(whitened: Tensor, ratio: Tensor) -> Tensor:
    """About the top eigenvalue that noise alone gives, ``(..., freq)``.

    With many microphones it depends on the unknown number of frames, which the minor ones betray.
    """
    channels = whitened.shape[-1]
    crowding = _SAMPLING_VARIANCE * channels
    minor = ((trace(whitened) - ratio) / (channels - 1)).clamp(min=1)
    return (1 + crowding**0.5 + 6 * crowding**2) * minor ** min(crowding**2, 1)


def _distance(
    best: Tensor, gevd: Tensor, excess: Tensor, inverse: Tensor, scatter: Tensor
) -> Tensor:
    """In bins with speech: the best position's loss against GEVD's beam, over the loss expected."""
    expected, gain = _expected_loss(best, inverse, scatter)
    overlap = torch.linalg.vecdot(gevd, best)
    observed = 1 - (overlap.real.square() + overlap.imag.square()) / gain
    speech = (1 - 1.4 / (1 + excess)).clamp(min=0).square()
    own_error = (_SAMPLING_VARIANCE * (best.shape[-1] - 1) / (excess + 1e-3)).clamp(max=1)
    allowed = expected + own_error + _SLACK
    return (speech * observed).sum(-1) / ((speech * allowed).sum(-1) + 0.01)


def match(steering: Tensor, scatter: Tensor, psd_x: Tensor, psd_n: Tensor, reference: int) -> Match:
    """A steering vector from the likeliest positions and from GEVD, each as far as it is reliable.

    Args:
        steering: ``(channel, freq, position)``, with unit norms.
        scatter: ``(freq, channel, channel)``, from :func:`neighbour_scatter`.
        psd_x: ``(..., freq, channel, channel)``, of speech and noise.
        psd_n: The same of the noise alone.
        reference: The channel that sets the vectors' phase.

    Returns:
        The ``(..., freq, channel)`` steering vector, and the positions behind it.
    """
    channels, scatter = psd_x.shape[-1], scatter.to(psd_x.dtype)
    gevd = kernels.principal_eigenpair(psd_x, psd_n, DEFAULT_LOADING, reference)
    ratio, noise = gevd.value * gevd.gain, load_diagonal(psd_n, DEFAULT_LOADING)
    identity = kernels.identity_like(psd_x)
    halfway = kernels.hermitian_solve(
        noise.matrices, torch.cat([scale(psd_x, noise.gain), identity], -1)
    )
    passed = kernels.hermitian_solve(noise.matrices, halfway[..., :channels].mH)
    inverse = halfway[..., channels:]
    # The noise covariance's gain is a constant to autograd, and cancels in the ratio of these two.
    indices, weights, vectors = _neighbours(steering, (passed, inverse), ratio.clamp(min=3))

    masks = weights.unsqueeze(-2).expand(*ratio.shape, -1)
    mean = kernels.outer_sums(vectors, [masks])[0][0]
    prior = kernels.principal_eigenpair(mean, identity, 0.0, reference).steering
    loss, gain = _expected_loss(prior, inverse, scatter)
    excess = (ratio / _noise_ratio(halfway[..., :channels], ratio) - 1).clamp(min=0)
    certainty = excess * (excess / (1 + excess)) / (_GEVD_DOUBT * (channels - 1))
    distance = _distance(vectors[..., 0].mT, gevd.vector, excess, inverse, scatter)
    trust = ((FALLBACK[1] - distance) / (FALLBACK[1] - FALLBACK[0])).clamp(0, 1)
    kept = (
        trust.unsqueeze(-1)
        / (1 + certainty * (loss + _SLACK / 4) * (trace(scatter) + _LEAST_SCATTER))
    ).masked_fill(ratio == 0, 0)

    # Both have unit norm after whitening, and GEVD's vector turns to the prior's phase.
    prior = scale(prior, gain.rsqrt())
    overlap = torch.linalg.vecdot(gevd.vector, prior) + 1e-12 * (kept == 0)
    turned = gevd.steering * torch.sgn(overlap).unsqueeze(-1)
    confidence = kept * (1 - trace(scatter)) + (1 - kept) * (1 - 1 / ratio.clamp(min=1))
    return Match(
        scale(prior, kept) + scale(turned, 1 - kept), confidence, distance, indices, weights
    )

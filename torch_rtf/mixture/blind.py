"""The start of a blind mixture, in which each class is already one source in all bins.

There are two ways to it, and they fail on different recordings. Clustering whole frames needs
frames that one source dominates. Clustering each bin by itself needs sources whose activity tells
them apart. Both are tried, and the one that leads to the higher likelihood of the
louder bins is kept.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torch_rtf import kernels
from torch_rtf.kernels.ops import new_frames
from torch_rtf.kernels.registry import Outputs, primitive
from torch_rtf.mixture.densities import Directions
from torch_rtf.mixture.steps import Steps
from torch_rtf.numerics import matmul, real_dtype

_EMBEDDED_BINS, _POWER_STEPS, _CLUSTERING_STEPS = 128, 6, 6
_STEPS_BY_BIN, _TRIAL_STEPS = 8, 6
# First the whole spectrum agrees, then neighbours do: a voice's low and high bands take turns.
_ALIGNMENT_BANDS = (1, 1, 1, 1, 1, 1, 16, 16, 16)
# Quieter bins get no label: an M-step from masks cannot yet tell them for outliers.
_LEAST_SALIENCE = 0.03


def one_hot(labels: Tensor, sources: int, axis: int) -> Tensor:
    """Booleans, with a new axis for the sources at the negative ``axis``."""
    classes = torch.arange(sources, device=labels.device).reshape(-1, *[1] * (-axis - 1))
    return labels.unsqueeze(axis) == classes


def _unit(rows: Tensor) -> Tensor:
    return normalize(rows, dim=-1)


def _centred(rows: Tensor, is_heard: Tensor) -> Tensor:
    """Zero in silence, and with a mean of zero elsewhere."""
    rows = rows * is_heard
    mean = rows.sum(-1, keepdim=True) / is_heard.sum(-1, keepdim=True).clamp(min=1)
    return rows.sub_(mean).mul_(is_heard)


def _orthogonal(rows: Tensor) -> Tensor:
    """Gram-Schmidt, without normalising."""
    rows = rows.clone()
    for index in range(rows.shape[-2] - 1):
        unit, later = _unit(rows[..., index, None, :]), rows[..., index + 1 :, :]
        later -= unit * (later * unit).sum(-1, keepdim=True)
    return rows


def _embedding(z: Tensor, is_heard: Tensor, size: int) -> Tensor:
    """``(..., size, time)``: principal components of the frames' z zᴴ in all bins at once.

    They come from subspace iteration, so no matrix grows with the square of the duration.
    """
    z = z.mT[..., :: max(1, z.shape[-2] // _EMBEDDED_BINS)].contiguous().mT
    # Chirps, which resemble neither each other nor any talker's rhythm.
    rates = torch.arange(1, size + 1, device=z.device).unsqueeze(-1)
    rows = (is_heard.cumsum(-1).square() * rates % 1009).to(real_dtype(z))
    for _ in range(_POWER_STEPS):
        weights = _unit(_centred(rows, is_heard)).unsqueeze(-2)
        (sums,), (totals,) = kernels.outer_sums(
            z, [weights.expand(*rows.shape[:-1], *z.shape[-2:])]
        )
        (forms,) = kernels.quadratic_forms(z, [sums], [torch.zeros_like(totals)])
        rows = _orthogonal(_centred(forms.sum(-2), is_heard))
    return _unit(rows) * rows.norm(dim=-1, keepdim=True).sqrt()


def masks_by_frame(z: Tensor, is_heard: Tensor, sources: int) -> Tensor:
    """``(..., source, 1, time)`` masks, from spherical k-means with seeds far apart."""
    points = _embedding(z, is_heard, sources - 1)
    remoteness, centres = points.square().sum(-2, keepdim=True), points.mT[..., :0, :]
    for _ in range(sources):
        chosen = remoteness.masked_fill(~is_heard, -torch.inf).argmax(-1, keepdim=True)
        centres = torch.cat([centres, _unit(points.take_along_dim(chosen, -1).mT)], -2)
        remoteness = -matmul(centres, points).amax(-2, keepdim=True)
    for _ in range(_CLUSTERING_STEPS):
        scores = matmul(centres, points)
        members = one_hot(scores.max(-2).indices, sources, -2).to(points.dtype)
        centres = _unit(matmul(members, points.mT))
    masks = members * scores.clamp(min=0)
    return normalize(masks, torch.inf, -1).unsqueeze(-2)


def _matched(scores: Tensor) -> Tensor:
    """Permutation matrices that take the best pairs of ``(..., source, source)`` scores first."""
    sources, chosen = scores.shape[-1], torch.zeros_like(scores)
    for _ in range(sources):
        best = one_hot(scores.flatten(-2).argmax(-1), sources**2, -1).reshape(scores.shape)
        chosen += best
        scores = scores.masked_fill(
            best.any(-1, keepdim=True) | best.any(-2, keepdim=True), -torch.inf
        )
    return chosen


def _reordered(changes: Tensor, orders: Tensor, bands: int) -> Tensor:
    """Each bin's ``(..., freq, source, source)`` order that best fits the bands around it."""
    bins, sources = orders.shape[-3:-1]
    places = torch.linspace(0, bands - 1, bins, dtype=changes.dtype, device=changes.device)
    offsets = places.unsqueeze(-1) - torch.arange(bands, device=changes.device)
    shares = (1 - offsets.abs()).clamp(min=0)[:, None, :, None]
    centres = matmul((orders.unsqueeze(-2) * shares).flatten(-2).flatten(-3, -2).mT, changes)
    scores = matmul(changes, _unit(centres).mT).unflatten(-1, (bands, sources))
    return _matched((scores.unflatten(-3, (bins, sources)) * shares).sum(-2))


def _by_bin(z: Directions, is_heard: Tensor, activity: Tensor) -> Tensor:
    """Each bin's own mixture, ordered so that all bins' masks rise and fall together."""
    sources, em = activity.shape[-2], Steps(z, activity, "cacg", "bin")
    turns = one_hot(is_heard.cumsum(-1) % sources, sources, -3).to(activity.dtype)
    masks = em.posteriors(em.fit(turns, _STEPS_BY_BIN)[0])[0].transpose(-3, -2).contiguous()
    changes = _centred(masks, ~z.is_silent.unsqueeze(-2).contiguous()).flatten(-3, -2)
    orders = kernels.identity_like(masks.new_empty(*masks.shape[:-1], sources))
    for bands in _ALIGNMENT_BANDS:
        orders = _reordered(changes, orders, bands)
    return matmul(orders.mT, masks).transpose(-3, -2)


def _salience(power: Tensor) -> Tensor:
    """From 0 to 1. Unweighted, telling speech from pauses can beat telling talkers apart."""
    total = power.sum(-1, keepdim=True)
    mean = total / (power != 0).sum(-1, keepdim=True).clamp(min=1)
    return power / (power + mean.masked_fill(total == 0, 1))


def _labels(vectors: Tensor, is_silent: Tensor, power: Tensor, sources: int) -> Tensor:
    z, is_heard = Directions(vectors, is_silent, power), ~is_silent.all(-2, keepdim=True)
    shape = *is_silent.shape[:-2], sources, is_silent.shape[-1]
    em = Steps(z, vectors.new_ones(shape, dtype=real_dtype(vectors)), "cacg")
    starts = masks_by_frame(vectors, is_heard, sources), _by_bin(z, is_heard, em.activity)
    (first, one), (second, other) = (em.expect(em.fit(s, _TRIAL_STEPS)[0]) for s in starts)
    salience = _salience(power)
    is_first = ((one - other) * salience).sum((-2, -1)) >= 0
    labels = first.where(is_first[..., None, None, None], second).mT.max(-3).indices.mT
    return labels.masked_fill_(salience < _LEAST_SALIENCE, -1)


@primitive("(Tensor vectors, Tensor is_silent, Tensor power, int sources) -> Tensor", _labels)
def blind_labels(vectors: Tensor, is_silent: Tensor, power: Tensor, sources: int) -> Outputs:
    """``(..., freq, time)``: each bin's class or -1. As an op, it compiles as one node."""
    return new_frames(vectors, is_silent.shape, True, torch.int8)


def first_masks(z: Directions, sources: int) -> Tensor:
    """``(..., source, freq, time)`` booleans. Being piecewise constant, they need no gradient."""
    if sources == 1:
        return ~z.is_silent.unsqueeze(-3)
    labels = blind_labels(*(each.detach() for each in z), sources)
    return one_hot(labels.mT, sources, -3).mT

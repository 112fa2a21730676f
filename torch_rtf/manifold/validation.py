"""Choosing a Nyström extension's ε and rank by cross-validation."""

import torch
from torch import Tensor

from torch_rtf.manifold.graph import solve_graph, spread_sample, squared_distances
from torch_rtf.manifold.spectrum import SMALL

_EPSILONS = (0.02, 0.06, 0.15, 0.4, 1.0, 3.0)
_HELD_OUT_EVERY = 5
_MOST_GRAPHS = 4
_MOST_RANK = 64
# A rank must end above a real gap in the spectrum, and on an eigenvalue that is safe to divide by.
_LEAST_GAP = 0.02
_LEAST_EIGENVALUE = 1e-4


def _errors_by_rank(
    points: Tensor, values: Tensor, queries: Tensor, epsilon: float, most: int
) -> Tensor:
    """Squared errors on the held-out points: by rank, and again with unsafe ranks as infinite."""
    is_held = torch.arange(points.shape[1], device=points.device) % _HELD_OUT_EVERY == 2
    kept, centre = points[:, ~is_held], points.mean(1, keepdim=True)
    eigenvalues, vectors, roots, width = solve_graph(
        kept, epsilon, min(most + 1, kept.shape[1] - 1)
    )
    weights = (squared_distances(queries[:, is_held] - centre, kept - centre) / -width).softmax(-1)
    coordinates = weights @ (vectors / roots) / eigenvalues.clamp(min=1e-12).unsqueeze(1)
    coefficients = (vectors * roots).mT @ values[:, ~is_held]
    # |y - Σ aⱼ cⱼ|² for every partial sum, less the constant |y|².
    overlaps = ((values[:, is_held] @ coefficients.mT) * coordinates).sum((0, 1))
    cross = ((coordinates.mT @ coordinates) * (coefficients @ coefficients.mT)).sum(0)
    errors = cross.cumsum(0).cumsum(1).diagonal() - 2 * overlaps.cumsum(0)
    following = torch.cat([eigenvalues[:, 1:], torch.zeros_like(eigenvalues[:, :1])], 1)
    is_safe = (eigenvalues.amin(0) > _LEAST_EIGENVALUE) & (
        (1 - following / eigenvalues).mean(0) > _LEAST_GAP
    )
    is_safe[0] = True
    return torch.stack([errors, errors.masked_fill(~is_safe, torch.inf)])[:, : most + 1]


@torch.no_grad()
def choose(
    points: Tensor, values: Tensor, queries: Tensor, epsilon: float | None, rank: int | None
) -> tuple[float, int]:
    """The pair that best predicts held-out ``values`` from ``queries``, which mimic the points.

    All three are real ``(..., point, feature)``. A given ``epsilon`` or ``rank`` is kept.
    """
    count = points.shape[-2]
    if count < _HELD_OUT_EVERY:
        return epsilon or 1.0, count - 1 if rank is None else rank
    sample = spread_sample(count, SMALL, points.device)
    graphs = spread_sample(points.shape[:-2].numel(), _MOST_GRAPHS, points.device)
    tensors = [
        t.reshape(-1, *t.shape[-2:])[graphs[:, None], sample].double()
        for t in (points, values, queries)
    ]
    candidates = []
    for each in [epsilon] if epsilon else _EPSILONS:
        errors, safe = _errors_by_rank(
            tensors[0], tensors[1], tensors[2], each, _MOST_RANK if rank is None else rank
        )
        best = int(safe.argmin()) if rank is None else rank
        candidates.append((float(errors[min(best, len(errors) - 1)]), each, best))
    return min(candidates)[1:]

"""Choosing a Nyström extension's ε and rank by cross-validation."""

import torch
from torch import Tensor

from torch_rtf.manifold.graph import Basis, expansion_of, solve_graph, spread_sample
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
    kept = points[:, ~is_held]
    graph = solve_graph(kept, epsilon, min(most + 1, kept.shape[1] - 1))
    coordinates = Basis.of(kept, graph).coordinates(queries[:, is_held])
    coefficients, eigenvalues = expansion_of(values[:, ~is_held], graph), graph.eigenvalues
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
    """The ε and rank that best predict held-out values.

    Args:
        points: Real ``(..., point, feature)``.
        values: Real ``(..., point, value)``.
        queries: The points as queries will show them, in the same shape.
        epsilon: Kept if it is given.
        rank: Kept if it is given.

    Returns:
        ε, relative to the median squared distance, and the rank.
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

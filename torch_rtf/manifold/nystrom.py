"""Extending a graph's eigenvectors, and functions on it, to new points (Sofer, eq. 14-18)."""

from typing import Self

import torch
from torch import Tensor, nn

from torch_rtf.checks import check_tensor
from torch_rtf.manifold import validation
from torch_rtf.manifold.graph import (
    LANDMARKS,
    as_real,
    checked_epsilon,
    checked_points,
    checked_rank,
    solve_graph,
    spread_sample,
)
from torch_rtf.numerics import matmul


class NystromExtension(nn.Module):
    """Smooth interpolation over the points' diffusion geometry. Make one with :meth:`fit`.

    Each query is extended by itself, so no result depends on the other queries.
    """

    centre: Tensor  #: ``(..., 1, feature)``
    keys: Tensor  #: ``(..., point, feature)``, the centred points times 2 / ε
    biases: Tensor  #: ``(..., 1, point)``, their squared norms over -ε
    eigenvalues: Tensor  #: ``(..., rank + 1)``
    modes: Tensor  #: ``(..., point, rank + 1)``, ψ
    coefficients: Tensor  #: ``(..., rank + 1, value)``, c / λ

    def __init__(self, state: dict[str, Tensor], *, epsilon: float, is_complex: bool) -> None:
        super().__init__()
        self.epsilon, self.is_complex = epsilon, is_complex
        for name, tensor in state.items():
            self.register_buffer(name, tensor)

    @classmethod
    def fit(
        cls,
        points: Tensor,
        values: Tensor | None = None,
        *,
        epsilon: float | Tensor | None = None,
        rank: int | None = None,
        trial_queries: Tensor | None = None,
    ) -> Self:
        """Fit one extension for each batch item.

        Args:
            points: ``(..., point, feature)``, real or complex.
            values: ``(..., point, value)``. By default the points, which makes it a projection.
            epsilon: Relative to the median squared distance. By default it is cross-validated.
            rank: Eigenvectors after the constant one. By default it is cross-validated.
            trial_queries: The points as queries will show them, such as with noise, for
                cross-validation.
        """
        values = points if values is None else values
        real_points, epsilon = checked_points(points), checked_epsilon(epsilon)
        check_tensor("values", values)
        if values.shape[:-1] != points.shape[:-1]:
            raise ValueError(
                f"values (..., point, value) is {tuple(values.shape)}, "
                f"but points is {tuple(points.shape)}."
            )
        real_values, count = as_real(values).to(real_points), points.shape[-2]
        plain_epsilon = float(epsilon.detach().mean()) if isinstance(epsilon, Tensor) else epsilon
        if rank is not None:
            rank = checked_rank(rank, min(count, LANDMARKS))
        if plain_epsilon is None or rank is None:
            trials = real_points if trial_queries is None else as_real(trial_queries)
            plain_epsilon, rank = validation.choose(
                real_points, real_values, trials, plain_epsilon, rank
            )
        if count > LANDMARKS:
            landmarks = spread_sample(count, LANDMARKS, points.device)
            real_points = real_points[..., landmarks, :]
            real_values = real_values[..., landmarks, :]

        graph = solve_graph(real_points, plain_epsilon if epsilon is None else epsilon, rank)
        vectors, eigenvalues = graph.eigenvectors, graph.eigenvalues
        # Dividing by an eigenvalue at the level of rounding would amplify only that.
        is_lost = eigenvalues < 8 * torch.finfo(real_points.dtype).eps
        coefficients = matmul((vectors * graph.root_degrees).mT, real_values.to(vectors))
        centre = real_points.mean(-2, keepdim=True)
        state = {
            "centre": centre,
            "keys": (real_points - centre) * (2 / graph.width),
            "biases": (real_points - centre).square().sum(-1).unsqueeze(-2) / -graph.width,
            "eigenvalues": eigenvalues,
            "modes": vectors / graph.root_degrees,
            "coefficients": coefficients
            / eigenvalues.masked_fill(is_lost, torch.inf).unsqueeze(-1),
        }
        state = {name: each.to(real_points).contiguous() for name, each in state.items()}
        return cls(state, epsilon=plain_epsilon, is_complex=values.is_complex())

    @property
    def rank(self) -> int:
        return self.modes.shape[-1] - 1

    def _coordinates(self, queries: Tensor) -> Tensor:
        """b ψ, where b is the softmax of the negative squared distances over ε."""
        check_tensor("queries", queries)
        real = as_real(queries)
        # Against a single graph, every leading axis just counts queries.
        is_batched = self.keys.ndim > 2
        if real.shape[-1] != self.keys.shape[-1] or (is_batched and real.ndim != self.keys.ndim):
            raise ValueError(
                f"queries (..., query, feature) is {queries.dtype} {tuple(queries.shape)}, but the "
                f"points had batch axes {tuple(self.keys.shape[:-2])} and {self.keys.shape[-1]} "
                "real features. Add any missing axis with unsqueeze."
            )
        centre, keys, biases, modes = (
            t.to(real.dtype) for t in (self.centre, self.keys, self.biases, self.modes)
        )
        logits = matmul(real - centre, keys.mT) + biases
        return matmul(logits.softmax(-1), modes).reshape(*logits.shape[-real.ndim : -1], -1)

    def embed(self, queries: Tensor) -> Tensor:
        """``(..., query, rank)`` diffusion coordinates. The points get their own embedding."""
        return self._coordinates(queries)[..., 1:]

    def forward(self, queries: Tensor) -> Tensor:
        """``(..., query, feature)`` to ``(..., query, value)``."""
        coordinates = self._coordinates(queries)
        values = matmul(coordinates, self.coefficients.to(coordinates.dtype))
        return torch.view_as_complex(values.unflatten(-1, (-1, 2))) if self.is_complex else values

    def extra_repr(self) -> str:
        return f"points={self.keys.shape[-2]}, epsilon={self.epsilon:g}, rank={self.rank}"

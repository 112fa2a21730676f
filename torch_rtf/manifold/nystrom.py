"""Extending a graph's eigenvectors, and functions on it, to new points (Sofer, eq. 14-18)."""

from typing import Self

import torch
from torch import Tensor, nn

from torch_rtf.checks import check_tensor
from torch_rtf.manifold import validation
from torch_rtf.manifold.graph import (
    LANDMARKS,
    Basis,
    as_real,
    checked_epsilon,
    checked_points,
    checked_rank,
    expansion_of,
    solve_graph,
    spread_sample,
)
from torch_rtf.numerics import matmul


class NystromExtension(nn.Module):
    """Smooth interpolation over the points' diffusion geometry (Sofer et al., 2021, eq. 14-16).

    Make one with :meth:`fit`. Each query is extended by itself, so no result depends on the others.

    Args:
        state: The buffers, as in ``state_dict``.
        epsilon: ε, relative to the median squared distance.
        is_complex: Whether the values are.
    """

    # Beside these stand the other fields of a Basis.
    keys: Tensor  #: ``(..., point, feature)``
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

        Returns:
            The extension, which maps queries like the points to values like these.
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
        state = Basis.of(real_points, graph)._asdict() | {
            "eigenvalues": graph.eigenvalues,
            "coefficients": expansion_of(real_values, graph),
        }
        state = {name: each.to(real_points).contiguous() for name, each in state.items()}
        return cls(state, epsilon=plain_epsilon, is_complex=values.is_complex())

    @property
    def rank(self) -> int:
        """The number of eigenvectors after the constant one."""
        return self.modes.shape[-1] - 1

    def _coordinates(self, queries: Tensor) -> Tensor:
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
        basis = Basis(*(getattr(self, name).to(real.dtype) for name in Basis._fields))
        coordinates = basis.coordinates(real)
        return coordinates.reshape(*coordinates.shape[-real.ndim :])

    def embed(self, queries: Tensor) -> Tensor:
        """The diffusion map at new points (eq. 14). The fitted points get their own embedding.

        Args:
            queries: ``(..., query, feature)``

        Returns:
            ``(..., query, rank)``
        """
        return self._coordinates(queries)[..., 1:]

    def forward(self, queries: Tensor) -> Tensor:
        """The values at new points (eq. 15).

        Args:
            queries: ``(..., query, feature)``, with the batch axes of the points if they had any.

        Returns:
            ``(..., query, value)``
        """
        coordinates = self._coordinates(queries)
        values = matmul(coordinates, self.coefficients.to(coordinates.dtype))
        return torch.view_as_complex(values.unflatten(-1, (-1, 2))) if self.is_complex else values

    def extra_repr(self) -> str:
        return f"points={self.keys.shape[-2]}, epsilon={self.epsilon:g}, rank={self.rank}"

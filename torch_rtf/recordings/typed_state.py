"""A stream's typed state, and the flat dictionary of tensors that it becomes at the public edge."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar, get_type_hints

from torch import Tensor

Stage = TypeVar("Stage", bound=tuple[Any, ...])

_fields = cache(get_type_hints)


def flattened(state: Any, prefix: str = "") -> dict[str, Tensor]:
    """Nested named tuples of tensors, under names such as ``"places.scatter"``."""
    flat: dict[str, Tensor] = {}
    for name, value in state._asdict().items():
        is_leaf = isinstance(value, Tensor)
        flat |= {prefix + name: value} if is_leaf else flattened(value, f"{prefix}{name}.")
    return flat


def restored(kind: type[Stage], flat: Mapping[str, Tensor], prefix: str = "") -> Stage:
    """The inverse of :func:`flattened`, for a named tuple whose fields are annotated."""
    values: list[Any] = []
    for name, field in _fields(kind).items():
        if field is not Tensor:
            values.append(restored(field, flat, f"{prefix}{name}."))
        elif prefix + name in flat:
            values.append(flat[prefix + name])
        else:
            raise ValueError(f"The state lacks {prefix + name!r}. Pass what the last step gave.")
    return kind(*values)

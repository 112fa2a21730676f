"""What the primitives' ``autograd.Function`` classes have in common."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual


def is_transformed(*arguments: Any) -> bool:
    """Whether autograd, ``torch.func`` or the compiler is following any of these values."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return True
    recording = torch.is_grad_enabled()
    return any(
        (recording and each.requires_grad) or unpack_dual(each).tangent is not None
        for each in arguments
        if isinstance(each, Tensor)
    )


class Primitive(torch.autograd.Function):
    """Each ``backward`` is written in primitives, which gives derivatives of every order.

    None defines ``jvp``, which ``torch.compile`` cannot trace, so forward mode raises.
    """

    generate_vmap_rule = True


def call(primitive: type[Primitive], *arguments: Any) -> Any:
    """``apply``, without its overhead where nothing needs it: it outweighs a small kernel."""
    if is_transformed(*arguments):
        return primitive.apply(*arguments)
    return primitive.forward(*arguments)

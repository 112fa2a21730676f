"""Matrix products that keep their digits, whatever the surrounding network has switched on."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

_REAL = {torch.complex64: torch.float32, torch.complex128: torch.float64}


def real_dtype(like: Tensor) -> torch.dtype:
    """``dtype.to_real``, which the compiler cannot trace."""
    return _REAL.get(like.dtype, like.dtype)


def no_autocast(like: Tensor) -> AbstractContextManager[object]:
    kind = like.device.type
    is_on = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if is_on else nullcontext()


def _is_rounded(is_cuda: bool) -> bool:
    """Whether float32 products would run in TF32 or bfloat16."""
    backend = torch.backends.cuda if is_cuda else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("tf32", "bf16")


# What torch.compiler.assume_constant_result does, without its second-long import.
_is_rounded._dynamo_marked_constant = True  # type: ignore[attr-defined]


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right``, in double precision where single precision would be cut short."""
    if _is_rounded(left.is_cuda):
        wide = torch.promote_types(left.dtype, torch.float64)
        return (left.to(wide) @ right.to(wide)).to(left.dtype)
    with no_autocast(left):
        return left @ right

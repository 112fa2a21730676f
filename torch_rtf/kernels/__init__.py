"""The few hot primitives that everything else is written in."""

from torch_rtf.kernels.derivatives import is_transformed
from torch_rtf.kernels.linalg import Eigenpair, hermitian_solve, principal_eigenpair, scale
from torch_rtf.kernels.pages import request_huge_pages
from torch_rtf.kernels.products import cross_sums, filter_frames, outer_sums, quadratic_forms

__all__ = [
    "Eigenpair",
    "cross_sums",
    "filter_frames",
    "hermitian_solve",
    "is_transformed",
    "outer_sums",
    "principal_eigenpair",
    "quadratic_forms",
    "request_huge_pages",
    "scale",
]

"""The passes of EM for a mixture of complex angular central Gaussians (cACG).

Each op is a composition of the products, which is also how it is differentiated. The fused loops
read the signal once and keep every intermediate value in registers or cache.

``directions`` is ``(*items, channel, freq, time)``, of unit length, or zero in silence.
``matrices`` is ``(*items, source, freq, channel, channel)``: each class's B⁻¹, scaled so that
its density is (zᴴ B⁻¹ z)^(-rank) up to a factor common to the classes. ``ranks``, ``(*items)``,
holds whole numbers as floats: the dimensions that each item's directions span. A class's
prior is ``by_frame``, ``(*items, source, time)``, times ``by_bin``, ``(*items, source, freq)``.
"""

import torch
from torch import Tensor

from torch_rtf.kernels import products
from torch_rtf.kernels.derivatives import is_transformed
from torch_rtf.kernels.ops import Shape, expect, has_freq_innermost, new_frames
from torch_rtf.kernels.registry import Outputs, primitive

#: No density counts as less than this beside its bin's largest: subnormal numbers are slow.
LEAST_LOG_RATIO = -50
_ARGUMENTS = (
    "(Tensor directions, Tensor matrices, Tensor by_frame, Tensor by_bin, Tensor ranks) -> Tensor[]"
)


def weigh(ratios: Tensor, by_frame: Tensor, by_bin: Tensor) -> tuple[Tensor, Tensor]:
    """Bayes' rule for ``(..., source, freq, time)`` densities: the posteriors and the evidence."""
    joint = ratios * by_frame.unsqueeze(-2) * by_bin.unsqueeze(-1)
    evidence = joint.sum(-3)
    return joint / evidence.unsqueeze(-3), evidence


def _ratios(
    directions: Tensor, matrices: Tensor, ranks: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The densities over their bin's largest, the forms, the least of them, and what is heard."""
    ranks, zeros = ranks[..., None, None, None], torch.zeros_like(matrices[..., 0, 0].real)
    (forms,) = products.quadratic_forms(directions, [matrices], [zeros])
    is_heard = forms[..., :1, :, :] != 0
    forms = forms.clamp(min=torch.finfo(forms.dtype).eps)
    least = forms.detach().amin(-3, keepdim=True)
    ratios = (least / forms).clamp(min=(LEAST_LOG_RATIO / ranks).exp()) ** ranks
    return ratios, forms, least, is_heard


def _statistics(
    directions: Tensor, matrices: Tensor, by_frame: Tensor, by_bin: Tensor, ranks: Tensor
) -> list[Tensor]:
    ratios, forms, _, is_heard = _ratios(directions, matrices, ranks)
    posteriors = weigh(ratios, by_frame, by_bin)[0] * is_heard
    (sums,), _ = products.outer_sums(directions, [posteriors / forms])
    return [sums, posteriors.sum(-2), posteriors.sum(-1)]


def _posteriors(
    directions: Tensor, matrices: Tensor, by_frame: Tensor, by_bin: Tensor, ranks: Tensor
) -> list[Tensor]:
    ratios, _, least, _ = _ratios(directions, matrices, ranks)
    return [*weigh(ratios, by_frame, by_bin), least.squeeze(-3)]


def _checked(
    directions: Tensor, matrices: Tensor, by_frame: Tensor, by_bin: Tensor, ranks: Tensor
) -> Shape:
    """``(*items, source, freq, time)``."""
    *items, channels, bins, frames = directions.shape
    classes, real = (*items, by_bin.shape[-2]), directions.dtype.to_real()
    expect([directions], directions.shape, directions.dtype.to_complex())
    expect([matrices], (*classes, bins, channels, channels), directions.dtype)
    expect([by_frame], (*classes, frames), real)
    expect([by_bin], (*classes, bins), real)
    expect([ranks], tuple(items), real)
    return (*classes, bins, frames)


@primitive(_ARGUMENTS, _statistics)
def cacg_statistics(
    directions: Tensor, matrices: Tensor, by_frame: Tensor, by_bin: Tensor, ranks: Tensor
) -> Outputs:
    _checked(directions, matrices, by_frame, by_bin, ranks)
    return [each.new_empty(each.shape) for each in (matrices, by_frame, by_bin)]


@primitive(_ARGUMENTS, _posteriors)
def cacg_posteriors(
    directions: Tensor, matrices: Tensor, by_frame: Tensor, by_bin: Tensor, ranks: Tensor
) -> Outputs:
    shape, layout = (
        _checked(directions, matrices, by_frame, by_bin, ranks),
        has_freq_innermost(directions),
    )
    pooled = (*shape[:-3], *shape[-2:])
    return [new_frames(by_bin, each, layout) for each in (shape, pooled, pooled)]


def statistics(*arguments: Tensor) -> list[Tensor]:
    """Σₜ p z zᴴ / (zᴴ B⁻¹ z) for posteriors p, then Σ p over the bins and Σ p over the frames.

    Silence counts in none of them.
    """
    return (_statistics if is_transformed(*arguments) else cacg_statistics)(*arguments)


def posteriors(*arguments: Tensor) -> list[Tensor]:
    """The posteriors, then e and q, where the mixture's density is e · q^(-rank)."""
    return (_posteriors if is_transformed(*arguments) else cacg_posteriors)(*arguments)

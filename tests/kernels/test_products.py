import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from tests.signals import complex_noise, error, freq_innermost, tolerance
from torch_rtf import kernels

LAYOUTS = {
    "stft": freq_innermost,
    "contiguous": lambda frames: frames,
    "sliced": lambda frames: frames.repeat_interleave(2, -2)[..., ::2, :],
    "conjugate view": lambda frames: frames.conj().resolve_conj().conj(),
}


def inputs(channels, bins, frames, dtype, items=2, speakers=3):
    """Signal, masks, matrices, offsets, weights and beams."""
    real, each = dtype.to_real(), (items, speakers, bins)
    return (
        complex_noise(items, channels, bins, frames, dtype=dtype),
        torch.rand(*each, frames, dtype=real),
        complex_noise(*each, channels, channels, dtype=dtype),
        torch.rand(*each, dtype=real),
        complex_noise(*each, channels, dtype=dtype),
        complex_noise(*each, frames, dtype=dtype),
    )


def by_kernels(x, w, a, b, v, y, lengths=None):
    (sums,), (totals,) = kernels.outer_sums(x, [w], lengths)
    (forms,) = kernels.quadratic_forms(x, [a], [b], lengths)
    return (
        sums,
        totals,
        forms,
        kernels.blended_filter(x, [a], [w], lengths),
        kernels.beamform(x, v, lengths),
        kernels.correlate(x, y, lengths),
    )


def by_einsum(x, w, a, b, v, y, lengths):
    is_valid = torch.arange(x.shape[-1]) < lengths[:, None, None, None]
    x, w = x * is_valid, w * is_valid
    return (
        torch.einsum("nsft,nift,njft->nsfij", w.to(x.dtype), x, x.conj()),
        w.sum(-1),
        (torch.einsum("nift,nsfij,njft->nsft", x.conj(), a, x).real + b[..., None]) * is_valid,
        torch.einsum("nsft,nsfij,njft->nift", w.to(x.dtype), a, x),
        torch.einsum("nsfi,nift->nsft", v.conj(), x),
        torch.einsum("nift,nsft->nsfi", x, y.conj()),
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [(1, 1, 2), (2, 8, 47), (5, 19, 101), (16, 9, 49), (64, 3, 70)])
def test_products_match_einsum(backend, dtype, layout, size):
    x, w, a, b, v, y = inputs(*size, dtype)
    lengths = torch.tensor([size[2], size[2] // 2])
    expected = by_einsum(x, w, a, b, v, y, lengths)
    for frames in x, w, y:
        frames[1, ..., lengths[1] :] = torch.nan
    x, w, y = map(LAYOUTS[layout], (x, w, y))
    for actual, wanted in zip(by_kernels(x, w, a, b, v, y, lengths), expected, strict=True):
        assert error(actual, wanted) < tolerance(dtype)


def test_a_list_of_masks_equals_each_alone(backend):
    x, w, a, b, _, _ = inputs(3, 11, 20, torch.complex64)
    w, a, b = w.unbind(1), a.unbind(1), b.unbind(1)
    sums, forms = kernels.outer_sums(x, w)[0], kernels.quadratic_forms(x, a, b)
    for index in range(3):
        alone = slice(index, index + 1)
        assert error(sums[index], kernels.outer_sums(x, w[alone])[0][0]) < 1e-6
        assert error(forms[index], kernels.quadratic_forms(x, a[alone], b[alone])[0]) < 1e-6


@pytest.mark.parametrize("lengths", [None, [4, 2]])
def test_first_and_second_derivatives(backend, lengths):
    arguments = [each.requires_grad_() for each in inputs(2, 3, 4, torch.complex128, speakers=2)]
    lengths = lengths and torch.tensor(lengths)

    def products(*each):
        return by_kernels(*each, lengths)

    assert gradcheck(products, arguments, fast_mode=True)
    assert gradgradcheck(products, arguments, fast_mode=True)


def test_ops_refuse_mismatched_shapes():
    x, w, *_ = inputs(2, 3, 4, torch.complex64)
    with pytest.raises(ValueError, match="expected"):
        kernels.outer_sums(x, [w[..., :3]])

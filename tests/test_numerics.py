import pytest
import torch

from tests.signals import error
from torch_rtf.numerics import matmul


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_products_keep_their_digits(device, precision):
    left, right = torch.randn(2, 256, 256)
    expected = left.double() @ right.double()
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast(device.type, torch.bfloat16):
            product = matmul(left, right)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert product.dtype == torch.float32 and error(product, expected) < 1e-6

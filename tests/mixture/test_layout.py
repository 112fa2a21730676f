import numpy as np
import pytest
import torch

from torch_rtf import SpatialDictionary


def azimuths_of(azimuths):
    return SpatialDictionary.from_geometry("ami", 16_000, n_fft=16, azimuths=azimuths).angles[:, 0]


@pytest.mark.parametrize("count", [36, 36.0, np.int64(36), np.float32(36), torch.tensor(36)])
def test_a_number_of_any_type_counts_the_azimuths(count):
    assert azimuths_of(count).tolist() == list(range(0, 360, 10))


def test_only_a_list_names_azimuths():
    assert azimuths_of([36]).tolist() == [36]
    with pytest.raises(ValueError, match=r"a list in degrees such as \[22.5\]"):
        azimuths_of(22.5)

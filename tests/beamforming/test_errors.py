import pytest
import torch

from tests.signals import mixture
from torch_rtf import GEVD, MaskBeamformer
from torch_rtf import functional as F


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x, m: F.psd(x.real, m), TypeError, "specgram must be complex64"),
        (lambda x, m: F.psd(x.numpy(), m), TypeError, "must be a tensor"),
        (lambda x, m: F.psd(x[0, 0], m), ValueError, r"\(..., channel, freq, time\)"),
        (lambda x, m: F.psd(x, m + 0j), TypeError, "mask must be real"),
        (lambda x, m: F.psd(x, m.mT), ValueError, "freq axis has size 60"),
        (lambda x, m: F.psd(x, m[:, None].expand(2, 2, -1, -1)), ValueError, "unsqueeze"),
        (lambda x, m: F.psd(x, m[0]), ValueError, "unsqueeze"),
        (lambda x, m: F.psd(x, m.to("meta")), ValueError, "is on meta"),
        (lambda x, m: F.psd(x, lengths=torch.ones(2)), TypeError, "lengths must be integer"),
        (lambda x, m: F.psd(x, lengths=torch.tensor([60, 8000])), ValueError, "STFT.frames"),
        (lambda x, m: F.rtf_gevd(F.psd(x)[..., :3]), ValueError, "channel axis"),
        (lambda x, m: GEVD(4)(F.psd(x)), ValueError, "Choose one from 0 to 3"),
        (lambda x, m: MaskBeamformer(4)(x, m, m), ValueError, "there are 4 channels"),
        (lambda x, m: MaskBeamformer()(x, None, m), TypeError, "mask_s must be a tensor"),
        (lambda x, m: MaskBeamformer(-1), ValueError, "at least 0"),
        (lambda x, m: MaskBeamformer(loading=-1), ValueError, "loading"),
        (lambda x, m: MaskBeamformer(beamformer="other"), ValueError, "Choose from"),
    ],
)
def test_bad_input_names_the_cause(call, kind, message):
    with pytest.raises(kind, match=message):
        call(*mixture(2)[:2])


def test_an_unknown_back_end_is_refused(monkeypatch):
    monkeypatch.setenv("TORCH_RTF_BACKEND", "fastest")
    with pytest.raises(ValueError, match="TORCH_RTF_BACKEND"):
        F.psd(mixture()[0])

import pytest
import torch

from tests.layers import manifold
from tests.signals import array_recording, error, gradients
from torch_rtf import GEVD, MaskBeamformer, SoftReference
from torch_rtf.enhancement.front_end import FrontEnd

BEAMFORMERS = {
    "default": MaskBeamformer,
    "wiener": lambda: MaskBeamformer("snr", beamformer="wiener", noise_weight=3, loading=0.1),
    "wpd": lambda: MaskBeamformer(SoftReference(3), beamformer="wpd", taps=2),
    "estimator": lambda: MaskBeamformer(2, estimator=GEVD(1, loading=0.5)),
    "manifold": lambda: MaskBeamformer(estimator=manifold()),
}


def trained(beamformer=None):
    model = FrontEnd(beamformer, 16, sample_rate=8000)
    for each in model.parameters():
        torch.nn.init.normal_(each, std=0.1)
    return model


def recording(*batch):
    return sum(array_recording(*batch, channels=3, seconds=1.5, rate=1000))


@pytest.mark.parametrize("name", BEAMFORMERS)
def test_a_checkpoint_alone_rebuilds_the_model(name, tmp_path):
    model, waveform = trained(BEAMFORMERS[name]()), recording(2)
    model.save(tmp_path)
    seed, loaded = torch.get_rng_state(), FrontEnd.load(tmp_path / "checkpoint.pt")
    assert torch.equal(seed, torch.get_rng_state())
    assert loaded.sample_rate == 8000 and torch.equal(loaded(waveform), model(waveform))


@pytest.mark.parametrize("name", ["default", "manifold"])
def test_a_checkpoint_laid_out_as_the_first_release_did_loads(name, tmp_path):
    model, waveform = trained(BEAMFORMERS[name]()), recording()
    saved = {"model": model.state_dict(), "settings": {"beamformer": "mvdr"}}
    torch.save(saved, tmp_path / "checkpoint.pt")
    loaded = FrontEnd.load(tmp_path)
    assert loaded.sample_rate == 16_000 and torch.equal(loaded(waveform), model(waveform))


def test_items_are_as_alone_at_any_gain_and_silence_has_a_gradient():
    model, waveform = trained(), recording(2, 2).double()
    alone, lengths = model(waveform[1, 0, :, :1200]), torch.tensor([[1500, 1500], [1200, 1500]])
    waveform[1, 0, :, 1200:], waveform[0, 0] = torch.nan, 0
    output, grad = gradients(lambda each: model(1e-6 * each, lengths), waveform)
    assert error(1e6 * output[1, 0, :1200], alone) < 1e-3 and not output[1, 0, 1200:].any()
    assert grad.isfinite().all()


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p.write_bytes(b""), "is empty"),
        (lambda p: p.write_bytes(p.read_bytes()[:-100]), "is damaged"),
        (lambda p: p.write_bytes(bytes(p.stat().st_size)), "is damaged"),
        (lambda p: p.write_bytes(flipped(p.read_bytes())), "is damaged"),
        (lambda p: torch.save(torch.nn.Linear(1, 1), p), "is not a checkpoint"),
        (lambda p: torch.save(torch.ones(3), p), "another program's"),
        (lambda p: torch.save({"model": {"weight": torch.ones(3)}}, p), "not hold a FrontEnd"),
        (lambda p: torch.save(FrontEnd(torch.nn.Identity()).checkpoint(), p), "of your own"),
        (lambda p: p.unlink(), "does not exist"),
    ],
)
def test_a_bad_checkpoint_is_named(spoil, message, tmp_path):
    trained().save(path := tmp_path / "checkpoint.pt")
    spoil(path)
    with pytest.raises((ValueError, FileNotFoundError), match=f"checkpoint.pt .*{message}"):
        FrontEnd.load(tmp_path)

import pytest
import torch

from torch_rtf import storage

pytest.importorskip("safetensors")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-9], "damaged"),
        (lambda content: content[:-1] + b"\x01", "checksum"),
        (lambda content: content.replace(b"16000", b"48000"), "checksum"),
        (lambda content: b"\xff" * 8 + content[8:], "damaged"),
        (lambda content: content.replace(b'version":"1"', b'version":"2"'), "Upgrade"),
        (lambda content: content.replace(b"manifold", b"teaspoon"), "holds a teaspoon"),
    ],
)
def test_a_spoiled_file_is_refused(tmp_path, spoil, message):
    path = tmp_path / "model.safetensors"
    storage.save(path, "manifold", {"a": torch.arange(9.0)}, sample_rate=16_000)
    tensors, settings = storage.load(path, "manifold")
    assert tensors["a"].tolist() == list(range(9)) and settings == {"sample_rate": 16_000}
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        storage.load(path, "manifold")


def test_loaded_tensors_outlive_a_change_to_their_file(tmp_path):
    storage.save(path := tmp_path / "model.safetensors", "manifold", {"a": torch.ones(100_000)})
    tensors, _ = storage.load(path, "manifold")
    with path.open("r+b") as file:  # in place, as cp does
        file.write(bytes(path.stat().st_size))
    assert torch.equal(tensors["a"], torch.ones(100_000))

import pytest
import torch

from torch_rtf import SpatialDictionary
from torch_rtf.acoustics.geometry import circle, preset
from torch_rtf.io.geometry import pick_microphones, read_geometry


def test_a_file_is_read_wherever_a_geometry_is_taken(tmp_path):
    (path := tmp_path / "mics.csv").write_text("x (cm),y (cm)\n15,10\n10,15\n5,10\n10,5\n")
    assert torch.allclose(read_geometry(path).float(), circle(4, 0.05), atol=1e-7)
    stored, typed = (
        SpatialDictionary.from_geometry(each, 16_000, n_fft=64).roots
        for each in (str(path), circle(4, 0.05))
    )
    assert torch.allclose(stored, typed, atol=1e-4)
    with pytest.raises(ValueError, match=r"other\.csv is neither a file nor a preset"):
        read_geometry(tmp_path / "other.csv")


@pytest.mark.parametrize(
    ("array", "present", "raw", "said"),
    [
        ("respeaker", 6, [1, 2, 3, 4], "respeaker-v2. For the XVF3800"),
        ("ReSpeaker_v2", 6, [1, 2, 3, 4], r"\[1, 2, 3, 4\]"),
        ("respeaker-xvf3800", 6, [2, 3, 4, 5], r"\[2, 3, 4, 5\]"),
        ("UMA-8", 8, list(range(7)), "uma8"),
    ],
)
def test_a_device_gives_its_raw_channels_and_says_so(array, present, raw, said):
    with pytest.warns(UserWarning, match=said):
        picked, positions = pick_microphones(array, present)
    assert picked == raw and torch.equal(positions, read_geometry(array))


def test_channels_that_contradict_the_device_are_questioned():
    with pytest.warns(UserWarning, match="respeaker-xvf3800"):
        assert pick_microphones("respeaker", 6, [2, 3, 4, 5])[0] == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("array", "present", "channels", "microphones"),
    [
        ("circle:6:0.046", 6, [0, 1, 2, 4, 5], [0, 1, 2, 4, 5]),
        ("xvf3800", 6, [5, 2, 3], [3, 0, 1]),
        ("circle:3:0.05", 3, [2, 0, 1], [0, 1, 2]),
        ("circle:3:0.05", 8, [7, 5, 6], [0, 1, 2]),
    ],
)
def test_the_geometry_follows_the_channels(array, present, channels, microphones):
    picked, positions = pick_microphones(array, present, channels)
    assert picked == channels
    assert torch.allclose(positions.float(), preset(array)[microphones], atol=1e-7)


@pytest.mark.parametrize(
    ("array", "present", "channels", "said"),
    [
        ("ami", 10, None, r"has 10 channels but the array has 8. Pick them with channels=\[0,"),
        ("ami", 4, None, "has 4 channels but the array has 8. Check"),
        ("ami", 10, [0, 1, 2], "picks 3 of the 10.*geometry of just those"),
        (6, 6, [0, 1, 2, 4, 5], "picks 5 of the 6.*Fit the dictionary"),
    ],
)
def test_channels_that_cannot_be_placed_are_refused(array, present, channels, said):
    with pytest.raises(ValueError, match=said):
        pick_microphones(array, present, channels)

from pathlib import Path

import pytest
import torch

from torch_rtf import Meeting, MeetingSeparator, SpatialDictionary, io, storage
from torch_rtf.metrics import si_sdr

safetensors = pytest.importorskip("safetensors")

STORED = Path(__file__).parents[1] / "stored" / "version1"


def version_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return file.metadata()["format_version"]


@pytest.mark.parametrize("predictors", [6, 12, 32])
def test_version_1_goes_on_with_what_it_had_learned_and_is_saved_as_version_2(tmp_path, predictors):
    waveform, rate = io.read_audio(STORED / "meeting.flac")
    dictionary = SpatialDictionary.from_geometry("circle:3:0.1", rate, azimuths=12)
    separator = MeetingSeparator(dictionary, mode="online", separation={"predictors": predictors})
    old = storage.load(STORED / "stream.safetensors", "meeting state")[0]
    separator.save_state(old, tmp_path / "state")
    dictionary.save(tmp_path / "dictionary")
    assert [version_of(tmp_path / name) for name in ("state", "dictionary")] == ["2", "1"]
    state = separator.load_state(tmp_path / "state")
    assert torch.equal(state["separation.classes.power"][1], old["power_1"])

    part, state = separator.step(waveform[:, 2 * rate :], state)
    tracks = Meeting.joined([part, separator.flush(state)]).tracks
    # The first talker goes on speaking across the join, at the microphone's level.
    track, heard = tracks[0, : rate // 2], waveform[0, -tracks.shape[-1] :][: rate // 2]
    assert si_sdr(track, reference=heard) > 5 and 0.6 < track.std() / heard.std() < 1.2


def test_state_with_other_channels_or_no_dictionary_is_refused():
    blind = MeetingSeparator(sample_rate=4000, mode="online")
    state = blind.step(torch.randn(3, 900))[1]
    with pytest.raises(ValueError, match="another array"):
        blind.step(torch.randn(4, 900), state)
    with pytest.raises(ValueError, match="same dictionary"):
        blind.load_state(STORED / "stream.safetensors")
    assert blind.flush(None).tracks.shape == (0, 0)

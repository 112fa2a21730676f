import pytest
import torch

pytest.importorskip("pyroomacoustics")
pytest.importorskip("pyannote.metrics")

from tests.pipelines.meeting_scene import AZIMUTHS, RATE, meeting
from tests.signals import error
from torch_rtf import MeetingSeparator, SpatialDictionary
from torch_rtf.acoustics.resampling import resample
from torch_rtf.experiments.meeting_scores import matched_tracks, score_diarization
from torch_rtf.metrics import si_sdr

MODES = pytest.mark.parametrize("mode", ["offline", "online"])


def separator(mode, array="libricss", density="cacg", **options):
    return MeetingSeparator(
        SpatialDictionary.from_geometry(array, RATE, density=density), mode=mode, **options
    )


def der(reference, found):
    score = score_diarization(reference, found.segments, 60)
    return score.error / score.speech


@pytest.mark.parametrize(
    ("mode", "chain", "least"),
    [("offline", "default", 8), ("online", "default", 5), ("offline", "paper", 2)],
)
def test_three_talkers_are_found_and_separated(device, mode, chain, least):
    heard, reference, _ = meeting()
    found = separator(mode, chain=chain)(heard.mixture.to(device))
    names = score_diarization(reference, found.segments, 60).names
    assert len(found.speakers) == 3 and der(reference, found) < 0.05
    azimuths = {each.name: each.azimuth for each in found.speakers}
    assert all(abs(azimuths[names[name]] - azimuth) < 5 for name, azimuth in AZIMUTHS.items())
    tracks = matched_tracks(found.tracks.cpu(), list(azimuths), list(AZIMUTHS), names)
    assert si_sdr(tracks, reference=heard.early[:3]).mean() > least


@MODES
@pytest.mark.parametrize("trouble", ["sway", "dead microphone", "line", "8 kHz"])
@pytest.mark.filterwarnings("ignore:A line array")
def test_still_three_speakers(mode, trouble):
    array = "line:5:0.2" if trouble == "line" else "libricss"
    rate = 8000 if trouble == "8 kHz" else RATE
    heard, reference, _ = meeting(array, 0.1 * (trouble == "sway"))
    mixture = resample(heard.mixture, RATE, rate) * 2.0**31
    mixture[0] *= trouble != "dead microphone"
    found = separator(mode, array, sample_rate=rate)(mixture)
    assert len(found.speakers) == 3 and der(reference, found) < 0.15
    assert (found.tracks.std(1) > 0.05 * mixture[1].std()).all()


@MODES
def test_silence_or_noise_alone_gives_no_speaker(mode):
    noise = meeting()[2][:, : 6 * RATE]
    for waveform in noise, 0 * noise, noise[:, :10]:
        found = separator(mode)(waveform)
        assert found.segments == found.speakers == [] and found.tracks.shape == (
            0,
            waveform.shape[-1],
        )


def test_online_is_causal_and_resumes_from_any_chunking(tmp_path):
    mixture, layer = meeting()[0].mixture[:, : 7 * RATE], separator("online")
    whole, state, parts, done = layer(mixture), None, [], 0
    assert layer.latency <= 0.25
    for index, chunk in enumerate(mixture.split([1, 0, 255, 3000, 50_000, 744, 58_000], -1)):
        part, state = layer.step(chunk, state)
        parts.append(part)
        done += chunk.shape[-1] - part.tracks.shape[-1]
        assert done <= layer.latency * RATE
        if index == 4:
            layer.save_state(state, tmp_path / "state")
            layer = separator("online")
            state = layer.load_state(tmp_path / "state")
    parts.append(layer.flush(state))
    tracks = torch.cat(
        [
            torch.nn.functional.pad(p.tracks, (0, 0, 0, len(whole.tracks) - len(p.tracks)))
            for p in parts[3:]
        ],
        -1,
    )
    assert error(tracks, whole.tracks) < 1e-5
    assert sorted(segment for part in parts for segment in part.segments) == whole.segments


def test_given_seats_and_given_segments():
    heard, reference, _ = meeting()
    found = separator("online", seats=[280, 200, 30, 125])(heard.mixture)
    assert der(reference, found) < 0.05 and len(found.speakers) == 4 and not found.tracks[1].any()
    found = separator("offline")(heard.mixture, segments=reference)
    assert found.segments == sorted(reference)
    for (name, azimuth, _), track in zip(found.speakers, found.tracks, strict=True):
        assert (
            abs(azimuth - AZIMUTHS[name]) < 5
            and si_sdr(track, reference=heard.early[list(AZIMUTHS).index(name)]) > 6
        )


@MODES
def test_each_real_one_source_clip(data, mode):
    from torch_rtf.io.reading import read_audio
    from torch_rtf.io.tables import read_table

    layer = separator(mode, read_table(data / "respeaker" / "mics.csv").positions)
    found = [
        layer(read_audio(path)[0]).speakers for path in data.glob("respeaker/a180e20_[0-9]*.flac")
    ]
    assert len(found) == 4 and all(
        len(each) == 1 and abs(each[0].azimuth - 180) < 15 for each in found
    )


@MODES
def test_bad_input(mode):
    for waveform, message in (
        (torch.ones(4, 999), "4 channels"),
        (torch.full((7, 999), torch.nan), "NaN"),
    ):
        with pytest.raises(ValueError, match=message):
            separator(mode)(waveform)

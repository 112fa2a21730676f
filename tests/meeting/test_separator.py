import re
from functools import cache

import pytest
import torch

pytest.importorskip("pyroomacoustics")
pytest.importorskip("pyannote.metrics")

from tests.meeting.scene import AZIMUTHS, RATE, meeting
from tests.signals import error
from torch_rtf import STFT, MeetingSeparator, SpatialDictionary
from torch_rtf.acoustics.position_tables import read_table
from torch_rtf.acoustics.resampling import resample
from torch_rtf.io.reading import read_audio
from torch_rtf.metrics import diarization_errors, si_sdr, stoi

MODES = pytest.mark.parametrize("mode", ["offline", "online"])


def separator(mode, array="libricss", density="cacg", **options):
    dictionary = (
        None if array is None else SpatialDictionary.from_geometry(array, RATE, density=density)
    )
    return MeetingSeparator(
        dictionary, mode=mode, **{"sample_rate": RATE, "voices": None} | options
    )


def der(reference, found):
    score = diarization_errors(found.segments, reference=reference, seconds=60)
    return score.error / score.speech


def quality(found):
    """The mean SI-SDR of the three talkers' tracks."""
    heard, reference, _ = meeting()
    names = diarization_errors(found.segments, reference=reference, seconds=60).names
    rows = [[each.name for each in found.speakers].index(names[name]) for name in AZIMUTHS]
    return si_sdr(found.tracks.cpu()[rows], reference=heard.early[:3]).mean()


@cache
def without_geometry(mode):
    return separator(mode, None)(meeting()[0].mixture)


@pytest.mark.parametrize(
    ("mode", "chain", "least"),
    [
        ("offline", "default", 8),
        ("online", "default", 5),
        ("offline", "paper", 2),
        ("online", "paper", 2),
    ],
)
def test_three_talkers_are_found_and_separated(device, mode, chain, least):
    heard, reference, _ = meeting()
    found = separator(mode, chain=chain)(heard.mixture.to(device))
    names = diarization_errors(found.segments, reference=reference, seconds=60).names
    assert len(found.speakers) == 3 and der(reference, found) < 0.05
    azimuths = {each.name: each.azimuth for each in found.speakers}
    assert all(abs(azimuths[names[name]] - azimuth) < 5 for name, azimuth in AZIMUTHS.items())
    assert quality(found) > least


@pytest.mark.parametrize(
    ("mode", "trouble"),
    [(mode, trouble) for mode in ("offline", "online") for trouble in ("dying", "hissing")]
    + [("offline", "duplicate")],
)
def test_a_bad_microphone_is_named_and_costs_little(mode, trouble):
    heard, reference, _ = meeting()
    mixture, start = heard.mixture * 2.0**31, 7 * RATE * (trouble in ("dying", "hissing"))
    hiss = 3 * mixture.std() * torch.randn(mixture.shape[-1])
    mixture[3, start:] = {"duplicate": mixture[2], "hissing": hiss}.get(trouble, 0 * hiss)[start:]
    with pytest.warns(UserWarning, match="Channel 3"):
        found = separator(mode, None)(mixture)
    assert len(found.speakers) == 3 and der(reference, found) < 0.1
    assert quality(found) > quality(without_geometry(mode)) - 1.5


@MODES
def test_no_geometry_is_needed(mode):
    segments, tracks, speakers = found = without_geometry(mode)
    assert len(speakers) == 3 and der(meeting()[1], found) < 0.06 and segments == sorted(segments)
    assert tracks.shape == (3, meeting()[0].mixture.shape[-1])
    assert quality(found) > {"offline": 8, "online": 5}[mode]
    assert found.told_by == "place" and not found.directions and speakers[0][1:] == (None, None)


@MODES
def test_a_dead_first_microphone_is_not_the_reference(mode):
    mixture = resample(meeting()[0].mixture, RATE, 8000)
    mixture[0, 2 * 8000 :] = 0
    with pytest.warns(UserWarning, match="Channel 0"):
        found = separator(mode, sample_rate=8000)(mixture)
    assert len(found.speakers) == 3 and (found.tracks.std(1) > 0.2 * mixture[1].std()).all()


@pytest.mark.parametrize(("name", "least"), [("clean-3", 0.97), ("noisy-2", 0.85)])
def test_real_talkers_who_all_talk_at_once(data, name, least):
    mixture, dry = (read_audio(data / f"aira/{name}source_{k}.flac")[0] for k in ("mix", "dry"))
    array = data / "aira/mics_clean.csv" if name == "clean-3" else None
    found = separator("offline", array)(mixture)
    scores = torch.stack([stoi(found.tracks, reference=own[None], sample_rate=RATE) for own in dry])
    assert len(found.speakers) == len(dry) and scores.amax(1).mean() > least
    for track, azimuth in zip(scores.argmax(1).tolist(), (30, 270, 150), strict=False):
        assert not array or abs(found.speakers[track].azimuth - azimuth) < 20


@MODES
def test_silence_or_noise_alone_gives_no_speaker(mode):
    noise = meeting()[2][:, : 6 * RATE]
    steps = torch.arange(noise.shape[-1])
    clatter = noise * (1 + 30 * torch.exp(-(steps % 3001) / 200))
    switched_on = noise * (0.01 + (steps > 2 * RATE))
    for waveform in noise, clatter, switched_on, 0 * noise, noise[:, :10]:
        found = separator(mode)(waveform)
        assert found.segments == found.speakers == []
        assert found.tracks.shape == (0, waveform.shape[-1])


@MODES
def test_real_dishes_do_not_become_a_speaker(data, mode):
    dishes = read_audio(data / "noise" / "dishes.flac")[0][0, : 50 * RATE]
    # From one side, a sample earlier at each microphone of a line.
    waveform = torch.stack([dishes.roll(-n) for n in range(4)]) + 1e-4 * torch.randn(4, len(dishes))
    with pytest.warns(UserWarning, match="front from back"):
        assert separator(mode, "line:4:0.1")(waveform).speakers == []


@MODES
@pytest.mark.parametrize("options", [{"n_fft": 256}, {"azimuths": 15}, {"elevations": [0, 20, 40]}])
def test_a_coarse_or_layered_dictionary_finds_the_same_talkers(mode, options):
    heard, reference, _ = meeting()
    dictionary = SpatialDictionary.from_geometry("libricss", RATE, **options)
    found = MeetingSeparator(dictionary, mode=mode)(heard.mixture)
    assert len(found.speakers) == 3 and der(reference, found) < 0.05


@pytest.mark.parametrize("chain", ["default", "paper"])
def test_online_state_stays_bounded_and_says_who_is_speaking(chain):
    heard, reference, _ = meeting("respeaker")
    layer, state, sizes = separator("online", "respeaker", chain=chain), None, []
    start, end, name = max(reference, key=lambda each: each.end - each.start)
    before, after = heard.mixture.tensor_split([int((start + end) / 2 * RATE)], -1)
    for _ in range(2):
        _, state = layer.step(before, state)
        assert any(abs(each.azimuth - AZIMUTHS[name]) < 5 for each in layer.speaking(state))
        _, state = layer.step(after, state)
        sizes.append(sum(v.nbytes for k, v in state.items() if not re.search("waiting|beams", k)))
        assert all(each.shape[-1] < 6 * RATE for key, each in state.items() if "waiting" in key)
    assert sizes[1] < 1.05 * sizes[0]


@pytest.mark.parametrize("array", ["libricss", None])
def test_online_is_causal_and_resumes_from_any_chunking(tmp_path, array):
    mixture, layer = meeting()[0].mixture[:, : 7 * RATE], separator("online", array)
    whole, state, parts, done = layer(mixture), None, [], 0
    assert layer.latency <= 0.25
    for index, chunk in enumerate(mixture.split([1, 0, 255, 3000, 50_000, 744, 58_000], -1)):
        part, state = layer.step(chunk, state)
        parts.append(part)
        kept = {name: each.clone() for name, each in state.items()}
        layer.flush(state)
        torch.testing.assert_close(state, kept, rtol=0, atol=0, equal_nan=True)
        done += chunk.shape[-1] - part.tracks.shape[-1]
        assert done <= layer.latency * RATE
        if index == 4:
            layer.save_state(state, tmp_path / "state")
            layer = separator("online", array)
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


def test_an_online_step_leaves_no_inference_tensor_for_training_to_meet():
    part, _ = separator("online").step(meeting()[0].mixture[:, : 3 * RATE])
    waveform = (part.tracks * torch.ones(1, requires_grad=True))[:1]
    for stft in STFT(1024), STFT(2048):
        loss = stft.inverse(stft(waveform), waveform.shape[-1]).square().sum()
        assert torch.allclose(torch.autograd.grad(loss, waveform)[0], 2 * waveform, atol=1e-5)


@MODES
def test_the_plain_torch_definitions_give_the_same_meeting(mode, monkeypatch):
    mixture = meeting("respeaker")[0].mixture[:, : 4 * RATE]
    tuned = separator(mode, "respeaker")(mixture)
    monkeypatch.setenv("TORCH_RTF_BACKEND", "torch")
    plain = separator(mode, "respeaker")(mixture)
    assert plain.segments == tuned.segments and error(plain.tracks, tuned.tracks) < 0.02


@pytest.mark.parametrize("density", ["cacg", "watson"])
@pytest.mark.parametrize("other", ["circle:4:0.032", "respeaker-xvf3800", "circle:4:0.034"])
def test_state_from_another_array_of_the_same_size_is_refused(tmp_path, density, other):
    own = "circle:4:0.032" if other == "circle:4:0.034" else "respeaker"
    first, chunk = separator("online", own, density), torch.randn(4, 300)
    first.save_state(state := first.step(chunk)[1], tmp_path / "state")
    second = separator("online", other, density)
    for resume in lambda: second.step(chunk, state), lambda: second.load_state(tmp_path / "state"):
        with pytest.raises(ValueError, match="another array"):
            resume()
    same = separator("online", own, density).half()
    assert same.step(chunk, same.load_state(tmp_path / "state"))[1]["clock"][0] == 600


@MODES
def test_an_assigned_dictionary_is_followed(mode):
    mixture = meeting("respeaker")[0].mixture[:, : 3 * RATE]
    layer, expected = separator(mode, "ami", seats=[30]), separator(mode, "respeaker", seats=[30])
    layer(torch.randn(8, 4000))
    layer.dictionary = expected.dictionary
    assert torch.equal(layer(mixture).tracks, expected(mixture).tracks)
    with pytest.raises(TypeError, match="SpatialDictionary"):
        layer.dictionary = "ami"


def test_given_segments_past_the_end():
    mixture, layer = (
        meeting("respeaker")[0].mixture[:, : 2 * RATE],
        separator("offline", "respeaker"),
    )
    with pytest.warns(UserWarning, match="1 of 2 segments start after"):
        found = layer(mixture, segments=[(0.5, 2.3, "a"), (2.05, 2.2, "b")])
    assert found.segments == [(0.5, 2, "a")] and len(found.speakers) == 1
    with pytest.raises(ValueError, match="in seconds"):
        layer(mixture, segments=[(500, 1300, "a"), (1400, 1900, "b")])
    assert layer(mixture, segments=[]).tracks.shape == (0, 2 * RATE)

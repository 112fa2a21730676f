import pytest
import torch

pytest.importorskip("pyroomacoustics")

from tests.enhancement.scene import RATE, noisy, stoi, talker
from tests.signals import error
from torch_rtf import Enhancer, FrontEnd, MaskBeamformer
from torch_rtf.experiments.corpus import BUNDLED, read_mono

MODES = pytest.mark.parametrize("mode", ["offline", "online"])


def test_reverberation_goes_unless_it_is_asked_for():
    gains = []
    for heard, early in (talker(seat, 6) for seat in range(2)):
        dry, wet = (
            Enhancer(RATE, reference_channel=0, dereverberate=d)(heard) for d in (True, False)
        )
        gains.append(stoi(dry, early[0]) - stoi(heard[0], early[0]))
        assert stoi(wet, heard[0]) > 98
    assert min(gains) > -0.5 and sum(gains) / 2 > 1


@MODES
@pytest.mark.parametrize("seconds", [1.2, 5])
def test_dry_clean_speech_is_left_alone(mode, seconds):
    dry = read_mono(BUNDLED / "john-00.ogg", RATE)[: int(seconds * RATE)]
    waveform = torch.stack([dry.roll(each) for each in (0, 2, 3, 1)])
    output = Enhancer(RATE, mode=mode, reference_channel=0)(
        waveform + 1e-4 * torch.randn_like(waveform)
    )
    assert stoi(output, dry) > 99


def test_a_dialogue_loses_no_one():
    (first, one), (second, other) = talker(0, 10, (0, 4), (6, 10)), talker(1, 10, (4, 6))
    mixture, early = noisy(first + 0.7 * second, 5), one[0] + 0.7 * other[0]
    output = Enhancer(RATE, reference_channel=0)(mixture)
    for turn in (0, 4), (4, 6), (6, 10):
        assert stoi(output, early, *turn) > stoi(mixture[0], early, *turn) + 3


@pytest.mark.parametrize("seconds", [30, 4])
def test_a_target_is_kept_alone_even_in_sections_without_its_interval(seconds):
    (first, one), (second, other) = talker(0, 12), talker(1, 12, (2.5, 12))
    mixture = noisy(first + 1.5 * second, 25)
    layer = Enhancer(RATE, reference_channel=0, config={"section_seconds": seconds})
    output = layer(mixture, target=(0, 2.5))
    assert stoi(output, one[0], 8) > max(
        stoi(mixture[0], one[0], 8) + 15, stoi(output, other[0], 8) + 30
    )


def spoiled(mixture, fault):
    broken, time = mixture.clone(), torch.arange(mixture.shape[-1]) / RATE
    faults = {
        "starts late": mixture[0] * (time > 3),
        "dies": mixture[0] * (time < 5),
        "hisses": 3 * mixture.std() * torch.randn_like(time),
        "crackles": mixture[0] + (torch.rand_like(time) < 0.003) * torch.randn_like(time),
        "is a loopback": 0.1
        * torch.cat([read_mono(BUNDLED / f"ljspeech-0{n}.ogg", RATE) for n in range(4)])[
            : len(time)
        ],
    }
    broken[0] = faults[fault]
    return broken


@pytest.mark.parametrize(
    ("mode", "fault"),
    [
        *(
            ("offline", each)
            for each in ("starts late", "dies", "hisses", "crackles", "is a loopback")
        ),
        ("online", "dies"),
        ("online", "is a loopback"),
    ],
)
def test_a_broken_microphone_is_named_and_costs_nothing(mode, fault):
    heard, early = talker(0, 8)
    mixture, layer = noisy(heard), Enhancer(RATE, mode=mode)
    with pytest.warns(UserWarning, match="(?i)channel 0"):
        output = layer(spoiled(mixture, fault))
    without = layer(mixture[1:])
    best = [max(stoi(each, image, 4.5) for image in early) for each in (output, without)]
    # A channel that comes or goes cuts these 8 s into two short sections, which costs a little.
    assert best[0] > best[1] - 3
    assert output[6 * RATE :].std() > 0.7 * without[6 * RATE :].std()


@MODES
@pytest.mark.parametrize("oddity", ["mute", "offset", "lead-in"])
def test_a_mute_an_offset_or_a_faint_lead_in_is_as_good_as_none(mode, oddity):
    heard, early = talker(0, 8)
    plain, layer = noisy(heard), Enhancer(RATE, mode=mode, reference_channel=0)
    plain[:, : 3 * RATE] *= oddity == "offset"
    odd = plain + 2 * (oddity == "offset")
    if oddity != "offset":
        step = 2.0**-15 if oddity == "mute" else 1e-20
        odd[:, : 3 * RATE] = step * torch.randint(-1, 2, (6, 3 * RATE))
    assert stoi(layer(odd), early[0], 5) > stoi(layer(plain), early[0], 5) - 1.5


def test_online_gains_is_causal_and_takes_any_chunks():
    heard, early = talker(0, 6)
    mixture, layer = noisy(heard)[:, :-77], Enhancer(RATE, mode="online")
    whole, state, parts, owed = layer(mixture), None, [], 0
    assert stoi(whole, early[0, :-77], 3) > stoi(mixture[0], early[0, :-77], 3) + 12
    for chunk in mixture.tensor_split([1, 1, 256, 700, 40_001, 40_002, 70_000], -1):
        layer.step(torch.ones(6, 600), state)
        samples, state = layer.step(chunk, state)
        parts.append(samples)
        assert (owed := owed + chunk.shape[-1] - len(samples)) <= layer.latency * RATE
    assert torch.equal(torch.cat([*parts, layer.flush(state)]), whole)


@pytest.mark.parametrize("rate", [8_000, 16_000, 22_050, 44_100, 48_000])
@pytest.mark.parametrize("samples", [1, 700, 3001])
def test_a_stream_starts_as_its_reference_within_64_ms(rate, samples):
    layer, waveform = Enhancer(rate, mode="online"), torch.randn(1, samples).expand(3, -1)
    output = layer(waveform + 0.01 * torch.randn(3, samples))
    assert layer.latency <= 0.064 and output.shape == (samples,)
    assert samples == 1 or error(output, waveform[0]) < 0.15


def test_a_trained_front_end_takes_the_mixtures_place():
    model, mixture = FrontEnd(MaskBeamformer()), noisy(talker(0, 2)[0])
    torch.nn.init.normal_(model.network.last.weight, std=0.1)
    output = Enhancer(RATE, model=model, dereverberate=False, reference_channel=2)(mixture)
    assert error(output, model(mixture.roll(-2, 0))) < 0.02


@pytest.mark.parametrize("snr_db", [0, 8, 60])
def test_two_microphones_never_cut_a_talker_in_half(snr_db):
    for heard, early in (talker(seat, 4) for seat in range(2)):
        mixture = noisy(heard, snr_db)[:2]
        output = Enhancer(RATE, reference_channel=0)(mixture)
        assert stoi(output, early[0]) > stoi(mixture[0], early[0]) - 0.5

import math
from itertools import pairwise

import pytest
import torch

from tests.recordings.scenes import RATE, broken, room
from torch_rtf.recordings import survey
from torch_rtf.recordings.recording import InMemory
from torch_rtf.recordings.sections import plan_sections, process_sections, read_section


def planned(waveform, **options):
    return plan_sections(InMemory(waveform[None]), RATE, **options)


def processed(waveform, process=lambda part, section: part[section.reference_row], **options):
    plan = planned(waveform, **options)
    return torch.cat(list(process_sections(InMemory(waveform[None]), plan, process)), -1)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("zeros", "is dead"),
        ("faint", "is dead"),
        ("hiss", "only hisses"),
        ("crackle", "crackles"),
        ("copy", "is a copy"),
        ("loopback", "does not hear"),
    ],
)
def test_no_section_or_context_holds_a_fault(kind, words):
    plan = planned(broken(room(4, 20), kind, 1, 6.1, 12), preferred=None if kind == "copy" else 1)
    (notice,) = plan.notices
    assert notice.startswith(f"Channel 1 {words}")
    assert [each.channels for each in plan.sections] == [(0, 1, 2, 3), (0, 2, 3), (0, 1, 2, 3)]
    assert plan.sections[0].last <= 6.1 * RATE
    assert plan.sections[2].first >= 12 * RATE
    assert {each.reference for each in plan.sections} == {plan.reference} != {1}


@pytest.mark.parametrize("kind", ["zeros", "hiss", "crackle", "copy", "loopback"])
def test_a_short_clip_loses_its_faulty_channel(kind):
    plan = planned(broken(room(), kind, 5)[:, RATE : RATE + 19_200])
    assert [each.channels for each in plan.sections] == [(0, 1, 2, 3, 4)]
    assert plan.notices[0].endswith("throughout.")


def test_the_reference_is_the_best_the_preferred_or_the_forced():
    waveform = room(4)
    waveform[[0, 1, 3]] += 0.004 * torch.randn(3, 10 * RATE)
    assert planned(waveform).reference == 2
    assert planned(waveform, preferred=1).reference == 1
    plan = planned(broken(waveform, "zeros", 1, 5), reference=1)
    assert [each.reference for each in plan.sections] == [1, 2]


def test_channels_that_take_turns_leave_no_hole():
    waveform = broken(broken(room(2, 20), "zeros", 0, 0, 5), "zeros", 1, 13)
    output = processed(waveform)
    assert (output.view(20, RATE).std(-1) > 0.5 * room(2, 20)[0].view(20, RATE).std(-1)).all()


def test_sections_are_even_and_join_to_the_input():
    waveform = room(3, 20)
    plan = planned(waveform, seconds=6, context=1)
    assert [round((each.stop - each.start) / RATE, 2) for each in plan.sections] == [6.67] * 3
    assert all(a.stop == b.start == b.first + RATE for a, b in pairwise(plan.sections))
    for context in (0, 1):
        output = processed(waveform, lambda part, _: part, seconds=6, context=context)
        torch.testing.assert_close(output, waveform, atol=3e-4, rtol=0)


def test_joins_are_cross_faded():
    output = processed(room(3), lambda part, section: 0 * part[0] + bool(section.start), seconds=5)
    assert output[0] == 0 < output[-1]
    assert output.diff().abs().max() < output[-1] / 4000


@pytest.mark.parametrize("gain", [1e-20, 1, 2.0**31])
@pytest.mark.parametrize("mute", ["dither", "faint"])
def test_process_gets_a_sane_level_no_offset_and_exact_mutes(gain, mute):
    waveform, muted = room(3).double(), 4 * RATE
    if mute == "dither":
        waveform += 0.4
        waveform[:, :muted] = torch.randint(-1, 2, (3, muted)) / 32768
    else:
        waveform[:, :muted] *= 1e-20
    waveform = (waveform * gain).float()
    plan = planned(waveform)
    part = read_section(InMemory(waveform[None]), plan, *plan.sections)
    assert not part[:, :muted].any()
    assert 0.05 < part[:, muted:].std() < 2
    torch.testing.assert_close(
        part[:, muted:] * (plan.scale / gain), room(3)[:, muted:], atol=3e-4, rtol=0
    )


def test_gradients_pass_through_the_joins():
    waveform = room(2, 5).double().requires_grad_()
    direction, weights = 1e-7 * torch.randn_like(waveform), torch.randn(5 * RATE)

    def loss(samples):
        return (processed(samples, lambda part, _: part.prod(0), seconds=2) * weights).sum()

    change = (torch.autograd.grad(loss(waveform), waveform)[0] * direction).sum()
    expected = (loss(waveform + direction) - loss(waveform - direction)) / 2
    torch.testing.assert_close(change, expected, rtol=1e-5, atol=0)


def test_the_size_of_the_reads_changes_nothing(monkeypatch):
    waveform = broken(broken(room(4, 20), "hiss", 1, 3, 9), "zeros", 2, 12)
    whole = planned(waveform)
    monkeypatch.setattr(survey, "_SAMPLES_PER_READ", 100_000)
    assert planned(waveform).outages == whole.outages != []


@pytest.mark.parametrize("samples", [1, 255, 256, 5000])
def test_tiny_and_silent_recordings(samples):
    for waveform in (room(2)[:, RATE : RATE + samples], torch.zeros(2, samples)):
        expected = waveform - waveform.mean(-1, keepdim=True)
        torch.testing.assert_close(processed(waveform, lambda part, _: part), expected)


def test_only_an_item_with_nan_has_no_level():
    items = torch.stack([room(2, 2), room(2, 2)])
    items[1, 0, -1] = math.nan
    assert plan_sections(InMemory(items), RATE).level > 0
    assert math.isnan(plan_sections(InMemory(items), RATE, item=1).level)

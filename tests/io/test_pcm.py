import io
import os
import threading

import numpy as np
import pytest
import torch

from torch_rtf.io import LivePipe, read_pcm

pytestmark = pytest.mark.filterwarnings("error")

WORDS = np.random.default_rng(0).normal(0, 0.02 * 2**23, (20_000, 3)).astype("<i4")
WORDS[:17_000] = 0
CONTENTS = {
    "s16le": (WORDS >> 8).astype("<i2").tobytes(),
    "s24le": WORDS.view("u1").reshape(-1, 4)[:, :3].tobytes(),
    "S24_LE": (WORDS & 0xFFFFFF).tobytes(),
    "S32_LE": (WORDS << 8).tobytes(),
    "f32le": (WORDS / 2**23).astype("<f4").tobytes(),
}


def read(content, sample_format="s16le"):
    return torch.cat(list(read_pcm(io.BytesIO(content), 3, sample_format=sample_format)), -1)


@pytest.mark.parametrize("name", CONTENTS)
def test_each_format(name):
    expected = (WORDS >> 8) / 2**15 if name == "s16le" else WORDS / 2**23
    assert np.array_equal(read(CONTENTS[name], name).T, expected)


@pytest.mark.parametrize(
    ("sent", "stated"),
    [
        *((sent, "s16le") for sent in ("s24le", "S24_LE", "S32_LE", "f32le")),
        *(("s16le", stated) for stated in ("s24le", "s32le", "f32le")),
        ("f32le", "s32le"),
        ("S32_LE", "f32le"),
    ],
)
def test_the_wrong_format_is_named(sent, stated):
    meant = {"S32_LE": "s32le", "S24_LE": "s24_32le"}.get(sent, sent)
    with pytest.raises(
        (ValueError, UserWarning), match=f"like {stated}. Try sample_format={meant}"
    ):
        read(CONTENTS[sent], stated)


def test_16_bits_in_32_are_doubted_and_loud_noise_is_not():
    with pytest.warns(UserWarning, match="sample_format=s32le"):
        read((WORDS >> 8 << 16).tobytes())
    assert read(np.random.default_rng(0).bytes(60_000)).shape == (3, 10_000)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "no audio"), (b"RIFF" + bytes(200), "file header"), (bytes(601), "inside a frame")],
)
def test_what_is_not_whole_frames(content, message):
    with pytest.raises((ValueError, UserWarning), match=message):
        read(content)


def test_a_pipe_is_drained_to_disk_while_nothing_consumes_it(tmp_path):
    content, backlog = np.random.default_rng(0).bytes(6_000_000), tmp_path / "backlog.pcm"
    out, into = os.pipe()

    def record():
        with os.fdopen(into, "wb") as stream:
            stream.write(content)

    with os.fdopen(out, "rb") as stream, LivePipe(stream, backlog=backlog) as pipe:
        (recorder := threading.Thread(target=record, daemon=True)).start()
        recorder.join(60)
        saved = backlog.read_bytes()
        assert not recorder.is_alive() and len(saved) > 3_000_000 and content.startswith(saved)
        assert b"".join(pipe.pieces(6, 10_000)) == content and not backlog.read_bytes()
    assert not backlog.exists()

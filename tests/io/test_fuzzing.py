"""Damaged files give a result or one line that names them, and never another exception."""

import random

import numpy as np
import pytest
import soundfile
import torch

from tests.acoustics.test_position_tables import SAME as TABLES
from tests.io.test_rttm import SAME as RTTMS
from torch_rtf import SpatialDictionary
from torch_rtf.acoustics.position_tables import read_table
from torch_rtf.io.reading import read_audio
from torch_rtf.io.responses import read_responses
from torch_rtf.io.rttm import read_rttm

RIRS = np.random.default_rng(0).uniform(-1, 1, (4, 2, 20))
TYPED = [each.encode() for each in '0.,;-e"\n\t #[]{}:xy\0²<']
BYTES = [b"\0", b"\1", b"\x7f", b"\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0"]


def results(path, read, pieces, count, within=None):
    """What ``read`` gives for those changes to the file which it accepts."""
    generator, original, refused = random.Random(path.name), path.read_bytes(), 0
    for _ in range(count):
        content = bytearray(original)
        for _ in range(generator.randint(1, 4)):
            at, piece = generator.randrange(within or len(content)), generator.choice(pieces)
            content[at : at + (generator.randint(0, 3) if pieces is TYPED else len(piece))] = piece
        path.write_bytes(content)
        try:
            yield read(path)
        except (ValueError, TypeError) as error:
            assert path.name in str(error) and "\n" not in str(error)
            refused += 1
    assert refused


@pytest.mark.parametrize("name", TABLES)
def test_tables(tmp_path, name):
    (tmp_path / name).write_text(TABLES[name], "utf-8")
    for positions, _ in results(tmp_path / name, read_table, TYPED, 120):
        assert positions.shape[1] == 3 and positions.isfinite().all()


@pytest.mark.parametrize("name", RTTMS)
def test_rttm(tmp_path, name):
    (tmp_path / name).write_text(RTTMS[name], "utf-8")
    for segments in results(tmp_path / name, lambda path: read_rttm(path, "talk"), TYPED, 120):
        assert all(0 <= start <= end < np.inf and speaker for start, end, speaker in segments)


@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "RF64", "FLAC", "AIFF"])
def test_audio_headers(tmp_path, kind):
    soundfile.write(path := tmp_path / f"a.{kind}", RIRS.reshape(-1, 2), 8000, format=kind)
    for waveform, rate in results(path, read_audio, BYTES, 200, within=100):
        assert waveform.isfinite().all() and waveform.numel() < 10_000 and rate >= 1000


def save_sofa(path):
    with pytest.importorskip("netCDF4").Dataset(path, "w", format="NETCDF3_CLASSIC") as sofa:
        for name, size in {"M": 4, "R": 2, "N": 20, "I": 1, "C": 3}.items():
            sofa.createDimension(name, size)
        sofa.createVariable("Data.IR", "f8", tuple("MRN"))[:] = RIRS
        sofa.createVariable("Data.Delay", "f8", tuple("IR"))[:] = [[0, 2]]
        sofa.createVariable("Data.SamplingRate", "f8", tuple("I"))[:] = 8000
        sofa.createVariable("SourcePosition", "f8", tuple("MC"))[:] = RIRS[:, 0, :3]
        sofa["SourcePosition"].Type = "spherical"


@pytest.mark.parametrize("name", ["a.npz", "a.sofa"])
def test_responses(tmp_path, name):
    if name == "a.npz":
        np.savez(tmp_path / name, rir=RIRS, fs=8000, positions=RIRS[:, 0, :3])
    else:
        save_sofa(tmp_path / name)
    for found in results(tmp_path / name, read_responses, BYTES, 200):
        assert found.signals.ndim == 3 and found.signals.dtype == torch.float32


@pytest.mark.parametrize(
    "extra",
    [
        {"fs": "high"},
        {"fs": [8000, 8000]},
        {"fs": 0.5},
        {"fs": 8000, "positions": np.full((4, 3), "a")},
        {"fs": 8000, "rir": RIRS[:, :0]},
    ],
)
def test_an_npz_with_the_wrong_contents(tmp_path, extra):
    np.savez(tmp_path / "a.npz", **{"rir": RIRS} | extra)
    with pytest.raises(ValueError, match=r"a\.npz"):
        read_responses(tmp_path / "a.npz")


def test_stored_models(tmp_path):
    made = SpatialDictionary.from_geometry("circle:3:0.1", 8000, n_fft=16, azimuths=2)
    made.save(path := tmp_path / "a.safetensors")
    for loaded in results(path, SpatialDictionary.load, BYTES + TYPED, 300):
        assert torch.equal(loaded.roots, made.roots) and loaded.sample_rate == 8000

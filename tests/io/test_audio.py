import struct

import numpy as np
import pytest
import soundfile
import torch

from torch_rtf.io.reading import AudioFiles, read_audio
from torch_rtf.io.writing import audio_writer, write_audio

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, (9000, 3)) / 32768
FORMATS = [
    ("WAV", "PCM_16"),
    ("WAV", "PCM_24"),
    ("WAV", "FLOAT"),
    ("WAVEX", "PCM_32"),
    ("RF64", "PCM_16"),
    ("W64", "PCM_16"),
    ("AIFF", "PCM_16"),
    ("FLAC", "PCM_24"),
]


@pytest.mark.parametrize(("kind", "subtype"), FORMATS)
def test_formats_read_alike_under_any_name_and_truncation_is_refused(tmp_path, kind, subtype):
    path = tmp_path / "é, a=b [1].RAW"
    soundfile.write(path, SAMPLES, 96_000, subtype, format=kind)
    waveform, rate = read_audio(path)
    assert rate == 96_000 and np.array_equal(waveform.T, SAMPLES)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(ValueError, match="truncated"):
        read_audio(path)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000])
def test_a_wav_that_was_written_to_a_pipe(tmp_path, size):
    soundfile.write(path := tmp_path / "piped.wav", SAMPLES, 16_000)
    content = bytearray(path.read_bytes())
    for offset in 4, content.index(b"data") + 4:
        struct.pack_into("<I", content, offset, size)
    path.write_bytes(content)
    assert np.array_equal(read_audio(path)[0].T, SAMPLES)


def test_the_public_samples(data):
    for path in sorted((data / "formats").glob("*.[wf][al][va]*")):
        expected, rate = soundfile.read(path, dtype="float32", always_2d=True)
        assert np.array_equal(read_audio(path)[0].T, expected) and read_audio(path)[1] == rate


def test_files_side_by_side_and_picked_channels(tmp_path):
    paths = [tmp_path / "a.wav", tmp_path / "b.flac"]
    soundfile.write(paths[0], SAMPLES[:, :2], 8000)
    soundfile.write(paths[1], SAMPLES[:, 2], 8000)
    with AudioFiles(paths, channels=[2, 0]) as files:
        assert np.array_equal(files.read(10, 500)[0].T, SAMPLES[10:500, [2, 0]])
    for samples, rate in (SAMPLES[801:, 2], 8000), (SAMPLES[:, 2], 16_000):
        soundfile.write(paths[1], samples, rate)
        with pytest.raises(ValueError, match=r"b\.flac has .* but .*a\.wav has"):
            AudioFiles(paths)


def test_microphone_files_that_differ_slightly_are_padded(tmp_path):
    paths = [str(tmp_path / "a.wav"), tmp_path / "b.flac"]
    soundfile.write(paths[0], SAMPLES[:, :2], 8000)
    soundfile.write(paths[1], SAMPLES[:-600, 2], 8000)
    expected = SAMPLES.copy()
    expected[-600:, 2] = 0
    with pytest.warns(UserWarning, match=r"b\.flac with up to 600"), AudioFiles(paths) as files:
        for start, stop in (0, 9000), (8300, 8700), (8500, 9000), (10, 20):
            assert np.array_equal(files.read(start, stop)[0].T, expected[start:stop])


@pytest.mark.parametrize("channels", [[3], [0, 0], [-1], [], "all", 2, [0.5]])
def test_bad_channels(tmp_path, channels):
    soundfile.write(tmp_path / "a.wav", SAMPLES, 8000)
    with pytest.raises((ValueError, TypeError), match="channels"):
        read_audio(tmp_path / "a.wav", channels=channels)


def test_nan_is_located(tmp_path):
    samples = SAMPLES.copy()
    samples[4000, 1] = np.nan
    soundfile.write(tmp_path / "a.wav", samples, 8000, "FLOAT")
    with pytest.raises(ValueError, match=r"channel 1 at 0\.500 s"):
        read_audio(tmp_path / "a.wav")


def test_loud_audio_is_never_clipped(tmp_path):
    loud = torch.linspace(-4, 4, 1000)
    write_audio(tmp_path / "a.wav", loud, 8000)
    assert torch.equal(read_audio(tmp_path / "a.wav")[0][0], loud)
    with pytest.warns(UserWarning, match="turned down by 12.0 dB"):
        write_audio(tmp_path / "a.FLAC", loud, 8000)
    assert torch.allclose(read_audio(tmp_path / "a.FLAC")[0][0], loud * 0.999 / 4, atol=1e-6)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_an_interrupted_write_leaves_the_old_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), audio_writer(tmp_path / name, 8000) as append:
        append(torch.zeros(100))
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_a_full_disk_leaves_nothing(tmp_path, name):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match="could not be written"):
            write_audio(tmp_path / name, torch.rand(100_000), 8000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())

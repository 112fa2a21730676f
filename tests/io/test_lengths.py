"""Files whose length is missing or wrong, and the formats that FFmpeg decodes."""

import io
import struct

import av
import numpy as np
import pytest
import soundfile

from torch_rtf.io import AudioFiles, read_audio

pytestmark = pytest.mark.filterwarnings("error")

RATE = 16_000
NOISE = np.random.default_rng(0).integers(-9000, 9000, (40_000, 2)) / 32768
TIME = np.arange(3 * RATE + 123)[:, None] / RATE
# Loud and then quiet, so that a variable bit rate says nothing of the length.
SWEEPS = 0.3 * np.sin(2 * np.pi * TIME * (np.array([300, 700]) + 200 * TIME)) * (TIME < 2.5)


def saved(samples, kind, subtype=None, endian=None):
    soundfile.write(file := io.BytesIO(), samples, RATE, subtype, endian, kind)
    return file.getvalue()


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def encoded(samples, container, codec, file=None, layout="stereo", **options):
    file = io.BytesIO() if file is None else file
    with av.open(file, "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=RATE, layout=layout)
        if codec == "wavpack":
            stream.codec_context.format = "s16p"  # its first choice has 8 bits
        for start in range(0, len(samples), 1000):
            words = (samples[start : start + 1000] * 32768).astype("int16").reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(words, format="s16", layout=layout)
            frame.sample_rate, frame.pts = RATE, start
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def call(content):
        (tmp_path / "talk").write_bytes(content)
        waveform, rate = read_audio(str(tmp_path / "talk"))
        assert rate == RATE
        return waveform.numpy().T

    return call


@pytest.mark.parametrize("stated", [0, 10_000, 39_990])
@pytest.mark.parametrize(
    "layout",
    [
        ("WAV", "PCM_16"),
        ("WAV", "PCM_24", "BIG"),
        ("WAVEX", "FLOAT"),
        ("RF64", "PCM_32"),
        ("AIFF", "PCM_24"),
        ("AIFF", "PCM_16", "LITTLE"),
        ("CAF", "PCM_16"),
        ("CAF", "FLOAT", "LITTLE"),
        ("AU", "PCM_16"),
    ],
    ids="-".join,
)
def test_a_header_that_states_too_little(read, layout, stated):
    whole = saved(NOISE, *layout)
    start = len(saved(NOISE[:0], *layout))
    with pytest.warns(UserWarning, match=r"header of .*talk states .* holds 2\.50 s"):
        assert np.array_equal(read(saved(NOISE[:stated], *layout)[:start] + whole[start:]), NOISE)


@pytest.mark.parametrize("channels", [9, 65, 256])
def test_many_channels_with_a_header_that_is_wrong_either_way(read, channels):
    samples = NOISE.reshape(-1)[: 300 * channels].reshape(300, channels)
    whole, start = saved(samples, "WAV", "FLOAT"), len(saved(samples[:0], "WAV", "FLOAT"))
    with pytest.warns(UserWarning, match="header"):
        stale = saved(samples[:100], "WAV", "FLOAT")[:start] + whole[start:]
        assert np.array_equal(read(stale), samples)
    with pytest.raises(ValueError, match="talk is truncated"):
        read(whole[:-4000])


@pytest.mark.parametrize(
    "tail",
    [
        b"LIST\4\0\0\0INFO",
        b"iXML\3\0\0\0<a>\0id3 " + struct.pack("<I", 200_000) + b"\x55" * 200_000,
        b"LIST\x60\0\0\0INFOcut short",
        b"TAG" + b"a title".ljust(125),
        bytes(512),
    ],
    ids=["list", "picture", "cut", "tag", "padding"],
)
def test_what_follows_the_audio_is_not_audio(read, tail):
    assert np.array_equal(read(saved(NOISE, "WAV") + tail), NOISE)


def test_a_chunk_after_the_audio_of_a_wave64_file(read):
    content = bytearray(
        saved(NOISE, "W64") + b"junk" + bytes(12) + struct.pack("<Q", 64) + bytes(40)
    )
    struct.pack_into("<Q", content, 16, len(content))
    assert np.array_equal(read(content), NOISE)


@pytest.mark.parametrize("size", ["wrapped", "unknown"])
def test_a_wav_past_4_gib(tmp_path, size):
    samples, last = 720_000_000, NOISE[:3000].reshape(-1, 3)
    header = bytearray(saved(last[:0], "WAV"))
    for offset, extra in (4, 48), (40, 0):
        stated = (6 * samples + extra) % 2**32 if size == "wrapped" else 2**32 - 1
        struct.pack_into("<I", header, offset, stated)
    with (path := tmp_path / "long.wav").open("wb") as file:  # sparse, so it takes no room
        file.write(header)
        file.seek(44 + 6 * (samples - len(last)))
        file.write(saved(last, "WAV")[44:] + b"LIST\4\0\0\0INFO" * (size == "wrapped"))
    with pytest.warns(UserWarning, match="holds 45000.00 s"), AudioFiles(path) as files:
        assert files.samples == samples
        assert np.array_equal(files.read(samples - len(last), samples)[0].T, last)
    path.unlink()


@pytest.mark.parametrize("stated", [0, 10_000])
@pytest.mark.parametrize(("channels", "subtype"), [(1, "PCM_16"), (4, "PCM_24"), (8, "PCM_16")])
def test_a_flac_of_unknown_or_understated_length(read, stated, channels, subtype):
    samples = np.tile(NOISE, 4)[:, :channels] * np.array([1, 1, -1, -1, 0, 1, -1, 0])[:channels]
    content = bytearray(saved(samples, "FLAC", subtype))
    content[22:42] = struct.pack(">I", stated) + bytes(16)
    assert np.array_equal(read(content), samples)


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("wav", "pcm_s24le"),
        ("w64", "pcm_s16le"),
        ("aiff", "pcm_s16be"),
        ("caf", "pcm_s16le"),
        ("au", "pcm_s16be"),
        ("flac", "flac"),
        ("matroska", "pcm_s16le"),
    ],
)
def test_lossless_files_that_were_written_to_a_pipe(read, container, codec):
    assert np.array_equal(read(encoded(NOISE, container, codec, Pipe())), NOISE)


@pytest.mark.parametrize(("container", "codec"), [("mp3", "libmp3lame"), ("adts", "aac")])
def test_lossy_files_without_a_length(read, container, codec):
    assert 0 <= len(read(encoded(SWEEPS, container, codec, Pipe()))) - len(SWEEPS) < 2500


def test_a_variable_rate_mp3_without_its_first_frame(read):
    content = saved(np.concatenate([NOISE, np.zeros((5 * RATE, 2))]), "MP3")
    assert len(read(content[content.index(content[:2], 100) :])) >= len(NOISE) + 5 * RATE


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("mp4", "aac"), ("mov", "alac")])
def test_what_phones_save_keeps_its_timing(read, container, codec):
    decoded = read(encoded(SWEEPS, container, codec))
    assert abs(len(decoded) - len(SWEEPS)) <= RATE // 1000  # an edit list counts milliseconds
    assert np.std(decoded[: 3 * RATE] - SWEEPS[: 3 * RATE]) < 0.05 * SWEEPS.std()


@pytest.mark.parametrize(("container", "codec"), [("mov", "pcm_s16le"), ("wv", "wavpack")])
def test_sixteen_channels_through_ffmpeg(read, container, codec):
    samples = NOISE.reshape(-1, 16)
    assert np.array_equal(read(encoded(samples, container, codec, layout="hexadecagonal")), samples)


@pytest.mark.parametrize(
    "make",
    [
        lambda: saved(NOISE, "MP3"),
        lambda: saved(NOISE, "NIST"),
        lambda: saved(NOISE, "AU"),
        lambda: saved(NOISE, "WAV", "IMA_ADPCM"),
        lambda: encoded(NOISE, "matroska", "flac"),
        lambda: encoded(NOISE, "mp4", "aac"),
    ],
    ids=["mp3", "sphere", "au", "adpcm", "mka", "mp4"],
)
def test_half_a_file_is_refused(read, make):
    content = make()
    with pytest.raises(ValueError, match=r"talk .*(truncated|damaged)"):
        read(content[: len(content) // 2])


def test_files_in_a_row_are_read_whole_or_refused(read):
    for kind in "OGG", "MP3":
        assert len(read(2 * saved(NOISE, kind))) >= 2 * len(NOISE)
    for kind in "WAV", "RF64", "FLAC", "CAF":
        with pytest.raises(ValueError, match="talk"):
            read(2 * saved(NOISE, kind))


@pytest.mark.parametrize(
    "layout",
    [("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3",), ("FLAC",), ("WAV", "MS_ADPCM")],
    ids=str,
)
def test_random_access_is_exact(tmp_path, layout):
    (path := tmp_path / "talk").write_bytes(saved(SWEEPS, *layout))
    expected = soundfile.read(path, dtype="float32")[0]
    with AudioFiles(path) as files:
        assert files.samples == len(expected)
        for start in np.random.default_rng(0).integers(0, files.samples - 999, 12).tolist():
            error = files.read(start, start + 999)[0].numpy().T - expected[start : start + 999]
            # The reference decodes MP3 with another library.
            assert np.abs(error).max() <= (1e-5 if layout == ("MP3",) else 0)


@pytest.mark.parametrize("first", [0, -1, -1025, 1025])
def test_a_raw_file_gets_a_hint(read, first):
    words = (NOISE * 100).astype("<i2")
    words[0] = first
    with pytest.raises(ValueError, match=r"talk cannot be read.*standard input"):
        read(words.tobytes())


def test_a_playlist_is_not_followed(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.flac").write_bytes(saved(NOISE, "FLAC"))
    with pytest.raises(ValueError, match="cannot be read"):
        read(b"ffconcat version 1.0\nfile other.flac\n")


@pytest.mark.parametrize("flags", ["faststart", "frag_keyframe+empty_moov"])
def test_a_video_is_read_whole_and_refused_when_cut(tmp_path, read, flags):
    with av.open(path := tmp_path / "talk.mp4", "w", options={"movflags": flags}) as output:
        video = output.add_stream("mpeg4", rate=1, width=16, height=16)
        audio = output.add_stream("alac", rate=RATE, layout="stereo")
        picture = np.zeros((16, 16, 3), "uint8")
        for _ in range(4):  # it runs longer than the sound
            output.mux(video.encode(av.VideoFrame.from_ndarray(picture)))
        words = (NOISE * 32768).astype("int16").reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(words, format="s16", layout="stereo")
        frame.sample_rate, frame.pts = RATE, 0
        output.mux([*audio.encode(frame), *audio.encode(None), *video.encode(None)])
    assert np.array_equal(read_audio(path)[0].T, NOISE)
    with pytest.raises(ValueError, match="truncated"):
        read(path.read_bytes()[:70_000])


def test_a_tag_that_is_not_utf8(read):
    content = encoded(SWEEPS, "ipod", "aac")
    assert b"Lavf" in content
    assert np.array_equal(read(content.replace(b"Lavf", b"\xe9t\xe9\xff")), read(content))

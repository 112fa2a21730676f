"""However a live meeting ends, what was heard is on disk under its own names."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache

import pytest
import soundfile
import torch

from tests.meeting.scene import RATE, meeting
from tests.signals import error
from torch_rtf import MeetingSeparator, SpatialDictionary
from torch_rtf.io import read_rttm, record_meeting

resource = pytest.importorskip("resource")

SECONDS = 9
WORDS = [
    "meeting",
    "-",
    "--array",
    "libricss",
    "sample_rate=16000",
    "channels_in=7",
    "plot=false",
    "device=cpu",
    "-o",
]
# Run in a fork of a process that has torch loaded, which saves seconds a test.
COMMAND = """
import os, resource, sys
from torch_rtf.cli.main import main
os.dup2(stdin.fileno(), 0), os.dup2(stdout.fileno(), 1), os.dup2(stdout.fileno(), 2)
sys.stdin, sys.argv = open(0), ["torch-rtf", *words]
if limit:
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
main()
"""


def separator():
    return MeetingSeparator(SpatialDictionary.from_geometry("libricss", RATE), mode="online")


@cache
def heard():
    """The PCM, and the meeting that it holds."""
    words = (meeting()[0].mixture[:, : SECONDS * RATE] * 32767).short()
    return words.T.contiguous().numpy().tobytes(), separator()(words / 32768)


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def described(folder):
    path = folder / "stdin.json"
    return json.loads(path.read_text())["seconds"] if path.exists() else 0


def check(folder, seconds):
    """The tracks and the RTTM are those of the whole meeting, for at least so long."""
    segments, tracks, speakers = heard()[1]
    due = [each for each in segments if each.start < seconds - 0.5]
    found = read_rttm(folder / "stdin.rttm")
    assert due and len(found) >= len(due)
    for (start, end, name), own in zip(due, found, strict=False):
        assert own.speaker == name and own.start == pytest.approx(start, abs=1e-3)
        assert own.end >= min(end, seconds) - 1e-3
    for speaker, track in zip(speakers, tracks, strict=True):
        if speaker.name in {each.speaker for each in due}:
            samples = soundfile.read(folder / f"stdin.{speaker.name}.wav", dtype="float32")[0]
            assert len(samples) >= seconds * RATE
            assert error(torch.from_numpy(samples), track[: len(samples)]) < 1e-2
    assert not list(folder.glob(".*"))


@pytest.fixture
def start(tmp_path):
    context, processes = multiprocessing.get_context("forkserver"), []
    context.set_forkserver_preload(["torch_rtf.cli.meeting", "torch_rtf.kernels.cpu"])

    def call(limit=None):
        (stdin, recorder), (listener, stdout) = context.Pipe(False), context.Pipe(False)
        names = {"stdin": stdin, "stdout": stdout, "limit": limit, "words": [*WORDS, str(tmp_path)]}
        processes.append(context.Process(target=exec, args=(COMMAND, names)))
        processes[-1].start()
        stdin.close(), stdout.close()
        return processes[-1], recorder, listener

    yield call
    for process in processes:
        process.kill()


def send(recorder):
    with open(recorder.fileno(), "wb", closefd=False) as stream:
        stream.write(heard()[0])


@pytest.mark.parametrize(
    ("signals", "is_stdout_closed"),
    [
        ([signal.SIGINT], True),  # piped to tee, which Ctrl-C ends too
        ([signal.SIGINT] * 5, False),
        ([signal.SIGTERM], False),
        ([signal.SIGHUP], True),
        ([], True),
    ],
    ids=["tee", "repeated", "term", "hangup", "closed"],
)
def test_signals_and_a_closed_stdout_lose_nothing(start, tmp_path, signals, is_stdout_closed):
    process, recorder, listener = start()
    if is_stdout_closed:
        listener.close()
    send(recorder)
    for number in signals:
        os.kill(process.pid, number)
        time.sleep(0.03)
    if not signals:
        recorder.close()
    process.join(300)
    check(tmp_path, SECONDS)
    assert process.exitcode == 0 and not list(tmp_path.glob("*.pcm"))


def test_a_killed_meeting_is_playable_and_at_most_3_s_short(start, tmp_path):
    process, recorder, _listener = start()
    send(recorder)
    backlog = tmp_path / "stdin.backlog.pcm"
    wait_for(lambda: described(tmp_path) and not backlog.stat().st_size)
    process.kill()
    process.join()
    check(tmp_path, SECONDS - 3)


def test_a_full_disk_keeps_what_fitted(start, tmp_path):
    process, recorder, listener = start(limit=int(8.5 * 4 * RATE))
    with suppress(BrokenPipeError):
        send(recorder)
    process.join(300)
    check(tmp_path, 7)
    assert process.exitcode == 1 and b"disk full" in os.read(listener.fileno(), 10_000)


def test_any_other_failure_finishes_the_files(tmp_path):
    def chunks():
        words = torch.frombuffer(bytearray(heard()[0]), dtype=torch.int16).reshape(-1, 7)
        yield from (words.T / 32768).split(5000, -1)
        raise MemoryError

    with pytest.raises(MemoryError):
        record_meeting(tmp_path, separator(), chunks(), stem="stdin")
    check(tmp_path, SECONDS)


def test_the_pipe_is_drained_before_torch_loads(tmp_path):
    (tmp_path / "torch.py").write_text("import time; time.sleep(600)")
    command, backlog = [sys.executable, "-m", "torch_rtf", *WORDS, "."], "stdin.backlog.pcm"
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=tmp_path) as process:
        try:
            process.stdin.write(2 * heard()[0])
            process.stdin.flush()
            wait_for(lambda: (tmp_path / backlog).stat().st_size == 2 * len(heard()[0]))
        finally:
            process.kill()
    assert (tmp_path / backlog).read_bytes() == 2 * heard()[0]

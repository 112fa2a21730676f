import csv
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.evaluation.pairs import write_pairs
from tests.manifold.scene import patch, responses

SMALL = "room=measured", "room.responses=room.npz", "scenes=4", "snr=[-10,5]", "batch_size=2"


@pytest.fixture(autouse=True)
def _responses(tmp_path):
    np.savez(tmp_path / "room.npz", rir=responses(patch(40)), fs=16_000)


def rows(folder):
    with Path(folder, "results.csv").open(encoding="utf-8", newline="") as file:
        return sorted(
            csv.DictReader(file),
            key=lambda row: (row["scene"], row["method"], row.get("input_snr")),
        )


def stoi(folder):
    return [float(row["stoi"]) for row in rows(folder)]


def test_a_killed_run_resumes_to_the_same_rows(torch_rtf):
    assert torch_rtf("evaluate", "-o", "a", *SMALL) == (0, "")
    whole, expected = Path("a/rows.jsonl").read_bytes(), rows("a")
    assert len(expected) == 4 * 2 * 6
    Path("a/rows.jsonl").write_bytes(whole[: len(whole) * 3 // 8])
    assert torch_rtf("evaluate", "-o", "a", *SMALL)[0] == 0
    assert Path("a/rows.jsonl").read_bytes() == whole and rows("a") == expected
    assert "another seed" in torch_rtf("evaluate", "-o", "a", *SMALL, "seed=1")[1]


def test_a_sweep_that_is_killed_midway_restarts_to_the_same_rows(torch_rtf):
    sweep = "-m", *SMALL[:2], "scenes=12", "snr=0", "batch_size=1", "estimator=gevd", "seed=0,1"
    with subprocess.Popen(
        [sys.executable, "-m", "torch_rtf", "evaluate", "-o", "a", *sweep]
    ) as job:
        while not Path("a/1/rows.jsonl").exists() and job.poll() is None:
            time.sleep(0.005)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    for folder in "ab":
        assert torch_rtf("evaluate", "-o", folder, *sweep)[0] == torch_rtf("report", folder)[0] == 0
    assert len(rows("a")) == 2 * 12 * 2 and rows("a") == rows("b")


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local", "ray"])
def test_shards_through_each_launcher_give_the_same_scores(torch_rtf, launcher):
    if launcher != "basic" and not find_spec(launcher.removesuffix("_local")):
        pytest.skip(f"needs the {launcher} launcher")
    small = *SMALL[:-1], "estimator=gevd", f"room.responses={Path('room.npz').absolute()}"
    local = {
        "joblib": ["hydra.launcher.n_jobs=2"],
        "ray": [
            "+hydra.launcher.ray.init.include_dashboard=false",
            "+hydra.launcher.ray.init._node_ip_address=127.0.0.1",
            "hydra.launcher.ray.init.address=local",
            "+hydra.launcher.ray.init.num_cpus=2",
            "+hydra.launcher.ray.init.num_gpus=0",
        ],
    }
    sweep = "-m", f"hydra/launcher={launcher}", "shards=2", "shard=0,1", *local.get(launcher, [])
    subprocess.run(
        [sys.executable, "-m", "torch_rtf", "evaluate", "-o", "b", *sweep, *small],
        check=True,
        env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"},
    )
    assert torch_rtf("report", "b")[0] == 0
    assert torch_rtf("evaluate", "-o", "a", *small, "metrics=pystoi")[0] == 0
    assert stoi("b") == pytest.approx(stoi("a"), abs=0.01)


def test_a_users_estimator_stays_text_and_its_failures_are_counted(torch_rtf):
    Path("own/estimator").mkdir(parents=True)
    Path("own/own_estimators.py").write_text(
        "import torch_rtf\n"
        "class Flaky(torch_rtf.GEVD):\n"
        "    def forward(self, x, n):\n"
        "        rtf = super().forward(x, n).rtf\n"
        "        rtf[0] = float('nan')\n"
        "        return rtf\n"
    )
    Path("own/estimator/flaky.yaml").write_text(
        "_target_: own_estimators.Flaky\nname: =1+1<script>\n"
    )
    assert (
        torch_rtf("evaluate", "-o", "a", "--config-dir", "own", "estimator=flaky", *SMALL)[0] == 0
    )
    assert {row["method"] for row in rows("a")} == {"unprocessed", "'=1+1<script>"}
    page = Path("a/report.html").read_text("utf-8")
    assert "<script" not in page and "=1+1&lt;script&gt;" in page and "(2 unscored)" in page
    assert page.count("<audio") == 3 and 'src="http' not in page


@pytest.mark.parametrize(
    "option",
    ["sed=1", "size=huge", "room.t60=[0.3,9]", "estimator.methods=[gvd]", "+beamformer.lod=1"],
)
def test_a_mistyped_option_fails_before_any_work(torch_rtf, option):
    status, message = torch_rtf("evaluate", "-o", "a", option)
    assert status == 1 and len(message.splitlines()) == 1 and not Path("a").exists()


def test_a_bad_value_in_a_sweeps_last_job_stops_the_first(torch_rtf):
    status, message = torch_rtf("evaluate", "-m", "-o", "a", *SMALL, "size=quick,ful")
    assert status == 1 and "size is 'ful'" in message and not Path("a").exists()


def test_the_meeting_experiment(torch_rtf):
    pytest.importorskip("pyannote.metrics")
    options = (
        "experiment=ito2017",
        "metrics=der",
        "room.t60=0.25",
        "dictionary.designs=[data/data,offline]",
    )
    assert torch_rtf("evaluate", "-o", "a", *options)[0] == 0
    paper, ours = (float(row["der"]) for row in rows("a"))
    assert ours < 5 and paper < 60


def test_the_manuals_sweep_of_a_users_network(torch_rtf, tmp_path, capsys):
    """Its module, its config and its command are taken from the page."""
    page = (Path(__file__).parents[2] / "docs/evaluate.md").read_text("utf-8")
    for name, text in re.findall(r"```\w+\n# (mine/\S+)\n(.*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    pairs = write_pairs(tmp_path, 3)
    Path("in").rename("noisy")
    command = re.search(r"torch-rtf (evaluate -m .*--config-dir mine.*?)\n```", page, re.DOTALL)
    line = command[1].rpartition("torch-rtf ")[2].replace("\\\n", "")
    assert torch_rtf(*shlex.split(line)) == (0, "")
    own = [row for row in rows("runs/mine") if row["method"] == "mine"]
    settings = {(row["method.n_fft"], row["method.beamformer"]): row["si_sdr"] for row in own}
    assert len(own) == 4 * len(pairs) and len(set(settings.values())) == 4
    first = Path("runs/mine/report.html").read_text("utf-8").partition("</table>")[0]
    assert first.count("<tr>") == 1 + 1 + 4 and "method.n_fft" in first and "real time" in first


def test_shards_order_and_batches_change_no_score(torch_rtf, tmp_path):
    names = list(write_pairs(tmp_path))
    lines = [
        f"{name},in/{name}.wav,clean/{name}.wav,{'=xy'[n % 2]}" for n, name in enumerate(names)
    ]
    Path("a.csv").write_text("\n".join(["name,input,reference,room", *reversed(lines)]))
    sweep = "-m", "shards=2", "shard=0,1", "batch_size=1"
    assert torch_rtf("evaluate", "-o", "a", "--manifest", "a.csv", *sweep) == (0, "")
    assert torch_rtf("evaluate", "-o", "b", "--inputs", "in", "--references", "clean") == (0, "")
    assert len(stoi("a")) == 12 and stoi("a") == pytest.approx(stoi("b"), abs=0.01)
    assert {row["room"] for row in rows("a")} == {"'=", "x"}
    assert "STOI, %, by room" in Path("a/results.md").read_text("utf-8")


def test_a_bad_file_is_named_and_the_run_goes_on(torch_rtf, tmp_path):
    write_pairs(tmp_path, 2)
    Path("in/take0.wav").write_text("no audio")
    words = "evaluate", "--inputs", "in", "--references", "clean", "method=unprocessed", "-o"
    status, message = torch_rtf(*words, "a")
    assert status == 0 and "take0 was not scored" in message and rows("a")[1]["stoi"]
    Path("in/take1.wav").write_text("no audio")
    assert torch_rtf(*words, "a")[0] == 1


@pytest.mark.parametrize(
    "words",
    [
        "--inputs in method=enhancer +method.windw=2",
        "--inputs in metrics.names=[sto]",
        "--inputs in snr=3",
        "--inputs in method=processed",
        "--inputs nowhere",
        "--inputs in experiment=sofer2021",
        "--inputs in experiment=meetings",
        "method=enhancer",
        "experiment=meetings data=null",
    ],
)
def test_options_that_do_not_fit_fail_before_any_work(torch_rtf, tmp_path, words):
    write_pairs(tmp_path, 1)
    status, message = torch_rtf("evaluate", "-o", "a", *words.split())
    assert status == 1 and len(message.splitlines()) == 1 and not Path("a").exists()

import csv
import json
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.manifold.scene import patch, responses

SMALL = "room=measured", "room.responses=room.npz", "scenes=4", "snr=[-10,5]", "batch_size=2"


@pytest.fixture(autouse=True)
def _responses(tmp_path):
    np.savez(tmp_path / "room.npz", rir=responses(patch(40)), fs=16_000)


def rows(folder):
    with Path(folder, "results.csv").open(encoding="utf-8", newline="") as file:
        return sorted(
            csv.DictReader(file), key=lambda row: (row["scene"], row["method"], row["input_snr"])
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


def test_training_gains_survives_trouble_and_resumes(torch_rtf):
    options = (
        "train",
        "-o",
        "a",
        "rooms=1",
        "seconds=1",
        "batch_size=4",
        "array=circle:3:0.05",
        "trouble=0.3",
    )
    for steps in 2, 40:
        assert torch_rtf(*options, f"steps={steps}")[0] == 0
    first, last = map(json.loads, Path("a/log.jsonl").read_text().splitlines())
    assert last["step"] == 40 and last["si_sdr_gain"] > max(3, first["si_sdr_gain"])
    assert all(
        each.isfinite().all()
        for each in torch.load("a/checkpoint.pt", weights_only=True)["model"].values()
    )

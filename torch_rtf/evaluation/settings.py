"""A sweep's jobs, merged into settings: one for each method and choice of the swept options."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from torch_rtf.evaluation.runs import INCIDENTAL, Results, Row, read_run
from torch_rtf.io.reading import natural_order

BASELINE = "unprocessed"
# Jobs that differ only in these are parts of one setting.
_PARTS = ("shard", "shards", "seed")
# Each row says which of these it has, so separate runs pool unless a sweep names them.
_IN_ROWS = ("snr", "room.t60", "estimator.methods")

#: A row's seed, scene and input SNR.
Key = tuple[int, str, float | None]


@dataclass
class Setting:
    options: dict[str, str]  #: the swept ones, under their Hydra names
    method: str
    rows: dict[Key, Row] = field(default_factory=dict)
    baseline: dict[Key, Row] = field(default_factory=dict)  #: the microphone's, in the same jobs
    jobs: list[Results] = field(default_factory=list)

    @property
    def label(self) -> str:
        own = [f"{key}={value}" for key, value in self.options.items() if key != "method" and value]
        return ", ".join([self.method, *own])

    @property
    def times(self) -> tuple[float, float]:
        """Seconds that the method took, and seconds of audio."""
        lines = [line for job in self.jobs for line in job.times.values()]
        return sum(each.get("seconds", 0) for each in lines), sum(e.get("audio", 0) for e in lines)


def find_runs(folder: Path) -> list[Results]:
    if not (found := sorted((each.parent for each in folder.rglob("run.json")), key=natural_order)):
        raise ValueError(f"{folder} holds no run.json. Name the folder that evaluate wrote to.")
    return list(map(read_run, found))


def _value(job: Results, key: str) -> str:
    value = job.overrides.get(key, job.config.get(key, ""))
    return value if isinstance(value, str) else json.dumps(value)


def swept_options(jobs: list[Results]) -> list[str]:
    """Those that were typed differently, and any other difference that those do not explain."""
    typed = dict.fromkeys(key for job in jobs for key in job.overrides)
    stored = sorted({key for job in jobs for key in job.config} - {*INCIDENTAL, *_IN_ROWS})
    swept: list[str] = []
    for key in (each for each in [*typed, *stored] if each not in _PARTS):
        values = defaultdict(set)
        for job in jobs:
            values[() if key in typed else tuple(_value(job, k) for k in swept)].add(
                _value(job, key)
            )
        if key not in swept and any(len(each) > 1 for each in values.values()):
            swept.append(key)
    return swept


def settings_of(jobs: list[Results], swept: list[str]) -> list[Setting]:
    found: dict[tuple[str, ...], Setting] = {}
    for job in jobs:
        options = {key: _value(job, key) for key in swept}
        for scene, line in job.scenes.items():
            for row in line["rows"]:
                empty = Setting(options, row["method"])
                setting = found.setdefault((*options.values(), row["method"]), empty)
                setting.rows[job.config.get("seed", 0), scene, row.get("input_snr")] = row
                if not setting.jobs or setting.jobs[-1] is not job:
                    setting.jobs.append(job)
    for key, setting in found.items():
        if setting.method != BASELINE and (*key[:-1], BASELINE) in found:
            setting.baseline = found[*key[:-1], BASELINE].rows
    return sorted(found.values(), key=lambda each: each.method != BASELINE)


def _agree(first: Row, second: Row) -> bool:
    pairs = ((value, second.get(key)) for key, value in first.items())
    return all(abs(a - b) < 0.01 if type(a) is type(b) is float else a == b for a, b in pairs)


def with_baselines_joined(settings: list[Setting]) -> list[Setting]:
    """The microphone stands once for all the jobs in which it scored the same."""
    joined: list[Setting] = []
    for setting in settings:
        for other in joined if setting.method == BASELINE else ():
            shared = setting.rows.keys() & other.rows.keys()
            if shared and all(_agree(setting.rows[key], other.rows[key]) for key in shared):
                other.options = {k: v * (setting.options[k] == v) for k, v in other.options.items()}
                other.rows = other.rows | setting.rows
                break
        else:
            joined.append(Setting(**vars(setting)))
    return joined

"""Means and paired differences with their confidence intervals, laid out as tables."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from torch_rtf.evaluation.formats import Table, as_markdown
from torch_rtf.evaluation.runs import Results, Row
from torch_rtf.evaluation.scoring import METRICS
from torch_rtf.evaluation.settings import (
    BASELINE,
    Key,
    Setting,
    find_runs,
    settings_of,
    swept_options,
    with_baselines_joined,
)
from torch_rtf.files import AnyPath
from torch_rtf.io.reading import natural_order

CAPTION = (
    "Means with 95% confidence intervals. In brackets: the paired difference from the unprocessed "
    "microphone. Recordings that could not be scored are counted, and left out of the means."
)
# A column with more values describes single recordings, and is no way to group them.
_MOST_GROUPS = 12


class Estimate(NamedTuple):
    mean: float
    margin: float  #: half the width of the 95% interval; NaN for a single scene
    scenes: np.ndarray  #: each scene's own value

    def text(self, decimals: int, sign: str = "") -> str:
        margin = f" ± {self.margin:.{decimals}f}" * (len(self.scenes) > 1)
        return f"{self.mean:{sign}z.{decimals}f}{margin}" * (len(self.scenes) > 0)


def estimate(
    rows: Mapping[Key, Row], metric: str, baseline: Mapping[Key, Row] | None = None
) -> Estimate:
    """The mean, or that of the differences from a baseline.

    Error rates are pooled by their weights, and their interval is that of a ratio. The rows of one
    scene are not independent, so they count as one.
    """
    sums: dict[object, list[float]] = defaultdict(lambda: [0, 0])
    for key, row in rows.items():
        before = 0 if baseline is None else baseline.get(key, {}).get(metric)
        if row.get(metric) is not None and before is not None:
            weight, own = row.get(f"{metric}_weight", 1), sums[key[:2]]
            own[0] += weight * (row[metric] - before)
            own[1] += weight
    if not (count := len(sums)):
        return Estimate(math.nan, math.nan, np.zeros(0))
    totals, weights = np.array(list(sums.values())).T
    mean = totals.sum() / weights.sum()
    spread = np.linalg.norm((totals - mean * weights) / weights.mean())
    margin = stdtrit(count - 1, 0.975) * spread / math.sqrt(count * (count - 1) or math.nan)
    return Estimate(float(mean), float(margin), totals / weights)


def _cell(setting: Setting, metric: str, keep: Callable[[Row], bool] = bool) -> str:
    rows = {key: row for key, row in setting.rows.items() if keep(row)}
    own, change = estimate(rows, metric), estimate(rows, metric, setting.baseline)
    decimals = METRICS[metric].decimals
    text = own.text(decimals)
    if len(change.scenes):
        text = f"{own.mean:z.{decimals}f} ({change.text(decimals, '+')})"
    unscored = len({key[:2] for key, row in rows.items() if row.get(metric, 0) is None})
    return f"{text} ({unscored} unscored)".strip() if unscored else text


def _time(setting: Setting) -> str:
    seconds, audio = setting.times
    if setting.method == BASELINE or not seconds:
        return ""
    return f"{seconds:.1f} s" + f" ({audio / seconds:.3g}× real time)" * (0 < audio < 1e3 * seconds)


def _groups(row: Row) -> dict[str, str]:
    return row.get("groups") or ({"condition": row["condition"]} if "condition" in row else {})


@dataclass
class Summary:
    """A run or a sweep. It prints as the Markdown of its first table."""

    jobs: list[Results]

    @cached_property
    def options(self) -> list[str]:
        """The swept ones, under their Hydra names."""
        return swept_options(self.jobs)

    @cached_property
    def _every_setting(self) -> list[Setting]:
        return settings_of(self.jobs, self.options)

    @cached_property
    def settings(self) -> list[Setting]:
        """A line of the tables each."""
        return with_baselines_joined(self._every_setting)

    @cached_property
    def metrics(self) -> list[str]:
        present = {key for each in self.settings for row in each.rows.values() for key in row}
        return [name for name in METRICS if name in present]

    @cached_property
    def rows(self) -> list[Row]:
        """What ``results.csv`` holds: a row for each setting and recording."""
        rows, taken = (
            [],
            {*self.options, *self.metrics, "seed", "scene", "method", "delay", "error"},
        )
        for setting in self._every_setting:
            order = sorted(setting.rows, key=lambda key: (key[0], natural_order(Path(key[1]))))
            for key in order:
                row = dict(setting.rows[key])
                groups = {
                    f"group.{k}" if k in taken else k: v for k, v in row.pop("groups", {}).items()
                }
                named = {
                    f"swept.{k}" if k in self.metrics else k: v for k, v in setting.options.items()
                }
                rows.append(named | {"seed": key[0], "scene": key[1]} | row | groups)
        return rows

    def _table(self, title: str, header: list[str], cells: Callable[[Setting], list[str]]) -> Table:
        options = [each for each in self.options if each != "method"]
        lines = [(s, own) for s in self.settings if any(own := cells(s))]
        body = [[s.method, *map(s.options.__getitem__, options), *own] for s, own in lines]
        return Table(title, ["method", *options, *header], body, 1 + len(options))

    def overview(self) -> Table:
        def cells(setting: Setting) -> list[str]:
            scenes = len({key[:2] for key in setting.rows})
            failed = sum("error" in row for row in setting.rows.values())
            count = f"{scenes - failed}" + f" ({failed} failed)" * bool(failed)
            return [*(_cell(setting, each) for each in self.metrics), count, _time(setting)]

        titles = [METRICS[each].title for each in self.metrics]
        return self._table("All recordings", [*titles, "recordings", "time"], cells)

    def _across(self, title: str, metric: str, columns: dict[str, Callable[[Row], bool]]) -> Table:
        return self._table(
            f"{METRICS[metric].title}, {title}",
            list(columns),
            lambda setting: [_cell(setting, metric, keep) for keep in columns.values()],
        )

    def breakdowns(self) -> Iterator[Table]:
        """Each metric by each column that groups the recordings, or by input SNR."""
        rows = [row for setting in self.settings for row in setting.rows.values()]
        values: dict[str, dict[str, None]] = defaultdict(dict)
        for column, value in (pair for row in rows for pair in _groups(row).items()):
            values[column][value] = None

        def keeps(column: str, value: str, snr: float | None = None) -> Callable[[Row], bool]:
            return lambda r: _groups(r).get(column) == value and snr in (None, r.get("input_snr"))

        snrs = sorted({row["input_snr"] for row in rows if "input_snr" in row})
        scenes = len({key[:2] for setting in self.settings for key in setting.rows})
        for metric in self.metrics:
            for column, own in values.items():
                if len(snrs) > 1 and column == "condition":
                    for value in own:
                        columns = {f"{snr:g} dB": keeps(column, value, snr) for snr in snrs}
                        yield self._across(f"at {value}, by input SNR", metric, columns)
                elif 1 < len(own) <= min(_MOST_GROUPS, scenes - 1):
                    names = sorted(own, key=lambda each: natural_order(Path(each)))
                    yield self._across(f"by {column}", metric, {v: keeps(column, v) for v in names})

    def problems(self) -> Table:
        """The recordings that failed, or that some metric is undefined for."""
        methods: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for setting in self.settings:
            for (_, scene, _), row in setting.rows.items():
                undefined = [name for name in self.metrics if row.get(name, 0) is None]
                cause = f"No {', '.join(undefined)}: too short, silent or not finite." * bool(
                    undefined
                )
                if cause := row.get("error", cause):
                    methods[scene, cause][setting.label] = None
        body = [[scene, cause, "; ".join(own)] for (scene, cause), own in methods.items()]
        return Table("Not scored", ["recording", "why", "in"], body, 3)

    def __str__(self) -> str:
        return as_markdown(self.overview())


def summarise(folder: AnyPath) -> Summary:
    """Merge the runs at any depth of a folder."""
    return Summary(find_runs(Path(folder)))

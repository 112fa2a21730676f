"""Runs merged into tables of means with confidence intervals, as CSV and Markdown."""

import csv
import io
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from torch_rtf.evaluation.runs import INCIDENTAL, Row, flat, read_run
from torch_rtf.io.reading import natural_order

METRICS = {
    "snr": "output SNR, dB",
    "stoi": "STOI, %",
    "estoi": "extended STOI, %",
    "si_sdr": "SI-SDR, dB",
    "der": "DER, %",
    "wer": "WER, %",
}
# Jobs that differ only in these are parts of one table.
_POOLED = (*INCIDENTAL, "shard", "shards", "seed", "snr", "room.t60", "estimator.methods")


class Cell(NamedTuple):
    mean: float
    margin: float  #: half the width of the 95% interval; NaN for a single scene
    scored: int
    unscored: int

    def __str__(self) -> str:
        text = f"{self.mean:z.1f}" * (self.scored > 0) + f" ± {self.margin:.1f}" * (self.scored > 1)
        return f"{text} ({self.unscored} unscored)".strip() if self.unscored else text


class Table(NamedTuple):
    title: str
    metric: str
    cells: dict[str, dict[float, Cell]]  #: by method, then by input SNR

    @property
    def snrs(self) -> list[float]:
        return sorted({snr for row in self.cells.values() for snr in row})

    def grid(self) -> list[list[str]]:
        """The header, then a line for each method."""
        lines = [
            [
                method,
                *(str(row.get(snr, "")) for snr in self.snrs),
                str(max(c.scored + c.unscored for c in row.values())),
            ]
            for method, row in self.cells.items()
        ]
        return [["input SNR", *(f"{snr:g} dB" for snr in self.snrs), "scenes"], *lines]


def find_runs(folder: Path) -> list[Path]:
    if not (found := sorted((each.parent for each in folder.rglob("run.json")), key=natural_order)):
        raise ValueError(f"{folder} holds no run.json. Name the folder that evaluate wrote to.")
    return found


def merged_rows(folders: list[Path]) -> list[Row]:
    """Each row once, labelled with the options in which its job differs from the others."""
    runs = [(flat(header["config"]), scenes) for header, scenes in map(read_run, folders)]
    keys = sorted({key for config, _ in runs for key in config} - {*_POOLED})
    swept = [key for key in keys if len({json.dumps(config.get(key)) for config, _ in runs}) > 1]
    rows = {}
    for config, scenes in runs:
        job = ", ".join(f"{key}={config.get(key, 'unset')}" for key in swept)
        for scene, own in scenes.items():
            for row in own:
                rows[job, config["seed"], scene, row["method"], row["input_snr"]] = {
                    "job": job,
                    "seed": config["seed"],
                    "scene": scene,
                } | row
    return list(rows.values())


def _cell(rows: list[Row], metric: str) -> Cell:
    """Error rates are pooled by their weights, and their interval is that of a ratio."""
    scored = [row for row in rows if row[metric] is not None]
    if not (count := len(scored)):
        return Cell(np.nan, np.nan, 0, len(rows))
    values, weights = np.array(
        [(row[metric], row.get(f"{metric}_weight", 1)) for row in scored], float
    ).T
    mean = np.average(values, weights=weights)
    spread = np.linalg.norm((values - mean) * weights / weights.mean())
    margin = (
        stdtrit(count - 1, 0.975) * spread / np.sqrt(count * (count - 1)) if count > 1 else np.nan
    )
    return Cell(float(mean), float(margin), count, len(rows) - count)


def tables_of(rows: list[Row]) -> list[Table]:
    groups: dict[tuple[str, str], dict[str, dict[float, list[Row]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )
    for row in rows:
        for metric in filter(row.__contains__, METRICS):
            title = "; ".join(filter(None, (row["job"], row["condition"])))
            groups[title, metric][row["method"]][row["input_snr"]].append(row)
    return [
        Table(
            title,
            metric,
            {
                m: {snr: _cell(each, metric) for snr, each in by_snr.items()}
                for m, by_snr in methods.items()
            },
        )
        for (title, metric), methods in groups.items()
    ]


def as_csv(rows: list[Row]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    output = io.StringIO()
    writer = csv.DictWriter(output, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {
                k: re.sub(r"^(?=\s*[-=+@]|[\t\r])", "'", v) if isinstance(v, str) else v
                for k, v in row.items()
            }
        )
    return output.getvalue()


def as_markdown(tables: list[Table]) -> str:
    def plain(text: str) -> str:
        return (
            re.sub(r"([\\`*_\[\]|#!~])", r"\\\1", " ".join(text.split()))
            .replace("&", "&amp;")
            .replace("<", "&lt;")
        )

    lines = [
        "Means with 95% confidence intervals. Scenes that could not be scored are left out of them."
    ]
    for table in tables:
        header, *body = (f"| {' | '.join(map(plain, line))} |" for line in table.grid())
        lines += [
            "",
            f"### {plain(table.title)}: {METRICS[table.metric]}",
            "",
            header,
            "|" + "---|" * (len(table.snrs) + 2),
            *body,
        ]
    return "\n".join(lines) + "\n"

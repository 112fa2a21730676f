"""A report as one HTML page that needs no other file."""

import base64
import io
import json
from html import escape
from itertools import groupby
from pathlib import Path

import soundfile
from matplotlib.figure import Figure
from torch import Tensor

from torch_rtf.evaluation.summaries import (
    METRICS,
    Table,
    as_csv,
    as_markdown,
    find_runs,
    merged_rows,
    tables_of,
)
from torch_rtf.files import write_text
from torch_rtf.io.reading import read_audio
from torch_rtf.io.writing import write_audio
from torch_rtf.plots.saving import write_picture
from torch_rtf.plots.sonograms import Sonogram, draw_sonograms

_MOST_EXAMPLES = 4
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'">
<title>torch_rtf results</title>
<style>
body { font: 15px/1.4 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600 } img { max-width: 100% }
h2 { overflow-wrap: anywhere }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
tr > :first-child { text-align: left }
</style>
<h1>torch_rtf results</h1>
<p>Means with 95% confidence intervals. Scenes that could not be scored are left out of them.</p>
"""


def _sonograms(signals: dict[str, Tensor], rate: int) -> Figure:
    return draw_sonograms(
        {name: Sonogram(len(each), rate).add(each) for name, each in signals.items()}
    )


def save_examples(folder: Path, signals: dict[str, Tensor], rate: int) -> None:
    """Files are numbered, since a method's name may be any text. The list is written last."""
    signals = {name: each.nan_to_num(0, 0, 0).cpu() for name, each in signals.items()}
    for number, each in enumerate(signals.values()):
        write_audio(folder / "examples" / f"{number}.wav", each, rate)
    write_picture(folder / "sonograms.png", _sonograms(signals, rate))
    write_text(folder / "examples" / "names.json", json.dumps(list(signals)))


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _image(figure: Figure, description: str) -> str:
    figure.savefig(content := io.BytesIO(), format="png", dpi=90)
    return f'<img alt="{description}" src="{_data_url("image/png", content)}">'


def _player(signal: Tensor, rate: int) -> str:
    soundfile.write(
        content := io.BytesIO(),
        (0.9 * signal / signal.abs().max().clamp(min=1e-9)).numpy(),
        rate,
        format="WAV",
    )
    return f'<audio controls src="{_data_url("audio/wav", content)}"></audio>'


def _curves(tables: list[Table]) -> Figure:
    figure = Figure((11, 3.4), layout="constrained")
    for axes, table in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables, strict=True):
        lines = []
        for row in table.cells.values():
            means, margins = zip(*(row[snr][:2] for snr in sorted(row)), strict=True)
            lines.append(axes.errorbar(sorted(row), means, margins, marker=".", capsize=2))
        axes.set(xlabel="input SNR, dB", title=METRICS[table.metric], xticks=table.snrs)
    for text in figure.legend(
        lines, [f" {name[:30]}" for name in table.cells], loc="outside right upper"
    ).get_texts():
        text.set_parse_math(False)
    return figure


def _bars(tables: list[Table]) -> Figure:
    """For a single input SNR."""
    figure = Figure((11, 3.4), layout="constrained")
    for axes, table in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables, strict=True):
        means, margins = zip(*(row[table.snrs[0]][:2] for row in table.cells.values()), strict=True)
        axes.barh(range(len(means)), means, xerr=margins, capsize=2)
        axes.set_yticks(range(len(means)), [name[:40] for name in table.cells], parse_math=False)
        axes.set(title=METRICS[table.metric], ylim=(len(means) - 0.5, -0.5))
    return figure


def _table(table: Table) -> str:
    lines = (
        "".join(f"<t{'d' if row else 'h'}>{escape(cell)}" for cell in line)
        for row, line in enumerate(table.grid())
    )
    return f"<table><caption>{METRICS[table.metric]}</caption><tr>{'<tr>'.join(lines)}</table>"


def _examples(run: Path, label: str, has_audio: bool) -> str:
    names = json.loads((run / "examples" / "names.json").read_text("utf-8"))
    read = [read_audio(run / "examples" / f"{number}.wav") for number in range(len(names))]
    signals = {name: waveform[0] for name, (waveform, _) in zip(names, read, strict=True)}
    rate = read[0][1]
    players = "".join(
        f"<tr><td>{escape(name)}<td>{_player(each, rate)}"
        for name, each in signals.items()
        if has_audio
    )
    picture = _image(_sonograms(signals, rate), "Sonograms")
    return f"<h2>One scene from {escape(label)}</h2>{picture}<table>{players}</table>"


def write_report(source: Path, target: Path, *, has_audio: bool = True) -> str:
    """Writes ``results.csv``, ``results.md`` and ``report.html``, and returns the Markdown."""
    runs = find_runs(source)
    rows = merged_rows(runs)
    tables, parts = tables_of(rows), [_HEAD]
    for title, group in groupby(tables, lambda table: table.title):
        own = list(group)
        draw = _curves if any(len(each.snrs) > 1 for each in own) else _bars
        parts += [f"<h2>{escape(title)}</h2>", _image(draw(own), "Scores"), *map(_table, own)]
    with_examples = [each for each in runs if (each / "examples" / "names.json").exists()]
    for run in with_examples[:_MOST_EXAMPLES]:
        label = "this run" if run == source else f"job {run.relative_to(source)}"
        parts.append(_examples(run, label, has_audio))
    write_text(target / "results.csv", as_csv(rows))
    write_text(target / "results.md", markdown := as_markdown(tables))
    write_text(target / "report.html", "\n".join(parts))
    return markdown

"""A run's or a sweep's report: CSV, Markdown, and one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import soundfile
from torch import Tensor

from torch_rtf.evaluation.examples import WORST, Example, outcome, read_example, worst_examples
from torch_rtf.evaluation.formats import as_csv, as_html, as_markdown
from torch_rtf.evaluation.scoring import METRICS
from torch_rtf.evaluation.settings import BASELINE
from torch_rtf.evaluation.summaries import CAPTION, Summary, estimate, summarise
from torch_rtf.files import AnyPath, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEAD = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'">
<title>torch_rtf results</title>
<style>
body {{ font: 15px/1.4 system-ui, sans-serif; max-width: 72rem; margin: auto; padding: 1rem }}
table {{ border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }}
caption {{ text-align: left; font-weight: 600 }} img {{ max-width: 100% }}
div {{ overflow-x: auto }} h3 {{ overflow-wrap: anywhere }}
th, td {{ padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #ddd }}
.n {{ text-align: right }} td.n {{ white-space: nowrap }}
</style>
<h1>torch_rtf results</h1>
<p>{CAPTION}</p>
"""


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _image(figure: "Figure", description: str) -> str:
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


def _figure(summary: Summary) -> str:
    """Each metric's differences from the microphone, or its values where that has none."""
    from torch_rtf.plots.scores import draw_scores

    settings = [each for each in summary.settings if each.method != BASELINE] or summary.settings
    panels = {}
    for metric in summary.metrics:
        changes = [estimate(each.rows, metric, each.baseline) for each in settings]
        if any(len(each.scenes) for each in changes):
            panels[f"Δ {METRICS[metric].title}"] = changes
        else:
            panels[METRICS[metric].title] = [estimate(each.rows, metric) for each in settings]
    labels = [each.label for each in settings]
    return _image(draw_scores(labels, panels), "Each setting's scores") if panels else ""


def _example(title: str, example: Example | None, has_audio: bool) -> str:
    from torch_rtf.plots.sonograms import Sonogram, draw_sonograms

    if example is None:
        return ""
    signals, rate = example
    rows = (f"<tr><td>{escape(name)}<td>{_player(x, rate)}" for name, x in signals.items())
    figure = draw_sonograms({name: Sonogram(len(x), rate).add(x) for name, x in signals.items()})
    players = f"<table>{''.join(rows)}</table>" if has_audio else ""
    return f"<h3>{escape(title)}</h3>{_image(figure, 'Sonograms')}{players}"


def _worst(summary: Summary) -> Iterator[tuple[str, Path]]:
    """Of the whole sweep, each recording with the setting that did worst on it."""
    ranked = []
    for setting in summary.settings:
        for job in setting.jobs:
            for scene, folder in worst_examples(job.folder).items():
                rows = job.scenes[scene]["rows"]
                if rows[-1]["method"] == setting.method and (found := outcome(rows)):
                    scores = " to ".join(
                        f"{r[found[0]]:.1f}" for r in rows if r.get(found[0]) is not None
                    )
                    title = f"{scene}, by {setting.label}: {METRICS[found[0]].title} {scores}"
                    ranked.append((len(rows) < 2, found[1], scene, title, folder))
    seen: set[str] = set()
    for *_, scene, title, folder in sorted(ranked):
        if scene not in seen and len(seen) < WORST:
            seen.add(scene)
            yield title, folder


def write_report(source: AnyPath, target: AnyPath | None = None, *, audio: bool = True) -> Summary:
    """Write ``results.csv``, ``results.md`` and ``report.html``.

    Args:
        source: A run's folder, or one that holds many at any depth.
        target: Where the three files go. The default is ``source``.
        audio: Whether the page has players.

    Returns:
        The summary that they show.
    """
    summary, folder = summarise(source), Path(target or source)
    overview, problems = summary.overview(), [t for t in [summary.problems()] if t.body]
    details = [*summary.breakdowns(), *problems]
    write_text(folder / "results.csv", as_csv(summary.rows))
    markdown = [f"{CAPTION}\n", *map(as_markdown, [overview, *details])]
    write_text(folder / "results.md", "\n".join(markdown))

    heading, examples = "The recordings that went worst", list(_worst(summary))
    if not examples:
        heading = "One scene"
        own = (each.folder for each in summary.jobs if (each.folder / "examples").is_dir())
        examples = [(f"From {each.absolute().name}", each / "examples") for each in own][:WORST]
    shown = "".join(_example(title, read_example(path), audio) for title, path in examples)
    parts = [_HEAD, as_html(overview), _figure(summary), f"<h2>{heading}</h2>{shown}" * bool(shown)]
    parts += ["<h2>In detail</h2>"] * bool(details) + list(map(as_html, details))
    write_text(folder / "report.html", "\n".join(parts))
    return summary

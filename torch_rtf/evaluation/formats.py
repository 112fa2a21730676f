"""Tables as CSV, Markdown and HTML. Users' text stays text in each."""

import csv
import io
import re
from html import escape
from typing import Any, NamedTuple

from torch_rtf.evaluation.runs import Row

# A spreadsheet would run such text as a formula, unless it is a plain number.
_FORMULA = re.compile(r"^(?=\s*[-=+@]|[\t\r])(?![-+]?\d+\.?\d*(e[-+]?\d+)?$)")


class Table(NamedTuple):
    title: str
    header: list[str]
    body: list[list[str]]
    labels: int  #: how many of the first columns hold text and not figures


def as_csv(rows: list[Row]) -> str:
    columns, output = list(dict.fromkeys(key for row in rows for key in row)), io.StringIO()
    lines: list[list[Any]] = [columns, *([row.get(each) for each in columns] for row in rows)]
    csv.writer(output).writerows(
        [_FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in line]
        for line in lines
    )
    return output.getvalue()


def _plain(text: str) -> str:
    marked = re.sub(r"([\\`*\[\]|#!~]|\b_|_\b)", r"\\\1", " ".join(text.split()))
    return marked.replace("&", "&amp;").replace("<", "&lt;")


def as_markdown(table: Table) -> str:
    """The columns line up, so that it reads in a terminal too."""
    lines = [list(map(_plain, line)) for line in (table.header, *table.body)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * each for each in widths])
    rows = (f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
    return f"### {_plain(table.title)}\n\n{''.join(rows)}"


def as_html(table: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        kinds = [""] * table.labels + [" class=n"] * (len(cells) - table.labels)
        return "<tr>" + "".join(f"<{tag}{k}>{escape(c)}" for k, c in zip(kinds, cells, strict=True))

    rows = row(table.header, "th") + "".join(row(each, "td") for each in table.body)
    return f"<div><table><caption>{escape(table.title)}</caption>{rows}</table></div>"

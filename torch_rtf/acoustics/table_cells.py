"""A table's cells, from CSV as people and spreadsheets write it, YAML, JSON or Acoular XML."""

import csv
import json
import re
from typing import Any
from xml.etree import ElementTree

import yaml

Row = tuple[int, list[str]]  #: a line number and its cells

#: What the parsers raise for a damaged file.
PARSER_ERRORS = (
    ValueError,
    TypeError,
    AttributeError,
    RecursionError,
    csv.Error,
    yaml.YAMLError,
    ElementTree.ParseError,
)
_DELIMITERS = "\t;|, "
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# A spreadsheet's errors, such as #DIV/0!, are cells and not comments.
_COMMENT = re.compile(r"(^|\s)#(\s.*|$)|^\s*#(?![A-Z/0]+[!?]|N/A|#+[,;\t]).*")
_LIST_KEYS = ("positions", "mic_positions", "microphones", "mics", "geometry")


def numbers_in(cells: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)


def _split(lines: list[str], delimiter: str) -> list[Row]:
    if delimiter == " ":
        # A unit stays with its column's name.
        lines = [re.sub(r" (?=[(\[])", "", " ".join(line.split())) for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [row for row in rows if any(row[1])]


def _delimited_rows(text: str) -> list[Row]:
    """Split by whichever delimiter yields the most numbers and breaks the fewest."""

    def merit(delimiter: str) -> tuple[int, int]:
        rows = [cells for _, cells in _split(lines[:200], delimiter) if numbers_in(cells) >= 2]
        return len(rows), -sum(len(list(filter(None, cells))) - numbers_in(cells) for cells in rows)

    lines = text.splitlines()
    start = next((n for n, line in enumerate(lines) if re.search(r"\d", line.split("#")[0])), 0)
    # Before the numbers, a comment may be the header.
    lines = [
        line.lstrip("#% ") if n < start and not re.search(r"\d", line) else _COMMENT.sub("", line)
        for n, line in enumerate(lines)
    ]
    return _split(lines, max(_DELIMITERS, key=merit))


def _structured_rows(document: Any) -> list[Row]:
    title = []
    while isinstance(document, dict) and (
        key := next((k for k in _LIST_KEYS if k in document), None)
    ):
        title += [(0, [f"[{document[unit]}]"]) for unit in ("unit", "units") if unit in document]
        document = document[key]
    entries = list(document.values()) if isinstance(document, dict) else document
    if isinstance(document, dict) and {"x", "y"} <= set(document):
        columns = [each for each in "xyz" if each in document]
        entries = [
            dict(zip(columns, row, strict=True))
            for row in zip(*map(document.get, columns), strict=True)
        ]
    if not isinstance(entries, list) or not all(isinstance(each, list | dict) for each in entries):
        raise ValueError("it should be a list of [x, y, z], or hold one under the key positions")
    if entries and isinstance(entries[0], dict):
        keys = list(dict.fromkeys(key for each in entries for key in each))
        title.append((0, list(map(str, keys))))
        entries = [[each.get(key, "") for key in keys] for each in entries]
    if any(isinstance(cell, list | dict) for each in entries for cell in each):
        raise ValueError("a coordinate is a list or a mapping instead of a number")
    return title + [(n, [str(cell).strip() for cell in each]) for n, each in enumerate(entries, 1)]


def rows_in(text: str, suffix: str) -> list[Row]:
    """Titles and headers included. ``suffix`` is the file's, in lower case."""
    if suffix == ".xml":
        points = (each.attrib for each in ElementTree.fromstring(text.strip()).iter("pos"))
        return _structured_rows([{k: each[k] for k in "xyz" if k in each} for each in points])
    if suffix in (".json", ".yaml", ".yml"):
        return _structured_rows((json.loads if suffix == ".json" else yaml.safe_load)(text))
    return _delimited_rows(text)

"""A table's cells, from CSV as people and spreadsheets write it, YAML, JSON, Acoular or ODAS."""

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
    # Any comment may state the unit, so it counts as a title.
    comments = (
        _COMMENT.search(line)
        for n, line in enumerate(lines)
        if n >= start or re.search(r"\d", line)
    )
    titles = [(0, [each[0]]) for each in comments if each]
    # Before the numbers, a comment may be the header.
    lines = [
        line.lstrip("#% ") if n < start and not re.search(r"\d", line) else _COMMENT.sub("", line)
        for n, line in enumerate(lines)
    ]
    return titles + _split(lines, max(_DELIMITERS, key=merit))


def _stated_units(document: dict[Any, Any]) -> list[Row]:
    """As titles. They may also stand one level down, as under a key metadata."""
    groups = [document, *(each for each in document.values() if isinstance(each, dict))]
    return [
        (0, [f"unit {value}"])
        for group in groups
        for key, value in group.items()
        if re.search(r"(?i)units?$", str(key))
    ]


def _named(name: object, entry: Any) -> Any:
    """An entry of a mapping, with its key as the first column."""
    if isinstance(entry, dict):
        return {"key": name} | entry
    return (
        dict(zip(("key", *"xyz"), [name, *entry], strict=len(entry) > 3))
        if isinstance(entry, list)
        else entry
    )


def _odas_rows(text: str) -> list[Row]:
    """Each microphone's ``mu = (x, y, z)``, with the channel that ``map`` gives it."""
    text = re.sub(r"(#|//).*", "", text)
    points = [each.split(",") for each in re.findall(r"\bmu\s*[=:]\s*\(([^()]*)\)", text)]
    mapping = re.search(r"\bmap\s*[=:]\s*\(([^()]*)\)", text)
    channels = mapping[1].split(",") if mapping else range(len(points))
    if not points or len(channels) != len(points) or any(len(each) != 3 for each in points):
        raise ValueError("an ODAS file needs mu = (x, y, z) for each channel of its map")
    return _structured_rows([_named(*each) for each in zip(channels, points, strict=True)])


def _structured_rows(document: Any) -> list[Row]:
    title = []
    while isinstance(document, dict) and (
        key := next((k for k in _LIST_KEYS if k in document), None)
    ):
        title += _stated_units(document)
        document = document[key]
    entries = document
    if isinstance(document, dict) and {"x", "y"} <= set(document):
        title += _stated_units(document)
        columns = [
            key
            for key, each in document.items()
            if key in ("x", "y", "z") or isinstance(each, list)
        ]
        entries = [
            dict(zip(columns, row, strict=True))
            for row in zip(*map(document.get, columns), strict=True)
        ]
    elif isinstance(document, dict):
        entries = [_named(*each) for each in document.items()]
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
    text = re.sub(r"(?m)^```.*", "", text)  # the fence of a table that was copied from Markdown
    if suffix == ".xml":
        root, keys = ElementTree.fromstring(text.strip()), (*"xyz", "unit", "units")
        points = [{k: each.get(k) for k in keys if k in each.attrib} for each in root.iter("pos")]
        return _structured_rows(root.attrib | {"positions": points})
    if re.search(r"\bmics\s*[=:]\s*\(", text):
        return _odas_rows(text)
    if suffix in (".json", ".yaml", ".yml"):
        return _structured_rows((json.loads if suffix == ".json" else yaml.safe_load)(text))
    return _delimited_rows(text)

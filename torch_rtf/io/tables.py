"""Tables of positions, as people and spreadsheets write them, in CSV, YAML, JSON or Acoular XML."""

import csv
import json
import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import torch
import yaml
from torch import Tensor

Row = tuple[int, list[str]]  #: a line number and its cells

_MOST_BYTES = 32 << 20
_DELIMITERS = "\t;|, "
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# A spreadsheet's errors, such as #DIV/0!, are cells and not comments.
_COMMENT = re.compile(r"(^|\s)#(\s.*|$)|^\s*#(?![A-Z/0]+[!?]|N/A|#+[,;\t]).*")
_METRES = {
    r"m|met(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"inch(es)?": 0.0254,
    r"ft|feet": 0.3048,
}
_LIST_KEYS = ("positions", "mic_positions", "microphones", "mics", "geometry")


class Table(NamedTuple):
    positions: Tensor  #: ``(row, 3)`` in metres
    names: list[str] | None


def read_text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a file.")
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{path} is larger than the limit of {_MOST_BYTES >> 20} MB for a table.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\N{MINUS SIGN}", "-")


def _numbers_in(cells: list[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)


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
        rows = [cells for _, cells in _split(lines[:200], delimiter) if _numbers_in(cells) >= 2]
        return len(rows), -sum(
            len(list(filter(None, cells))) - _numbers_in(cells) for cells in rows
        )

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


def _words(cell: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())


def _unit(*cells: str) -> float | None:
    words = [word for cell in cells for word in _words(re.sub(r"[(\[]in[)\]]", " inch", cell))]
    return next(
        (size for word in words for unit, size in _METRES.items() if re.fullmatch(unit, word)), None
    )


def _columns_by_name(preamble: list[list[str]]) -> dict[int, float] | None:
    """The columns of x, y and perhaps z, each with its unit in metres."""
    for at, header in reversed(list(enumerate(preamble))):
        found = [
            [n for n, cell in enumerate(header) if {*_words(cell)} & {*"xyz"} == {axis}]
            for axis in "xyz"
        ]
        if not (found[0] and found[1]):
            continue
        if max(map(len, found)) > 1:
            raise ValueError("its header names x, y or z more than once")
        others, columns = [cell for row in preamble[:at] for cell in row], {}
        for (column,) in filter(None, found):
            own = [row[column] for row in preamble[at:] if column < len(row)]
            if _unit(*own) is None and re.search(r"[(\[]", header[column]):
                raise ValueError(f"the unit in {header[column]!r} is not m, cm, mm, in or ft")
            columns[column] = _unit(*own) or _unit(*others) or 1.0
        return columns
    return None


def _counts_rows(cells: list[str]) -> bool:
    numbers = sorted(int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9)
    return numbers in (list(range(len(cells))), list(range(1, len(cells) + 1)))


def _columns_by_content(preamble: list[list[str]], data: list[Row]) -> dict[int, float]:
    columns = [n for n, cell in enumerate(data[0][1]) if _NUMBER.fullmatch(cell)]
    has_index = _counts_rows(
        [cells[columns[0]] if len(cells) > columns[0] else "" for _, cells in data]
    )
    is_headed = (
        bool(preamble)
        and len(list(filter(None, preamble[-1]))) >= len(columns)
        and not _unit(*preamble[-1][1:])
    )
    if (
        is_headed
        or len(columns) - has_index > 3
        or (has_index and len(columns) < 4 and len(data) > 2)
    ):
        raise ValueError("it is unclear which columns are x, y and z. Name them in a header row")
    if any(_numbers_in(cells) > len(columns) for _, cells in data):
        raise ValueError("its rows hold different numbers of values")
    return dict.fromkeys(columns[-3:], _unit(*(cell for row in preamble for cell in row)) or 1.0)


def _table(rows: list[Row]) -> Table:
    start = next((n for n, (_, cells) in enumerate(rows) if _numbers_in(cells) >= 2), None)
    if start is None:
        raise ValueError("no row holds two or three coordinates")
    preamble, data = [cells for _, cells in rows[:start]], rows[start:]
    if broken := [
        line
        for line, cells in rows[:start]
        if _numbers_in(cells) and len(cells) >= len(data[0][1]) and line
    ]:
        raise ValueError(f"row {broken[0]} lacks a coordinate")
    columns = _columns_by_name(preamble) or _columns_by_content(preamble, data)
    width, positions = max(len(cells) for _, cells in rows[max(start - 1, 0) : start + 1]), []
    for line, cells in data:
        if any(cells[width:]):
            raise ValueError(f"row {line} has more cells than the rows above it")
        cells += [""] * (max(width, max(columns) + 1) - len(cells))
        if bad := [cells[n] for n in columns if not _NUMBER.fullmatch(cells[n])]:
            raise ValueError(f"row {line} has {bad[0][:40]!r} where a coordinate should be")
        positions.append([float(cells[n].replace(",", ".")) * unit for n, unit in columns.items()])
    if preamble and _columns_by_name(preamble[-1:]) and any(data[0][1][len(preamble[-1]) :]):
        raise ValueError("its rows have more cells than its header. Separate decimal commas with ;")
    values = torch.nn.functional.pad(
        torch.tensor(positions, dtype=torch.float64), (0, 3 - len(columns))
    )
    if not values.float().isfinite().all():
        raise ValueError("a coordinate is out of range")
    labels = ([cells[n] for _, cells in data] for n in range(width) if n not in columns)
    names = next((each for each in labels if all(each) and len(set(each)) == len(each)), None)
    if names and _counts_rows(names):
        return Table(values[torch.tensor(list(map(int, names))).argsort()].float(), None)
    return Table(values.float(), names)


def read_table(path: Path) -> Table:
    """z may be left out. Numbered rows are put in their numbers' order."""
    text, suffix = read_text(path), path.suffix.lower()
    try:
        if suffix == ".xml":
            points = ElementTree.fromstring(text.strip()).iter("pos")
            return _table(
                _structured_rows(
                    [
                        {k: v for k, v in each.attrib.items() if k in ("x", "y", "z")}
                        for each in points
                    ]
                )
            )
        if suffix in (".json", ".yaml", ".yml"):
            return _table(
                _structured_rows((json.loads if suffix == ".json" else yaml.safe_load)(text))
            )
        return _table(_delimited_rows(text))
    except (
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
        csv.Error,
        yaml.YAMLError,
        ElementTree.ParseError,
    ) as error:
        raise ValueError(
            f"{path} cannot be read as positions: {' '.join(str(error).split())}."
        ) from None

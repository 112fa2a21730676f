"""Positions from a table: which columns are x, y and z, in which unit, and under which names."""

import re
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from torch_rtf.acoustics.table_cells import NUMBER, PARSER_ERRORS, Row, numbers_in, rows_in
from torch_rtf.files import read_text

_METRES = {
    r"m|met(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"inch(es)?": 0.0254,
    r"ft|feet": 0.3048,
}


class Table(NamedTuple):
    positions: Tensor  #: ``(row, 3)`` in metres
    names: list[str] | None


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
    columns = [n for n, cell in enumerate(data[0][1]) if NUMBER.fullmatch(cell)]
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
    if any(numbers_in(cells) > len(columns) for _, cells in data):
        raise ValueError("its rows hold different numbers of values")
    return dict.fromkeys(columns[-3:], _unit(*(cell for row in preamble for cell in row)) or 1.0)


def _table(rows: list[Row]) -> Table:
    start = next((n for n, (_, cells) in enumerate(rows) if numbers_in(cells) >= 2), None)
    if start is None:
        raise ValueError("no row holds two or three coordinates")
    preamble, data = [cells for _, cells in rows[:start]], rows[start:]
    if broken := [
        line
        for line, cells in rows[:start]
        if numbers_in(cells) and len(cells) >= len(data[0][1]) and line
    ]:
        raise ValueError(f"row {broken[0]} lacks a coordinate")
    columns = _columns_by_name(preamble) or _columns_by_content(preamble, data)
    width, positions = max(len(cells) for _, cells in rows[max(start - 1, 0) : start + 1]), []
    for line, cells in data:
        if any(cells[width:]):
            raise ValueError(f"row {line} has more cells than the rows above it")
        cells += [""] * (max(width, max(columns) + 1) - len(cells))
        if bad := [cells[n] for n in columns if not NUMBER.fullmatch(cells[n])]:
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
    text = read_text(path)
    try:
        return _table(rows_in(text, path.suffix.lower()))
    except PARSER_ERRORS as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"{path} cannot be read as positions: {cause}.") from None

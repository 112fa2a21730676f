"""Positions from a table: which columns are x, y and z, in which unit, and under which names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from torch_rtf.acoustics import table_rows, table_units
from torch_rtf.acoustics.table_cells import NUMBER, PARSER_ERRORS, Row, numbers_in, rows_in
from torch_rtf.acoustics.table_rows import Labels, counts_rows
from torch_rtf.acoustics.table_units import unit_named, words_in
from torch_rtf.files import AnyPath, read_text


class Table(NamedTuple):
    """What :func:`read_table` returns."""

    positions: Tensor  #: ``(row, 3)`` in metres
    names: list[str] | None  #: the first column that gives each row a name of its own


def _header(preamble: list[list[str]]) -> tuple[int, list[int]] | None:
    """The row that names x, y and perhaps z, and their columns."""
    for at, header in reversed(list(enumerate(preamble))):
        found = [
            [n for n, cell in enumerate(header) if {*words_in(cell)} & {*"xyz"} == {axis}]
            for axis in "xyz"
        ]
        if found[0] and found[1]:
            if max(map(len, found)) > 1:
                raise ValueError("its header names x, y or z more than once")
            return at, [each[0] for each in found if each]
    return None


def _columns_by_content(preamble: list[list[str]], data: list[Row]) -> list[int]:
    columns = [n for n, cell in enumerate(data[0][1]) if NUMBER.fullmatch(cell)]
    has_index = counts_rows(
        [cells[columns[0]] if len(cells) > columns[0] else "" for _, cells in data]
    )
    above = list(filter(None, preamble[-1])) if preamble else []
    is_headed = len(above) >= len(columns) and not unit_named(above[-1])
    if (
        is_headed
        or len(columns) - has_index > 3
        or (has_index and len(columns) < 4 and len(data) > 2)
    ):
        raise ValueError("it is unclear which columns are x, y and z. Name them in a header row")
    if any(numbers_in(cells) > len(columns) for _, cells in data):
        raise ValueError("its rows hold different numbers of values")
    return columns[-3:]


def _is_unit_column(column: Labels) -> bool:
    is_named = bool({*words_in(column.heading)} & {"unit", "units"})
    return is_named or all(map(unit_named, column.cells))


def _check_cells(data: list[Row], columns: list[int], width: int) -> None:
    for line, cells in data:
        if any(cells[width:]):
            raise ValueError(f"row {line} has more cells than the rows above it")
        if bad := [cells[n] for n in columns if not NUMBER.fullmatch(cells[n])]:
            raise ValueError(f"row {line} has {bad[0][:40]!r} where a coordinate should be")


def _check_no_thousands(cells: list[tuple[int, str]]) -> None:
    """In millimetres, 1.200 may be 1200, unless another number shows the mark to be decimal."""
    for mark in ".,":
        marked = [(line, cell) for line, cell in cells if mark in cell]
        groups = [re.fullmatch(rf"[-+]?([1-9]\d*)[{mark}]\d{{3}}", cell) for _, cell in marked]
        if all(groups) and any(len(each[1]) == 1 for each in groups if each):
            line, cell = marked[0]
            raise ValueError(
                f"the {mark!r} in {cell} in row {line} may mark decimals or thousands. "
                "Write thousands without a mark, or add a fourth decimal"
            )


def _label(cell: str) -> str:
    """pandas writes the row number 2 as 2.0."""
    return re.sub(r"^(\d+)[.,]0$", r"\1", cell)


def _metres(
    data: list[Row], columns: dict[int, set[float]], titles: list[str], unit_columns: list[Labels]
) -> Tensor:
    """``(row, 3)``. ``columns`` holds the units that each coordinate's heading states."""
    has_units = all(columns.values()) or unit_columns
    shared, positions = set() if has_units else table_units.title_units(titles), []
    for row, (line, cells) in enumerate(data):
        own = [unit_named(each.cells[row]) for each in unit_columns]
        if not all(own):
            raise ValueError(f"the unit in row {line} is not m, cm, mm, in or ft")
        sizes = table_units.sizes_of(list(columns.values()), shared.union(filter(None, own)))
        numbers = (float(cells[n].replace(",", ".")) for n in columns)
        positions.append([number * size for number, size in zip(numbers, sizes, strict=True)])
    values = torch.tensor(positions, dtype=torch.float64).float()
    if min(sizes) < 1:
        _check_no_thousands([(line, cells[n]) for line, cells in data for n in columns])
    if not values.isfinite().all():
        raise ValueError("a coordinate is out of range")
    return torch.nn.functional.pad(values, (0, 3 - len(columns)))


def _positions_and_labels(rows: list[Row]) -> tuple[Tensor, list[Labels]]:
    start = next((n for n, (_, cells) in enumerate(rows) if numbers_in(cells) >= 2), None)
    if start is None:
        raise ValueError("no row holds two or three coordinates")
    preamble, data = [cells for _, cells in rows[:start]], rows[start:]
    for line, cells in rows[:start]:
        if numbers_in(cells) and len(cells) >= len(data[0][1]) and line:
            raise ValueError(f"row {line} lacks a coordinate")
    at, columns = _header(preamble) or (start, _columns_by_content(preamble, data))
    if at < start and any(data[0][1][len(preamble[at]) :]):
        raise ValueError("its rows have more cells than its header. Separate decimal commas with ;")
    width = max(len(cells) for _, cells in rows[at : start + 1])
    data = [(line, cells + [""] * (width - len(cells))) for line, cells in data]
    _check_cells(data, columns, width)
    headings = [[row[n] for row in preamble[at:] if n < len(row)] for n in range(width)]
    first = next(n for n in range(width) if data[0][1][n])
    others = [
        Labels(" ".join(headings[n]), [_label(cells[n]) for _, cells in data], n == first)
        for n in range(width)
        if n not in columns
    ]
    labels = [each for each in others if not _is_unit_column(each)]
    table_rows.check_no_summary(labels, [line for line, _ in data])
    units = {n: table_units.column_units(headings[n]) for n in columns}
    titles = [" ".join(row) for row in preamble[:at]]
    titles += [each.heading for each in labels if not any(each.cells)]
    return _metres(data, units, titles, list(filter(_is_unit_column, others))), labels


def read_table(path: AnyPath, files: Sequence[str] | None = None) -> Table:
    """Positions from CSV, YAML, JSON, Acoular XML or an ODAS configuration. z may be left out.

    Args:
        path: The table. One that could be read in two ways is refused.
        files: Names of audio files, to get a row for each. Rows that carry names are matched by
            them. Otherwise numbered rows are put in their numbers' order.

    Returns:
        ``(row, 3)`` positions in metres, and the rows' names if they have any.
    """
    path = Path(path)
    text = read_text(path)
    try:
        positions, labels = _positions_and_labels(rows_in(text, path.suffix.lower()))
        if files is None:
            order = table_rows.rows_in_order(labels, len(positions))
        else:
            order = table_rows.rows_of_files(labels, len(positions), files)
    except PARSER_ERRORS as error:
        cause = " ".join(str(error).split())
        raise ValueError(f"{path} cannot be read as positions: {cause}.") from None
    names = (
        [each.cells[row] for row in order]
        for each in labels
        if len({*each.cells} - {""}) == len(positions) and not counts_rows(each.cells)
    )
    return Table(positions[order], next(names, None))

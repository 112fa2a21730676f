"""Which row of a table belongs to which channel or file, from the columns that label the rows."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from torch_rtf.acoustics.table_cells import NUMBER
from torch_rtf.acoustics.table_units import words_in

_SUMMARY = re.compile(
    r"(grand |sub-?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|mean|average|avg|"
    r"mittelwert|moyenne|median|centroid)\W*",
    re.IGNORECASE,
)
_CHANNEL_WORDS = {"channel", "ch", "chan"}
_INDEX_WORDS = {"id", "index", "idx", "no", "nr", "number", "mic", "microphone", "name"}
_AUDIO_SUFFIX = re.compile(r"\.(wav|flac)$", re.IGNORECASE)


class Labels(NamedTuple):
    """A column that holds no coordinate."""

    heading: str
    cells: list[str]
    is_first: bool

    @property
    def is_identifier(self) -> bool:
        return self.is_first or bool({*words_in(self.heading)} & (_CHANNEL_WORDS | _INDEX_WORDS))


def counts_rows(cells: list[str]) -> bool:
    """Whether these are the rows' numbers from 0 or 1, in any order."""
    numbers = sorted(int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9)
    return numbers in (list(range(len(cells))), list(range(1, len(cells) + 1)))


def check_no_summary(columns: list[Labels], lines: list[int]) -> None:
    """Refuses a row of totals, which is named so or alone lacks the others' kind of label."""
    for column in columns:
        *others, last = column.cells
        is_odd = column.is_first and len(others) > 1 and all(others) and not last
        is_odd |= column.is_first and len(others) > 1 and counts_rows(others) and last.isalpha()
        for line, cell in zip(lines, column.cells, strict=True):
            if _SUMMARY.fullmatch(cell) or (is_odd and line == lines[-1]):
                raise ValueError(
                    f"row {line}, labelled {cell[:40]!r}, looks like a summary and not a position. "
                    "Delete it, or label it like the others"
                )


def _order_by(column: Labels) -> tuple[int, ...] | None:
    """The rows in the order of their numbers, if the cells are like 1, 2, 3 or mic1, mic2, mic3."""
    found = [re.fullmatch(r"(\D*)(\d{1,8})", each) for each in column.cells]
    parts = [(each[1], int(each[2])) for each in found if each]
    if len(set(parts)) < len(found) or len({prefix for prefix, _ in parts}) > 1:
        return None
    order = tuple(sorted(range(len(parts)), key=parts.__getitem__))
    if list(order) != sorted(order) and not counts_rows(column.cells):
        raise ValueError(
            f"its rows are labelled {', '.join(column.cells[:4])}, which is out of order. "
            "Sort them, or number them 1, 2, 3 in a column named channel"
        )
    return order


def rows_in_order(columns: list[Labels], count: int) -> list[int]:
    """By the rows' numbers, if they have any. A column named channel overrules the others."""
    channels = [each for each in columns if {*words_in(each.heading)} & _CHANNEL_WORDS]
    identifiers = channels or [each for each in columns if each.is_identifier]
    orders = set(filter(None, map(_order_by, identifiers)))
    if len(orders) > 1:
        raise ValueError("two columns number its rows differently. Name the right one channel")
    return list(orders.pop() if orders else range(count))


def _file_key(name: str) -> str:
    """Without folder, suffix or letter case. Spreadsheets also drop a number's leading zeros."""
    stem = _AUDIO_SUFFIX.sub("", re.split(r"[/\\]", name)[-1])
    return re.sub(r"^0+(?=\d+$)", "", unicodedata.normalize("NFC", stem).casefold())


def _rows_naming(cells: list[str], files: Sequence[str]) -> list[list[int]]:
    rows: dict[str, list[int]] = {}
    for row, cell in enumerate(cells):
        rows.setdefault(_file_key(cell), []).append(row)
    alike = (rows.get(_file_key(name), []) for name in files)
    return [
        [row for row in found if cells[row] == name] or found
        for name, found in zip(files, alike, strict=True)
    ]


def rows_of_files(columns: list[Labels], count: int, files: Sequence[str]) -> list[int]:
    """A row for each file: by name, or in order if the rows carry no names."""
    names = [each for each in columns if any(map(_AUDIO_SUFFIX.search, each.cells))]
    matches = [_rows_naming(each.cells, files) for each in names or columns]
    whole = {
        tuple(rows[0] for rows in each)
        for each in matches
        if all(len(rows) == 1 for rows in each) and len({rows[0] for rows in each}) == len(files)
    }
    if len(whole) == 1:
        return list(whole.pop())
    if whole:
        raise ValueError("two of its columns could name the files. Add .wav to the right one")
    best = max(matches, key=lambda each: sum(map(bool, each)), default=[])
    is_named = any(
        len(set(each.cells)) > count / 2 and not any(map(NUMBER.fullmatch, each.cells))
        for each in columns
    )
    if not (names or is_named or any(best)):
        return rows_in_order(columns, count)
    for name, rows in zip(files, best, strict=True):
        if len(rows) != 1:
            raise ValueError(
                f"it has {len(rows) or 'no'} row{'s' * bool(rows)} for {name}. "
                "Name each file once, or leave all names out to match the rows by order"
            )
    raise ValueError("one row stands for two files. Give each file's whole name")

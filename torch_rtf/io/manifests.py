"""Manifests, which list recordings a row each, and transcripts."""

import csv
import gzip
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from torch_rtf.files import read_text

Record = dict[str, Any]

#: Other spellings of the columns that have a meaning.
_COLUMNS = {
    "name": "name|id",
    "input": "inputs?|audio|mixture|noisy",
    "reference": "references?|clean",
    "images": "images",
    "transcript": "transcripts?|text",
    "rttm": "rttm",
    "array": "array",
    "start": "start",
    "duration": "duration",
}
_LISTS = ("input", "reference")


class Sentence(NamedTuple):
    """Words that one speaker said, with times in seconds."""

    start: float
    end: float
    speaker: str
    text: str


def _meaning(heading: str) -> str:
    """``Reference_2`` is one of the references. A heading of no meaning stays as it is."""
    for column, spellings in _COLUMNS.items():
        number = r"[ _]?\d*" if column in _LISTS else ""
        if re.fullmatch(f"({spellings}){number}", heading.strip(), re.IGNORECASE):
            return column
    return heading.strip()


def _record(pairs: list[tuple[str, Any]]) -> Record:
    record: Record = {}
    for heading, value in pairs:
        column, value = _meaning(heading), value.strip() if isinstance(value, str) else value
        if not column or value is None or value == "":
            continue
        if column in _LISTS:
            record.setdefault(column, []).extend(value if isinstance(value, list) else [value])
        elif str(record.setdefault(column, value)) != str(value):
            raise ValueError(f"two columns give the {column}")
    return record


def _csv_records(text: str) -> list[Record]:
    lines = text.splitlines(keepends=True)
    for skipped, line in enumerate(lines[:20]):
        for delimiter in ",;\t|" + " " * (not re.search("[,;\t|]", line)):
            options: Any = {"delimiter": delimiter, "skipinitialspace": True}
            header = next(csv.reader([line], **options), [])
            if "input" in map(_meaning, header):
                reader, records = csv.reader(lines[skipped + 1 :], **options, strict=True), []
                for cells in reader:
                    if any(map(str.strip, cells[len(header) :])):
                        number = skipped + 1 + reader.line_num
                        raise ValueError(f"line {number} has more cells than the header")
                    if cells != header and (len(cells) != 1 or not cells[0].startswith("#")):
                        records.append(_record(list(zip(header, cells, strict=False))))
                return list(filter(None, records))
    raise ValueError("no header row names an input column")


def _json_records(text: str) -> list[Record]:
    is_list = text.lstrip().startswith("[")
    rows = json.loads(text) if is_list else map(json.loads, filter(str.strip, text.split("\n")))
    return [_record(list(row.items())) for row in rows]


def is_lhotse(path: Path) -> bool:
    """Whether this is a manifest of Lhotse cuts."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        return re.search(rb'"type": ?"\w+Cut"', file.readline(1 << 24)) is not None


def read_manifest(path: Path) -> list[Record]:
    """The rows of a CSV or JSON Lines file, without their empty cells.

    Columns that have a meaning come under the names ``name``, ``input``, ``reference``,
    ``images``, ``transcript``, ``rttm``, ``array``, ``start`` and ``duration``. Inputs and
    references are lists.
    """
    text = read_text(path)
    try:
        is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
        return (_json_records if is_json else _csv_records)(text)
    except (ValueError, AttributeError, csv.Error, RecursionError) as error:
        raise ValueError(f"{path} cannot be read as a manifest: {error}.") from None


def sentences_from(rows: list[Record]) -> list[Sentence]:
    """From SegLST, which is meeteval's list of dictionaries."""
    try:
        return [
            Sentence(float(r["start_time"]), float(r["end_time"]), str(r["speaker"]), r["words"])
            for r in rows
        ]
    except (KeyError, TypeError, ValueError):
        raise ValueError(
            "Each turn of a transcript needs start_time, end_time, speaker and words."
        ) from None


def as_seglst(sentences: list[Sentence], recording: str) -> list[Record]:
    keys = "session_id", "start_time", "end_time", "speaker", "words"
    return [dict(zip(keys, (recording, *each), strict=True)) for each in sentences]


def read_transcript(path: Path, recording: str) -> str | list[Sentence]:
    """The words of a ``.txt`` file, or one recording's turns from STM or SegLST."""
    text = read_text(path)
    if path.suffix.lower() == ".txt":
        return " ".join(text.split())
    from meeteval.io import STM

    try:
        is_stm = path.suffix.lower() == ".stm"
        rows = list(STM.parse(text).to_seglst()) if is_stm else json.loads(text)
        own = [each for each in rows if each.get("session_id", recording) == recording]
    except (ValueError, AssertionError, AttributeError, TypeError, ArithmeticError) as error:
        raise ValueError(f"{path} cannot be read as STM or SegLST: {error}.") from None
    if rows and not own and path.name.partition(".")[0] != recording:
        raise ValueError(f"{path} has no turns of {recording}.")
    return sentences_from(own or rows)

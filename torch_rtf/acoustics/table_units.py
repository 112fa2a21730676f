"""The unit of a table's coordinates. It is metres unless the table plainly states another."""

import re

_METRES = {
    r"m|met(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"inch(es)?": 0.0254,
    r"ft|feet|foot": 0.3048,
}
_UNKNOWN = re.compile(r"[dkun]m|yd|yards?|px|deg(rees?)?|rad")
# A title that is about the coordinates, as in "Microphone positions in cm" or "Units: mm".
_STATEMENT = re.compile(
    r"(.* )?(positions?|coordinates|coords|geometry|dimensions|values|z|units?)( are)?( in)? \w+"
    r"|(all )?(in )?\w+"
)
_REMEDY = "State it beside each column's name, as in x (cm)"


def words_in(cell: str) -> list[str]:
    """In lower case, and split also as in ``posX``."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())


def unit_named(word: str) -> float | None:
    """Its size in metres."""
    word = re.sub(r"^in$", "inch", word.strip("()[]. ").lower())
    return next((size for name, size in _METRES.items() if re.fullmatch(name, word)), None)


def _mentions(cell: str) -> set[float]:
    """A last "in" is the inch. Any other is English."""
    words = words_in(cell)
    words = [each for each in words[:-1] if each != "in"] + words[-1:]
    return set(filter(None, map(unit_named, words)))


def column_units(cells: list[str]) -> set[float]:
    """What a column's heading and the cells under it state."""
    for cell in cells:
        is_bracketed = re.search(r"[(\[]", cell) and not _mentions(cell)
        if is_bracketed or any(map(_UNKNOWN.fullmatch, words_in(cell))):
            raise ValueError(f"the unit in {cell[:40]!r} is not m, cm, mm, in or ft")
    return set().union(*map(_mentions, cells))


def title_units(titles: list[str]) -> set[float]:
    """What the lines above a table state. A quantity, as in "ceiling 9 ft", states nothing."""
    units: set[float] = set()
    for title in titles:
        rest = re.sub(r"\d[ -]?[^\W\d]+\b", " ", title)
        words, found = words_in(rest), _mentions(rest)
        if words and words[0] in ("unit", "units") and len(words) <= 2 and not found:
            raise ValueError(f"the unit in {title[:40]!r} is not m, cm, mm, in or ft")
        if _STATEMENT.fullmatch(" ".join(words)) and unit_named(words[-1]):
            units |= found
        elif found - {1.0}:
            raise ValueError(f"it is unclear whether {title[:60]!r} gives the unit. {_REMEDY}")
    return units


def sizes_of(columns: list[set[float]], shared: set[float]) -> list[float]:
    """Each coordinate's unit in metres, from what its own column and the whole row state."""
    stated = [own | shared for own in columns]
    if any(len(each) > 1 for each in stated):
        raise ValueError(f"it states two different units for one value. {_REMEDY}")
    if not all(stated) and set().union(*stated) - {1.0}:
        raise ValueError(f"only some of its columns state a unit. {_REMEDY}")
    return [max(each, default=1.0) for each in stated]

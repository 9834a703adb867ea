"""Wide-format tables: one row for each round, and one range column for each anchor."""

import re
from collections.abc import Collection, Sequence

from firstpath.core.units import METRES_PER
from firstpath.io.tables.dialect import is_number

MAX_NAME_CHARACTERS = 300  # bounds the pattern's backtracking

_UNITS = "|".join(sorted(METRES_PER, key=len, reverse=True))
_RANGE_COLUMN = re.compile(
    rf"(?P<prefix>(?:range|distance|dist)[ _-]+)?(?:(?P<unit_before>{_UNITS})[ _-]+)?"
    rf"(?P<id>.+?)(?:[ _(\[-]+(?P<unit_after>{_UNITS})[)\]]?)?",
    re.IGNORECASE,
)


def parse_range_column(name: str, anchor_ids: Collection[str]) -> tuple[str, float] | None:
    """The anchor and unit factor of a name such as `A`, `A_mm` or `range_A`. A bare id must be known."""
    name = name.strip()
    if name in anchor_ids:
        return name, 1.0
    match = _RANGE_COLUMN.fullmatch(name) if len(name) < MAX_NAME_CHARACTERS else None
    if match is None:
        return None
    factor = METRES_PER[(match["unit_before"] or match["unit_after"] or "m").lower()]
    if match["id"] in anchor_ids:
        return match["id"], factor
    candidates = [anchor for anchor in anchor_ids if anchor.casefold() == match["id"].casefold()]
    if len(candidates) == 1:
        return candidates[0], factor
    return (match["id"], factor) if match["prefix"] else None


def is_data_row(row: Sequence[str], anchor_ids: Collection[str]) -> bool:
    """Whether a row's numbers are measurements, although some may equal anchors' ids."""
    numbers = [cell.strip() for cell in row if is_number(cell)]
    others = [number for number in numbers if number not in anchor_ids]
    if not all(number.isdigit() for number in others) or len(set(numbers)) < len(numbers):
        return True
    return bool(others) and len(numbers) - len(others) < 3  # a header may have anchors that the file lacks

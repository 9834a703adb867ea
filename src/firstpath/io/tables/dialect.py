"""Sniffing of text tables: the separator, the header row, and whether the last row is complete.

The standard library's Sniffer cannot skip title rows, and mistakes decimal commas for separators.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from firstpath.io.tables.source import HeaderRule

SEPARATORS = ";,\t|"  # the first wins a tie, so that a single column may have decimal commas
WHITESPACE = " "  # a run of spaces and tabs; tried last, because titles and names contain spaces too
MAX_TITLE_ROWS = 100
MIN_REGULAR_FRACTION = 0.75  # of a table's rows have its usual cell count
TRUNCATION_CONTEXT_ROWS = 32
MIN_FORMAT_ROWS = 8  # rows that must share a number format before a shorter number counts as truncated

_NUMBER = re.compile(r"\s*[+-]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?\s*")


class Content(Enum):
    """What the first lines of a file contain."""

    TABLE = auto()
    UNKNOWN_HEADER = auto()
    NO_HEADER = auto()
    NOT_A_TABLE = auto()


class Dialect(NamedTuple):
    """header: "#1", "#2" ... if the file has none. data_start: the index of the first line after it."""

    separator: str
    header: list[str]
    data_start: int
    content: Content = Content.TABLE


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def split_line(line: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        line = line.strip().replace("\t", WHITESPACE)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell beyond the csv module's size limit
        return [line]


def normalize_whitespace(data: bytes) -> bytes:
    """Whole lines with one space between cells, and none around them."""
    data = data.replace(b"\t", b" ")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def find_header(line: str, rule: HeaderRule, separators: str = SEPARATORS) -> tuple[str, list[str]] | None:
    """The separator and the names, if `line` is a header."""
    splits = [(separator, split_line(line, separator)) for separator in separators]
    return max((s for s in splits if rule.is_header(s[1])), key=lambda split: len(split[1]), default=None)


def infer_dialect(lines: Sequence[str], rule: HeaderRule) -> Dialect:
    """The dialect of lines, not all blank, in which `find_header` found no header."""
    for index, line in enumerate(lines):
        if split := find_header(line, rule, WHITESPACE):
            return Dialect(*split, index + 1)
    separator, width, is_regular = _infer_separator([line for line in lines if line.strip()])
    rows = [split_line(line, separator) for line in lines]
    first = next(index for index, row in enumerate(rows) if len(row) == width)
    positional_names = [f"#{position + 1}" for position in range(width)]
    if (positions := rule.numeric_positions) and max(positions) < width:
        for index, row in enumerate(rows):
            if len(row) > max(positions) and any(is_number(row[position]) for position in positions):
                has_header = index > first and len(rows[index - 1]) == width
                return Dialect(separator, rows[index - 1] if has_header else positional_names, index)
    if not is_regular:
        return Dialect(separator, rows[first], first + 1, Content.NOT_A_TABLE)
    if any(map(is_number, rows[first])):
        return Dialect(separator, positional_names, first, Content.NO_HEADER)
    has_numbers = any(is_number(cell) for row in rows[first:] for cell in row)
    content = Content.UNKNOWN_HEADER if has_numbers or len(rows) == first + 1 else Content.NOT_A_TABLE
    return Dialect(separator, rows[first], first + 1, content)


def is_truncated(last_line: str, previous_lines: Sequence[str], separator: str) -> bool:
    """Whether a line with no line end stops short of the format that the lines before it share."""
    last_row = split_line(last_line, separator)
    rows = [split_line(line, separator) for line in previous_lines if line.strip()]
    if not rows or not any(map(is_number, last_row)):
        return False
    if len(last_row) < min(map(len, rows)):
        return True
    cells = [row[-1] for row in rows]
    if len(rows) < MIN_FORMAT_ROWS or not all(map(is_number, [*cells, last_row[-1]])):
        return False
    return _measure_precision(last_row[-1]) < min(map(_measure_precision, cells))


def _infer_separator(lines: Sequence[str]) -> tuple[str, int, bool]:
    """The first separator that gives most lines one cell count, that count, and whether there is one."""
    for separator in (*";\t|,", WHITESPACE):  # a comma among other separators is a decimal comma
        width, line_count = Counter(len(split_line(line, separator)) for line in lines).most_common(1)[0]
        if width > 1 and line_count >= MIN_REGULAR_FRACTION * len(lines):
            return separator, width, True
    widths = [len(split_line(line, ",")) for line in lines]
    return ",", max(widths), max(widths) == 1


def _measure_precision(cell: str) -> tuple[int, int]:
    """The count of decimals, and for an integer the count of digits."""
    integer, mark, decimals = cell.strip().replace(",", ".").partition(".")
    return len(decimals), 0 if mark else len(integer)

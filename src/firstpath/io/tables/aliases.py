"""Matches a header's names, and the user's own mapping, to firstpath's columns and units."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_TAPS
from firstpath.io.tables.source import Source
from firstpath.utils.formatting import format_list

MAX_COLUMNS = MAX_TAPS + 1024
NO_HEADER_ADVICE = (
    "add one, or name columns by position: --column 'time_s=#1' --column 'anchor=#2' --column 'range_m=#3'"
)

type ColumnAliases = Mapping[str, tuple[str, float]]
"""From a normalized name to our column's name, and the factor that converts a value to our unit."""

_POSITION = re.compile(r"#([1-9][0-9]{0,8})")


class Column(NamedTuple):
    """position: zero-based, in the source. factor: converts a value to our unit."""

    position: int
    factor: float = 1.0


def normalize_name(name: str) -> str:
    """`Range (mm)` and `range_mm` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def make_aliases(name: str, stem: str, units: Mapping[str, float]) -> dict[str, tuple[str, float]]:
    """The aliases of column `name` that are `stem` followed by each unit's suffix."""
    return {normalize_name(stem + unit): (name, factor) for unit, factor in units.items()}


def parse_position(selector: str) -> int | None:
    """The zero-based position that a selector such as `#3` stands for; None if it is a name."""
    match = _POSITION.fullmatch(selector)
    return int(match[1]) - 1 if match else None


def find_column(source: Source, selector: str) -> int:
    """The position of the column that the user selected by name or by position."""
    if selector in source.header:
        return source.header.index(selector)
    names, position = [normalize_name(name) for name in source.header], parse_position(selector)
    if position is not None and position < len(names):
        return position
    if position is None and normalize_name(selector) in names:
        return names.index(normalize_name(selector))
    cause = f"there is no column {selector!r}, only {format_list(source.header)}"
    raise source.make_header_error(cause, NO_HEADER_ADVICE)


def match_columns(source: Source, aliases: ColumnAliases, mapping: Mapping[str, str]) -> dict[str, Column]:
    """The source's columns that have an alias, by our name. `mapping`, from alias to selector, overrides."""
    if len(source.header) > MAX_COLUMNS:
        raise source.make_error(f"{len(source.header):,} columns are more than the limit of {MAX_COLUMNS:,}")
    mapped = {}
    for alias, selector in mapping.items():
        if normalize_name(alias) not in aliases:
            known = ", ".join(dict.fromkeys(name for name, _ in aliases.values()))
            raise InputError(f"in {alias}={selector}, {alias!r} is not one of our columns, which are {known}")
        name, factor = aliases[normalize_name(alias)]
        mapped[name] = Column(find_column(source, selector), factor)
    columns, used_positions = dict(mapped), {column.position for column in mapped.values()}
    for position, alias in enumerate(map(normalize_name, source.header)):
        if alias in aliases and position not in used_positions and aliases[alias][0] not in mapped:
            name, factor = aliases[alias]
            if name in columns:
                both = f"{source.header[columns[name].position]!r} and {source.header[position]!r}"
                raise source.make_error(f"the columns {both} both give {name}; remove or rename one")
            columns[name] = Column(position, factor)
    return columns

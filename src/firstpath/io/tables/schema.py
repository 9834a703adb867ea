"""The measurement table's columns: which column of a header is which, and in what unit."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from firstpath.core.limits import MAX_TAPS
from firstpath.core.measurements import DIAGNOSTICS
from firstpath.core.units import METRES_PER, PATH_METRES_PER, SECONDS_PER
from firstpath.io.tables.aliases import (
    MAX_COLUMNS,
    NO_HEADER_ADVICE,
    Column,
    ColumnAliases,
    find_column,
    make_aliases,
    match_columns,
    normalize_name,
    parse_position,
)
from firstpath.io.tables.source import HeaderRule, Source
from firstpath.io.tables.wide_format import is_data_row, parse_range_column
from firstpath.utils.formatting import format_list

IDS = ("anchor", "reference_anchor", "tag", "link", "round")
MEASURED_COLUMNS = ("range_m", "tdoa_m", "toa_m")
ANCHOR_AXES = ("anchor_x", "anchor_y", "anchor_z")
TAG_AXES = ("tag_x", "tag_y", "tag_z")
GROUND_TRUTH_COLUMNS = ("true_range_m", "nlos", *TAG_AXES)

_ID_SYNONYMS = {normalize_name(f"{name}_id"): name for name in IDS}  # used only where `tag` itself is absent
_TAP = re.compile(r"cir([0-9]{1,9})")


def _make_column_aliases() -> ColumnAliases:
    aliases = {normalize_name(name): (name, 1.0) for name in (*IDS, *DIAGNOSTICS, "nlos")}
    for name in ("range_m", "true_range_m", "height_m"):
        aliases |= make_aliases(name, name.removesuffix("_m"), METRES_PER)
    for name in ("tdoa_m", "toa_m"):
        aliases |= make_aliases(name, name.removesuffix("_m"), PATH_METRES_PER)
    for name in (*ANCHOR_AXES, *TAG_AXES):
        aliases |= make_aliases(name, name, {**METRES_PER, "": 1.0})
    return aliases | make_aliases("time_s", "time", SECONDS_PER)


COLUMN_ALIASES = _make_column_aliases()


class ColumnSchema(NamedTuple):
    """The meaning of a source's columns.

    columns: by our name. tap_indices: the positions of the CIR's columns, in tap order.
    wide_columns: each anchor's range column in a wide-format table. unused_names: the other columns.
    """

    columns: dict[str, Column]
    tap_indices: list[int]
    wide_columns: dict[str, Column]
    unused_names: list[str]


def make_header_rule(mapping: Mapping[str, str], anchor_ids: Collection[str]) -> HeaderRule:
    """A header has a measured column, or two of our names. A title seldom has one alone in a cell."""
    positions = {alias: parse_position(selector) for alias, selector in mapping.items()}
    names = {alias: name for alias, (name, _) in COLUMN_ALIASES.items()}
    names |= {normalize_name(mapping[alias]): "range_m" for alias in mapping if positions[alias] is None}

    def is_header(row: Sequence[str]) -> bool:
        if len(row) > MAX_COLUMNS:
            return True
        known = [names[alias] for alias in map(normalize_name, row) if alias in names]
        if any(name in MEASURED_COLUMNS for name in known):
            return True
        wide_count = sum(_parse_wide_name(cell, anchor_ids) is not None for cell in row)
        return len(known) + wide_count >= 2 and not is_data_row(row, anchor_ids)

    numeric_positions = [
        position
        for alias, position in positions.items()
        if position is not None and names.get(normalize_name(alias)) not in IDS
    ]
    return HeaderRule(is_header, numeric_positions)


def infer_range_schema(
    source: Source, mapping: Mapping[str, str], anchor_ids: Collection[str]
) -> ColumnSchema:
    """mapping: from one of our names, or a wide-format name such as `range_A_mm`, to the user's column."""
    wide_mapping = {alias: parsed for alias in mapping if (parsed := _parse_wide_name(alias, anchor_ids))}
    long_mapping = {alias: selector for alias, selector in mapping.items() if alias not in wide_mapping}
    columns = match_columns(source, COLUMN_ALIASES, long_mapping)
    wide_columns = {
        anchor: Column(find_column(source, mapping[alias]), factor)
        for alias, (anchor, factor) in wide_mapping.items()
    }
    if wide_columns:  # a column called `range_m` or `anchor` gives way to the user's mapping
        columns = {name: column for name, column in columns.items() if name not in ("anchor", "range_m")}
    used_positions = {column.position for column in (*columns.values(), *wide_columns.values())}
    unused = {position: name for position, name in enumerate(source.header) if position not in used_positions}
    for position, header_name in list(unused.items()):
        if (name := _ID_SYNONYMS.get(normalize_name(header_name))) and name not in columns:
            columns[name] = Column(position)
            del unused[position]
    if columns.keys().isdisjoint(("anchor", *MEASURED_COLUMNS)):
        wide_columns = _find_wide_columns(source, unused, anchor_ids) | wide_columns
    tap_indices = _find_taps(source)
    _check_columns(source, columns, bool(wide_columns), bool(tap_indices))
    for position in (*tap_indices, *(column.position for column in wide_columns.values())):
        unused.pop(position, None)
    return ColumnSchema(
        columns, tap_indices, wide_columns, [name for name in unused.values() if name.strip()]
    )


def _check_columns(source: Source, columns: Collection[str], is_wide: bool, has_taps: bool) -> None:
    if not is_wide and not any(name in columns for name in MEASURED_COLUMNS):
        raise source.make_header_error(
            f"there is no column range_m (or range_mm, tdoa_m, toa_m), only {format_list(source.header)}. "
            "Name yours with --column range_m=NAME, or in wide format with --column range_ANCHOR=NAME",
            NO_HEADER_ADVICE,
        )
    if "tdoa_m" in columns and not ("anchor" in columns and "reference_anchor" in columns):
        raise source.make_error("tdoa_m requires the columns anchor and reference_anchor")
    per_range_columns = (*ANCHOR_AXES, *DIAGNOSTICS, *MEASURED_COLUMNS, "true_range_m", "nlos")
    if is_wide and (has_taps or any(name in columns for name in per_range_columns)):
        raise source.make_error(
            "in wide format no other column can describe one range; use long format, with one row per range"
        )


def _parse_wide_name(name: str, anchor_ids: Collection[str]) -> tuple[str, float] | None:
    is_alias = normalize_name(name) in COLUMN_ALIASES and name.strip() not in anchor_ids
    return None if is_alias else parse_range_column(name, anchor_ids)


def _find_wide_columns(
    source: Source, names: Mapping[int, str], anchor_ids: Collection[str]
) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for position, name in names.items():
        if parsed := _parse_wide_name(name, anchor_ids):
            anchor, factor = parsed
            if anchor in columns:
                raise source.make_error(f"two columns give the range to anchor {anchor}")
            columns[anchor] = Column(position, factor)
    return columns


def _find_taps(source: Source) -> list[int]:
    matches = (
        (_TAP.fullmatch(normalize_name(name)), position) for position, name in enumerate(source.header)
    )
    taps = sorted((int(match[1]), position) for match, position in matches if match)
    if len(taps) > MAX_TAPS:
        raise source.make_error(f"{len(taps):,} waveform columns are more than the limit of {MAX_TAPS:,}")
    for offset, (number, _) in enumerate(taps):
        if number != taps[0][0] + offset:
            raise source.make_error(f"the waveform's columns skip or repeat a number at cir_{number}")
    return [position for _, position in taps]

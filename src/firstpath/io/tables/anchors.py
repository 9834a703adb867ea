"""The anchors file."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import Floats, as_floats
from firstpath.core.errors import InputError
from firstpath.core.measurements import Ids
from firstpath.core.units import METRES_PER
from firstpath.io.tables.aliases import Column, ColumnAliases, make_aliases, match_columns, normalize_name
from firstpath.io.tables.column_parser import ColumnParser
from firstpath.io.tables.opening import TableLike, open_source
from firstpath.io.tables.source import HeaderRule, Source
from firstpath.utils.formatting import describe_coincident_anchors, format_list

MAX_ANCHOR_ROWS = 100_000
MIN_SPAN_M = 0.02  # 0.02 degrees are 2 km, so every site in degrees spans less
ID_COLUMNS = ("anchor", "id", "name")  # in order of preference
Z_COLUMNS = ("z", "height", "elevation", "altitude")
EXPECTED_HEADER = "anchor,x,y or anchor,x,y,z"


def _make_column_aliases() -> ColumnAliases:
    aliases = {name: (name, 1.0) for name in ID_COLUMNS} | {"anchorid": ("anchor", 1.0)}
    for name in ("x", "y", *Z_COLUMNS):
        for stem in (name, f"anchor_{name}"):
            aliases |= make_aliases(name, stem, METRES_PER | {"": 1.0})
    return aliases | make_aliases("std_m", "std", METRES_PER)


COLUMN_ALIASES = _make_column_aliases()


def read_anchors(table: TableLike, *, allow_unknown: bool = False) -> AnchorMap:
    """Read anchor positions.

    Parameters
    ----------
    table : path, DataFrame, mapping of columns, or {id: position}
        Has the columns `anchor`, `x`, `y`, and optionally `z` and `std_m`. A `z` that is blank in every
        row is no `z`.
    allow_unknown : bool
        Whether x and y may be blank, and so NaN, or absent.
    """
    if isinstance(table, AnchorMap):
        return table
    if isinstance(table, Mapping) and not any(normalize_name(str(name)) in COLUMN_ALIASES for name in table):
        table = _tabulate_positions(table)
    with open_source(table, HeaderRule(_is_header)) as source:
        columns = match_columns(source, COLUMN_ALIASES, {})
        id_column = _choose_column(columns, ID_COLUMNS)
        if id_column is None or not (allow_unknown or {"x", "y"} <= columns.keys()):
            cause = f"the header must be {EXPECTED_HEADER}, not {format_list(source.header)}"
            raise source.make_header_error(cause, f"add {EXPECTED_HEADER} as its first row")
        parser = _read_rows(source, columns)

    id_texts = parser.parse_ids(id_column)
    parser.reject_rows(id_column, id_texts.is_null(), "is blank")
    ids, row_positions = Ids.from_values(id_texts), _parse_positions(parser, columns, allow_unknown)
    first_rows = np.unique(ids.codes, return_index=True)[1]
    positions = row_positions[first_rows]
    is_same = np.isclose(row_positions, positions[ids.codes], rtol=0, atol=0, equal_nan=True).all(axis=1)
    parser.reject_rows(id_column, pl.Series(~is_same), "is listed twice, at different positions")
    if len(positions) > 1:
        _check_span(source, positions)
    if "std_m" not in columns:
        return AnchorMap(ids.names, positions)
    std_m = parser.parse_numbers(columns["std_m"])
    parser.reject_rows(columns["std_m"], std_m < 0, "must not be negative")
    return AnchorMap(ids.names, positions, std_m.to_numpy()[first_rows])


def _is_header(row: Sequence[str]) -> bool:
    return sum(normalize_name(name) in COLUMN_ALIASES for name in row) >= 2


def _choose_column(columns: Mapping[str, Column], names: Sequence[str]) -> Column | None:
    return next((columns[name] for name in names if name in columns), None)


def _tabulate_positions(positions_by_id: Mapping[object, object]) -> dict[str, object]:
    values = np.array(list(positions_by_id.values()), object)
    positions = as_floats(values, "anchors", len(positions_by_id), None)
    if positions.shape[1] > 3:
        raise InputError(f"each anchor must be at (x, y) or (x, y, z); got shape {positions.shape}")
    return {"anchor": list(positions_by_id), **dict(zip("xyz", positions.T, strict=False))}


def _read_rows(source: Source, columns: Mapping[str, Column]) -> ColumnParser:
    blocks = []
    for block in source.iter_blocks({column.position: pl.String for column in columns.values()}):
        blocks.append(block)
        if sum(map(len, blocks)) > MAX_ANCHOR_ROWS:
            raise source.make_error(f"there are more rows than the limit of {MAX_ANCHOR_ROWS:,}")
    if not blocks or (parser := ColumnParser(source, pl.concat(blocks))).frame.is_empty():
        raise source.make_error("there are no anchors under the header")
    return parser


def _parse_positions(parser: ColumnParser, columns: Mapping[str, Column], allow_unknown: bool) -> Floats:
    blank = pl.repeat(None, len(parser.frame), dtype=pl.Float64, eager=True)
    x, y, z = axes = columns.get("x"), columns.get("y"), _choose_column(columns, Z_COLUMNS)
    coordinates = [blank if axis is None else parser.parse_numbers(axis) for axis in axes]
    has_z = coordinates[2].null_count() < len(blank)
    is_unknown = coordinates[0].is_null() & coordinates[1].is_null() & allow_unknown
    for axis, is_missing in (
        (x, coordinates[0].is_null() & ~is_unknown),
        (y, coordinates[1].is_null() & ~is_unknown),
        (z, coordinates[2].is_null() & has_z),
    ):
        if axis is not None:
            parser.reject_rows(axis, is_missing, "must be given for every anchor")
    return np.column_stack(coordinates[: 2 + has_z])


def _check_span(source: Source, positions: Floats) -> None:
    spans_m = np.ptp(positions, axis=0)
    if not spans_m.any():
        raise source.make_error(describe_coincident_anchors(positions[0].tolist()))
    if 0 < (span_m := spans_m[:2].max()) < MIN_SPAN_M:
        extent = "under a millimetre" if span_m < 1e-3 else f"only {1000 * span_m:.0f} mm"
        raise source.make_error(f"the anchors span {extent}, and may be in degrees; give x and y in metres")

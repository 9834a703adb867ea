"""The result of a study: tables by name. A table is a dict of equally long arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from firstpath.core.arrays import Array

type Table = dict[str, Array]
type Results = dict[str, Table]

INTERVAL_SUFFIXES = ("_low", "_high")  # of the two columns that bound another


def build_table(parts: Iterable[Mapping[str, Any]]) -> Table:
    """Concatenate `parts` with equal keys. A part is one row, or several if some values are arrays."""
    blocks = [dict(zip(p, np.broadcast_arrays(*map(np.atleast_1d, p.values())), strict=True)) for p in parts]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def build_metadata_table(metadata: Mapping[str, object]) -> Table:
    """Return the `about` table, which records a study's inputs and settings."""
    return build_table({"fact": key, "value": str(value)} for key, value in metadata.items())


def make_interval_columns(name: str, estimate: Sequence[Any]) -> dict[str, Any]:
    """Return the columns `name`, `name`_low and `name`_high of a (value, low, high) estimate."""
    return dict(zip((name, *(name + suffix for suffix in INTERVAL_SUFFIXES)), estimate, strict=True))


def select_rows(table: Table, **expected: Any) -> Table:
    """Return the rows in which each named column equals the given value, or one of the given values."""
    rows = np.logical_and.reduce([np.isin(table[name], value) for name, value in expected.items()])
    return {name: column[rows] for name, column in table.items()}


def list_unique(column: Array) -> list[Any]:
    """Return the distinct values of `column` in order of first appearance."""
    return list(dict.fromkeys(column.tolist()))


def format_cell(value: object) -> str:
    """Format a float with three decimals, NaN as a dash, and any other value with `str`."""
    if isinstance(value, float):
        return "-" if np.isnan(value) else f"{value:z.3f}"
    return str(value)


def format_table(table: Table, column_names: Sequence[str]) -> str:
    """Return the named columns as aligned text for a terminal."""
    columns = []
    for name in column_names:
        cells = [name, *map(format_cell, table[name].tolist())]
        pad = str.ljust if table[name].dtype.kind == "U" else str.rjust
        columns.append([pad(text, max(map(len, cells))) for text in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))

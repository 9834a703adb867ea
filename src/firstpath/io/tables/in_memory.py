"""Tables whose columns have types: DataFrames, mappings of columns, and lazily scanned Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements
from firstpath.io.tables.source import BLOCK_BYTES, ROW, ColumnTypes, Source


class FrameSource(Source):
    """A polars frame. Its first row of data is row 1."""

    def __init__(self, name: str, frame: pl.LazyFrame) -> None:
        self.name = name
        self._frame = frame
        with self._convert_errors():
            self.header = frame.collect_schema().names()

    def iter_blocks(self, types: ColumnTypes) -> Iterator[pl.DataFrame]:
        selected = self._frame.select(pl.nth(position).alias(str(position)) for position in sorted(types))
        block_rows = BLOCK_BYTES // (8 * len(types))
        with self._convert_errors():
            row_count = self._frame.select(pl.len()).collect().item()
            for start in range(0, row_count, block_rows):
                self.fraction_read = min(1.0, (start + block_rows) / row_count)
                yield selected.slice(start, block_rows).collect().with_row_index(ROW, start + 1)

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise self.make_error(f"the table cannot be read ({str(error).splitlines()[0]})") from None


def split_waveforms(table: Any, name: str) -> tuple[Any, Any]:
    """An in-memory table without its column `name` of waveforms, and that column or None."""
    if isinstance(table, Measurements):
        ids = {
            id_name: [text or None for text in column.to_strings()] for id_name, column in table.ids.items()
        }
        return table.numbers | ids, table.cir
    if isinstance(table, pl.DataFrame) and name in table and table[name].dtype.is_nested():
        return table.drop(name), table[name].to_list()
    if not hasattr(table, "items") or name not in table:
        return table, None
    columns = _get_columns(table)
    cir = columns.pop(name)
    return columns, cir.to_list() if hasattr(cir, "to_list") else cir


def to_frame(table: Any) -> pl.LazyFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy()
    if not hasattr(table, "items"):
        raise InputError(
            f"a table must be a path, a DataFrame or a mapping of columns; got {type(table).__name__}"
        )
    columns = [_convert_column(name, values) for name, values in _get_columns(table).items()]
    if len({len(column) for column in columns}) > 1:
        lengths = ", ".join(f"{column.name} {len(column)}" for column in columns)
        raise InputError(f"the table's columns differ in length: {lengths}")
    return pl.DataFrame(columns).lazy()


def format_cell(value: object) -> str | None:
    """A cell as text; None for a missing value."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)  # the id 7.0 is 7
    return None if not isinstance(value, str) and text in ("None", "nan", "<NA>", "NaT") else text


def _get_columns(table: Any) -> dict[str, Any]:
    """The named levels of a pandas index are columns too."""
    levels = getattr(getattr(table, "index", None), "names", ())
    columns = {str(name): values for name, values in table.items()}
    if len(columns) < len(table.keys()):
        raise InputError("two of the table's columns have the same name")
    return {str(name): table.index.get_level_values(name) for name in levels if name is not None} | columns


def _convert_column(name: str, values: Any) -> pl.Series:
    """Goes through NumPy, because polars would need pyarrow for a pandas column."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if np.ma.isMaskedArray(values):
        values = values.tolist()  # None where it is masked
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.ndim != 1:
        raise InputError(f"the table's column {name!r} must have shape (rows,); got {array.shape}")
    if array.dtype.kind in "fiub":
        return pl.Series(name, array, nan_to_null=True)
    if array.dtype.kind in "mM":
        return pl.Series(name, array.astype(f"{array.dtype.kind}8[us]"))
    return pl.Series(name, [format_cell(value) for value in array.tolist()], dtype=pl.String)

"""The measurement table, read one block at a time into our columns and units."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import polars as pl

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import Array
from firstpath.core.errors import InputError
from firstpath.core.id_validation import check_id
from firstpath.core.measurements import Measurements
from firstpath.error_models.model import Model
from firstpath.io.tables.aliases import Column, normalize_name
from firstpath.io.tables.column_parser import DECIMAL_COMMA_SEPARATORS, ColumnParser, has_large_values, to_ids
from firstpath.io.tables.in_memory import split_waveforms
from firstpath.io.tables.opening import TableLike, open_source
from firstpath.io.tables.schema import IDS, MEASURED_COLUMNS, infer_range_schema, make_header_rule
from firstpath.io.tables.source import BLOCK_BYTES, ROW, ColumnTypes, Source
from firstpath.io.tables.waveforms import Waveforms, normalize_waveforms, open_waveforms
from firstpath.utils.formatting import format_list
from firstpath.utils.progress import Progress, ignore_progress

INDEX = "index"  # a measurement's index in the whole table, and so its row of the waveform array
CIR = "cir"
COUNT_COLUMNS = ("fp_amp1", "fp_amp2", "fp_amp3", "cir_power", "preamble_count")
MAX_RADIO_RANGE_M = 1000.0
MAX_TOA_M = 3e13  # a little over a day at the speed of light, where float64 resolves 4 mm


@contextmanager
def open_ranges(
    table: TableLike,
    *,
    cir: Waveforms = None,
    columns: Mapping[str, str] | None = None,
    anchors: AnchorMap | None = None,
    nlos_values: Collection[str] = (),
) -> Iterator[RangeTable]:
    """Open a measurement table.

    Parameters
    ----------
    table : path, DataFrame or mapping of columns
    cir : path or array of shape (rows, taps), optional
    columns : mapping, optional
        From our names to the table's names, or to positions such as "#3".
    anchors : AnchorMap, optional
        Lets columns named after anchors be read as wide format.
    nlos_values : collection of str, optional
        The values of the `nlos` column that mean NLOS. Every other value then means LOS.
    """
    mapping, anchor_ids = columns or {}, frozenset(anchors.ids if anchors else ())
    if not isinstance(mapping, Mapping) or not all(isinstance(name, str) for name in mapping.values()):
        raise InputError(f'columns must be a mapping such as {{"range_mm": "Distance"}}; got {columns!r}')
    table, table_cir = split_waveforms(table, CIR)
    cir = table_cir if cir is None else cir
    with open_source(table, make_header_rule(mapping, anchor_ids)) as source:
        yield RangeTable(
            source, mapping, anchor_ids, None if cir is None else open_waveforms(cir), nlos_values
        )


class RangeTable:
    """A table in long format. Its frames have ROW, INDEX, our columns with null for a blank, and perhaps CIR.

    Frames always have `range_m`, which is null in rows that hold `tdoa_m` or `toa_m`.
    """

    def __init__(
        self,
        source: Source,
        mapping: Mapping[str, str],
        anchor_ids: Collection[str],
        cir: Array | None,
        nlos_values: Collection[str],
    ) -> None:
        self.source = source
        source.drops_truncated_row = True
        self.schema = infer_range_schema(source, mapping, anchor_ids)
        self.row_count = 0
        self.missing_count = 0
        self.progress: Progress = ignore_progress
        self._cir = cir
        self._nlos_values = nlos_values
        self._tap_indices = self.schema.tap_indices
        self._id_names = set(IDS)
        if cir is not None and (self.schema.tap_indices or self.schema.wide_columns):
            raise source.make_error("--cir requires a table in long format with no waveform columns")
        try:
            for anchor in self.schema.wide_columns:
                check_id(anchor)
        except InputError as error:
            raise source.make_error(str(error)) from None

    def __contains__(self, name: str) -> bool:
        if name == CIR:
            return self._cir is not None or bool(self.schema.tap_indices)
        is_unpivoted = name == "anchor" and bool(self.schema.wide_columns)
        return name in self.schema.columns or name == "range_m" or is_unpivoted

    def add_id_column(self, name: str) -> None:
        """Read one more of the table's columns, as ids."""
        if name in self:
            return
        alias, aliases = normalize_name(name), [normalize_name(other) for other in self.source.header]
        if alias not in aliases or name in (ROW, INDEX, CIR):
            available = format_list(self.source.header)
            raise self.source.make_error(f"no column {name!r} can be used; there are {available}")
        self.schema.columns[name] = Column(aliases.index(alias))
        unused_names = self.schema.unused_names
        unused_names[:] = [other for other in unused_names if normalize_name(other) != alias]
        self._id_names.add(name)

    def require_model_columns(self, model: Model) -> None:
        """Reject a table that lacks what the model needs. Waveforms that it does not need are not parsed."""
        if CIR not in model.needs:
            self._tap_indices = []
        try:
            model.check_columns([name for name in model.needs if name in self])
        except InputError as error:
            raise self.source.make_error(str(error)) from None

    def iter_frames(self, skip: Collection[str] = ()) -> Iterator[pl.DataFrame]:
        """Columns in `skip` are neither read nor checked."""
        return (frame for frame, _ in self.iter_blocks(skip))

    def iter_blocks(
        self, skip: Collection[str] = (), *, as_text: bool = False
    ) -> Iterator[tuple[pl.DataFrame, ColumnParser]]:
        """Each frame with the parser of its cells. With `as_text`, that holds every column, unparsed."""
        columns = {name: column for name, column in self.schema.columns.items() if name not in skip}
        all_text = dict.fromkeys(range(len(self.source.header)), pl.String)
        for block in self.source.iter_blocks(all_text if as_text else self._choose_types(columns)):
            parser = ColumnParser(self.source, block)
            if len(parser.frame):
                yield self._build_frame(parser, columns), parser
            self.progress(f"{self.row_count:,} ranges", self.source.fraction_read)
        if not self.row_count:
            raise self.source.make_error("there are no ranges under the header")
        if self._cir is not None and len(self._cir) != self.row_count:
            raise self._make_cir_mismatch_error(f"{self.row_count:,}")

    def to_measurements(self, frame: pl.DataFrame) -> Measurements:
        numbers = {
            column.name: column.to_numpy(writable=True) for column in frame if column.dtype == pl.Float64
        }
        ids = {column.name: to_ids(column) for column in frame if column.dtype == pl.String}
        if self._cir is not None:
            return Measurements(numbers, ids, normalize_waveforms(self._cir[frame[INDEX].to_numpy()]))
        return Measurements(
            numbers, ids, normalize_waveforms(frame[CIR].to_numpy()) if CIR in frame else None
        )

    def get_max_block_rows(self) -> int:
        """How many rows to give `to_measurements` at once, so that their waveforms stay small."""
        return 1 << 62 if self._cir is None else BLOCK_BYTES // (4 * self._cir.shape[1])

    def get_warnings(self) -> list[str]:
        """What was ignored or dropped so far."""
        name, warnings = self.source.name, list(self.source.warnings)
        if self.schema.unused_names:
            warnings.append(f"{name}: columns not used: {format_list(self.schema.unused_names)}.")
        if self.missing_count:
            warnings.append(f"{name}: {self.missing_count:,} of {self.row_count:,} ranges are missing.")
        return warnings

    def _choose_types(self, columns: Mapping[str, Column]) -> ColumnTypes:
        """Numbers that may have a thousands separator stay text, for ColumnParser to check."""
        types: dict[int, type[pl.DataType]] = dict.fromkeys(self._tap_indices, pl.Float32)
        points_may_group = self.source.separator in DECIMAL_COMMA_SEPARATORS
        for name, column in (
            *(("", column) for column in self.schema.wide_columns.values()),
            *columns.items(),
        ):
            is_ambiguous = points_may_group and has_large_values(column, name in COUNT_COLUMNS)
            is_text = name in self._id_names or name == "nlos" or is_ambiguous
            types[column.position] = pl.String if is_text else pl.Float64
        return types

    def _parse_column(self, parser: ColumnParser, name: str, column: Column) -> pl.Series:
        if name in self._id_names:
            return parser.parse_ids(column)
        match name:
            case "nlos":
                return parser.parse_labels(column, self._nlos_values)
            case "time_s":
                return parser.parse_times(column)
            case "toa_m":
                return parser.parse_numbers(column, max_magnitude=MAX_TOA_M)
        return parser.parse_numbers(column, is_count=name in COUNT_COLUMNS)

    def _build_frame(self, parser: ColumnParser, columns: Mapping[str, Column]) -> pl.DataFrame:
        parsed = {name: self._parse_column(parser, name, column) for name, column in columns.items()}
        frame = pl.DataFrame({ROW: parser.frame[ROW]} | parsed)
        if self.schema.wide_columns:
            frame = self._unpivot_ranges(frame, parser)
        elif "range_m" not in frame:
            frame = frame.with_columns(range_m=pl.lit(None, pl.Float64))
        if self._tap_indices:
            frame = frame.with_columns(pl.Series(CIR, parser.parse_matrix(self._tap_indices)))
        frame = frame.with_row_index(INDEX, self.row_count)
        if not self.row_count:
            self._check_magnitude(frame["range_m"])
        self.row_count += len(frame)
        self.missing_count += self._count_missing(frame)
        if self._cir is not None and len(self._cir) < self.row_count:
            raise self._make_cir_mismatch_error("more")
        return frame

    def _unpivot_ranges(self, frame: pl.DataFrame, parser: ColumnParser) -> pl.DataFrame:
        row_count, columns = len(frame), self.schema.wide_columns
        ranges = np.column_stack([parser.parse_numbers(column).to_numpy() for column in columns.values()])
        return frame[np.repeat(np.arange(row_count), len(columns))].with_columns(
            anchor=pl.Series(list(columns)).gather(np.tile(np.arange(len(columns)), row_count)),
            range_m=pl.Series(ranges.ravel(), nan_to_null=True),
        )

    def _count_missing(self, frame: pl.DataFrame) -> int:
        """The rows with no measurement. Also rejects a row with more than one."""
        names = [name for name in MEASURED_COLUMNS if name in frame]
        if len(names) == 1:
            return frame["range_m"].null_count()
        counts = frame.select(pl.sum_horizontal(pl.col(names).is_not_null())).to_series()
        if len(rows := frame[ROW].filter(counts > 1)):
            raise self.source.make_error(
                f"a row must hold only one of {', '.join(MEASURED_COLUMNS)}", rows[0]
            )
        return int((counts == 0).sum())

    def _check_magnitude(self, ranges_m: pl.Series) -> None:
        lower_quartile_m = ranges_m.filter(ranges_m > 0).quantile(0.25)
        if isinstance(lower_quartile_m, float) and lower_quartile_m > MAX_RADIO_RANGE_M:
            raise self.source.make_error(
                f"most ranges are {lower_quartile_m:,.0f} m or more, beyond any UWB radio. If they are in "
                "millimetres, name the column range_mm"
            )

    def _make_cir_mismatch_error(self, range_count: str) -> InputError:
        cir_rows = 0 if self._cir is None else len(self._cir)
        return self.source.make_error(
            f"the waveform array has {cir_rows:,} rows, but the table has {range_count} ranges"
        )

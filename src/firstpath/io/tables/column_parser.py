"""Parses cells, as people and spreadsheets write them, into numbers, labels, times and ids."""

import re
from collections.abc import Collection, Iterable, Sequence

import polars as pl

from firstpath.core.arrays import Array
from firstpath.core.errors import InputError
from firstpath.core.id_validation import CONTROL, FORMULA, MAX_ID_CHARACTERS, SIGNED_NUMBER, check_id
from firstpath.core.measurements import Ids
from firstpath.io.tables.aliases import Column
from firstpath.io.tables.source import ROW, Source

BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null")
LABELS = dict.fromkeys(("true", "nlos", "yes", "blocked", "t", "y"), "1") | dict.fromkeys(
    ("false", "los", "no", "clear", "f", "n"), "0"
)
SUSPECT_ID = rf"^$|^\s|\s$|\p{{M}}|{FORMULA}|{CONTROL}"
DECIMAL_COMMA_SEPARATORS = (";", "\t")  # of files in which a point may group thousands
TOTALS_LABEL = re.compile(r"\s*(grand )?(totals?|sum|mean|average):?\s*", re.IGNORECASE)
DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%b %d, %Y")
TIME_FORMATS = ("%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%I:%M:%S%.f %p")
MICROSECONDS_PER_S = 1e6
MAX_MAGNITUDE = 1e12  # beyond any length, count or time in seconds; its square does not overflow
MAX_SMALL_UNIT_FACTOR = 0.1  # in smaller units, ordinary values run to thousands


def has_large_values(column: Column, is_count: bool) -> bool:
    """Whether a column's ordinary values are large enough to have a thousands separator."""
    return is_count or column.factor < MAX_SMALL_UNIT_FACTOR


def to_ids(texts: pl.Series) -> Ids:
    """Number a column of text in order of appearance. A blank is the name ""."""
    texts = texts.fill_null("") if texts.has_nulls() else texts
    names = texts.unique(maintain_order=True)
    codes = texts.cast(pl.Enum(names)).to_physical().cast(pl.Int64).to_numpy(writable=True)
    return Ids(codes, tuple(names.to_list()))


class ColumnParser:
    """One block of a source. Each method reads a column, with null for a blank, or names an invalid row."""

    def __init__(self, source: Source, frame: pl.DataFrame) -> None:
        self._source = source
        self.frame = _drop_totals(_drop_empty_rows(frame))

    def parse_numbers(
        self, column: Column, *, is_count: bool = False, max_magnitude: float = MAX_MAGNITUDE
    ) -> pl.Series:
        """NaN and infinity are blanks too. is_count: values run to thousands, so 1,234 is ambiguous."""
        values = self._get_column(column)
        if values.dtype == pl.String:
            values = self._parse_text(column, has_large_values(column, is_count))
        elif not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
            raise self._source.make_error(f"{self._source.header[column.position]} must hold numbers")
        values = values.cast(pl.Float64)
        if column.factor != 1.0:
            values = values / (1.0 / column.factor)  # 2236 / 1000 is exactly what "2.236" reads as
        is_valid = (values >= -max_magnitude) & (values <= max_magnitude)
        if is_valid.all():
            return values
        if not is_valid.any():  # isolated ones are a firmware's sentinel for no reading
            self.reject_rows(column, values.is_finite(), "is too large; is it in another unit?")
        return values.set(~is_valid, None)

    def replace_decimal_commas(self, positions: Iterable[int]) -> pl.DataFrame:
        """The cells of many columns as they are written, but with decimal points."""
        columns = self.frame.select(pl.col([str(position) for position in positions]))
        return columns.with_columns(pl.col(pl.String).str.replace(",", ".", literal=True))

    def parse_matrix(self, positions: Sequence[int]) -> Array:
        """Many columns of numbers at once, as float32."""
        columns = self.replace_decimal_commas(positions)
        if all(dtype == pl.String or dtype.is_numeric() for dtype in set(columns.dtypes)):
            values = columns.cast(pl.Float32, strict=False)
            if values.null_count().row(0) == columns.null_count().row(0):
                return values.to_numpy(order="c")
        return (
            pl.DataFrame([self.parse_numbers(Column(position)) for position in positions])
            .cast(pl.Float32)
            .to_numpy(order="c")
        )

    def parse_labels(self, column: Column, nlos_values: Collection[str] = ()) -> pl.Series:
        """1 for NLOS and 0 for LOS. If `nlos_values` are given, every other value means LOS."""
        texts = self._get_column(column).cast(pl.String).str.strip_chars().str.to_lowercase()
        if nlos_values:
            is_nlos = texts.str.strip_suffix(".0").is_in([value.strip().lower() for value in nlos_values])
            return is_nlos.cast(pl.Float64).set(texts.is_in(BLANKS).fill_null(True) & ~is_nlos, None)
        values = texts.replace(LABELS).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        is_valid = values.is_in([0.0, 1.0]).fill_null(False) | texts.is_in(BLANKS)
        advice = "list the values that mean NLOS with --nlos-values"
        self.reject_rows(column, ~is_valid, f"is none of 1 or 0, true or false, NLOS or LOS; {advice}")
        return values.fill_nan(None)

    def has_time_of_day(self, column: Column) -> bool:
        values = self._get_column(column)
        return values.dtype == pl.String and bool(values.str.contains(":", literal=True).any())

    def parse_times(self, column: Column) -> pl.Series:
        """Seconds. A date-time counts from 1970, in UTC unless it names an offset; a clock, from midnight."""
        values = self._get_column(column)
        if self.has_time_of_day(column):
            values = self._parse_date_times(column)
        if values.dtype == pl.Time:
            values = values.cast(pl.Duration("us"))
        if values.dtype == pl.Duration:
            return values.dt.total_microseconds() / MICROSECONDS_PER_S
        if values.dtype == pl.Datetime:
            return values.dt.epoch("us") / MICROSECONDS_PER_S
        return self.parse_numbers(column)

    def parse_ids(self, column: Column) -> pl.Series:
        """Verbatim, except for surrounding spaces and for accents that macOS stores decomposed."""
        values = self._get_column(column)
        if values.dtype.is_float():  # whole numbers, which a DataFrame made floats to hold a blank
            values = values.fill_nan(None)
            values = values.cast(pl.Int64) if ((values % 1 == 0) & (values.abs() < 2**53)).all() else values
        if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object):
            raise self._source.make_error(f"{self._source.header[column.position]} must hold text or numbers")
        texts = values.cast(pl.String)
        if values.dtype.is_integer():
            return texts
        cell = pl.first()
        is_suspect = cell.str.contains(SUSPECT_ID) | (cell.str.len_bytes() > MAX_ID_CHARACTERS)
        if texts.to_frame().select(is_suspect.any()).item():
            texts = texts.str.strip_chars().str.normalize("NFC").replace(["", "-"], None)
            self._check_ids(column, texts)
        return texts

    def reject_rows(self, column: Column, is_invalid: pl.Series, cause: str) -> None:
        if is_invalid.any():
            first = is_invalid.arg_true()[0]
            cell, name = self._get_column(column)[first], self._source.header[column.position].strip()
            what = name if cell is None else f"{name} {str(cell)[:60]!r}"
            raise self._source.make_error(f"{what} {cause}", self.frame[ROW][first])

    def _get_column(self, column: Column) -> pl.Series:
        values = self.frame[str(column.position)]
        return values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum, pl.Null) else values

    def _parse_text(self, column: Column, is_large: bool) -> pl.Series:
        texts = self._get_column(column)
        values = texts.cast(pl.Float64, strict=False)
        if self._source.separator in DECIMAL_COMMA_SEPARATORS:
            self._check_grouping(column, ".", is_large)
        if values.null_count() > texts.null_count():
            self._check_grouping(column, ",", is_large)
            texts = texts.str.strip_chars().str.replace_many({",": ".", "\N{MINUS SIGN}": "-"})
            values = texts.cast(pl.Float64, strict=False)
        if values.null_count() > texts.null_count():
            is_invalid = values.is_null() & ~texts.str.to_lowercase().is_in(BLANKS)
            self.reject_rows(column, is_invalid, "is not a plain number")
        return values

    def _check_grouping(self, column: Column, mark: str, is_large: bool) -> None:
        """Reject a column in which `mark` may always group thousands, such as 2,236 among decimal points."""
        texts = self._get_column(column)
        other_mark = "," if mark == "." else "."
        marked = texts.str.contains(mark, literal=True)
        if not marked.any():
            return
        grouped = texts.str.contains(rf"^\s*-?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}\s*$")
        # 223.600 cm is no grouped 2 km. 3.62 mm is too small, and may be 3.620 that a spreadsheet trimmed.
        suspect = (
            texts.str.contains(r"^\s*-?[1-9][0-9]?\.[0-9]{1,3}\s*$") if is_large and mark == "." else grouped
        )
        if (marked != suspect).any() or grouped.sum() <= marked.sum() / 2:
            return
        decimal = rf"^\s*-?[0-9]+[{other_mark}][0-9]+\s*$"
        others = (other for other in self.frame if other.dtype == pl.String)
        is_usual_decimal_mark = mark == "," and self._source.separator == ";"
        if is_large or (not is_usual_decimal_mark and any(c.str.contains(decimal).any() for c in others)):
            cause = f"may or may not count thousands: {mark!r} is ambiguous; save numbers without grouping"
            self.reject_rows(column, grouped, cause)

    def _parse_date_times(self, column: Column) -> pl.Series:
        texts = self._get_column(column).str.strip_chars().replace(BLANKS, None)
        texts = texts.str.replace(r"([0-9])T", "$1 ").str.replace(r"(:[0-9]{2}),", "$1.")
        texts = texts.str.replace(r" ?(Z|UTC)$", "+00:00")
        first = texts.drop_nulls()[:1]

        def parse_format(cells: pl.Series, form: str) -> pl.Series:
            if "%Y" not in form:
                return cells.str.to_time(form, strict=False)
            return cells.str.to_datetime(form, time_unit="us", strict=False)

        forms = [f"{date} {clock}" for date in DATE_FORMATS for clock in TIME_FORMATS] + [TIME_FORMATS[0]]
        candidates = [
            parse_format(texts, form) for form in forms if not parse_format(first, form).has_nulls()
        ]
        complete = [values for values in candidates if values.null_count() == texts.null_count()]
        advice = "write it as 2024-01-31T14:05:09.250"
        if not complete:
            unread = candidates[0].is_null() & texts.is_not_null() if candidates else texts.is_not_null()
            self.reject_rows(column, unread, f"is not a date-time that can be read; {advice}")
        self.reject_rows(
            column, complete[0] != complete[-1], f"may have the day or the month first; {advice}"
        )
        return complete[0]

    def _check_ids(self, column: Column, texts: pl.Series) -> None:
        formula = texts.str.contains(FORMULA) & ~texts.str.contains(SIGNED_NUMBER)
        is_invalid = formula | texts.str.contains(CONTROL) | (texts.str.len_chars() > MAX_ID_CHARACTERS)
        if is_invalid.any():
            first = is_invalid.arg_true()[0]
            try:
                check_id(texts[first])
            except InputError as error:
                raise self._source.make_error(str(error), self.frame[ROW][first]) from None


def _drop_totals(frame: pl.DataFrame) -> pl.DataFrame:
    """Drop the rows that a spreadsheet adds at the foot: they begin with a label that no other row has."""
    while len(frame) > 1:
        cells = zip(frame.columns, frame.row(-1), strict=True)
        name, label = next(((name, cell) for name, cell in cells if isinstance(cell, str)), ("", ""))
        if not TOTALS_LABEL.fullmatch(label) or (frame[name] == label).sum() > 1:
            break
        frame = _drop_empty_rows(frame[:-1])
    return frame


def _drop_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """In a table of one column, only an empty line is empty: `""` is how a blank cell is written."""
    columns = [column for column in frame if column.name != ROW]
    if len(columns) == 1:
        return frame.drop_nulls()
    if any(column.dtype != pl.String and not column.has_nulls() for column in columns):
        return frame
    blanks = (
        (pl.col(c.name).str.strip_chars() == "").fill_null(True)
        if c.dtype == pl.String
        else pl.col(c.name).is_null()
        for c in columns
    )
    return frame.filter(~pl.all_horizontal(blanks))

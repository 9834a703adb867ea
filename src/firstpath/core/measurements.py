"""The in-memory measurement table: the output of every reader and the input of every model."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints

DIAGNOSTICS = (
    "rx_power_dbm",
    "fp_power_dbm",
    "fp_amp1",
    "fp_amp2",
    "fp_amp3",
    "noise_std",
    "preamble_count",
    "fp_index",
    "cir_power",
)
VALUE_COLUMNS = ("range_m", "tdoa_m", "toa_m")  # a row has a number in at most one of them
INFERRED_LINK = "guessed_link"  # present in a survey whose link ids were inferred from its rows


class Ids(NamedTuple):
    """A dictionary-encoded text column: row i holds `names[codes[i]]`."""

    codes: Ints
    names: tuple[str, ...]

    @classmethod
    def from_values(cls, values: Iterable[object]) -> Self:
        """Encode `values` as text, with codes in order of first appearance."""
        return cls.from_strings(map(str, values))

    @classmethod
    def from_strings(cls, names: Iterable[str]) -> Self:
        """Like `from_values`, for values that are text already."""
        code_by_name: defaultdict[str, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(code_by_name.__getitem__, names), np.int64)
        return cls(codes, tuple(code_by_name))

    def take(self, rows: Array | slice) -> Ids:
        return Ids(self.codes[rows], self.names)

    def to_strings(self) -> list[str]:
        return [self.names[code] for code in self.codes.tolist()]


@dataclass(frozen=True)
class Measurements:
    """One row for each measurement. A column that the source lacks is absent; a missing value is NaN.

    A row holds one of:

    - `range_m`: the distance from the tag to `anchor`;
    - `tdoa_m`: the distance to `anchor` minus the distance to `reference_anchor`;
    - `toa_m`: the distance to `anchor` plus an unknown offset that the round's rows share.

    A *survey* also has `link` ids and at least one of `true_range_m` and `nlos` (0, 1 or NaN).

    Attributes
    ----------
    numbers : dict of ndarray, shape (rows,)
        Contiguous float64 columns by name; always has `range_m`.
    ids : dict of Ids
        Text columns, among them `anchor`, `reference_anchor`, `tag` and `link`.
    cir : ndarray, shape (rows, taps), optional
        C-ordered float32 magnitudes or complex64 taps; a row of zeros is a missing waveform.
    """

    numbers: dict[str, Floats]
    ids: dict[str, Ids] = field(default_factory=dict)
    cir: Array | None = None

    def __len__(self) -> int:
        return len(self.range_m)

    @property
    def range_m(self) -> Floats:
        return self.numbers["range_m"]

    @property
    def has_time_differences(self) -> bool:
        """Whether there is a `tdoa_m` or a `toa_m` column."""
        return "tdoa_m" in self.numbers or "toa_m" in self.numbers

    def get_values(self) -> Floats:
        """Return each row's `range_m`, `tdoa_m` or `toa_m`, whichever it has; NaN if it has none."""
        values = self.range_m
        for name in VALUE_COLUMNS[1:]:
            if name in self.numbers:
                values = np.where(np.isnan(values), self.numbers[name], values)
        return values

    def get_column(self, name: str) -> Floats:
        """Return the numeric column `name`; all NaN if it is absent."""
        return self.numbers[name] if name in self.numbers else np.full(len(self), np.nan)

    def take(self, rows: Array | slice) -> Measurements:
        return Measurements(
            {name: column[rows] for name, column in self.numbers.items()},
            {name: column.take(rows) for name, column in self.ids.items()},
            None if self.cir is None else self.cir[rows],
        )

    def with_numbers(self, **columns: Floats) -> Measurements:
        """Return a table that shares this one's columns, with `columns` added or replaced."""
        return Measurements(self.numbers | columns, self.ids, self.cir)

    def with_values(self, values_m: Floats) -> Measurements:
        """Return a table in which `get_values` gives `values_m`. A row that has no value gets none."""
        names = [name for name in VALUE_COLUMNS if name in self.numbers]
        return self.with_numbers(**{n: np.where(np.isnan(self.numbers[n]), np.nan, values_m) for n in names})

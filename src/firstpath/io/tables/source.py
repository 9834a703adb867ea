"""A table as it is stored, before its columns are interpreted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from firstpath.core.errors import InputError

ROW = "row"  # each row's number, as a spreadsheet shows it
BLOCK_BYTES = 8 << 20

type ColumnTypes = Mapping[int, type[pl.DataType]]


class HeaderRule(NamedTuple):
    """How to tell where a table starts.

    is_header: whether a row holds the names of the columns.
    numeric_positions: zero-based columns that the user chose by position and that hold numbers. If no row is
        a header, the data starts at the first row with numbers there.
    """

    is_header: Callable[[Sequence[str]], bool]
    numeric_positions: Sequence[int] = ()


class Source(ABC):
    """A file or an in-memory table, read in blocks of rows."""

    name: str
    header: list[str]
    separator = ""  # empty unless the cells are text
    fraction_read = 0.0
    drops_truncated_row = False  # set for a log, which may end in the middle of a write
    warnings: tuple[str, ...] = ()

    @abstractmethod
    def iter_blocks(self, types: ColumnTypes) -> Iterator[pl.DataFrame]:
        """Yield ROW and the columns at the given positions, each named by its position: "0", "3" ...

        The types are a hint that makes reading faster. A column may have any type.
        """

    def make_error(self, cause: str, row: int | None = None) -> InputError:
        return InputError(f"{self.name}: {cause}" if row is None else f"{self.name}, row {row}: {cause}")

    def make_header_error(self, cause: str, no_header_advice: str) -> InputError:
        """The error for a header that lacks a required column. A text file may show a likelier cause."""
        return self.make_error(cause)

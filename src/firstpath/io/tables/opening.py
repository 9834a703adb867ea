"""Chooses the `Source` for a table: text, gzip, Parquet, a workbook, a DataFrame or a mapping of columns."""

import gzip
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

import polars as pl

from firstpath.io.tables.delimited import DelimitedSource
from firstpath.io.tables.in_memory import FrameSource, to_frame
from firstpath.io.tables.source import HeaderRule, Source

type TableLike = Any  # a path ("-" is standard input), a pandas or polars DataFrame, or a mapping of columns

GZIP_MAGIC = b"\x1f\x8b"
PARQUET_MAGIC = b"PAR1"
WORKBOOK_MAGICS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # .xlsx and .ods; .xls


@contextmanager
def open_source(table: TableLike, rule: HeaderRule) -> Iterator[Source]:
    """A file's format is told by its first bytes, whatever its name."""
    if not isinstance(table, str | os.PathLike):
        yield FrameSource("the table", to_frame(table))
        return
    name = os.fspath(table)
    if name == "-":
        yield DelimitedSource("standard input", sys.stdin.buffer, rule, lambda: 0.0)
        return
    with ExitStack() as stack:
        file: BufferedReader = stack.enter_context(Path(name).open("rb"))
        magic, size = file.peek(len(PARQUET_MAGIC)), os.fstat(file.fileno()).st_size
        if magic.startswith(PARQUET_MAGIC):
            yield FrameSource(name, pl.scan_parquet(Path(name).resolve(), glob=False))
        elif magic.startswith(WORKBOOK_MAGICS):
            from firstpath.io.tables.workbook import open_workbook

            yield open_workbook(name, file, rule)
        else:
            text = stack.enter_context(gzip.open(file)) if magic.startswith(GZIP_MAGIC) else file
            yield DelimitedSource(name, text, rule, lambda: file.tell() / size if size else 0.0)

"""Writing tables, whole or block by block: CSV, gzipped CSV or Parquet, by the end of the name."""

import gzip
import io
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from firstpath.core.arrays import Array
from firstpath.core.measurements import Ids
from firstpath.utils.atomic_write import STANDARD_OUTPUT_NAME, FilePath, report_errors_as, write_atomically
from firstpath.utils.formatting import TERMINAL_CONTROL, escape_control_characters

type Columns = Mapping[str, Array | Ids | pl.Series]

GZIP_LEVEL = 1  # the default level takes several times as long as the rest of a command


def to_series(column: Array | Ids | pl.Series) -> pl.Series:
    """A column for polars. NaN becomes a missing value, which CSV leaves blank."""
    if isinstance(column, Ids):
        return pl.Series([name or None for name in column.names], dtype=pl.String).gather(column.codes)
    if isinstance(column, pl.Series):
        return column
    array = np.asarray(column)
    return pl.Series(array.tolist() if array.dtype == object else array, nan_to_null=True)


def is_parquet(path: FilePath | None) -> bool:
    return Path(path or "").suffix.lower() == ".parquet"


def write_table(columns: Columns, path: FilePath | None) -> None:
    """Write to `path`, which a failure leaves as it was, or to standard output."""
    write_blocks([columns], path)


def write_blocks(blocks: Iterable[Columns], path: FilePath | None) -> None:
    """Like `write_table`, with one block in memory at a time. All have the same columns."""
    frames = (pl.DataFrame({name: to_series(column) for name, column in b.items()}) for b in blocks)
    if path is None:
        _write_standard_output(frames)
        return
    with write_atomically(path) as file:
        if is_parquet(path):
            _write_parquet(frames, file)
        elif Path(path).suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0) as packed:
                packed.writelines(_encode_csv(frames))
        else:
            file.writelines(_encode_csv(frames))


def _write_standard_output(frames: Iterable[pl.DataFrame]) -> None:
    for text in _encode_csv(map(_escape_control_characters, frames)):
        with report_errors_as(STANDARD_OUTPUT_NAME):
            while text:  # under `python -u`, a write may take only a part
                text = text[sys.stdout.buffer.write(text) :]
            sys.stdout.buffer.flush()


def _escape_control_characters(frame: pl.DataFrame) -> pl.DataFrame:
    """Standard output may be a terminal, which would obey them."""
    for column in frame.select(pl.col(pl.String)):
        if column.str.contains(TERMINAL_CONTROL).any():
            frame = frame.with_columns(column.map_elements(escape_control_characters, pl.String))
    return frame.rename(escape_control_characters)


def _encode_csv(frames: Iterable[pl.DataFrame]) -> Iterator[memoryview]:
    """Python does the writing, because polars would hide a full disk or a closed pipe in its own errors."""
    for index, frame in enumerate(frames):
        text = io.BytesIO()
        frame.write_csv(text, include_header=index == 0)
        yield memoryview(text.getvalue())


def _write_parquet(frames: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    """Polars cannot append to a Parquet file, so the blocks wait on disk."""
    with tempfile.TemporaryDirectory(prefix="firstpath-") as directory:
        parts: list[Path] = []
        try:
            for frame in frames:
                parts.append(Path(directory, f"{len(parts)}.arrow"))
                frame.write_ipc(parts[-1], compression="lz4")
            pl.concat([pl.scan_ipc(part, glob=False) for part in parts], how="vertical_relaxed").sink_parquet(
                file
            )
        except pl.exceptions.PolarsError as error:
            raise OSError(None, str(error).splitlines()[0].rpartition("IO error: ")[2]) from None

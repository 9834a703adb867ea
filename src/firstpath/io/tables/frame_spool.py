"""A first-in, first-out store for a table's blocks, in bounded memory."""

from collections.abc import Iterator
from typing import IO

import polars as pl


class FrameSpool:
    """Keeps frames in memory up to `max_bytes`, and the rest in `file`, a private temporary file."""

    def __init__(self, file: IO[bytes], max_bytes: int) -> None:
        self._file, self._free_bytes = file, max_bytes
        self._frames: list[pl.DataFrame] = []
        self._sizes: list[int] = []  # in bytes, of the frames in the file
        self.frame_count = 0

    def append(self, frame: pl.DataFrame) -> None:
        self._free_bytes -= int(frame.estimated_size())
        self.frame_count += 1
        if self._free_bytes >= 0 or not self._frames:
            self._frames.append(frame)
        else:
            self._sizes.append(self._file.write(frame.write_ipc(None).getbuffer()))

    def pop_frames(self) -> Iterator[pl.DataFrame]:
        """Yield each frame once, in order."""
        while self._frames:
            yield self._frames.pop(0)
        self._file.seek(0)
        for size in self._sizes:
            yield pl.read_ipc(self._file.read(size))

    def pop_all(self) -> pl.DataFrame:
        """Return the frames as one, with contiguous columns. Only one column is ever held twice."""
        columns = pl.concat(self.pop_frames()).get_columns()
        for index, column in enumerate(columns):
            columns[index] = column.rechunk()
        return pl.DataFrame(columns)

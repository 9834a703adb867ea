"""The files of a recording: CSV, optionally gzipped and rotated, and complete after every write."""

import gzip
import io
import math
import os
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from firstpath.utils.atomic_write import write_atomically

GZIP_WINDOW_BITS = 31
GZIP_LEVEL = 4


class Rotation(NamedTuple):
    """A file is closed once it has reached either limit."""

    max_bytes: float = math.inf
    max_age_s: float = math.inf


class RecordingFile:
    """A new file, which is never overwritten.

    A gzip file's trailer is written after each block and overwritten by the next, so the file is valid at
    any moment and is still compressed as one stream.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.header, self.size = path, b"", 0
        self.created_s = time.monotonic()
        self._file = io.FileIO(path, "x")
        self._is_compressed = path.suffix.lower() == ".gz"
        self._compressor = zlib.compressobj(GZIP_LEVEL, wbits=GZIP_WINDOW_BITS)
        self._trailer = b""

    def append_rows(self, header: bytes, rows: bytes) -> None:
        """Append CSV `rows`. `header` is the file's header line, with any new columns at its end."""
        if not self.header:
            rows = header + rows
        elif header != self.header:
            self._add_columns(header)
        self.header, trailer = header, b""
        if self._is_compressed:
            rows = self._compressor.compress(rows) + self._compressor.flush(zlib.Z_SYNC_FLUSH)
            trailer = self._compressor.copy().flush()
        try:
            self._write_at_end(rows + trailer)
        except OSError as error:  # a full disk
            self._file.truncate(self.size + len(self._trailer))
            self._write_at_end(self._trailer)
            error.filename = str(self.path)
            raise
        self.size, self._trailer = self.size + len(rows), trailer

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())
        if not self.size:
            self.path.unlink(missing_ok=True)  # or the next attempt would be refused

    def _write_at_end(self, data: bytes) -> None:
        self._file.seek(self.size)
        while data:
            data = data[self._file.write(data) :]

    def _add_columns(self, header: bytes) -> None:
        """Copy the file with blank cells for the new columns. Devices rarely add columns."""
        padding = b"," * (header.count(b",") - self.header.count(b",")) + b"\n"
        compressor = zlib.compressobj(GZIP_LEVEL, wbits=GZIP_WINDOW_BITS)
        encode = compressor.compress if self._is_compressed else bytes
        with (
            write_atomically(self.path) as new,
            gzip.open(self.path) if self._is_compressed else self.path.open("rb") as old,
        ):
            next(old)
            new.write(encode(header))
            new.writelines(encode(line[:-1] + padding) for line in old)
            if self._is_compressed:
                new.write(compressor.flush(zlib.Z_SYNC_FLUSH))
                self._compressor, self._trailer = compressor, compressor.copy().flush()
            self.size = new.tell()
            new.write(self._trailer)
        self._file.close()
        self._file = io.FileIO(self.path, "r+")


def create_rotated_file(path: Path) -> RecordingFile:
    """For walk.csv.gz, create walk-20250506T093010Z-0000.csv.gz: the UTC time, and a number within it."""
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    stem = f"{path.name.removesuffix(suffix)}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    number = 0
    while True:
        try:
            return RecordingFile(path.with_name(f"{stem}-{number:04}{suffix}"))
        except FileExistsError:
            number += 1

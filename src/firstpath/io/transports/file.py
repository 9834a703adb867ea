"""Standard input, files and named pipes."""

import os
import stat
from pathlib import Path

from firstpath.io.transports.base import StreamTransport

STANDARD_INPUT = "-"


def is_regular_file(address: str) -> bool:
    """Whether `address` is a regular file, or standard input redirected from one."""
    return stat.S_ISREG(os.fstat(0).st_mode) if address == STANDARD_INPUT else Path(address).is_file()


class FileTransport(StreamTransport):
    """A stream that ends. Reading a pipe blocks unless `descriptor` is readable."""

    def __init__(self, path: str) -> None:
        super().__init__("standard input" if path == STANDARD_INPUT else path)
        self._path = path

    def open(self, must_connect: bool) -> None:
        if self._path == STANDARD_INPUT:
            self.descriptor = os.dup(0)
        elif Path(self._path).is_fifo():
            self.descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)  # does not wait for a writer
        else:
            self.descriptor = os.open(self._path, os.O_RDONLY | getattr(os, "O_BINARY", 0))

    def read(self, max_bytes: int) -> bytes:
        try:
            if self.descriptor is not None and (data := os.read(self.descriptor, max_bytes)):
                return data
        except BlockingIOError:
            return b""
        except OSError as error:
            error.filename = self.name
            raise
        self.is_at_end = True
        self.close()
        return b""

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            os.close(descriptor)

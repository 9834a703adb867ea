"""Writes lines to standard output or standard error without ever blocking the caller."""

import contextlib
import io
import os
import select
import socket
import stat
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TextIO

from firstpath.io.sinks.queue_worker import MAX_QUEUED_FIXES, QueueWorker

ATOMIC_WRITE_BYTES = getattr(select, "PIPE_BUF", 512)  # a pipe takes all of such a write, or none
BATCH_LINES = 256

type Line = bytes | bytearray  # UTF-8


class LineWriter:
    """Writes at once while the consumer keeps up, and otherwise through a bounded queue and a thread.

    `use_descriptor=False` writes through `stream` itself, for a proxy that must see the text.

    Attributes
    ----------
    offered_count, written_count : int
        Lines passed to `write_lines`, and lines written completely.
    """

    def __init__(self, stream: TextIO, name: str, *, use_descriptor: bool = True) -> None:
        self.offered_count = self.written_count = 0
        self.worker = QueueWorker(name, self._write_blocking, MAX_QUEUED_FIXES, BATCH_LINES)
        self._stream, self._is_closed = stream, False
        self._resources = contextlib.ExitStack()
        self._partial_line: Line = b""  # the rest of a line that a socket took in part
        try:
            self._descriptor: int | None = stream.fileno() if use_descriptor else None
        except io.UnsupportedOperation:
            self._descriptor = None
        self._is_file = self._descriptor is not None and stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        self._write_nonblocking = (
            None if self._descriptor is None else self._open_nonblocking(self._descriptor)
        )

    @property
    def dropped_count(self) -> int:
        """Lines that the queue had no room for; after `close`, all that were not written."""
        return self.offered_count - self.written_count if self._is_closed else self.worker.dropped_count

    def write_lines(self, lines: Sequence[Line]) -> None:
        """Write `lines`, each with its line ending. Raises the `OSError` of this or an earlier write."""
        self.offered_count += len(lines)
        if self._write_nonblocking and not self.worker.pending_count:
            data, size = lines[0] if len(lines) == 1 else b"".join(lines), 0
            try:
                if len(data) <= ATOMIC_WRITE_BYTES:
                    size = self._write_nonblocking(data)
                while size < len(data):
                    size += self._write_nonblocking(_get_chunk(data, size))
            except BlockingIOError:
                self.written_count += data.count(b"\n", 0, size)
            else:
                self.written_count += len(lines)
                return
            lines = data[size:].splitlines(keepends=True)
            if size and data[size - 1] != ord("\n"):  # the rest of a started line must never be dropped
                self._partial_line, lines = lines[0], [b"", *lines[1:]]
        self.worker.check_error()
        self.worker.enqueue_items(lines)

    def close(self, should_give_up: Callable[[], bool]) -> None:
        self.worker.close(should_give_up)
        self._is_closed, self._write_nonblocking = True, None
        self._resources.close()

    def _open_nonblocking(self, descriptor: int) -> Callable[[Line], int] | None:
        """Return a non-blocking write that does not set O_NONBLOCK on `descriptor`, which others share."""
        mode = os.fstat(descriptor).st_mode
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(mode):
                peer = self._resources.enter_context(socket.socket(fileno=os.dup(descriptor)))
                return lambda data: peer.send(data, socket.MSG_DONTWAIT)
            is_device = stat.S_ISCHR(mode) and not os.isatty(descriptor)
            if sys.platform == "linux" and (stat.S_ISFIFO(mode) or is_device):
                private = os.open(f"/proc/self/fd/{descriptor}", os.O_WRONLY | os.O_NONBLOCK)
                self._resources.callback(os.close, private)
                return partial(os.write, private)
        return None

    def _write_blocking(self, lines: list[Line]) -> None:
        data, size = self._partial_line + b"".join(lines), 0
        self._partial_line = b""
        if self._descriptor is None:
            self._stream.write(data.decode())
            self._stream.flush()
            self.written_count += len(lines)
            return
        while size < len(data):
            try:
                chunk = data[size:] if self._is_file else _get_chunk(data, size)
                start, size = size, size + os.write(self._descriptor, chunk)
            except BlockingIOError:  # the parent process made the descriptor non-blocking
                select.select([], [self._descriptor], [])
            else:
                self.written_count += data.count(b"\n", start, size)


def _get_chunk(data: Line, start: int) -> Line:
    """Return as many whole lines from `start` as one atomic write takes, or the rest if there is none."""
    return data[start : data.rfind(b"\n", start, start + ATOMIC_WRITE_BYTES) + 1 or len(data)]

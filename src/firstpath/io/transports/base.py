"""The interfaces of transports, and reconnection in a background thread."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from firstpath.core.errors import InputError

RETRY_INTERVAL_S = 0.25

log = logging.getLogger("firstpath.gateway")


class Transport(ABC):
    """Call `open`; then `read` whenever `descriptor` is readable, and `run_timer` periodically.

    Attributes
    ----------
    name : str
        For messages.
    descriptor : int or None
        The file descriptor to wait on; None while disconnected, and after the end of the input.
    dropped_count : int
        Packets lost to a full queue or a size limit.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.descriptor: int | None = None
        self.dropped_count = 0
        self.is_at_end = False

    @property
    def is_open(self) -> bool:
        return self.descriptor is not None

    @abstractmethod
    def open(self, must_connect: bool) -> None:
        """Start reading. With `must_connect`, a failed first connection raises instead of being retried."""

    @abstractmethod
    def close(self) -> None: ...

    def run_timer(self, now_s: float) -> None:  # noqa: B027
        """Do periodic work at the monotonic time `now_s`."""


class StreamTransport(Transport):
    """A byte stream, whose reads may end anywhere in a record."""

    connection_count = 0  # a change means that the stream has been interrupted

    @abstractmethod
    def read(self, max_bytes: int) -> bytes:
        """Return the available bytes; empty after a disconnection, and at the end."""

    def write(self, data: bytes) -> None:
        """Send a command to the device, if that is possible."""


class Packet(NamedTuple):
    """`sender` identifies a connection's peer, and `origin` the device, which may reconnect."""

    sender: object
    origin: str
    payload: bytes
    arrival_s: float  # Unix time


class PacketTransport(Transport):
    """Datagrams or messages from any number of senders, each holding whole records."""

    @abstractmethod
    def read(self, max_bytes: int) -> list[Packet]:
        """Return the available packets, up to the first that exceeds a total of `max_bytes`."""


@dataclass(slots=True)
class Connection:
    """An open, non-blocking stream. `read` returns no bytes once the peer has gone."""

    descriptor: int
    read: Callable[[int], bytes]
    write: Callable[[bytes], object]
    close: Callable[[], None]


class ReconnectingTransport(StreamTransport):
    """A stream that is reopened for ever. Opening and closing can block, so a thread does both."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._connection: Connection | None = None
        self._next_connection: Connection | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._is_outage_logged = False

    @abstractmethod
    def _open_connection(self) -> Connection:
        """Open the stream, or raise `InputError` with the cause."""

    def open(self, must_connect: bool) -> None:
        if must_connect:
            self._set_connection(self._open_connection())
        else:
            self._start_reconnecting(None)

    def read(self, max_bytes: int) -> bytes:
        try:
            if self._connection is not None and (data := self._connection.read(max_bytes)):
                return data
        except BlockingIOError:
            return b""
        except OSError:
            pass
        self._drop_connection(f"Lost {self.name}; waiting for it to come back.")
        return b""

    def write(self, data: bytes) -> None:
        try:
            if self._connection:
                self._connection.write(data)
        except OSError:
            self._drop_connection(f"Lost {self.name}, which accepts no commands; reopening it.")

    def run_timer(self, now_s: float) -> None:
        if connection := self._next_connection:
            self._next_connection = None
            self._set_connection(connection)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        for connection in (self._connection, self._next_connection):
            if connection:
                connection.close()
        self._connection = self._next_connection = self.descriptor = None

    def _set_connection(self, connection: Connection) -> None:
        self._connection, self.descriptor = connection, connection.descriptor
        if not self.connection_count:
            log.info("Opened %s.", self.name)
        elif self._is_outage_logged:
            log.info("%s is back.", self.name)
        self._is_outage_logged = False
        self.connection_count += 1

    def _drop_connection(self, warning: str) -> None:
        connection, self._connection, self.descriptor = self._connection, None, None
        if connection:
            self._log_outage(warning)
            self._start_reconnecting(connection)

    def _log_outage(self, warning: str) -> None:
        if warning and not self._is_outage_logged:
            self._is_outage_logged = True
            log.warning("%s", warning)

    def _start_reconnecting(self, previous: Connection | None) -> None:
        threading.Thread(target=self._retry_connection, args=(previous,), name=self.name, daemon=True).start()

    def _retry_connection(self, previous: Connection | None) -> None:
        if previous:
            previous.close()
            self._closed.wait(RETRY_INTERVAL_S)
        while not self._closed.is_set():
            try:
                connection = self._open_connection()
            except InputError as error:
                self._log_outage(f"Retrying until it opens: {error}")
                self._closed.wait(RETRY_INTERVAL_S)
                continue
            with self._lock:
                if self._closed.is_set():
                    connection.close()
                else:
                    self._next_connection = connection
            return


def parse_host_and_port(url: str) -> tuple[str, int]:
    """Return the host and port of SCHEME://HOST:PORT; both are required."""
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.hostname.encode("idna") and parts.port is not None:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"the source must be {url.partition(':')[0]}://HOST:PORT; got {url!r}")

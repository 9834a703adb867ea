"""`socket://HOST:PORT`: a TCP client, as for a serial device server."""

import socket

from firstpath.core.errors import InputError
from firstpath.io.transports.base import Connection, ReconnectingTransport, parse_host_and_port

CONNECT_TIMEOUT_S = 5.0
SILENCE_TIMEOUT_S = 15.0  # a stationary tag may report only every 10 s
KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 2, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 5}  # seconds, seconds, probes


class TcpTransport(ReconnectingTransport):
    """Keepalive detects a host that has gone; the silence timeout, a server that has stopped sending."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._address = parse_host_and_port(url)
        self._has_new_data = False
        self._was_receiving = False
        self._active_s: float | None = None  # when this connection was last seen to have data

    def read(self, max_bytes: int) -> bytes:
        data = super().read(max_bytes)
        self._has_new_data |= bool(data)
        return data

    def run_timer(self, now_s: float) -> None:
        if self.descriptor is None or self._has_new_data or self._active_s is None:
            self._was_receiving, self._has_new_data, self._active_s = self._has_new_data, False, now_s
        elif now_s - self._active_s > SILENCE_TIMEOUT_S:
            warning = f"{self.name} has been silent for {SILENCE_TIMEOUT_S:g} s; reconnecting."
            self._drop_connection(warning if self._was_receiving else "")
        super().run_timer(now_s)

    def _open_connection(self) -> Connection:
        try:
            peer = socket.create_connection(self._address, CONNECT_TIMEOUT_S)
        except OSError as error:
            raise InputError(f"cannot open {self.name}: {error}") from None
        peer.setblocking(False)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in KEEPALIVE_OPTIONS.items():
            if hasattr(socket, name):
                peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        return Connection(peer.fileno(), peer.recv, peer.send, peer.close)

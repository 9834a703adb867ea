"""`udp://HOST:PORT`: listens for datagrams on that address only."""

import contextlib
import ipaddress
import logging
import socket
import struct
import sys
import time

from firstpath.core.errors import InputError
from firstpath.io.transports.base import Packet, PacketTransport, parse_host_and_port

MAX_DATAGRAM_BYTES = 65_535  # UDP's own limit, so nothing is truncated
RECEIVE_BUFFER_BYTES = 4 << 20  # the system may grant less
BURST_INTERVAL_S = 0.005
PACKET_OVERHEAD_BYTES = 32  # bounds the number of empty datagrams in a read
SO_MEMINFO, MEMINFO = 55, struct.Struct("32xI")  # Linux: the ninth counter is of dropped datagrams

log = logging.getLogger("firstpath.gateway")


class UdpTransport(PacketTransport):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._address = parse_host_and_port(url)
        self._last_arrival_s = 0.0

    def open(self, must_connect: bool) -> None:
        try:
            family, kind, _, _, address = socket.getaddrinfo(*self._address, type=socket.SOCK_DGRAM)[0]
            if ipaddress.ip_address(address[0]).is_multicast:
                raise InputError(
                    f"{self.name}: HOST must be an address of this machine, not a multicast group"
                )
            with contextlib.ExitStack() as cleanup:
                self._socket = cleanup.enter_context(socket.socket(family, kind))
                self._socket.bind(address)
                cleanup.pop_all()
        except OSError as error:
            raise InputError(f"cannot listen on {self.name}: {error.strerror}") from None
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        self.descriptor = self._socket.fileno()
        if self._address[1] == 0:
            self.name = f"{self.name.rpartition(':')[0]}:{self._socket.getsockname()[1]}"
        log.info("Listening on %s.", self.name)

    def read(self, max_bytes: int) -> list[Packet]:
        packets = []
        try:
            while max_bytes > 0:
                payload, sender = self._socket.recvfrom(MAX_DATAGRAM_BYTES)
                previous_s, self._last_arrival_s = self._last_arrival_s, time.time()
                packets.append(Packet(sender, sender[0], payload, self._last_arrival_s))
                if self._last_arrival_s - previous_s > BURST_INTERVAL_S:
                    break  # an isolated datagram is not delayed by a second, failing system call
                max_bytes -= len(payload) + PACKET_OVERHEAD_BYTES
        except BlockingIOError:
            pass
        return packets

    def run_timer(self, now_s: float) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError, struct.error):
                counters = self._socket.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, MEMINFO.size)
                (self.dropped_count,) = MEMINFO.unpack(counters)

    def close(self) -> None:
        if self.descriptor is not None:
            self.run_timer(0.0)
            self.descriptor = None
            self._socket.close()

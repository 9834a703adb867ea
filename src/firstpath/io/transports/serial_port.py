"""Serial ports and pyserial URLs."""

import contextlib
import errno
import os
import socket
import sys
import threading
from functools import partial

import serial

from firstpath.core.errors import InputError
from firstpath.io.transports.base import Connection, ReconnectingTransport

RELAY_TIMEOUT_S = 0.05

if sys.platform == "win32":
    _PORT_ERRORS: tuple[type[Exception], ...] = (OSError,)
else:
    import termios

    _PORT_ERRORS = (OSError, termios.error)  # SerialException is an OSError


class SerialTransport(ReconnectingTransport):
    def __init__(self, name: str, baud: int) -> None:
        super().__init__(name)
        self.baud = baud

    def open(self, must_connect: bool) -> None:
        try:
            serial.serial_for_url(self.name, do_not_open=True)
        except (*_PORT_ERRORS, ValueError) as error:  # an unknown scheme is not worth retrying
            raise InputError(f"cannot open {self.name}: {error}") from None
        super().open(must_connect)

    def _open_connection(self) -> Connection:
        try:
            port = serial.serial_for_url(self.name, self.baud, timeout=RELAY_TIMEOUT_S, exclusive=True)
        except (*_PORT_ERRORS, ValueError, OverflowError) as error:
            raise InputError(_describe_open_error(self.name, error, not self._is_outage_logged)) from None
        if sys.platform == "win32" or type(port) is not serial.Serial:
            return _start_relay(port)
        descriptor = port.fileno()  # non-blocking; reading it directly saves pyserial's second `select`
        return Connection(descriptor, partial(os.read, descriptor), partial(os.write, descriptor), port.close)


def _start_relay(port: serial.Serial) -> Connection:
    """Copy a port that `select` cannot wait on to a socket, from a thread."""
    receiver, sender = socket.socketpair()
    closed = threading.Event()

    def copy_bytes() -> None:
        with sender, port, contextlib.suppress(*_PORT_ERRORS):
            while not closed.is_set():
                sender.sendall(port.read(max(1, port.in_waiting)))

    def close() -> None:
        closed.set()
        receiver.close()
        thread.join(20 * RELAY_TIMEOUT_S)

    thread = threading.Thread(target=copy_bytes, name=port.name, daemon=True)
    thread.start()
    return Connection(receiver.fileno(), receiver.recv, port.write, close)


def _describe_open_error(name: str, error: Exception, lists_ports: bool) -> str:
    code = getattr(error, "errno", None)
    if code == errno.ENOENT and lists_ports:  # too slow for each retry
        from serial.tools.list_ports import comports

        ports = ", ".join(sorted(port.device for port in comports())) or "none"
        return f"there is no port {name}. Is the device plugged in? Ports on this machine: {ports}"
    if code == errno.EACCES:
        return (
            f"no permission to open {name}. On Linux, join the group that owns it "
            "(usually `sudo usermod -aG dialout $USER`) and log in again"
        )
    if code in (errno.EAGAIN, errno.EBUSY):
        return f"{name} is in use by another program"
    return f"cannot open {name}: {error}"

"""Selects the transport for a source's address."""

from pathlib import Path

from firstpath.io.transports.base import PacketTransport, StreamTransport
from firstpath.io.transports.file import STANDARD_INPUT, FileTransport


def make_transport(address: str, baud: int) -> StreamTransport | PacketTransport:
    """Return the unopened transport for a path, "-", or a URL. Only that transport's module is imported."""
    scheme, separator, _ = address.partition("://")
    match scheme.lower() if separator else "":
        case "socket":
            from firstpath.io.transports.tcp import TcpTransport

            return TcpTransport(address)
        case "udp":
            from firstpath.io.transports.udp import UdpTransport

            return UdpTransport(address)
        case "mqtt" | "mqtts":
            from firstpath.io.transports.mqtt import MqttTransport

            return MqttTransport(address)
    if address == STANDARD_INPUT or Path(address).is_file() or Path(address).is_fifo():
        return FileTransport(address)
    from firstpath.io.transports.serial_port import SerialTransport

    return SerialTransport(address, baud)

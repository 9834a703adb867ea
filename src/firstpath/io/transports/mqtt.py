"""`mqtt://HOST[:PORT]/TOPIC`: a subscription. paho's thread queues messages for the reader."""

import contextlib
import logging
import os
import re
import socket
import threading
import time
from collections import deque
from typing import Any
from urllib.parse import quote

from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_LINE_BYTES
from firstpath.io.transports.base import Packet, PacketTransport
from firstpath.io.transports.mqtt_client import (
    ENVIRONMENT_KEYS,
    ENVIRONMENT_PREFIX,
    MqttClient,
    parse_broker_url,
)

SOURCE_ENVIRONMENT_PREFIX = "FIRSTPATH_MQTT_SOURCE_"
MAX_QUEUE_BYTES = 16 << 20  # beyond this the oldest messages are dropped
PACKET_OVERHEAD_BYTES = 256  # the memory of a queued message, without its topic and payload
MAX_ORIGIN_CHARACTERS = 200  # an origin may become part of a tag's id
_TOPIC_FILTER_PATTERN = re.compile(r"(?:(?:[^/+#]*|\+)/)*(?:[^/+#]*|[+#])")

log = logging.getLogger("firstpath.gateway")


class MqttTransport(PacketTransport, MqttClient):
    def __init__(self, url: str) -> None:
        broker = parse_broker_url(url)
        if not (broker.topic and _TOPIC_FILTER_PATTERN.fullmatch(broker.topic)):
            raise InputError(
                f"an MQTT source needs a topic filter, as in mqtt://HOST/uwb/#; got {broker.topic!r}"
            )
        has_own_variables = any(SOURCE_ENVIRONMENT_PREFIX + key in os.environ for key in ENVIRONMENT_KEYS)
        PacketTransport.__init__(self, url)
        MqttClient.__init__(
            self, broker, SOURCE_ENVIRONMENT_PREFIX if has_own_variables else ENVIRONMENT_PREFIX
        )
        self._packets: deque[tuple[Packet, int]] = deque()  # with the size of each
        self._queued_bytes = 0
        self._lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return self.is_connected

    def open(self, must_connect: bool) -> None:
        self._wake_receiver, self._wake_sender = socket.socketpair()  # holds a byte while there are packets
        self.descriptor = self._wake_receiver.fileno()
        self._start_client()

    def read(self, max_bytes: int) -> list[Packet]:
        packets = []
        with self._lock:
            while self._packets and max_bytes > 0:
                packet, size = self._packets.popleft()
                packets.append(packet)
                max_bytes -= size
                self._queued_bytes -= size
            if packets and not self._packets:
                self._wake_receiver.recv(1)
        return packets

    def close(self) -> None:
        if self.descriptor is not None:
            self.descriptor = None
            self._stop_client()
            with self._lock:
                self._wake_receiver.close()
                self._wake_sender.close()

    def _configure_client(self, client: Any) -> None:
        client.on_message, client.on_subscribe = self._on_message, self._on_subscribe

    def _handle_connected(self, properties: Any) -> None:
        self._client.subscribe(self.broker.topic, qos=1)

    def _on_subscribe(self, client: Any, userdata: Any, mid: int, reasons: Any, properties: Any) -> None:
        if reasons[0].is_failure:
            log.warning("The broker denied the subscription to %s (%s).", self.name, reasons[0])
        else:
            log.info("Subscribed to %s.", self.name)

    def _on_message(self, client: Any, userdata: Any, message: Any) -> None:
        if message.retain:  # stored by the broker, and of unknown age
            return
        topic, payload = message.topic, message.payload
        origin = "" if topic == self.broker.topic else quote(topic)[-MAX_ORIGIN_CHARACTERS:]
        size = len(topic) + len(payload) + PACKET_OVERHEAD_BYTES
        with self._lock, contextlib.suppress(OSError):  # the socket is closed after `close`
            if len(payload) > MAX_LINE_BYTES:
                self.dropped_count += 1
                return
            if not self._packets:
                self._wake_sender.send(b"\0")
            self._packets.append((Packet(topic, origin, payload, time.time()), size))
            self._queued_bytes += size
            while self._queued_bytes > MAX_QUEUE_BYTES:
                self._queued_bytes -= self._packets.popleft()[1]
                self.dropped_count += 1

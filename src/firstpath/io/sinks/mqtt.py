"""Publishes fixes to an MQTT broker from other threads, so that the reader never waits for it."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from firstpath.core.errors import InputError
from firstpath.io.sinks.queue_worker import MAX_QUEUED_FIXES, POLL_INTERVAL_S, QueueWorker
from firstpath.io.transports.mqtt_client import MqttClient, parse_broker_url

DEFAULT_PREFIX = "firstpath"
STATUS_TOPIC = "$gateway/status"  # a tag's topic has one level after the prefix, and never a $
ONLINE, OFFLINE = '{"status":"online"}', '{"status":"offline"}'
MAX_IN_FLIGHT = 100  # publishes that the broker has not acknowledged
DISCONNECT_TIMEOUT_S = 0.5

log = logging.getLogger("firstpath.gateway")


def format_tag_topic(prefix: str, tag: str) -> str:
    """Percent-encoding keeps an id to one level, and keeps it from being read as a wildcard."""
    return f"{prefix}/{quote(tag, safe=':')}"


class MqttPublisher(MqttClient):
    """Delivery is at least once (QoS 1).

    Attributes
    ----------
    offered_count, delivered_count, denied_count : int
        Fixes passed to `publish_lines`, and those that the broker accepted and rejected.
    """

    def __init__(self, url: str) -> None:
        broker = parse_broker_url(url)
        self.prefix = broker.topic.strip("/") or DEFAULT_PREFIX
        if set("+#") & set(self.prefix) or self.prefix.startswith("$"):
            raise InputError(f"an MQTT topic prefix must have no +, # or leading $; got {self.prefix!r}")
        self._status_topic = f"{self.prefix}/{STATUS_TOPIC}"
        super().__init__(broker)
        self.offered_count = self.delivered_count = self.denied_count = 0
        self.worker = QueueWorker(
            f"The broker {self.broker_name}", self._publish_blocking, MAX_QUEUED_FIXES, 1
        )
        self._in_flight_count, self._max_in_flight = 0, MAX_IN_FLIGHT
        self._status_ids: set[int] = set()  # of unacknowledged status messages
        self._changed = threading.Condition()
        self._is_closed = False

    @property
    def dropped_count(self) -> int:
        """Fixes that the queue had no room for; after `close`, all that the broker did not acknowledge."""
        if self._is_closed:
            return self.offered_count - self.delivered_count - self.denied_count
        return self.worker.dropped_count

    @property
    def is_congested(self) -> bool:
        """Whether a replay should wait. It does not wait for a broker that cannot be reached."""
        return self.worker.is_congested and not self.connection_error

    def open(self) -> None:
        self._start_client()

    def publish_lines(self, tagged_lines: list[tuple[str, bytearray]]) -> None:
        """Queue pairs of a tag and its fix's JSON line."""
        self.offered_count += len(tagged_lines)
        self.worker.enqueue_items(tagged_lines)

    def close(self, should_give_up: Callable[[], bool]) -> None:
        """Deliver the queue, unless the broker is unreachable or `should_give_up`, and disconnect."""
        with self._changed:
            while self.worker.pending_count + self._in_flight_count > 0 or not self.is_connected:
                if self.connection_error or should_give_up():
                    break
                self._changed.wait(POLL_INTERVAL_S)
            self._is_closed = True
            self._changed.notify_all()
        self.worker.close(lambda: True)
        deadline_s = time.monotonic() + DISCONNECT_TIMEOUT_S
        if self.is_connected:  # a clean disconnection cancels the will
            self._client.publish(self._status_topic, OFFLINE, qos=1, retain=True)
        self._stop_client()
        with self._changed:
            self._changed.wait_for(lambda: not self.is_connected, deadline_s - time.monotonic())

    def describe(self) -> str:
        denied = f", {self.denied_count:,} denied" if self.denied_count else ""
        counts = f"{self.delivered_count:,} delivered, {self.dropped_count:,} dropped{denied}"
        return f"MQTT {self.broker_name}: {counts}."

    def _configure_client(self, client: Any) -> None:
        client.will_set(self._status_topic, OFFLINE, qos=1, retain=True)
        client.max_inflight_messages_set(0)  # no limit, since `_publish_blocking` applies the broker's
        client.on_publish = self._on_publish

    def _handle_connected(self, properties: Any) -> None:
        broker_limit = getattr(properties, "ReceiveMaximum", MAX_IN_FLIGHT) - 1  # one is for the status
        self._max_in_flight = max(1, min(MAX_IN_FLIGHT, broker_limit))
        self._status_ids.add(self._client.publish(self._status_topic, ONLINE, qos=1, retain=True).mid)
        log.info("Publishing to %s under %s/.", self.broker_name, self.prefix)

    def _set_state(self, is_connected: bool, error: str) -> None:
        super()._set_state(is_connected, error)
        with self._changed:
            self._changed.notify_all()

    def _publish_blocking(self, tagged_lines: list[tuple[str, bytearray]]) -> None:
        for tag, line in tagged_lines:
            with self._changed:
                while not (
                    (self.is_connected and self._in_flight_count < self._max_in_flight) or self._is_closed
                ):
                    self._changed.wait()
                if self._is_closed:
                    return
                self._in_flight_count += 1
            self._client.publish(format_tag_topic(self.prefix, tag), line, qos=1)

    def _on_publish(self, client: Any, userdata: Any, message_id: int, reason: Any, properties: Any) -> None:
        """MQTT 5 brokers report a denied publish; 3.1.1 has no way to."""
        with self._changed:
            if self._is_closed or message_id in self._status_ids:
                self._status_ids.discard(message_id)
                return
            self._in_flight_count -= 1
            self.denied_count += reason.is_failure
            self.delivered_count += not reason.is_failure
            self._changed.notify_all()
        if reason.is_failure and self.denied_count == 1:
            log.warning(
                "The broker %s denied a publish under %s/ (%s).", self.broker_name, self.prefix, reason
            )

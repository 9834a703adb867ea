"""The connection to an MQTT broker that publishing and subscribing share: URL, credentials, TLS, retries."""

import logging
import os
import socket
import sys
from abc import ABC, abstractmethod
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from firstpath.core.errors import InputError

ENVIRONMENT_PREFIX = "FIRSTPATH_MQTT_"
ENVIRONMENT_KEYS = ("USERNAME", "PASSWORD", "CA")
DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
MAX_TOPIC_CHARACTERS = 1024
KEEPALIVE_S = 15
MAX_RETRY_INTERVAL_S = 10
MQTT_3_1_1, MQTT_5 = 4, 5  # protocol levels
UNSUPPORTED_PROTOCOL_VERSION = 132  # a reason code

log = logging.getLogger("firstpath.gateway")


class BrokerUrl(NamedTuple):
    host: str
    port: int
    topic: str
    uses_tls: bool


def parse_broker_url(url: str) -> BrokerUrl:
    """Parse mqtt[s]://HOST[:PORT][/TOPIC]. No message repeats the URL, which may hold a password."""
    if "@" in url:
        variables = f"{ENVIRONMENT_PREFIX}USERNAME and {ENVIRONMENT_PREFIX}PASSWORD"
        raise InputError(f"other users can read a command line, so put credentials in {variables}")
    try:
        parts = urlsplit(url, allow_fragments=False)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname or parts.port == 0:
            raise ValueError
        parts.hostname.encode("idna")
    except ValueError:
        raise InputError("a broker's URL must be mqtt://HOST[:PORT][/TOPIC], or mqtts:// for TLS") from None
    topic = parts.path.removeprefix("/")
    if "?" in url or not topic.isprintable() or len(topic) > MAX_TOPIC_CHARACTERS:
        raise InputError(
            f"an MQTT topic must have at most {MAX_TOPIC_CHARACTERS} printable characters and no ?"
        )
    return BrokerUrl(
        parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme], topic, parts.scheme == "mqtts"
    )


def _set_no_delay(client: Any, userdata: Any, peer: Any) -> None:
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class MqttClient(ABC):
    """Connects and reconnects in paho's thread, with MQTT 5 if the broker has it and 3.1.1 if not.

    Attributes
    ----------
    is_connected : bool
    connection_error : str
        Why the broker is not connected; empty while it is, and during the first attempt.
    """

    def __init__(self, broker: BrokerUrl, environment_prefix: str = ENVIRONMENT_PREFIX) -> None:
        self.broker = broker
        self.broker_name = f"{broker.host}:{broker.port}"
        self.is_connected = False
        self.connection_error = ""
        self._environment_prefix = environment_prefix
        self._is_closing = self._has_connected = False
        # With a constant id, a reconnection ends a half-open session before its will could be published late.
        self._client_id = f"firstpath{os.urandom(7).hex()}"
        self._client = self._make_client(MQTT_5)

    @abstractmethod
    def _configure_client(self, client: Any) -> None:
        """Set the callbacks and options of a new paho client."""

    @abstractmethod
    def _handle_connected(self, properties: Any) -> None: ...

    def _start_client(self) -> None:
        self._client.connect_async(self.broker.host, self.broker.port, KEEPALIVE_S)
        self._client.loop_start()

    def _stop_client(self) -> None:
        self._is_closing = True
        self._client.disconnect()  # ends paho's thread; joining it could wait on an unreachable broker

    def _make_client(self, protocol: int) -> Any:
        try:
            from paho.mqtt.client import Client
            from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
        except ImportError:
            raise InputError("MQTT needs the `mqtt` extra: pip install paho-mqtt") from None
        client = Client(CallbackAPIVersion.VERSION2, self._client_id, protocol=MQTTProtocolVersion(protocol))
        username, password, ca_file = (
            os.environ.get(self._environment_prefix + key) for key in ENVIRONMENT_KEYS
        )
        if username:
            client.username_pw_set(username, password)
        if self.broker.uses_tls:
            client.tls_set_context(self._make_tls_context(ca_file))
        elif ca_file:
            raise InputError(
                f"{self._environment_prefix}CA is set, but mqtt:// is not encrypted: use mqtts://"
            )
        client.reconnect_delay_set(1, MAX_RETRY_INTERVAL_S)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_connect_fail = self._on_connect_fail
        client.on_socket_open = _set_no_delay
        self._configure_client(client)
        return client

    def _make_tls_context(self, ca_file: str | None) -> Any:
        import ssl

        try:
            context = ssl.create_default_context(cafile=ca_file or None)
        except OSError as error:
            variable = f"{self._environment_prefix}CA"
            raise InputError(
                f"{variable} must name a PEM file of certificates; got {ca_file} ({error})"
            ) from None
        if ca_file:
            # A CA made as mosquitto-tls(7) describes has no keyUsage extension, which strict mode requires.
            # The chain and the host name are still verified.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context

    def _on_connect(self, client: Any, userdata: Any, flags: Any, reason: Any, properties: Any) -> None:
        if self._is_closing:
            client.disconnect()
        elif not reason.is_failure:
            self._has_connected = True
            self._handle_connected(properties)
            self._set_state(True, "")
        elif (
            reason.value == UNSUPPORTED_PROTOCOL_VERSION
            and client.protocol == MQTT_5
            and not self._has_connected
        ):
            client.on_disconnect = None
            client.disconnect()
            self._client = self._make_client(MQTT_3_1_1)
            self._start_client()
        else:
            variables = f"{self._environment_prefix}USERNAME and {self._environment_prefix}PASSWORD"
            self._set_state(False, f"refused the connection ({reason}); check {variables}")

    def _on_connect_fail(self, *_: object) -> None:
        import ssl

        error = sys.exception()  # paho calls this while it handles the exception
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = f"has a TLS certificate that cannot be verified ({error.verify_message}); "
            self._set_state(False, f"{cause}check the host name and {self._environment_prefix}CA")
        elif isinstance(error, ssl.SSLError):
            self._set_state(False, f"failed the TLS handshake ({error.reason})")
        else:
            self._set_state(False, f"cannot be reached ({error})")

    def _on_disconnect(self, *_: object) -> None:
        self._set_state(False, self.connection_error or "closed the connection")

    def _set_state(self, is_connected: bool, error: str) -> None:
        is_new_error = error and error != self.connection_error
        self.is_connected, self.connection_error = is_connected, error
        if is_new_error and not self._is_closing:
            log.warning("The broker %s %s. Trying again.", self.broker_name, error)

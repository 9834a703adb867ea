import logging
import signal
import socket
from contextlib import contextmanager

import pytest

from firstpath.core.errors import InputError
from firstpath.io.sinks import mqtt
from firstpath.io.sinks.mqtt import OFFLINE, ONLINE, MqttPublisher
from firstpath.io.transports.mqtt import MqttTransport
from firstpath.io.transports.mqtt_client import BrokerUrl, parse_broker_url
from tests.gateway.helpers import TIMEOUT_S, wait_until
from tests.gateway.mosquitto import PASSWORD, USERNAME, Mosquitto

pytest.importorskip("paho.mqtt")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, caplog):
    for key in ("USERNAME", "PASSWORD", "CA"):
        monkeypatch.delenv(f"FIRSTPATH_MQTT_{key}", raising=False)
    caplog.set_level(logging.INFO, "firstpath.gateway")


@contextmanager
def open_publisher(url):
    publisher = MqttPublisher(url)
    publisher.open()
    try:
        yield publisher
    finally:
        publisher.close(lambda: True)


def make_lines(count, tag="T"):
    return [(tag, str(index)) for index in range(count)]


def test_urls():
    assert parse_broker_url("mqtt://hub") == BrokerUrl("hub", 1883, "", False)
    assert parse_broker_url("mqtts://[::1]:99/plant/hall 2/#") == BrokerUrl("::1", 99, "plant/hall 2/#", True)


@pytest.mark.parametrize(
    "url",
    [
        "hub",
        "http://hub",
        "mqtt://",
        "mqtt://a..b",
        "mqtt://hub:x",
        "mqtt://hub/a/#",
        "mqtt://hub/+",
        "mqtt://hub/$SYS",
    ],
)
def test_invalid_urls_are_refused(url):
    with pytest.raises(InputError):
        MqttPublisher(url)


def test_password_in_the_url_is_refused_and_not_repeated():
    with pytest.raises(InputError, match="FIRSTPATH_MQTT_PASSWORD") as error:
        parse_broker_url("mqtt://me:hunter2@hub")
    assert "hunter2" not in str(error.value)


def test_tag_id_is_one_topic_level_and_never_the_status_topic(tmp_path):
    levels = {"0010": "0010", "x/#": "x%2F%23", "+": "%2B", "%2B": "%252B", "Kröte": "Kr%C3%B6te"}
    levels["$gateway/status"] = "%24gateway%2Fstatus"
    with (
        Mosquitto(tmp_path) as broker,
        broker.subscribe_to_topics("a/b/+") as messages,
        open_publisher(f"{broker.url}/a/b/") as publisher,
    ):
        publisher.publish_lines([(tag, "{}") for tag in levels])
        wait_until(lambda: len(messages) == publisher.delivered_count == len(levels))
    assert [topic for topic, _ in messages] == [f"a/b/{level}" for level in levels.values()]


def test_status_is_retained_and_ends_offline(tmp_path):
    topic = "firstpath/$gateway/status"
    with Mosquitto(tmp_path) as broker, broker.subscribe_to_topics(topic) as statuses:
        with open_publisher(broker.url):
            wait_until(lambda: statuses == [(topic, ONLINE)])
        wait_until(lambda: statuses[-1] == (topic, OFFLINE))
        with broker.subscribe_to_topics(topic) as retained:
            assert wait_until(lambda: retained) == [(topic, OFFLINE)]


def test_denied_publishes_are_not_counted_as_delivered(tmp_path, caplog):
    with (
        Mosquitto(tmp_path, acl="topic write firstpath/T\n") as broker,
        open_publisher(broker.url) as publisher,
    ):
        publisher.publish_lines(make_lines(30, "U") + make_lines(2))
        wait_until(lambda: publisher.delivered_count + publisher.denied_count == 32)
    assert publisher.describe().endswith("2 delivered, 0 dropped, 30 denied.")
    assert caplog.text.count("denied a publish") == 1


def test_broker_without_mqtt_5_gets_3_1_1():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT_S)
        with open_publisher(f"mqtt://127.0.0.1:{server.getsockname()[1]}") as publisher:
            for protocol_level, return_code in ((5, 1), (4, 0)):
                with server.accept()[0] as peer:
                    assert peer.recv(4096).partition(b"MQTT")[2][0] == protocol_level
                    peer.sendall(bytes([0x20, 2, 0, return_code]))  # CONNACK
                    wait_until(lambda return_code=return_code: return_code or publisher.is_connected)


@pytest.mark.parametrize(
    ("host", "is_trusted", "password", "expected"),
    [
        ("localhost", True, PASSWORD, "Publishing"),
        ("localhost", True, "incorrect", "refused the connection"),
        ("localhost", False, PASSWORD, "TLS certificate that cannot be verified"),
        ("127.0.0.1", True, PASSWORD, "IP address mismatch"),
    ],
)
def test_tls_and_credentials(tmp_path, monkeypatch, caplog, host, is_trusted, password, expected):
    with Mosquitto(tmp_path, secure=True) as broker:
        monkeypatch.setenv("FIRSTPATH_MQTT_USERNAME", USERNAME)
        monkeypatch.setenv("FIRSTPATH_MQTT_PASSWORD", password)
        if is_trusted:
            monkeypatch.setenv("FIRSTPATH_MQTT_CA", str(broker.ca))
        with open_publisher(f"mqtts://{host}:{broker.tls_port}") as publisher:
            publisher.publish_lines(make_lines(3))
            wait_until(lambda: expected in caplog.text)
            wait_until(lambda: publisher.delivered_count == 3 or expected != "Publishing")
    assert publisher.dropped_count == (0 if expected == "Publishing" else 3)
    assert password not in caplog.text
    assert "cannot be reached" not in caplog.text


def test_unusable_certificate_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRSTPATH_MQTT_CA", str(tmp_path / "missing.pem"))
    for scheme, expected in (("mqtts", "PEM"), ("mqtt", "not encrypted")):
        with pytest.raises(InputError, match=expected):
            MqttPublisher(f"{scheme}://127.0.0.1")


def test_sources_may_have_their_own_credentials(monkeypatch):
    monkeypatch.setenv("FIRSTPATH_MQTT_USERNAME", "publisher")
    assert MqttTransport("mqtt://127.0.0.1/uwb")._client.username == "publisher"
    monkeypatch.setenv("FIRSTPATH_MQTT_SOURCE_USERNAME", "")
    assert MqttTransport("mqtt://127.0.0.1/uwb")._client.username is None


def test_frozen_broker_blocks_nothing_and_the_oldest_fixes_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt, "MAX_QUEUED_FIXES", 50)
    with (
        Mosquitto(tmp_path) as broker,
        broker.subscribe_to_topics("firstpath/+") as messages,
        open_publisher(broker.url) as publisher,
    ):
        wait_until(lambda: publisher.is_connected)
        broker.process.send_signal(signal.SIGSTOP)
        for line in make_lines(20_000):
            publisher.publish_lines([line])
        assert publisher.dropped_count >= 20_000 - 51 - mqtt.MAX_IN_FLIGHT - publisher.delivered_count
        broker.process.send_signal(signal.SIGCONT)
        wait_until(lambda: messages and messages[-1][1] == "19999")
        wait_until(lambda: publisher.delivered_count + publisher.dropped_count == 20_000)
    assert len(messages) == publisher.delivered_count


def test_fixes_wait_for_a_broker_restart(tmp_path, caplog):
    broker = Mosquitto(tmp_path)
    with open_publisher(broker.url) as publisher:
        wait_until(lambda: "cannot be reached" in caplog.text)
        for expected_count in (10, 20):
            publisher.publish_lines(make_lines(10))
            with broker:
                wait_until(lambda expected_count=expected_count: publisher.delivered_count == expected_count)
            wait_until(lambda: not publisher.is_connected)
        publisher.publish_lines(make_lines(4))
    assert publisher.describe().endswith("20 delivered, 4 dropped.")

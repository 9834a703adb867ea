"""A real broker on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest

from tests.gateway.helpers import TIMEOUT_S, wait_until

USERNAME, PASSWORD = "gateway", "not a real password"


def find_program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return path or pytest.skip(f"{name} is not installed")


def make_certificates(directory):
    """As mosquitto-tls(7) describes: a CA without a keyUsage extension, and a certificate for localhost."""
    key = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    for arguments in (
        f"req -new -x509 -extensions v3_ca {key} -subj /CN=authority -keyout ca.key -out ca.crt",
        f"req -new {key} -subj /CN=localhost -keyout server.key -out server.csr",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt",
    ):
        subprocess.run(
            [find_program("openssl"), *arguments.split()], cwd=directory, check=True, capture_output=True
        )


class Mosquitto:
    """Can be entered again, as a restart. `port` is anonymous, and restricted by `acl` if that is given.

    With `secure`, `tls_port` requires TLS and a password, and `ca` has signed its certificate.
    """

    def __init__(self, directory, secure=False, acl=None):
        self._program, self._config = find_program("mosquitto"), directory / "mosquitto.conf"
        self._paho = pytest.importorskip("paho.mqtt.client")
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            self.port, self.tls_port = one.getsockname()[1], other.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        lines = ["per_listener_settings true", f"user {getpass.getuser()}", "max_queued_messages 1000000"]
        if secure:
            make_certificates(directory)
            self.ca, passwords = directory / "ca.crt", directory / "passwords"
            subprocess.run(
                [find_program("mosquitto_passwd"), "-c", "-b", passwords, USERNAME, PASSWORD], check=True
            )
            lines += [f"listener {self.tls_port} 127.0.0.1", f"password_file {passwords}"]
            lines += [f"certfile {directory / 'server.crt'}", f"keyfile {directory / 'server.key'}"]
        lines += [f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        if acl:
            (directory / "acl").write_text(acl)
            lines += [f"acl_file {directory / 'acl'}"]
        self._config.write_text("\n".join([*lines, ""]))

    def __enter__(self):
        self.process = subprocess.Popen([self._program, "-c", self._config], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _is_listening(self):
        assert self.process.poll() is None, "Mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def connect_client(self):
        client = self._paho.Client(self._paho.CallbackAPIVersion.VERSION2)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            yield client
        finally:
            client.disconnect()
            client.loop_stop()

    @contextmanager
    def subscribe_to_topics(self, topic_filter):
        """Yields the list to which each topic and payload is appended."""
        is_subscribed, messages = threading.Event(), []
        with self.connect_client() as client:
            client.on_subscribe = lambda *_: is_subscribed.set()
            client.on_message = lambda _, __, message: messages.append(
                (message.topic, message.payload.decode())
            )
            client.subscribe(topic_filter)
            assert is_subscribed.wait(TIMEOUT_S)
            yield messages

    def publish_message(self, topic, payload, retain=False):
        with self.connect_client() as client:
            client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(TIMEOUT_S)

import errno
import logging
import socket
import sys
import time
from contextlib import ExitStack, closing

import pytest
import serial

from firstpath.core.errors import InputError
from firstpath.gateway.sources import base, packet, stream
from firstpath.gateway.sources.base import SourceConfig
from firstpath.gateway.sources.multiplexer import SHARED_READ_BYTES, STALL_TIMEOUT_S, SourceMultiplexer
from firstpath.io.devices import dwm1001
from firstpath.io.transports import mqtt, tcp
from firstpath.simulation.mock_device import Dwm1001Shell, Firmware, MockDevice, Walk
from tests.gateway.helpers import connect_udp, encode_jsonl_round, send_walk_in_thread, wait_until
from tests.gateway.mosquitto import Mosquitto
from tests.io.devices.samples import AT_2_1, LEC, RECORDS, ROOM, get_ranges, make_arduino_lines, make_mc_line

ANY_UDP_PORT = "udp://127.0.0.1:0"


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch, caplog):
    monkeypatch.setattr(stream, "INITIAL_SILENCE_TIMEOUT_S", 0.3)
    monkeypatch.setattr(dwm1001, "STATIONARY_TIMEOUT_S", 1.0)
    caplog.set_level(logging.INFO, "firstpath.gateway")


@pytest.fixture(scope="module")
def walk():
    return Walk("dwm1001", rate_hz=20)


class Reader:
    """Steps a multiplexer, and keeps its messages. Takes alternating addresses and devices."""

    def __init__(self, *arguments):
        pairs = zip(arguments[::2], arguments[1::2], strict=True)
        self.multiplexer = SourceMultiplexer([SourceConfig(address, device) for address, device in pairs])
        self.source, self.messages = self.multiplexer.sources[0], []
        self._reads = self.multiplexer.iter_messages()
        self.close = self._reads.close
        self.read_once()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def read_once(self):
        self.messages += next(self._reads) or []

    def read_until(self, condition):
        wait_until(condition, step=self.read_once)

    def read_messages(self, count=1):
        self.read_until(lambda: len(self.messages) >= count)
        messages, self.messages = self.messages[:count], self.messages[count:]
        return messages


class RecordingFirmware(Firmware):
    received = b""

    def handle_input(self, data):
        self.received += data
        return b""


@pytest.mark.parametrize(
    ("is_in_shell", "is_reporting", "last_command"),
    [(False, False, b""), (True, False, b""), (True, False, b"lec"), (True, True, b"lec")],
    ids=["binary mode", "at the prompt", "stopped by the user", "streaming"],
)
def test_dwm1001_is_started_from_any_state_twice(walk, is_in_shell, is_reporting, last_command):
    with MockDevice("dwm1001") as device:
        shell = device.firmware
        shell.is_in_shell, shell.is_reporting, shell.last_command = is_in_shell, is_reporting, last_command
        with send_walk_in_thread(device, walk):
            for _ in range(2):
                with Reader(device.port, "dwm1001") as reader:
                    assert [len(message.anchors) for message in reader.read_messages(3)] == [4] * 3


def test_dwm1001_is_started_again_after_a_reset(walk, monkeypatch):
    monkeypatch.setattr(stream, "SILENCE_TIMEOUT_S", 0.3)
    with (
        MockDevice("dwm1001") as device,
        send_walk_in_thread(device, walk),
        Reader(device.port, "dwm1001") as reader,
    ):
        reader.read_messages()
        device.firmware = Dwm1001Shell()
        reader.read_until(lambda: device.firmware.is_reporting)
        assert reader.read_messages(len(reader.messages) + 1)


def test_bare_cr_is_never_sent_to_a_shell():
    """It would repeat the last command."""
    shell, handshake = Dwm1001Shell(), dwm1001.Dwm1001Decoder().run_handshake()
    shell.is_in_shell, commands = True, [next(handshake)[0]]
    for _ in range(5):
        commands.append(handshake.send(shell.handle_input(commands[-1]))[0])
    assert set(commands) == {b"lec\r", b""}


def test_silent_device_gets_its_start_command():
    with MockDevice("mauwb") as device, Reader(device.port, "mauwb") as reader:
        device.firmware = RecordingFirmware()
        reader.read_until(lambda: device.serve_commands(0.0) or device.firmware.received)
        assert device.firmware.received == b"AT+SETRPT=1\r\n"


def test_unplugging_discards_the_partial_line(tmp_path, caplog):
    link = tmp_path / "port"
    with MockDevice("arduino") as second, ExitStack() as stack:
        with MockDevice("arduino") as first:
            link.symlink_to(first.port)
            reader = stack.enter_context(Reader(link, "arduino"))
            first.send_bytes(b"from: 1A2B\t Range: 4.1")
            reader.read_until(lambda: reader.source.decoders[0].pending)
            link.unlink()
        reader.read_until(lambda: "Lost" in caplog.text)
        link.symlink_to(second.port)
        reader.read_until(lambda: "is back" in caplog.text)
        second.send_bytes(b"7 m\t RX power: -70.00 dBm\r\n" + make_arduino_lines(AT_2_1))
        assert [message.anchors[0] for message in reader.read_messages(4)] == list("0123")
        assert reader.multiplexer.get_warnings() == ["Skipped 2 bad lines or frames."]


def test_handshake_is_repeated_after_plugging_in_again(walk, tmp_path):
    link = tmp_path / "port"
    with MockDevice("dwm1001") as second, send_walk_in_thread(second, walk), ExitStack() as stack:
        with MockDevice("dwm1001") as first, send_walk_in_thread(first, walk):
            link.symlink_to(first.port)
            reader = stack.enter_context(Reader(link, "dwm1001"))
            reader.read_messages()
            link.unlink()
            link.symlink_to(second.port)
        reader.read_until(lambda: second.firmware.is_reporting)
        assert reader.read_messages(len(reader.messages) + 1)


@pytest.mark.parametrize("peer_closes", [True, False], ids=["closed", "silent"])
def test_socket_is_reconnected(monkeypatch, peer_closes):
    with ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        reader = stack.enter_context(Reader(f"socket://127.0.0.1:{server.getsockname()[1]}", "trek"))
        for tag in (1, 2):
            reader.read_until(lambda tag=tag: not reader.source.transport.is_open or tag == 1)
            monkeypatch.setattr(tcp, "SILENCE_TIMEOUT_S", 1e9)
            reader.read_until(lambda: reader.source.transport.is_open)
            peer = stack.enter_context(server.accept()[0])
            peer.sendall(make_mc_line(AT_2_1, tag=tag))
            (message,) = reader.read_messages()
            assert (message.tag, message.time_s) == (str(tag), pytest.approx(time.time(), abs=60))
            if peer_closes:
                peer.close()
            else:
                monkeypatch.setattr(tcp, "SILENCE_TIMEOUT_S", 0.1)


def test_pyserial_url_without_descriptor():
    _, record, expected = RECORDS["jsonl round"]
    with Reader("loop://", "jsonl") as reader:
        reader.source.transport.write(record)
        assert get_ranges(reader.read_messages()) == expected


def test_backlog_of_a_stalled_reader_is_older_than_its_read():
    with MockDevice("dwm1001") as device, Reader(device.port, "dwm1001") as reader:
        device.send_bytes(LEC)
        resume_s = time.time() + 2 * STALL_TIMEOUT_S
        wait_until(lambda: time.time() > resume_s)
        assert reader.read_messages()[0].time_s < resume_s - STALL_TIMEOUT_S


def test_udp_senders_have_their_own_clocks_and_need_no_line_ending():
    with Reader(ANY_UDP_PORT, "trek") as reader, ExitStack() as stack:
        senders = [stack.enter_context(connect_udp(reader.source.transport.name)) for _ in range(2)]
        for step_ms in (0, 100):
            for tag, origin_ms in enumerate((5_000, 9_000_000)):
                senders[tag].send(make_mc_line(AT_2_1, origin_ms + step_ms, tag).strip())
        times_s = [message.time_s for message in reader.read_messages(4)]
    assert times_s == pytest.approx([time.time()] * 4, abs=60)
    assert times_s[3] > times_s[1]


def test_number_of_udp_senders_is_bounded(monkeypatch):
    monkeypatch.setattr(packet, "MAX_SENDERS", 3)
    with Reader(ANY_UDP_PORT, "trek") as reader, ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(connect_udp(reader.source.transport.name)).send(b"?\n" + make_mc_line(AT_2_1))
        reader.read_messages(8)
        assert (len(reader.source.decoders), reader.source.error_count) == (3, 8)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports dropped datagrams")
def test_flood_takes_turns_with_other_sources_and_its_losses_are_counted():
    line, sent_count = encode_jsonl_round("flood", (2, 1), ROOM), 20_000
    with MockDevice("trek") as device, Reader(ANY_UDP_PORT, "jsonl", device.port, "trek") as reader:
        reader.read_until(lambda: reader.multiplexer.sources[1].transport.is_open)
        device.send_bytes(make_mc_line(AT_2_1))
        with connect_udp(reader.source.transport.name) as sender:
            for _ in range(sent_count):
                sender.send(line)
        transport = reader.source.transport
        reader.read_until(lambda: len(reader.messages) + transport.dropped_count == sent_count + 1)
    assert transport.dropped_count > 0
    assert [message.tag for message in reader.messages].index("0") <= SHARED_READ_BYTES // len(line)
    assert f"Dropped {transport.dropped_count:,} packets" in reader.multiplexer.get_warnings()[0]


def test_missing_source_is_retried_while_the_others_are_read(tmp_path, caplog):
    link = tmp_path / "port"
    with (
        MockDevice("dwm1001") as early,
        MockDevice("dwm1001") as late,
        Reader(link, "dwm1001", early.port, "dwm1001") as reader,
    ):
        reader.read_until(lambda: "there is no port" in caplog.text and "Opened" in caplog.text)
        early.send_bytes(LEC)
        assert reader.read_messages()[0].tag == f"tag@{early.port}"
        link.symlink_to(late.port)
        reader.read_until(lambda: reader.source.transport.is_open)
        late.send_bytes(LEC)
        assert reader.read_messages()[0].tag == f"tag@{link}"


@pytest.mark.parametrize("second_origin_s", [100.0, 90_000.0], ids=["shared clock", "different clocks"])
def test_user_defined_times_of_one_tag_get_one_time_base(second_origin_s):
    with Reader(ANY_UDP_PORT, "jsonl") as reader, ExitStack() as stack:
        senders = [stack.enter_context(connect_udp(reader.source.transport.name)) for _ in range(2)]
        for step_s in (0.0, 0.1, 0.2):
            for sender, origin_s in zip(senders, (100.0, second_origin_s), strict=True):
                sender.send(encode_jsonl_round("T", (2, 1), ROOM, time_s=origin_s + step_s))
        times_s = [message.time_s for message in reader.read_messages(6)[-2:]]
    assert times_s == ([100.2] * 2 if second_origin_s == 100.0 else pytest.approx([time.time()] * 2, abs=60))


def test_round_that_two_receivers_report_is_used_once():
    first = RECORDS["mauwb 1.1.2"][1]
    with Reader(ANY_UDP_PORT, "mauwb") as reader, ExitStack() as stack:
        senders = [stack.enter_context(connect_udp(reader.source.transport.name)) for _ in range(2)]
        for sequence in (b"seq:3", b"seq:4", b"seq:5", b"seq:6"):
            for sender in senders:
                sender.send(first.replace(b"seq:3", sequence))
        assert [message.sequence_number for message in reader.read_messages(5)[2:]] == [4, 5, 6]


def test_mqtt_topics_are_devices_and_retained_messages_are_ignored(tmp_path, caplog):
    with Mosquitto(tmp_path) as broker:
        broker.publish_message("uwb/old", LEC, retain=True)
        with Reader(f"{broker.url}/uwb/#", "dwm1001") as reader:
            reader.read_until(lambda: "Subscribed" in caplog.text)
            for topic in ("uwb/a", "uwb/b c"):
                broker.publish_message(topic, LEC.strip())
            assert [message.tag for message in reader.read_messages(2)] == ["tag@uwb/a", "tag@uwb/b%20c"]


def test_mqtt_queue_is_bounded(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(mqtt, "MAX_QUEUE_BYTES", 1000)
    with Mosquitto(tmp_path) as broker, Reader(f"{broker.url}/uwb", "trek") as reader:
        reader.read_until(lambda: "Subscribed" in caplog.text)
        with broker.connect_client() as client:
            for tag in range(10):
                client.publish("uwb", make_mc_line(AT_2_1, tag=tag), qos=1)
            wait_until(lambda: reader.source.transport.dropped_count == 7)
        assert [message.tag for message in reader.read_messages(3)] == ["7", "8", "9"]


@pytest.mark.parametrize(
    ("data", "expected"),
    [(b"", "is silent"), (b"\x80\xfe\n", "--baud (now 115200)"), (make_mc_line(AT_2_1), "--device trek")],
)
def test_port_without_ranges_is_explained_once(monkeypatch, caplog, data, expected):
    monkeypatch.setattr(base, "DIAGNOSIS_TIMEOUT_S", 1e9)
    with MockDevice("arduino") as device, Reader(device.port, "arduino") as reader:
        device.send_bytes(data)
        reader.read_until(lambda: reader.source.error_count or not data)
        monkeypatch.setattr(base, "DIAGNOSIS_TIMEOUT_S", 0.0)
        for _ in range(3):
            reader.read_once()
    assert caplog.text.count(expected) == 1


def test_port_that_cannot_be_opened_is_explained(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"there is no port .* plugged in"):
        Reader(tmp_path / "ttyACM0", "trek")
    with MockDevice("trek") as device, Reader(device.port, "trek"), pytest.raises(InputError, match="in use"):
        Reader(device.port, "trek")
    with closing(Reader(ANY_UDP_PORT, "trek")) as reader, pytest.raises(InputError, match="cannot listen"):
        Reader(reader.source.transport.name, "trek")

    def raise_permission_error(*_, **__):  # a file's mode would not stop root
        raise serial.SerialException(errno.EACCES, "could not open port")

    monkeypatch.setattr(serial.Serial, "open", raise_permission_error)
    with pytest.raises(InputError, match=r"no permission .* dialout"):
        Reader(tmp_path / "ttyACM0", "trek")


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("nonsense://", "cannot open nonsense://"),
        ("udp://:0", "udp://HOST:PORT"),
        ("udp://127.0.0.1", "udp://HOST:PORT"),
        ("socket://127.0.0.1:99999", "socket://HOST:PORT"),
        ("mqtt://127.0.0.1", "needs a topic filter"),
        ("mqtt://127.0.0.1/a/#/b", "needs a topic filter"),
    ],
)
def test_invalid_address_is_refused_even_among_other_sources(address, expected):
    with pytest.raises(InputError, match=expected):
        Reader("loop://", "trek", address, "trek")

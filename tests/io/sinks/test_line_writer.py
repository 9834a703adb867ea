import os
import socket
from contextlib import ExitStack
from threading import Thread

import pytest

from firstpath.io.sinks import line_writer
from firstpath.io.sinks.line_writer import LineWriter
from tests.gateway.helpers import wait_until


def make_lines(start, stop):
    return [f"{index} {'é' * (index % 90)}\n".encode() for index in range(start, stop)]


@pytest.fixture(params=["pipe", "socket", "terminal"])
def streams(request):
    """A text stream, and the binary stream that reads it."""
    if request.param == "socket":
        reading, writing = (end.detach() for end in socket.socketpair())
    else:
        reading, writing = os.pipe() if request.param == "pipe" else os.openpty()
    with ExitStack() as stack:
        yield stack.enter_context(os.fdopen(writing, "w")), stack.enter_context(os.fdopen(reading, "rb"))


@pytest.mark.parametrize("batch_size", [1, 700])
def test_stalled_consumer_blocks_nothing_and_gets_whole_lines_in_order(streams, monkeypatch, batch_size):
    monkeypatch.setattr(line_writer, "MAX_QUEUED_FIXES", 1000)
    writer, line_count = LineWriter(streams[0], "The consumer"), 21_000
    for start in range(0, line_count, batch_size):
        writer.write_lines(make_lines(start, start + batch_size))
    received = []
    while not received or not received[-1].startswith(b"%d " % (line_count - 1)):
        received.append(streams[1].readline().replace(b"\r", b""))
    writer.close(lambda: False)
    indices = [int(line.split()[0]) for line in received]
    assert indices == sorted(set(indices))
    assert set(received) <= set(make_lines(0, line_count))
    assert received[-1000:] == make_lines(line_count - 1000, line_count)
    assert (writer.written_count, writer.dropped_count) == (len(received), line_count - len(received))
    assert writer.worker.dropped_count == writer.dropped_count > 0
    assert os.get_blocking(streams[0].fileno())


def test_close_waits_for_the_consumer(streams):
    writer, received = LineWriter(streams[0], "The consumer"), []
    writer.write_lines(make_lines(0, 9000))
    thread = Thread(target=lambda: received.extend(streams[1].readline() for _ in range(9000)))
    thread.start()
    writer.close(lambda: False)
    thread.join()
    assert [line.replace(b"\r", b"") for line in received] == make_lines(0, 9000)


def test_error_in_the_thread_is_raised_by_the_next_write():
    reading, writing = os.pipe()
    with os.fdopen(writing, "w") as stream:
        writer = LineWriter(stream, "The consumer")
        writer.write_lines(make_lines(0, 9000))
        os.close(reading)
        wait_until(lambda: writer.worker.error)
        with pytest.raises(BrokenPipeError):
            writer.write_lines([b"more\n"])
        writer.close(lambda: False)

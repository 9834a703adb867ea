"""A source that is one byte stream: a serial port, a TCP connection, a pipe or a capture."""

import math
import os
import select
import time
from collections.abc import Iterator

from firstpath.gateway.clocks import CaptureClock, LiveClock, PipeClock
from firstpath.gateway.sources.base import SAMPLE_BYTES, Source, SourceConfig, make_channel
from firstpath.gateway.sources.channels import ChannelMerger
from firstpath.io.devices.base import DEFAULT_TAG_ID, Decoder, Handshake, RangeMessage
from firstpath.io.transports.base import StreamTransport
from firstpath.io.transports.file import FileTransport
from firstpath.utils.atomic_write import FilePath

READ_BYTES = 1 << 16
INITIAL_SILENCE_TIMEOUT_S = 2.0  # a device that is already reporting is sent nothing
SILENCE_TIMEOUT_S = 12.0  # after this the device may have been reset; a stationary tag reports every 10 s
MIN_REPLAY_SPEED = 2.0  # a pipe whose times advance this much faster than the host's is not live


class StreamSource(Source):
    transport: StreamTransport

    def __init__(
        self,
        config: SourceConfig,
        transport: StreamTransport,
        merger: ChannelMerger | None = None,
        *,
        is_capture: bool = False,
        anchor_ranges: bool = False,
    ) -> None:
        super().__init__(config, transport, merger)
        self.is_capture, self._is_pipe = is_capture, isinstance(transport, FileTransport) and not is_capture
        clock_type = CaptureClock if is_capture else PipeClock if self._is_pipe and not merger else LiveClock
        self._channel = make_channel(config, transport.name, clock_type, anchor_ranges)
        self._decoder, self._clock = self._channel.decoder, self._channel.clock
        if merger and not (config.tag or is_capture or self._decoder.IS_USER_DEFINED):
            self._decoder.default_tag = f"{DEFAULT_TAG_ID}@{config.address}"  # each cable has its own tag
        self._handshake: Handshake | None = None
        self._handshake_due_s = math.inf
        self._reply = b""
        self._timer_connection_count = self._timer_record_count = 0  # at the last `run_timer`
        self._first_stamp: tuple[float, float] | None = None  # time_s, and the monotonic time
        self._last_time_s = math.nan
        self._is_replay = self._is_saturated = False

    @property
    def decoders(self) -> list[Decoder]:
        return [self._decoder]

    def read_messages(self, max_bytes: int, backlog_since_s: float | None = None) -> list[RangeMessage]:
        data = self.transport.read(max_bytes)
        if not (messages := self._decoder.feed(data) if data else self._handle_interruption()):
            self._sample = (self._sample + data)[-SAMPLE_BYTES:]
            self._reply = (self._reply + data)[-SAMPLE_BYTES:]
            return messages
        self.message_count += len(messages)
        if backlog_since_s is None:
            self._clock.assign_times(messages, time.time())
        else:
            self._clock.assign_backlog_times(messages, time.time(), backlog_since_s)
        if self._is_pipe:
            self._first_stamp = self._first_stamp or (messages[0].time_s, time.monotonic())
            self._last_time_s, self._is_saturated = messages[-1].time_s, 2 * len(data) >= max_bytes
        return (
            self._merger.prepare_messages(self._channel, messages, time.time()) if self._merger else messages
        )

    def iter_messages(self) -> Iterator[list[RangeMessage]]:
        """Open a capture, and yield the messages of each read until its end."""
        self.open()
        try:
            while (descriptor := self.transport.descriptor) is not None:
                if os.name == "posix":  # a pipe may be empty; Windows cannot wait on one, and blocks instead
                    select.select([descriptor], [], [])
                messages = self.read_messages(READ_BYTES)
                self.run_timer(time.monotonic())
                yield messages
        finally:
            self.transport.close()

    def is_replay(self) -> bool:
        if self._first_stamp and not self._is_replay:
            first_time_s, start_s = self._first_stamp
            is_fast = self._last_time_s - first_time_s > MIN_REPLAY_SPEED * (time.monotonic() - start_s)
            self._is_replay = is_fast or self._is_saturated
        return self.is_capture or self._is_replay

    def run_timer(self, now_s: float) -> None:
        super().run_timer(now_s)
        if self.transport.connection_count:
            self._run_handshake(now_s)

    def _handle_interruption(self) -> list[RangeMessage]:
        messages = self._decoder.flush() if self.transport.is_at_end else []
        if self.transport.descriptor is None:
            self._decoder.discard_pending()
        return messages

    def _run_handshake(self, now_s: float) -> None:
        """Listen first, and send commands only while the device is silent."""
        transport, record_count = self.transport, self._decoder.record_count
        if transport.descriptor is None:
            self._decoder.discard_pending()
        elif transport.connection_count != self._timer_connection_count:
            self._handshake, self._handshake_due_s = None, now_s + INITIAL_SILENCE_TIMEOUT_S
        if record_count != self._timer_record_count:
            self._handshake, self._handshake_due_s = None, now_s + SILENCE_TIMEOUT_S
        self._timer_connection_count, self._timer_record_count = transport.connection_count, record_count
        if transport.descriptor is None or now_s < self._handshake_due_s:
            return
        if self._handshake is None:
            self._handshake = self._decoder.run_handshake()
            command, timeout_s = next(self._handshake)
        else:
            command, timeout_s = self._handshake.send(self._reply)
        if command:
            transport.write(command)
        self._reply, self._handshake_due_s = b"", now_s + timeout_s


def make_capture_source(
    path: FilePath, device: str, *, rate_hz: float | None = None, anchor_ranges: bool = False
) -> StreamSource:
    """Return a source for `iter_messages` that treats `path` as a saved capture, even if it is a pipe."""
    config, transport = SourceConfig(path, device, rate_hz=rate_hz), FileTransport(os.fspath(path))
    return StreamSource(config, transport, is_capture=True, anchor_ranges=anchor_ranges)

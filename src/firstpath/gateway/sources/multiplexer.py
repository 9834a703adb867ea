"""Reads several sources in one thread, so that none waits for another."""

import heapq
import math
import os
import select
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from itertools import batched, chain
from operator import attrgetter
from typing import Any

from firstpath.core.errors import InputError
from firstpath.gateway.sources.base import Source, SourceConfig
from firstpath.gateway.sources.channels import ChannelMerger
from firstpath.gateway.sources.packet import PacketSource
from firstpath.gateway.sources.stream import READ_BYTES, StreamSource
from firstpath.io.devices.base import RangeMessage
from firstpath.io.devices.registry import make_decoder
from firstpath.io.transports.base import PacketTransport
from firstpath.io.transports.file import is_regular_file
from firstpath.io.transports.registry import make_transport

MAX_SOURCES = 256  # `select` takes descriptors below 1,024, and a serial port uses five
SHARED_READ_BYTES = 1 << 13  # a source's turn: bounds the delay that a flood causes the others
TIMER_INTERVAL_S = 0.05
IDLE_TIMEOUT_S = 0.001  # a due timer waits for this much idle time, so that it does not delay a fix
STALL_TIMEOUT_S = 0.5  # after a longer absence of the reader, arrival times are not measurement times
MAX_BACKLOG_READS = 256
CAPTURE_BATCH_MESSAGES = 1024


class SourceMultiplexer:
    """The sources of a gateway.

    Attributes
    ----------
    is_live : bool
        False if every source is a saved capture.
    is_paused : bool
        Set it to stop reading the sources that are replays; live ones are always read.
    is_stopping : bool
        Set it, from any thread or a signal handler, to end `iter_messages`.
    is_timer_requested : bool
        Set it to have the next timer event as soon as the sources are idle.
    last_poll_s : float
        The monotonic time at which the latest read began.
    """

    def __init__(self, configs: Sequence[SourceConfig]) -> None:
        addresses = [os.fspath(config.address) for config in configs]
        if not 1 <= len(configs) <= MAX_SOURCES:
            raise InputError(f"the number of sources must be in [1, {MAX_SOURCES}]; got {len(configs)}")
        are_captures = [is_regular_file(address) for address in addresses]
        self.is_live = not all(are_captures)
        self.is_paused = self.is_stopping = self.is_timer_requested = False
        self.last_poll_s = 0.0
        self._must_connect = len(configs) == 1 or any(are_captures)  # a capture's name may be misspelt
        merger = ChannelMerger(self.is_live) if len(configs) > 1 else None
        self.sources: list[Source] = []
        for config, address, is_capture in zip(configs, addresses, are_captures, strict=True):
            transport = make_transport(address, config.baud or make_decoder(config.device).DEFAULT_BAUD)
            if addresses.count(address) > 1:
                raise InputError(f"the source {address} is given more than once")
            if isinstance(transport, PacketTransport):
                self.sources.append(PacketSource(config, transport, merger))
            else:
                self.sources.append(StreamSource(config, transport, merger, is_capture=is_capture))

    @property
    def has_several_senders(self) -> bool:
        """Whether more than one device may send."""
        return len(self.sources) > 1 or isinstance(self.sources[0], PacketSource)

    def iter_messages(self) -> Generator[list[RangeMessage] | None]:
        """Open the sources, and yield each read's messages; None about every `TIMER_INTERVAL_S`."""
        if not self.is_live:
            yield from self._iter_captures()
            return
        with ExitStack() as stack:
            for source in self.sources:
                source.open(self._must_connect)
                stack.callback(source.transport.close)
            yield from self._iter_live()

    def are_all_paused(self) -> bool:
        return self.is_paused and all(source.is_replay() for source in self.sources)

    def get_warnings(self) -> list[str]:
        if len(self.sources) == 1:
            return self.sources[0].get_warnings()
        return [f"{s.transport.name}: {warning}" for s in self.sources for warning in s.get_warnings()]

    def _iter_captures(self) -> Iterator[list[RangeMessage] | None]:
        captures = [source.iter_messages() for source in self.sources if isinstance(source, StreamSource)]
        reads = captures[0]
        if len(captures) > 1:
            merged = heapq.merge(*map(chain.from_iterable, captures), key=attrgetter("time_s"))
            reads = map(list, batched(merged, CAPTURE_BATCH_MESSAGES, strict=False))
        self.last_poll_s = time.monotonic()
        for messages in reads:
            yield messages
            yield None
            while self.is_paused and not self.is_stopping:
                time.sleep(IDLE_TIMEOUT_S)
                yield None
            if self.is_stopping:
                return
            self.last_poll_s = time.monotonic()

    def _iter_live(self) -> Iterator[list[RangeMessage] | None]:
        max_bytes = READ_BYTES if len(self.sources) == 1 else SHARED_READ_BYTES
        last_poll_s = time.monotonic()
        while not self.is_stopping:
            timer_due_s = time.monotonic() + TIMER_INTERVAL_S
            for source in self.sources:
                source.run_timer(time.monotonic())
            if all(source.transport.is_at_end for source in self.sources):
                return
            sources, timeout_s = self._get_readable_sources(), TIMER_INTERVAL_S
            descriptors, wait_until_readable = [*sources], select.select if sources else _wait_for_timeout
            while True:
                ready = wait_until_readable(descriptors, (), (), timeout_s)[0]
                previous_poll_s = last_poll_s
                self.last_poll_s = last_poll_s = time.monotonic()
                if last_poll_s - previous_poll_s > STALL_TIMEOUT_S:
                    yield from self._iter_backlog(max_bytes, time.time() - (last_poll_s - previous_poll_s))
                    last_poll_s = time.monotonic()
                    break
                if not ready:
                    break
                for descriptor in ready:
                    source = sources[descriptor]
                    if messages := source.read_messages(max_bytes):
                        yield messages
                    if source.transport.descriptor is None:
                        timer_due_s = -math.inf  # its descriptor is closed
                if last_poll_s > timer_due_s + TIMER_INTERVAL_S or (self.is_paused and _has_replay(sources)):
                    break
                if last_poll_s > timer_due_s or self.is_timer_requested:
                    timeout_s = IDLE_TIMEOUT_S
            self.is_timer_requested = False
            yield None

    def _iter_backlog(self, max_bytes: int, since_s: float) -> Iterator[list[RangeMessage]]:
        for _ in range(MAX_BACKLOG_READS):
            sources = self._get_readable_sources()
            if self.is_stopping or not (sources and (ready := select.select([*sources], (), (), 0)[0])):
                return
            for descriptor in ready:
                if messages := sources[descriptor].read_messages(max_bytes, since_s):
                    yield messages

    def _get_readable_sources(self) -> dict[int, Source]:
        return {
            source.transport.descriptor: source
            for source in self.sources
            if source.transport.descriptor is not None and not (self.is_paused and source.is_replay())
        }


def _wait_for_timeout(*arguments: Any) -> tuple[list[int], ...]:
    """Windows rejects a `select` on no descriptors."""
    time.sleep(arguments[-1])
    return [], [], []


def _has_replay(sources: dict[int, Source]) -> bool:
    return any(source.is_replay() for source in sources.values())

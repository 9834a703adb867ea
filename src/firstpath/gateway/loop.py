"""The gateway: sources in, fixes out. `firstpath run` is this with sinks attached."""

import logging
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.defaults import ROUND_WINDOW_S
from firstpath.core.errors import InputError
from firstpath.core.fixes import Fix
from firstpath.core.round_batch import RoundBatch, concatenate_rounds
from firstpath.error_models.model import Model
from firstpath.gateway.clocks import PipeClock
from firstpath.gateway.pipeline import Pipeline, SolvedRounds
from firstpath.gateway.sources.base import SourceConfig, check_positive, describe_decoder_errors, make_channel
from firstpath.gateway.sources.multiplexer import TIMER_INTERVAL_S, SourceMultiplexer
from firstpath.gateway.tag_fix import TagFix, TrackedTagFix
from firstpath.io.devices.base import RangeMessage
from firstpath.io.devices.registry import make_decoder
from firstpath.io.rounds.geometry import Heights
from firstpath.io.sinks.json_lines import FixRecord
from firstpath.positioning.configuration_checks import check_configuration
from firstpath.tracking.config import TrackerConfig
from firstpath.utils.atomic_write import FilePath

DRAIN_INTERVAL_S = 0.25
MAX_DRAIN_DELAY_S = 0.25
MAX_UNDRAINED_FIXES = 256  # bounds the pause that one drain causes
RECENT_ROUNDS = 30

log = logging.getLogger("firstpath.gateway")


class Gateway:
    """Turns devices' bytes into their tags' fixes.

    Iterate it, with `for` or `async for`, until `stop` is called or every source has ended; or, with
    ``port=None``, call `feed` with the bytes from your own transport. Events on the connections are
    logged to "firstpath.gateway".

    Parameters
    ----------
    port : str, path, SourceConfig, a list of these, or None
        Serial ports, saved captures, "-" for standard input, or `socket://`, `udp://`, `mqtt://` or
        pyserial URLs.
    device : str
        The wire format of each port that is not a `SourceConfig`.
    anchors : mapping or table, optional
        ``{id: (x, y[, z])}`` or a table of anchor,x,y[,z], in metres. By default, those that devices send.
    model, side, bounds
        As for `Locator`.
    height : float or mapping, optional
        The z of all tags, or ``{tag: z}``, in which the key None stands for every other tag; in metres.
    track : bool
        False locates each round on its own.
    baud, rate_hz
        As for `SourceConfig`.
    window_s : float
        The maximum duration of a round, in seconds.
    tracker_config : TrackerConfig, optional
        The `config` of the `Tracker`.

    Raises
    ------
    InputError
        For an invalid argument; and while reading, if the only source cannot be opened or has no
        measurements, or the measurements and anchors are in different units.
    """

    def __init__(
        self,
        port: FilePath | SourceConfig | Sequence[FilePath | SourceConfig] | None,
        device: str = "",
        *,
        anchors: Any = None,
        model: Model | None = None,
        height: Heights = None,
        track: bool = True,
        side: str | None = None,
        bounds: ArrayLike | None = None,
        baud: int | None = None,
        window_s: float = ROUND_WINDOW_S,
        rate_hz: float | None = None,
        tracker_config: TrackerConfig | None = None,
    ) -> None:
        check_positive("window_s", window_s)
        ports: Any = port if isinstance(port, list | tuple) else ["" if port is None else port]
        configs = [
            p if isinstance(p, SourceConfig) else SourceConfig(p, device, baud, rate_hz) for p in ports
        ]
        self.multiplexer = None if port is None else SourceMultiplexer(configs)
        self._fed_channel = make_channel(configs[0], "feed", PipeClock) if port is None else None
        self._site_options: dict[str, Any] = {
            "height": height,
            "track": track,
            "side": side,
            "bounds": bounds,
            "tracker_config": tracker_config,
        }
        is_live = self.multiplexer is None or self.multiplexer.is_live
        self.pipeline = Pipeline(
            anchors=anchors, model=model, window_s=window_s, live=is_live, **self._site_options
        )
        self.monitor_lock = threading.RLock()  # held while `pipeline.monitor` changes
        self._pending_sites: deque[tuple[Any, Model | None]] = deque(maxlen=1)
        self._recent_rounds: list[RoundBatch] = []  # new anchors are checked against these
        decoders = [make_decoder(config.device) for config in configs]
        self._expects_tdoa = any(decoder.MEASURES_TDOA for decoder in decoders)
        is_merged = self.multiplexer is not None and self.multiplexer.has_several_senders
        self._expects_parts = is_merged or decoders[0].SENDS_PARTIAL_ROUNDS
        self._is_warm = False
        self._undrained_count = 0
        self._drain_due_s = self._timer_due_s = 0.0

    def __iter__(self) -> Iterator[TagFix]:
        for records in self.iter_records():
            yield from self._make_tag_fixes(records)

    def __aiter__(self) -> AsyncIterator[TagFix]:
        from firstpath.gateway.async_iteration import iter_in_thread

        batches = (self._make_tag_fixes(records) for records in self.iter_records())
        return iter_in_thread(batches, self.get_multiplexer())

    def warm_up(self) -> None:
        """Compile or load every kernel. Reading does this before it opens a port."""
        if not self._is_warm:
            self.pipeline.warm_up(tdoa=self._expects_tdoa, parts=self._expects_parts)
            self._is_warm = True

    def feed(self, data: bytes, time_s: float | None = None) -> list[TagFix]:
        """Decode bytes from the caller's own transport, and return the fixes that they complete.

        Parameters
        ----------
        data : bytes
            The next part of the stream, split anywhere. While nothing arrives, pass ``b""`` a few times a
            second, so that incomplete rounds time out and silent tags coast.
        time_s : float, optional
            When `data` arrived, in seconds, for a device with no clock. By default, the current Unix time.
        """
        if self._fed_channel is None:
            raise InputError("feed needs a Gateway with port=None; this one reads its own sources")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(f"data must be bytes; got {type(data).__name__}")
        if time_s is not None and not (isinstance(time_s, int | float) and abs(time_s) < 1e12):
            raise InputError(f"time_s must be a finite number of seconds; got {time_s!r}")
        records = self._process_fed_messages(self._fed_channel.decoder.feed(bytes(data)), time_s)
        if (now_s := time.monotonic()) >= self._timer_due_s or self._undrained_count > MAX_UNDRAINED_FIXES:
            self._timer_due_s = now_s + TIMER_INTERVAL_S
            records += self._run_timer(now_s)
            self._drain_rounds(None, now_s)
        return self._make_tag_fixes(records)

    def flush(self) -> list[TagFix]:
        """Return the fixes of an unterminated record and of the open rounds, after the last `feed`."""
        records = (
            self._process_fed_messages(self._fed_channel.decoder.flush(), None) if self._fed_channel else []
        )
        return self._make_tag_fixes(records + self.pipeline.flush())

    def stop(self) -> None:
        """End the iteration after the open rounds. Safe from another thread or a signal handler."""
        if self.multiplexer:
            self.multiplexer.is_stopping = True

    def reconfigure(self, anchors: Any, model: Model | None) -> None:
        """Replace the anchors and the model, and keep the tracks. Safe from another thread.

        The arguments are validated and the kernels compiled in the calling thread; the change takes
        effect within 0.1 s.

        Raises
        ------
        InputError
            If the arguments are invalid, or do not fit the unit of recent measurements. Nothing changes.
        """
        candidate = Pipeline(anchors=anchors, model=model, **self._site_options)
        if candidate.dimensions and self.pipeline.dimensions not in (0, candidate.dimensions):
            raise InputError(
                f"the tracks are {self.pipeline.dimensions}D, and the new anchors {candidate.dimensions}D"
            )
        candidate.warm_up(tdoa=self._expects_tdoa, parts=self._expects_parts)
        geometry = candidate.assembler.geometry
        if geometry.anchor_map and (recent := self._recent_rounds):
            rounds = concatenate_rounds(recent)
            positions, references = geometry.find_positions(rounds.measurements)
            check_configuration(
                rounds._replace(anchors=positions, reference_anchors=references), candidate.model
            )
        self._pending_sites.append((geometry.anchor_map, model))

    def get_warnings(self) -> list[str]:
        """Describe the input that has not been used so far."""
        if self._fed_channel:
            decoder = self._fed_channel.decoder
            return describe_decoder_errors([decoder], decoder.error_count) + self.pipeline.get_warnings()
        return self.get_multiplexer().get_warnings() + self.pipeline.get_warnings()

    def iter_records(
        self, on_drain: Callable[[SolvedRounds], None] | None = None
    ) -> Generator[list[FixRecord]]:
        """Yield the fixes of each read, and a possibly empty list at least every 0.1 s.

        `on_drain` is called off the latency path, under `monitor_lock`, with every solved round.
        """
        multiplexer, process, get_time = (
            self.get_multiplexer(),
            self.pipeline.process_messages,
            time.monotonic,
        )
        if multiplexer.is_live:
            self.warm_up()
        try:
            for messages in multiplexer.iter_messages():
                if messages is None:
                    yield self._run_timer(now_s := get_time())
                    # A drain takes milliseconds, and would delay the last part of an open round.
                    delay_s = MAX_DRAIN_DELAY_S if self.pipeline.has_open_rounds else 0.0
                    if now_s >= self._drain_due_s + delay_s or not self.pipeline.dimensions:
                        self._drain_rounds(on_drain, now_s)
                elif records := process(messages, multiplexer.last_poll_s):
                    self._undrained_count += len(records)
                    yield records
                    if self._undrained_count >= MAX_UNDRAINED_FIXES:
                        self._drain_rounds(on_drain, get_time())
                    elif multiplexer.last_poll_s >= self._drain_due_s and not self.pipeline.has_open_rounds:
                        multiplexer.is_timer_requested = True
            yield self.pipeline.flush()
        finally:
            self._drain_rounds(on_drain, get_time())

    def _make_tag_fixes(self, records: list[FixRecord]) -> list[TagFix]:
        dimensions = self.pipeline.dimensions
        fix_type = TrackedTagFix if self.pipeline.is_tracking else TagFix
        return [
            fix_type(number, time_s, tag, Fix(np.frombuffer(bytearray(fix)), dimensions))
            for number, time_s, tag, fix in records
        ]

    def get_multiplexer(self) -> SourceMultiplexer:
        if self.multiplexer is None:
            raise InputError("a Gateway with port=None has no source to iterate; call feed")
        return self.multiplexer

    def _process_fed_messages(self, messages: list[RangeMessage], time_s: float | None) -> list[FixRecord]:
        arrival_s = time.time() if time_s is None else time_s
        self.warm_up()
        if not (messages and self._fed_channel):
            return []
        self._fed_channel.clock.assign_times(messages, arrival_s)
        self._undrained_count += len(messages)
        return self.pipeline.process_messages(messages, time.monotonic())

    def _run_timer(self, now_s: float) -> list[FixRecord]:
        if self._pending_sites:
            try:
                with self.monitor_lock:
                    self.pipeline.replace_site(*self._pending_sites.popleft())
                log.info("Reloaded the anchors and the model.")
            except InputError as error:  # a device has sent anchors of other dimensions since the validation
                log.warning("The previous anchors and model stay in use: %s", error)
        if self.multiplexer and self.multiplexer.are_all_paused():
            return []  # the tags are not silent: their messages are waiting
        return self.pipeline.expire_rounds(now_s)

    def _drain_rounds(self, on_drain: Callable[[SolvedRounds], None] | None, now_s: float) -> None:
        self._drain_due_s, self._undrained_count = now_s + DRAIN_INTERVAL_S, 0
        with self.monitor_lock:
            for solved in self.pipeline.drain_rounds():
                if on_drain:
                    on_drain(solved)
                self._expects_tdoa |= solved.rounds.measurements.has_time_differences
                if solved.fixes is not None:
                    is_enough = solved.rounds.round_count >= RECENT_ROUNDS
                    self._recent_rounds = [
                        *([] if is_enough else self._recent_rounds[-RECENT_ROUNDS:]),
                        solved.rounds,
                    ]

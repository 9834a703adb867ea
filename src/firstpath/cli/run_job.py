"""The work of `firstpath run`: a gateway, and the sinks that its fixes go to."""

import contextlib
import gc
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from firstpath.cli.compilation import compile_on_two_cores
from firstpath.cli.console import forward_log_messages
from firstpath.cli.device_options import handle_stop_signals
from firstpath.gateway.loop import Gateway
from firstpath.gateway.pipeline import Pipeline, SolvedRounds
from firstpath.gateway.reload import SiteFiles
from firstpath.io.sinks.json_lines import FixEncoder, encode_range_lines
from firstpath.io.sinks.line_writer import LineWriter
from firstpath.io.sinks.recording import Recording
from firstpath.utils.formatting import escape_control_characters, format_count
from firstpath.utils.huge_pages import collapse_heap_pages

if TYPE_CHECKING:
    from firstpath.gateway.live_table import LiveTable
    from firstpath.gateway.metrics import MetricsServer
    from firstpath.io.sinks.mqtt import MqttPublisher
    from firstpath.io.sinks.recording_file import Rotation

WARNINGS_AFTER_ROUNDS = 300  # a run may last for weeks, so the monitor's warnings do not wait for its end
SHUTDOWN_TIMEOUT_S = 2.0  # for each sink's queue, after a signal or an error
FORCED_EXIT_TIMEOUT_S = 15.0  # after a signal, in case a terminal or a disk blocks the shutdown itself


class RunJob:
    """Invalid options are refused on construction, before the wait for the kernels."""

    def __init__(
        self,
        gateway: Gateway,
        site_files: SiteFiles,
        *,
        mqtt_url: str | None = None,
        record_path: Path | None = None,
        rotation: Rotation | None = None,
        metrics_address: tuple[str, int] | None = None,
        show_table: bool = False,
    ) -> None:
        self._gateway, self._site_files = gateway, site_files
        self._multiplexer = gateway.get_multiplexer()
        self._recording = None if record_path is None else Recording(record_path, rotation)
        self._stdout: LineWriter | None = None
        self._publisher: MqttPublisher | None = None
        self._metrics: MetricsServer | None = None
        self._table: LiveTable | None = None
        if mqtt_url is not None:
            from firstpath.io.sinks import mqtt

            self._publisher = mqtt.MqttPublisher(mqtt_url)
        if metrics_address is not None:
            from firstpath.gateway import metrics

            self._metrics = metrics.MetricsServer(
                metrics_address, gateway, self._get_sink_counts, site_files.reload_counts
            )
        if show_table:
            from firstpath.gateway import live_table

            self._table = live_table.LiveTable(gateway, self._describe_counts)
        self._round_count = 0
        self._printed_warnings: set[str] = set()
        self._is_aborted = False
        self._message_lock = threading.Lock()  # several threads log

    def run(self) -> None:
        self._warm_up()  # Ctrl-C still interrupts this at once
        with handle_stop_signals(self._handle_stop_signal), contextlib.ExitStack() as stack:
            stack.callback(self._print_summary)
            if self._table:
                stack.enter_context(self._table)
            self._stderr = LineWriter(sys.stderr, "", use_descriptor=not self._table)
            stack.enter_context(self._close_at_exit(self._stderr))
            stack.enter_context(forward_log_messages(self._print_message, "firstpath.gateway"))
            if not self._table:
                self._stdout = LineWriter(sys.stdout, "Standard output")
                stack.callback(self._stdout.worker.check_error)
                stack.enter_context(self._close_at_exit(self._stdout))
            for sink in (self._publisher, self._recording):
                if sink:
                    sink.open()
                    stack.enter_context(self._close_at_exit(sink))
            if self._metrics:
                self._metrics.open()
                stack.callback(self._metrics.close)
            self._deliver_fixes()

    def _warm_up(self) -> None:
        pipeline, is_live = self._gateway.pipeline, self._multiplexer.is_live

        def compile_all_but_tracker() -> None:
            Pipeline(track=False, live=is_live).warm_up(parts=False)
            FixEncoder.warm_up()

        compile_on_two_cores(track=pipeline.is_tracking, tdoa=False, other_job=compile_all_but_tracker)
        FixEncoder.warm_up()
        if is_live:
            self._gateway.warm_up()
            collapse_heap_pages()
        else:
            pipeline.warm_up(parts=False)  # a capture can wait for the other kernels, if it needs them
        gc.freeze()  # a full collection would scan Numba's objects, and delay fixes by tens of milliseconds

    def _deliver_fixes(self) -> None:
        pipeline, encoder = self._gateway.pipeline, None
        stdout, publisher, metrics = self._stdout, self._publisher, self._metrics
        with contextlib.closing(self._gateway.iter_records(self._handle_solved_rounds)) as reads:
            for records in reads:
                if records:
                    if encoder is None:  # the first fix settles the dimensions
                        encoder = FixEncoder(pipeline.dimensions, pipeline.is_tracking)
                    lines = encoder.encode_records(records)
                    if stdout:
                        stdout.write_lines(lines)
                    if publisher:
                        pairs = zip(records, lines, strict=True)
                        publisher.publish_lines([(tag, line[:-1]) for (_, _, tag, _), line in pairs])
                    if metrics:
                        metrics.record_latency(time.monotonic() - self._multiplexer.last_poll_s, len(records))
                if len(records) != 1:  # a timer or a backlog, so not the latency path
                    self._check_sinks()

    def _check_sinks(self) -> None:
        workers = [sink.worker for sink in (self._stdout, self._recording) if sink]
        for worker in workers:
            worker.check_error()
        is_congested = any(worker.is_congested for worker in workers)
        if self._publisher:
            is_congested |= self._publisher.is_congested
        self._multiplexer.is_paused = is_congested
        self._site_files.start_requested_reload(self._gateway)

    def _handle_solved_rounds(self, solved: SolvedRounds) -> None:
        rounds, fixes = solved
        if self._recording:
            self._recording.add_rounds(rounds)
        if self._table:
            self._table.add_rounds(solved)
        previous_count, self._round_count = self._round_count, self._round_count + rounds.round_count
        if fixes is None:
            if self._stdout:
                self._stdout.write_lines(encode_range_lines(rounds))
            return
        if self._metrics:
            self._metrics.count_fixes(fixes)
        if previous_count < WARNINGS_AFTER_ROUNDS <= self._round_count:
            self._printed_warnings.update(warnings := self._gateway.pipeline.monitor.get_warnings())
            for warning in warnings:
                self._print_message(warning)

    def _handle_stop_signal(self) -> None:
        self._is_aborted = True
        self._gateway.stop()
        watchdog = threading.Timer(FORCED_EXIT_TIMEOUT_S, os._exit, [128 + signal.SIGTERM])
        watchdog.daemon = True
        watchdog.start()

    @contextlib.contextmanager
    def _close_at_exit(self, sink: LineWriter | MqttPublisher | Recording) -> Iterator[None]:
        """At the end of the input, wait for the sink's queue; after a signal or an error, only briefly."""
        deadline_s = math.inf

        def should_give_up() -> bool:
            nonlocal deadline_s
            if self._is_aborted:
                deadline_s = min(deadline_s, time.monotonic() + SHUTDOWN_TIMEOUT_S)
            return time.monotonic() > deadline_s

        try:
            yield
        except BaseException:
            self._is_aborted = True
            raise
        finally:
            sink.close(should_give_up)

    def _print_message(self, message: str) -> None:
        data = f"{escape_control_characters(message)}\n".encode(errors="backslashreplace")
        with self._message_lock, contextlib.suppress(OSError):  # a closed standard error stops no fixes
            self._stderr.write_lines(data.splitlines(keepends=True))

    def _get_sink_counts(self) -> dict[tuple[str, str], int]:
        counts = {}
        if stdout := self._stdout:
            counts["stdout", "delivered"], counts["stdout", "dropped"] = (
                stdout.written_count,
                stdout.dropped_count,
            )
        if recording := self._recording:
            counts["recording", "delivered"] = recording.written_count
            counts["recording", "dropped"] = recording.dropped_count
        if publisher := self._publisher:
            counts["mqtt", "delivered"] = publisher.delivered_count
            counts["mqtt", "dropped"], counts["mqtt", "denied"] = (
                publisher.dropped_count,
                publisher.denied_count,
            )
        return counts

    def _describe_counts(self) -> list[str]:
        lines = self._gateway.get_warnings()
        if (stdout := self._stdout) and stdout.dropped_count:
            lines.append(
                f"Standard output: {stdout.written_count:,} written, {stdout.dropped_count:,} dropped."
            )
        return lines + [sink.describe() for sink in (self._recording, self._publisher) if sink]

    def _print_summary(self) -> None:
        if not (self._round_count or self._gateway.get_warnings()):
            return
        self._stderr = LineWriter(sys.stderr, "")  # the table no longer intercepts it
        with self._close_at_exit(self._stderr):
            self._print_message(
                " ".join([f"{format_count(self._round_count, 'round')}.", *self._describe_counts()])
            )
            for warning in self._gateway.pipeline.monitor.get_warnings():
                if warning not in self._printed_warnings:
                    self._print_message(warning)

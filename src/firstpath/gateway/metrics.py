"""Prometheus metrics. The reader only increments counters; the rest is computed for each scrape."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from operator import attrgetter
from typing import Any

import numpy as np

from firstpath.core.errors import InputError
from firstpath.core.fix_layout import STATUSES
from firstpath.core.fixes import Fixes
from firstpath.gateway.loop import Gateway

LATENCY_BOUNDS_S = (2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 1.0)

log = logging.getLogger("firstpath.gateway")


class MetricsServer:
    """Serves the metrics of `gateway` over HTTP, from threads of its own.

    `get_sink_counts` returns the number of fixes by sink and outcome; `reload_counts` is by result.
    """

    def __init__(
        self,
        address: tuple[str, int],
        gateway: Gateway,
        get_sink_counts: Callable[[], Mapping[tuple[str, str], int]],
        reload_counts: Mapping[str, int],
    ) -> None:
        try:
            import prometheus_client
        except ImportError:
            raise InputError("--metrics needs the `metrics` extra: pip install prometheus-client") from None
        self._address, self._gateway = address, gateway
        self._get_sink_counts, self._reload_counts = get_sink_counts, reload_counts
        self._status_counts = np.zeros(len(STATUSES), np.int64)
        self._latency_counts, self._latency_sum_s = [0] * (len(LATENCY_BOUNDS_S) + 1), 0.0
        self._registry = prometheus_client.CollectorRegistry()
        self._registry.register(self)
        prometheus_client.ProcessCollector(registry=self._registry)

    def open(self) -> None:
        from prometheus_client import start_http_server

        host, port = self._address
        try:
            self._server, _ = start_http_server(port, host, self._registry)
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot serve metrics on {host}:{port}: {error}") from None
        log.info(
            "Serving metrics on http://%s:%d/metrics",
            f"[{host}]" if ":" in host else host,
            self._server.server_port,
        )

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def record_latency(self, latency_s: float, fix_count: int) -> None:
        self._latency_counts[bisect_left(LATENCY_BOUNDS_S, latency_s)] += fix_count
        self._latency_sum_s += latency_s * fix_count

    def count_fixes(self, fixes: Fixes) -> None:
        self._status_counts += np.bincount(fixes.status_codes, minlength=len(STATUSES))

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import HistogramMetricFamily

        pipeline = self._gateway.pipeline
        with self._gateway.monitor_lock:
            anchors, status_counts = (
                pipeline.monitor.get_anchor_statistics().items(),
                self._status_counts.tolist(),
            )
        yield _make_family(
            "fixes_total", "Fixes, by status.", "status", zip(STATUSES, status_counts, strict=True)
        )
        bounds = [*map(str, LATENCY_BOUNDS_S), "+Inf"]
        yield HistogramMetricFamily(
            "firstpath_latency_seconds",
            "From the read that completed a round to the output of its fix.",
            list(zip(bounds, accumulate(self._latency_counts), strict=True)),
            self._latency_sum_s,
        )
        yield from self._collect_sources()
        sink_counts = self._get_sink_counts().items()
        yield _make_family(
            "sink_fixes_total", "Fixes, by sink and outcome.", ("sink", "outcome"), sink_counts
        )
        discards = [
            (cause, sum([*counts.values()])) for cause, counts in pipeline.assembler.discards.by_cause.items()
        ]
        yield _make_family(
            "discarded_measurements_total", "Unused measurements, by cause.", "cause", discards
        )
        yield _make_family("reloads_total", "Reloads, by result.", "result", self._reload_counts.items())
        for index, (name, description) in enumerate(
            (
                ("anchor_measurements_total", "Measurements of the anchor that were part of a fix."),
                ("anchor_residual_meters", "Moving average of the measured minus the fitted distance."),
                ("anchor_large_residual_ratio", "Fraction of the anchor's residuals above 0.5 m."),
            )
        ):
            yield _make_family(name, description, "anchor", ((anchor, row[index]) for anchor, row in anchors))

    def _collect_sources(self) -> Iterator[Any]:
        multiplexer = self._gateway.multiplexer
        sources = {source.transport.name: source for source in (multiplexer.sources if multiplexer else ())}
        for name, description, attribute in (
            ("source_messages_total", "Decoded records with measurements.", "message_count"),
            ("source_errors_total", "Lines or frames skipped as corrupt.", "error_count"),
            (
                "source_dropped_packets_total",
                "Packets that were too fast or too large.",
                "transport.dropped_count",
            ),
            ("source_connected", "1 while the source is open.", "transport.is_open"),
        ):
            get_value = attrgetter(attribute)
            yield _make_family(
                name, description, "source", ((key, get_value(s)) for key, s in sources.items())
            )


def _make_family(name: str, description: str, labels: str | tuple[str, ...], samples: Iterable[Any]) -> Any:
    """Build a counter if `name` ends in _total, and otherwise a gauge, from (label values, value) pairs."""
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = family_type(
        f"firstpath_{name}", description, labels=[labels] if isinstance(labels, str) else labels
    )
    for key, value in samples:
        family.add_metric([key] if isinstance(key, str) else key, float(value))
    return family

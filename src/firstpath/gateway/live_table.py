"""The terminal display of a run: its tags and their rates, and each anchor's residuals."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from firstpath.core.fixes import Fix
from firstpath.gateway.loop import Gateway
from firstpath.gateway.pipeline import SolvedRounds
from firstpath.io.rounds.messages import get_round_headers
from firstpath.monitoring.residual_monitor import LARGE_RESIDUAL_WARNING_FRACTION, AnchorStatistics
from firstpath.utils.formatting import format_list

REFRESH_HZ = 4
RATE_TIME_CONSTANT_S = 2.0
MIN_SILENCE_S = 3.0
ROW_TIMEOUT_S = 15.0
RESERVED_LINES = 10  # of the screen: titles, headers and a message
STATUS_STYLES = {"ok": "green", "ambiguous_z": "green", "coasting": "yellow", "ambiguous": "yellow"}

type Cells = list[Text | str]


@dataclass
class _Activity:
    """The reporting interval and latest values of a tag or an anchor."""

    received_s: float = field(default_factory=time.monotonic)
    interval_s: float = math.nan
    fix: Fix | None = None
    value_m: float = math.nan
    _time_s: float = math.nan
    _interval_count: int = 0

    def record_round(self, time_s: float, now_s: float) -> None:
        interval_s, self._time_s, self.received_s = time_s - self._time_s, time_s, now_s
        if interval_s > 0:
            self._interval_count += 1
            mean_s = interval_s if self._interval_count == 1 else self.interval_s
            weight = min(1.0, max(1 / self._interval_count, mean_s / RATE_TIME_CONSTANT_S))
            self.interval_s = mean_s + weight * (interval_s - mean_s)

    def get_silence_s(self, now_s: float) -> float:
        """Return the time since the last round, or 0 if that is no longer than usual."""
        silence_s = now_s - self.received_s
        return silence_s if silence_s > max(MIN_SILENCE_S, 3 * self.interval_s) else 0.0


class LiveTable:
    """A context manager, drawn by a thread of its own. Ids are `Text`, so they are never read as markup."""

    def __init__(self, gateway: Gateway, get_footer: Callable[[], list[str]]) -> None:
        self._gateway, self._get_footer = gateway, get_footer
        sources = gateway.get_multiplexer().sources
        names = format_list([f"{source.config.device} on {source.transport.name}" for source in sources])
        self._title = f"{names}, in metres. Ctrl-C ends."
        self._tags: dict[str, _Activity] = defaultdict(_Activity)
        self._anchors: dict[str, _Activity] = defaultdict(_Activity)
        self._console = Console(highlight=False)

    def __enter__(self) -> Self:
        self._live = Live(
            console=self._console,
            get_renderable=self.render_screen,
            refresh_per_second=REFRESH_HZ,
            redirect_stderr=sys.stderr.isatty(),
        )
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._get_footer = list  # the run's summary follows
        self._live.stop()

    def add_rounds(self, solved: SolvedRounds) -> None:
        """Call this under the gateway's `monitor_lock`."""
        rounds, fixes = solved
        now_s, starts = time.monotonic(), rounds.starts.tolist()
        anchor_ids = rounds.measurements.ids["anchor"].to_strings()
        values_m = rounds.measurements.get_values().tolist()
        for index, (_, time_s, tag_id) in enumerate(get_round_headers(rounds)):
            tag = self._tags[tag_id]
            tag.fix = None if fixes is None else Fix(fixes.values[index].copy(), fixes.dimensions)
            rows = [row for row in range(starts[index], starts[index + 1]) if not math.isnan(values_m[row])]
            if rows:
                tag.record_round(time_s, now_s)
            for row in rows:
                anchor = self._anchors[anchor_ids[row]]
                anchor.received_s, anchor.value_m = now_s, values_m[row]

    def render_screen(self) -> Group:
        now_s, row_limit = time.monotonic(), max(2, self._console.height - RESERVED_LINES)
        with self._gateway.monitor_lock:
            statistics, footer = self._gateway.pipeline.monitor.get_anchor_statistics(), self._get_footer()
            _remove_silent(self._tags, now_s)
            _remove_silent(self._anchors, now_s, kept_ids=statistics)
            tags, anchors = dict(self._tags), dict(self._anchors)
        anchor_limit = min(len(anchors), max(row_limit // 2, row_limit - len(tags)))
        tables: list[Table | Text] = [
            _make_table(
                ("tag", "x", "y", "z", "95% radius", "ranges", "Hz", "status"),
                tags,
                row_limit - anchor_limit,
                lambda tag_id: _format_tag_cells(tags[tag_id], now_s),
            ),
            _make_table(
                ("anchor", "last range", "ranges", "residual", "far off", "health"),
                anchors,
                anchor_limit,
                lambda anchor_id: _format_anchor_cells(anchors[anchor_id], statistics.get(anchor_id), now_s),
            ),
        ]
        body = tables if anchors else [Text("Waiting for ranges.")]
        return Group(Text(self._title, style="bold"), *body, *map(Text, footer))


def _remove_silent(rows: dict[str, _Activity], now_s: float, kept_ids: Container[str] = ()) -> None:
    for name in [name for name, row in rows.items() if now_s - row.received_s > ROW_TIMEOUT_S]:
        if name not in kept_ids:
            del rows[name]


def _make_table(
    headers: tuple[str, ...], rows: dict[str, _Activity], row_limit: int, format_cells: Callable[[str], Cells]
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, title=" ")
    table.add_column(headers[0], no_wrap=True, max_width=20)
    for header in headers[1:]:
        table.add_column(header, justify="left" if header == headers[-1] else "right", no_wrap=True)
    shown_count = len(rows) if len(rows) <= row_limit else row_limit - 1
    for name in islice(sorted(rows, key=lambda name: (len(name), name)), shown_count):
        table.add_row(Text(name), *format_cells(name))
    if shown_count < len(rows):
        table.add_row(f"+{len(rows) - shown_count:,} more")
    return table


def _format_number(value: float, spec: str) -> str:
    return format(value, spec) if math.isfinite(value) else "-"


def _format_tag_cells(tag: _Activity, now_s: float) -> Cells:
    if silence_s := tag.get_silence_s(now_s):
        return [*["-"] * 6, Text(f"silent {silence_s:.0f} s", style="red")]
    fix, rate = tag.fix, _format_number(1 / tag.interval_s, ".1f")
    if fix is None:
        return [*["-"] * 5, rate, Text("no anchors", style="yellow")]
    lengths_m = [*[*fix.position.tolist(), math.nan][:3], fix.radius95_m]
    status = Text(fix.status, style=STATUS_STYLES.get(fix.status, "red"))
    return [*(_format_number(value, ".2f") for value in lengths_m), str(fix.ranges_used), rate, status]


def _format_anchor_cells(anchor: _Activity, statistics: AnchorStatistics | None, now_s: float) -> Cells:
    range_count, residual_m, large_fraction = statistics or (math.nan,) * 3
    if silence_s := anchor.get_silence_s(now_s):
        status = Text(f"silent {silence_s:.0f} s", style="red")
    elif math.isnan(large_fraction):
        status = Text("in no fix", style="yellow")
    elif large_fraction >= LARGE_RESIDUAL_WARNING_FRACTION:
        status = Text("NLOS or misplaced", style="yellow")
    else:
        status = Text("ok", style="green")
    numbers = (anchor.value_m, ".2f"), (range_count, ","), (residual_m, "+.2f"), (large_fraction, ".0%")
    return [*(_format_number(value, spec) for value, spec in numbers), status]

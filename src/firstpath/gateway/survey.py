"""Records a tag at a known position for a few seconds, and appends the rows to a survey with their truth."""

import csv
import io
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.errors import InputError
from firstpath.core.round_batch import RoundBatch
from firstpath.gateway.sources.multiplexer import SourceMultiplexer
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.assembler import RoundAssembler
from firstpath.io.rounds.message_buffers import CaptureBuffer
from firstpath.io.sinks.recording import Table, tabulate_rounds
from firstpath.utils.atomic_write import write_atomically
from firstpath.utils.formatting import format_list
from firstpath.utils.progress import Progress, ignore_progress

FIRST_MESSAGE_TIMEOUT_S = 30.0  # longer than any device's handshake
REQUIRED_COLUMNS = frozenset({"tag", "anchor", "range_m", "true_range_m", "link"})


def collect_messages(
    sources: SourceMultiplexer, duration_s: float, tag: str | None, progress: Progress = ignore_progress
) -> list[RangeMessage]:
    """Return the messages of `tag`, or of the only tag, for `duration_s` from its first."""
    collected: list[RangeMessage] = []
    tags: set[str] = set()
    deadline_s, first_time_s, fraction = time.monotonic() + FIRST_MESSAGE_TIMEOUT_S, math.nan, 0.0
    with closing(sources.iter_messages()) as reads:
        for messages in reads:
            for message in messages or ():
                tags.add(message.tag)
                if tag not in (None, message.tag):
                    continue
                if not collected:
                    deadline_s, first_time_s = time.monotonic() + duration_s, message.time_s
                if (fraction := (message.time_s - first_time_s) / duration_s) < 1.0:
                    collected.append(message)
            progress("Measuring" if collected else "Waiting for the tag", min(fraction, 1.0))
            if tag is None and len(tags) > 1:
                raise InputError(
                    f"there are several tags ({_format_ids(tags)}): name the surveyed one with --tag"
                )
            if fraction >= 1.0 or (sources.is_live and time.monotonic() >= deadline_s):
                break
    if not collected:
        others = f"; the tags received are {_format_ids(tags)}" if tags else ""
        raise InputError(f"no ranges were received{'' if tag is None else f' from tag {tag}'}{others}")
    return collected


def assemble_rounds(messages: list[RangeMessage], assembler: RoundAssembler, window_s: float) -> RoundBatch:
    return assembler.assemble_messages(
        CaptureBuffer(assembler.links, window_s).add_messages(messages, is_last=True)
    )


def tabulate_at_position(rounds: RoundBatch, assembler: RoundAssembler, position: Sequence[float]) -> Table:
    """Return the survey rows of a tag at `position`, for the anchors whose position is known."""
    dimensions = assembler.geometry.dimensions
    if not dimensions:
        raise InputError(
            f"--at needs the anchors' positions, but {assembler.geometry.describe_missing_positions()}"
        )
    if len(position) != dimensions:
        expected = (
            "X,Y,Z, since the anchors have z" if dimensions == 3 else "X,Y, since the anchors have no z"
        )
        raise InputError(f"--at must be {expected}")
    row_count = len(rounds.measurements)
    truth = {f"tag_{axis}": np.full(row_count, value) for axis, value in zip("xyz", position, strict=False)}
    truth["true_range_m"] = np.linalg.norm(rounds.anchors - position, axis=1).round(6)
    return _tabulate_with_truth(rounds, truth, " ".join(map(str, position)))


def tabulate_at_distance(rounds: RoundBatch, distance_m: float, anchor: str | None) -> Table:
    """Return the survey rows of a tag at `distance_m` from `anchor`, or from the only anchor."""
    if rounds.measurements.has_time_differences:
        raise InputError("the device measures time differences, whose truth needs --at, not --distance")
    anchors = rounds.measurements.ids["anchor"]
    if anchor is None and len(anchors.names) == 1:
        anchor = anchors.names[0]
    if anchor not in anchors.names:
        received = _format_ids(anchors.names)
        raise InputError(f"name the anchor that is {distance_m:g} m away with --anchor; received: {received}")
    true_ranges_m = np.where(anchors.codes == anchors.names.index(anchor), distance_m, np.nan)
    return _tabulate_with_truth(rounds, {"true_range_m": true_ranges_m}, f"{distance_m} m")


def describe_errors(table: Table) -> list[str]:
    """Return a line for each anchor, so that a wrong truth is noticed before the tag is moved."""
    has_range = np.array(table["range_m"]) != ""
    anchors, ranges_m, truths_m = (
        np.array(table[name])[has_range] for name in ("anchor", "range_m", "true_range_m")
    )
    errors_m = ranges_m.astype(float) - truths_m.astype(float)
    return [
        f"anchor {anchor}: {count:,} ranges, median error {np.median(errors_m[anchors == anchor]):+.2f} m"
        for anchor, count in sorted(Counter(anchors.tolist()).items())
    ]


def check_appendable(path: Path) -> None:
    if path.suffix.lower() in (".gz", ".parquet"):
        raise InputError(f"{path}: a survey that is appended to must be a plain .csv")
    _read_rows(path)


def append_table(path: Path, table: Table) -> None:
    """Earlier rows and the user's own columns are kept. A failure leaves the file unchanged."""
    header, *rows = _read_rows(path)
    header += [name for name in table if name not in header]
    blank = [""] * len(table["range_m"])
    with write_atomically(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(row + [""] * (len(header) - len(row)) for row in rows)
        writer.writerows(zip(*(table.get(name, blank) for name in header), strict=True))
        text.detach()


def _read_rows(path: Path) -> list[list[str]]:
    """Return the header and rows of an existing survey, or an empty header."""
    if not (path.is_file() and path.stat().st_size):
        return [[]]
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.reader(file) if row]
    except UnicodeDecodeError, csv.Error:
        rows = []
    if not (rows and REQUIRED_COLUMNS.issubset(rows[0]) and all(len(row) <= len(rows[0]) for row in rows)):
        raise InputError(
            f"{path} is not a survey that this command wrote, and is left unchanged. "
            "Choose another name: `firstpath fit` takes several surveys"
        )
    return rows


def _tabulate_with_truth(rounds: RoundBatch, truth: dict[str, Floats], placement: str) -> Table:
    """Keep the rows with a value and a truth. A link is named by its placement, so that a repeat joins it."""
    table = tabulate_rounds(rounds._replace(measurements=rounds.measurements.with_numbers(**truth)))
    link_ids = zip(
        *(table[name] for name in ("tag", "anchor", "reference_anchor") if name in table), strict=True
    )
    table["link"] = [f"at {placement}: {'/'.join(filter(None, ids))}" for ids in link_ids]
    rows = np.flatnonzero(np.isfinite(rounds.measurements.get_values() + truth["true_range_m"])).tolist()
    if not rows:
        raise InputError(
            f"no range has a known truth; the anchors received are {_format_ids(set(table['anchor']))}"
        )
    return {name: [column[row] for row in rows] for name, column in table.items()}


def _format_ids(ids: Iterable[str]) -> str:
    return format_list(sorted(ids))

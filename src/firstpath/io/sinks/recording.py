"""Saves the rounds of a run as a measurement table, which `locate` replays to the same fixes."""

import csv
import io
import math
import time
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firstpath.core.arrays import Array
from firstpath.core.errors import InputError
from firstpath.core.round_batch import RoundBatch
from firstpath.io.rounds.geometry import ANCHOR_COLUMNS
from firstpath.io.sinks.queue_worker import QueueWorker
from firstpath.io.sinks.recording_file import RecordingFile, Rotation, create_rotated_file
from firstpath.utils.atomic_write import FilePath
from firstpath.utils.formatting import format_count

MAX_QUEUED_BLOCKS = 256  # a minute of a live run

type Table = dict[str, list[str]]


class _Block(NamedTuple):
    header: bytes
    rows: bytes
    row_count: int
    round_count: int


def _format_cells(column: Array, format_value: Callable[[Any], str] = repr) -> list[str]:
    """`repr` reads back exactly but is slow, so it is called once for each distinct value. NaN is blank."""
    values = column.tolist()
    texts = {value: "" if math.isnan(value) else format_value(value) for value in set(values)}
    return list(map(texts.__getitem__, values))


def _encode_csv(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def tabulate_rounds(rounds: RoundBatch) -> Table:
    """Return everything that the fixes depend on, as columns of text with one cell for each row."""
    rows = rounds.measurements
    table = {
        "round": _format_cells(rows.numbers["round"].astype(np.int64)),
        "time_s": _format_cells(rows.numbers["time_s"]),
    }
    table |= {name: ids.to_strings() for name, ids in rows.ids.items()}
    table |= {name: _format_cells(values) for name, values in rows.numbers.items() if name not in table}
    if np.isfinite(rounds.anchors).any():
        table |= dict(zip(ANCHOR_COLUMNS, map(_format_cells, rounds.anchors.T), strict=False))
    if np.isfinite(rounds.heights).any():
        table["height_m"] = _format_cells(rounds.heights.repeat(np.diff(rounds.starts)))
    if rows.cir is not None:
        for tap, values in enumerate(rows.cir.T):
            table[f"cir_{tap}"] = _format_cells(values, "{:.9g}".format)  # nine digits identify a float32
    return table


def _insert_reference_rows(table: Table, rounds: RoundBatch, references: Array) -> Table:
    """Start each round with a row without a value for each reference anchor that has no row of its own."""
    row_count, is_known = len(references), np.isfinite(references[:, 0]).tolist()
    anchor_ids, reference_ids = table["anchor"], table["reference_anchor"]
    order: list[int] = []  # row_count + k selects the reference of row k
    for start, stop in pairwise(rounds.starts.tolist()):
        present = set(anchor_ids[start:stop])
        absent = {reference_ids[k]: k for k in range(start, stop) if is_known[k]}
        order += [row_count + k for name, k in absent.items() if name not in present]
        order += range(start, stop)
    added: Table = {name: table[name] for name in ("round", "time_s", "tag", "height_m") if name in table}
    added |= dict(zip(ANCHOR_COLUMNS, map(_format_cells, references.T), strict=False), anchor=reference_ids)
    blank = [""] * row_count
    return {
        name: [*map((cells + added.get(name, blank)).__getitem__, order)] for name, cells in table.items()
    }


class Recording:
    """Formats rounds in the caller's thread, and writes them in another. Files end on a whole round.

    Attributes
    ----------
    offered_count, written_count : int
        Rounds passed to `add_rounds`, and rounds in a file.
    dropped_count : int
        Rounds that the queue had no room for; after `close`, all that were not written.
    """

    def __init__(self, path: FilePath, rotation: Rotation | None = None) -> None:
        self.path, self._rotation = Path(path), rotation
        if self.path.suffix.lower() in (".parquet", ".xlsx"):
            raise InputError(f"{path}: a recording grows as it runs, so it must be a plain .csv or a .csv.gz")
        if rotation is None and self.path.exists():
            raise InputError(f"{path} exists, and a recording never overwrites; choose another name")
        self.offered_count = self.written_count = self.dropped_count = 0
        self.worker = QueueWorker(f"The disk of {path}", self._write_blocks, MAX_QUEUED_BLOCKS, 1)
        self._columns: dict[str, None] = {}
        self._row_count, self._file_count = 0, 1

    def open(self) -> None:
        self._file = RecordingFile(self.path) if self._rotation is None else create_rotated_file(self.path)

    def add_rounds(self, rounds: RoundBatch) -> None:
        table = tabulate_rounds(rounds)
        if rounds.reference_anchors is not None:
            table = _insert_reference_rows(table, rounds, rounds.reference_anchors)
        self._columns |= dict.fromkeys(table)
        blank = [""] * len(table["round"])
        rows = _encode_csv(zip(*(table.get(name, blank) for name in self._columns), strict=True))
        block = _Block(_encode_csv([self._columns]), rows, len(rounds.measurements), rounds.round_count)
        self.offered_count += block.round_count
        self.dropped_count += sum(dropped.round_count for dropped in self.worker.enqueue_items([block]))

    def close(self, should_give_up: Callable[[], bool]) -> None:
        self.worker.close(should_give_up)
        self.dropped_count = self.offered_count - self.written_count
        if self.worker.error or not self.worker.pending_count:
            self._file.close()
        self.worker.check_error()

    def describe(self) -> str:
        dropped = f" {format_count(self.dropped_count, 'round')} dropped." if self.dropped_count else ""
        if not self._row_count:
            return f"Nothing was recorded.{dropped}"
        earlier = f" and {format_count(self._file_count - 1, 'earlier file')}" if self._file_count > 1 else ""
        return f"Recorded {self._row_count:,} ranges in {self._file.path}{earlier}.{dropped}"

    def _write_blocks(self, blocks: list[_Block]) -> None:
        for block in blocks:
            file, limits = self._file, self._rotation or Rotation()
            is_due = file.size >= limits.max_bytes or time.monotonic() - file.created_s >= limits.max_age_s
            if is_due and file.size:
                self._file = create_rotated_file(self.path)
                self._file_count += 1
                file.close()
            self._file.append_rows(block.header, block.rows)
            self._row_count += block.row_count
            self.written_count += block.round_count

"""Fixes as JSON Lines, with the fields that `locate` writes. A missing value is null."""

import json
import math
import struct
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from firstpath.core.fix_layout import FIX, STATUSES
from firstpath.core.fixes import Fixes, get_output_columns
from firstpath.core.round_batch import RoundBatch
from firstpath.core.units import MAX_MICROSECOND_TIME_S, round_to_microseconds
from firstpath.io.rounds.messages import get_round_headers
from firstpath.io.sinks.kernels import END, LINE, ROUND, TAG, TIME, write_line
from firstpath.utils.jit.decorators import bind_kernel

type FixRecord = tuple[int, float, str, bytes]
"""The round number, `time_s`, tag and FIX record of one fix."""

_LAST_FIELDS = ("radius95_m", "ranges_used")
_TEXT_OFFSET = LINE.itemsize - LINE["text"].itemsize


class FixEncoder:
    """Encodes the fixes of a site with anchors in `dimensions`. Use each from one thread."""

    def __init__(self, dimensions: int, is_tracked: bool) -> None:
        columns = [column for column in get_output_columns(is_tracked) if column.name != "status"]
        columns.sort(key=lambda column: column.name in _LAST_FIELDS)
        fields = [f'"round":{ROUND:c}', f'"time_s":{TIME:c}', f'"tag":{TAG:c}']
        for name, offset, min_dimensions in columns:
            fields.append(f'"{name}":{chr(offset) if dimensions >= min_dimensions else "null"}')
        self._buffer = bytearray(LINE.itemsize)
        lines = np.frombuffer(self._buffer, LINE)
        for template, status in zip(lines["templates"][0], STATUSES, strict=True):
            text = f'{{{",".join(fields)},"status":"{status}"}}{END:c}'.encode()
            template[: len(text)] = list(text)
        self._pack_values = partial(struct.Struct(f"{FIX.itemsize}sdd").pack_into, self._buffer, 0)
        self._write_line = bind_kernel(write_line, lines)
        self._tag_bytes = lines["tag"][0].data
        self._tag: str | None = None

    @classmethod
    def warm_up(cls) -> None:
        """Compile or load the kernel."""
        cls(2, is_tracked=False)

    def encode_records(self, records: list[FixRecord]) -> list[bytearray]:
        """Return the line of each record. `time_s` keeps every digit."""
        lines = []
        for number, time_s, tag, fix in records:
            if tag != self._tag:
                self._tag, tag_bytes = tag, _encode_tag(tag)
                self._tag_bytes[: len(tag_bytes)] = tag_bytes
            self._pack_values(fix, number, time_s)
            line = self._buffer[_TEXT_OFFSET : _TEXT_OFFSET + self._write_line()]
            if not 0.0 <= time_s < MAX_MICROSECOND_TIME_S or round_to_microseconds(time_s) != time_s:
                line[: line.index(b',"tag"')] = b'{"round":%d,"time_s":%r' % (number, time_s)
            lines.append(line)
        return lines


@lru_cache(maxsize=1 << 14)
def _encode_tag(tag: str) -> bytes:
    return f"{json.dumps(tag)}{END:c}".encode()


def to_fix_records(rounds: RoundBatch, fixes: Fixes) -> list[FixRecord]:
    """Return a record for each round that was assembled from messages."""
    records = fixes.values.view(f"V{FIX.itemsize}").ravel().tolist()
    return [(*header, record) for header, record in zip(get_round_headers(rounds), records, strict=True)]


def encode_range_lines(rounds: RoundBatch) -> list[bytes]:
    """Return each round's values by anchor, as the output while no anchor position is known."""
    anchors = rounds.measurements.ids["anchor"].to_strings()
    values_m = [
        None if math.isnan(value_m) else value_m for value_m in rounds.measurements.get_values().tolist()
    ]
    lines = []
    for (number, time_s, tag), (start, stop) in zip(
        get_round_headers(rounds), pairwise(rounds.starts.tolist()), strict=True
    ):
        by_anchor = dict(zip(anchors[start:stop], values_m[start:stop], strict=True))
        fields = {"round": number, "time_s": time_s, "tag": tag, "ranges_m": by_anchor}
        lines.append(json.dumps(fields, separators=(",", ":")).encode() + b"\n")
    return lines

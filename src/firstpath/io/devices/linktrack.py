"""Nooploop's LinkTrack: binary frames that start with 0x55 and a type. Integers are little-endian.

The checksum is one byte and the anchor frame has none, so each field that can be validated is, as soon
as it has arrived. After a failure the search resumes at the next byte.
"""

import math
import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from firstpath.io.devices.base import (
    MILLISECOND_CLOCK_PERIOD_S,
    ClockUnwrapper,
    Decoder,
    RangeMessage,
    make_slot_message,
)

NODE, ANCHOR, TAG = range(3)  # roles
FRAME_START = 0x55
ANCHOR_FRAME, TAG_FRAME, NODE_FRAME_4 = 0x00, 0x01, 0x06
TAG_FRAME_BYTES, TAG_FRAME_RANGE_OFFSETS, TAG_FRAME_TIME_OFFSET = 128, range(22, 46, 3), 112
ANCHOR_FRAME_BYTES, ANCHOR_FRAME_BLOCK_OFFSETS, ANCHOR_FRAME_TIME_OFFSET = 896, range(2, 812, 27), 889
ANCHOR_FRAME_END, EMPTY_BLOCK = 0xEE, 0xFF
MAX_FRAME_BYTES = 16_384
_ANCHOR_FRAME_BLOCK = struct.Struct("<B10x8H")  # a tag's id, and its ranges in cm
_TAG_HEADER = struct.Struct("<B3xB")  # in node frame 4: a tag's id, and the number of its ranges
_TAG_RANGE = struct.Struct("<BHb")  # an anchor's id, and the range in mm (low 16 bits, high 8)
_INCOMPLETE, _INVALID = 0, -1


class NodeFrameLayout(NamedTuple):
    header: struct.Struct  # role, id, system time in ms; its last byte is the number of nodes
    node: struct.Struct  # role, id, range in mm (low 16 bits, high 8), first-path and received power


NODE_FRAME_LAYOUTS = {
    0x04: NodeFrameLayout(struct.Struct("<4xBBI109x"), struct.Struct("<BBHbBB6x")),
    0x05: NodeFrameLayout(struct.Struct("<4xBB4xI7x"), struct.Struct("<BBHbBB")),
    0x08: NodeFrameLayout(struct.Struct("<4xBI4xI7x"), struct.Struct("<BIHbBB")),
}
_NODE_FRAME_4_HEADER = NODE_FRAME_LAYOUTS[0x05].header
_FRAME_START_PATTERN = re.compile(rb"\x55(?:[\x00\x01\x04\x05\x06\x08]|\Z)")
_DBM_BY_CODE = (math.nan, *(-code / 2 for code in range(1, 256)))


def _validate_frame(data: bytearray, start: int) -> int:
    """Return the size of the valid frame at `start`, `_INVALID`, or `_INCOMPLETE`."""
    available = len(data) - start
    if available < 2:
        return _INCOMPLETE
    frame_type = data[start + 1]
    if frame_type == ANCHOR_FRAME:
        return _validate_anchor_frame(data, start, available)
    if frame_type == TAG_FRAME:
        size = _INVALID if available > 3 and data[start + 3] != TAG else TAG_FRAME_BYTES
    elif frame_type == NODE_FRAME_4:
        size = _validate_node_frame_4_size(data, start, available)
    elif frame_type not in NODE_FRAME_LAYOUTS:
        return _INVALID
    else:
        header, node = NODE_FRAME_LAYOUTS[frame_type]
        if available < header.size:
            return _INCOMPLETE
        size = data[start + 2] | data[start + 3] << 8
        if size != header.size + data[start + header.size - 1] * node.size + 1:
            return _INVALID
    if size <= _INCOMPLETE:
        return size
    if available < size:
        return _INCOMPLETE
    return size if sum(data[start : start + size - 1]) & 0xFF == data[start + size - 1] else _INVALID


def _validate_anchor_frame(data: bytearray, start: int, available: int) -> int:
    blocks = (start + offset for offset in ANCHOR_FRAME_BLOCK_OFFSETS if offset + 1 < available)
    if any(data[block] != EMPTY_BLOCK and data[block + 1] != TAG for block in blocks):
        return _INVALID
    if available < ANCHOR_FRAME_BYTES:
        return _INCOMPLETE
    return ANCHOR_FRAME_BYTES if data[start + ANCHOR_FRAME_BYTES - 1] == ANCHOR_FRAME_END else _INVALID


def _validate_node_frame_4_size(data: bytearray, start: int, available: int) -> int:
    offset = _NODE_FRAME_4_HEADER.size
    if available < offset:
        return _INCOMPLETE
    size = data[start + 2] | data[start + 3] << 8
    for _ in range(data[start + offset - 1]):
        offset += _TAG_HEADER.size
        if not offset < size <= MAX_FRAME_BYTES:
            return _INVALID
        if available < offset:
            return _INCOMPLETE
        offset += _TAG_RANGE.size * data[start + offset - 1]
    return size if size == offset + 1 else _INVALID


@lru_cache(maxsize=1 << 14)
def _format_ids(tag: int, *anchors: int) -> tuple[str, tuple[str, ...]] | None:
    """Return the ids as text, or None if an anchor is repeated."""
    return (str(tag), tuple(map(str, anchors))) if len(set(anchors)) == len(anchors) else None


class LinkTrackDecoder(Decoder):
    DEFAULT_BAUD = 921_600
    MAX_RECORD_BYTES = MAX_FRAME_BYTES

    def __init__(self, anchor_ranges: bool = False) -> None:
        super().__init__(anchor_ranges)
        self._clock = ClockUnwrapper(MILLISECOND_CLOCK_PERIOD_S)
        self._is_skipping = False

    def feed(self, data: bytes) -> list[RangeMessage]:
        self._messages = []
        pending, offset = self.pending, 0
        pending += data
        while offset < len(pending):
            if pending[offset] != FRAME_START:
                self._count_skipped_run()
                match = _FRAME_START_PATTERN.search(pending, offset)
                offset = match.start() if match else len(pending)
            size = _validate_frame(pending, offset)
            if size == _INCOMPLETE:
                break
            if size == _INVALID:
                self._count_skipped_run()
                offset += 1
            else:
                self._is_skipping = False
                self._parse_frame(pending[offset : offset + size])
                offset += size
        del pending[:offset]
        return self._messages

    def flush(self) -> list[RangeMessage]:
        messages = []
        while self.pending:  # a truncated frame may overlap complete ones
            self._count_skipped_run()
            del self.pending[0]
            messages += self.feed(b"")
        return messages

    def _count_skipped_run(self) -> None:
        self.error_count += not self._is_skipping
        self._is_skipping = True

    def _emit_round(
        self, tag: int, anchors: list[int], numbers: dict[str, Sequence[float]], time_s: float
    ) -> None:
        if ids := _format_ids(tag, *anchors):
            self._emit_message(RangeMessage(ids[0], ids[1], numbers, time_s))
        else:
            self.error_count += 1

    def _parse_time(self, frame: bytearray, offset: int) -> float:
        return self._clock.unwrap_time(int.from_bytes(frame[offset : offset + 4], "little") / 1000)

    def _parse_frame(self, frame: bytearray) -> None:
        if frame[1] in NODE_FRAME_LAYOUTS:
            self._parse_node_frame(frame)
        elif frame[1] == NODE_FRAME_4:
            self._parse_node_frame_4(frame)
        elif frame[1] == TAG_FRAME:
            fields = (frame[offset : offset + 3] for offset in TAG_FRAME_RANGE_OFFSETS)
            ranges_m = [int.from_bytes(field, "little", signed=True) / 1000 for field in fields]
            time_s = self._parse_time(frame, TAG_FRAME_TIME_OFFSET)
            self._emit_message(make_slot_message(str(frame[2]), ranges_m, time_s))
        else:
            self.record_count += 1
            time_s = self._parse_time(frame, ANCHOR_FRAME_TIME_OFFSET)
            for offset in ANCHOR_FRAME_BLOCK_OFFSETS:
                tag, *ranges_cm = _ANCHOR_FRAME_BLOCK.unpack_from(frame, offset)
                if tag != EMPTY_BLOCK:
                    self._emit_message(make_slot_message(str(tag), [cm / 100 for cm in ranges_cm], time_s))

    def _parse_node_frame(self, frame: bytearray) -> None:
        header, node = NODE_FRAME_LAYOUTS[frame[1]]
        role, own_id, time_ms = header.unpack_from(frame)
        time_s = self._clock.unwrap_time(time_ms / 1000)
        peer_roles = (TAG,) if role == ANCHOR else (ANCHOR, NODE)
        peers, ranges_m, fp_powers_dbm, rx_powers_dbm = [], [], [], []
        for offset in range(header.size, len(frame) - 1, node.size):
            peer_role, peer, low, high, fp_code, rx_code = node.unpack_from(frame, offset)
            if peer_role in peer_roles:
                peers.append(peer)
                ranges_m.append((high * 65536 + low) / 1000 or math.nan)
                fp_powers_dbm.append(_DBM_BY_CODE[fp_code])
                rx_powers_dbm.append(_DBM_BY_CODE[rx_code])
        columns: dict[str, Sequence[float]]
        columns = {"range_m": ranges_m, "fp_power_dbm": fp_powers_dbm, "rx_power_dbm": rx_powers_dbm}
        if role != ANCHOR:
            self._emit_round(own_id, peers, columns, time_s)
            return
        for index, tag in enumerate(peers):  # an anchor lists one range of each tag's round
            row = {name: [column[index]] for name, column in columns.items()}
            self._emit_message(RangeMessage(str(tag), (str(own_id),), {**row}, time_s, whole=False))

    def _parse_node_frame_4(self, frame: bytearray) -> None:
        time_s = self._clock.unwrap_time(_NODE_FRAME_4_HEADER.unpack_from(frame)[2] / 1000)
        self.record_count += 1
        offset = _NODE_FRAME_4_HEADER.size
        while offset < len(frame) - 1:
            tag, range_count = _TAG_HEADER.unpack_from(frame, offset)
            start = offset + _TAG_HEADER.size
            offset = start + range_count * _TAG_RANGE.size
            rows = [*_TAG_RANGE.iter_unpack(frame[start:offset])]
            ranges_m = [(high << 16 | low) / 1000 or math.nan for _, low, high in rows]
            self._emit_round(tag, [anchor for anchor, _, _ in rows], {"range_m": ranges_m}, time_s)

"""TREK1000 boards, compatible devices, and the log files of DecaRangeRTLS.

mc 0f 000008bc 0000101b 00001388 00000e16 0104 41 0001e240 t0:0       a tag's round
ma 0e 00000000 00001770 00001c2b 00000fa0 0105 07 0001e24d a0:0       ranges between anchors
T:090000120:RR:0:2:5000:5000:65:260                                   a logged range; RA between anchors
"""

import math
import re
import struct

from firstpath.io.devices.base import (
    DAY_S,
    MILLISECOND_CLOCK_PERIOD_S,
    ClockUnwrapper,
    RangeMessage,
    make_slot_message,
)
from firstpath.io.devices.lines import PatternDecoder

MISSING_RANGE_MM = -1  # ffffffff, in compatible devices
ANCHOR_PAIR_BY_SLOT = {1: ("0", "1"), 2: ("0", "2"), 3: ("1", "2")}  # in an `ma` line
POWER_CODES = range(3000, 12001)  # -100 x dBm; a trailing field outside this range is not a power
_HEX = "[0-9a-fA-F]"
_NUMBER = r"-?\d{1,9}(?:\.\d+)?(?:e-?\d\d?)?"
_RANGE_STRUCTS = {4 * count: struct.Struct(f">{count}i") for count in (4, 8)}


class TrekDecoder(PatternDecoder):
    RECORD_PATTERN = re.compile(
        rf"m(?P<kind>[ca]) (?P<mask>{_HEX}{{2}})(?P<ranges>(?:(?: {_HEX}{{8}}){{4}}){{1,2}})"
        rf" {_HEX}{{4}} {_HEX}{{2}} (?P<time_ms>{_HEX}{{8}}|0) [atl]0*(?P<tag>\d{{1,5}}):\d+"
        rf"(?P<trailer> {_HEX}{{4}})?$"
        r"|T:(?P<clock>\d{9}):(?:(?P<logged>R[RA]:(?:\d{1,5}:){2}(?:-?\d{1,9}:){2}\d{1,5}):\d+"
        rf"|AP:(?P<position>\d\d?(?::{_NUMBER}){{3}}))$"
    )
    # `mr` repeats the round without its bias correction.
    IGNORED_LINE_PATTERN = re.compile(r"m[ra] (?:\w+ ){8,12}[atl]\d+:\d+|[$*]|T:\d{9}:(?!RR|AP)[A-Z]")

    def __init__(self, anchor_ranges: bool = False) -> None:
        super().__init__(anchor_ranges)
        self._device_clock = ClockUnwrapper(MILLISECOND_CLOCK_PERIOD_S)
        self._log_clock = ClockUnwrapper(DAY_S)
        self._anchor_positions: dict[str, list[float]] = {}

    def _parse_record(self, fields: tuple[str, ...]) -> None:
        kind, mask, ranges, time_ms, tag, trailer, clock, logged, position = fields
        if kind:
            self._parse_round(kind, int(mask, 16), bytes.fromhex(ranges), time_ms, tag, trailer)
        elif logged:
            self._parse_logged_range(clock, *logged.split(":"))
        else:
            anchor, *coordinates = position.split(":")
            self._anchor_positions[anchor] = [float(value) for value in coordinates]

    def _parse_round(self, kind: str, mask: int, packed: bytes, time_ms: str, tag: str, trailer: str) -> None:
        time_s = int(time_ms, 16) / 1000
        has_clock = time_s > 0 or self._device_clock.last_time_s is not None  # some firmware always prints 0
        time_s = self._device_clock.unwrap_time(time_s) if has_clock else math.nan
        if trailer or not (has_clock or mask):
            mask = 0xFF  # in these dialects the field is not a validity mask
        ranges_m = [
            range_mm / 1000 if mask >> slot & 1 and range_mm != MISSING_RANGE_MM else 0.0
            for slot, range_mm in enumerate(_RANGE_STRUCTS[len(packed)].unpack(packed))
        ]
        if kind == "a":
            for slot, pair in ANCHOR_PAIR_BY_SLOT.items():
                self._emit_anchor_range(*pair, ranges_m[slot], time_s)
            return
        message = make_slot_message(tag, ranges_m, time_s)
        if trailer and (power_code := int(trailer, 16)) in POWER_CODES:
            message.numbers["rx_power_dbm"] = [-power_code / 100] * len(message.anchors)
        self._emit_message(message)

    def _parse_logged_range(
        self, clock: str, kind: str, tag: str, anchor: str, raw_mm: str, corrected_mm: str, counter: str
    ) -> None:
        time_s = int(clock[:2]) * 3600 + int(clock[2:4]) * 60 + int(clock[4:]) / 1000
        time_s = self._log_clock.unwrap_time(time_s)
        if kind == "RA":
            self._emit_anchor_range(tag, anchor, int(raw_mm) / 1000, time_s)
            return
        range_m = int(corrected_mm) / 1000 or math.nan
        message = RangeMessage(tag, (anchor,), {"range_m": [range_m]}, time_s, False, counter)
        for axis, value in zip("xyz", self._anchor_positions.get(anchor, ()), strict=False):
            message.numbers[f"anchor_{axis}"] = [value]
        self._emit_message(message)

    def _emit_anchor_range(self, first: str, second: str, range_m: float, time_s: float) -> None:
        self.record_count += 1
        if self._decodes_anchor_ranges and range_m and first != second:
            self._messages.append(RangeMessage(first, (second,), {"range_m": [range_m]}, time_s))

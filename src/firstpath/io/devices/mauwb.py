"""Makerfabs' MaUWB DW3000 modules. The fields differ by firmware; ranges are in centimetres.

AT+RANGE=tid:0,mask:05,seq:17,range:(224,0,500,0,0,0,0,0),ancid:(0,-1,7,-1,-1,-1,-1,-1)
{"id":3,"range":[224,0,500,0,0,0,0,0]}
"""

import math
import re
from functools import lru_cache

from firstpath.io.devices.base import RangeMessage, make_slot_message
from firstpath.io.devices.lines import DecimalPatternDecoder

_OTHER_FIELDS = r"(?:(?!tid|mask|seq|range)[A-Za-z]++: ?\w{1,20}+, ?)*+"
_LIST = r"\(([-\d,.]{1,800}+)\)"  # `int` and `float` validate the items
MAX_RANGE_M = 1e5


@lru_cache(maxsize=1 << 14)
def _parse_header(
    tag: str, mask: str, id_list: str, slot_count: int
) -> tuple[str, list[int], tuple[str, ...]]:
    """Return the tag, the slots that `mask` selects, and the anchor in each, or none if one is repeated."""
    ids = [int(text) for text in id_list.split(",")] if id_list else range(slot_count)
    if len(ids) != slot_count:
        raise ValueError(f"ancid has {len(ids)} items, and range has {slot_count}")
    slots = [slot for slot in range(slot_count) if int(mask, 16) >> slot & 1]
    anchors = tuple(str(ids[slot]) for slot in slots)
    return str(int(tag)), slots, anchors if len(set(anchors)) == len(anchors) else ()


class MaUwbDecoder(DecimalPatternDecoder):
    SENDS_PARTIAL_ROUNDS = False
    START_COMMAND = b"AT+SETRPT=1\r\n"
    RECORD_PATTERN = re.compile(
        rf"AT\+RANGE=tid: ?(\d{{1,9}}), ?({_OTHER_FIELDS})mask: ?([0-9A-Fa-f]{{1,16}}), ?"
        rf"(?:seq: ?(\d{{1,10}}), ?)?{_OTHER_FIELDS}range: ?{_LIST}"
        rf"(?:, ?rssi: ?{_LIST})?(?:, ?ancid: ?{_LIST})?(?:, ?(?!rssi|ancid)[A-Za-z]+: ?[-\w(),.]+)?$"
        r'|\{"id": ?(\d{1,9}), ?"range": ?\[((?:\d{1,7}, ?){0,63}\d{1,7})\]\}$'
    )
    IGNORED_LINE_PATTERN = re.compile(r"OK$|AT\+(?!RANGE)[A-Z]{3}")

    def __init__(self, anchor_ranges: bool = False) -> None:
        super().__init__(anchor_ranges)
        self._had_anchor_ids = False  # in the previous record

    def _parse_record(self, fields: tuple[str, ...]) -> None:
        tag, timers, mask, sequence, range_list, power_list, id_list, json_tag, json_list = fields
        if json_tag:
            self._emit_message(make_slot_message(json_tag, [int(cm) / 100 for cm in json_list.split(",")]))
            return
        # A line truncated before `ancid` looks like the oldest firmware's, whose slots are its anchor ids.
        had_anchor_ids, self._had_anchor_ids = self._had_anchor_ids, id_list != "" and power_list != ""
        if not id_list and (not power_list or timers or had_anchor_ids):
            raise ValueError("the line ends before ancid")
        range_texts = range_list.split(",")
        tag, slots, anchors = _parse_header(tag, mask, id_list, len(range_texts))
        ranges_m = [m for slot in slots if 0.0 < (m := float(range_texts[slot]) / 100.0) < MAX_RANGE_M]
        if len(ranges_m) < len(slots):  # a mask bit may be set for an empty slot
            bits = sum(1 << slot for slot in slots if float(range_texts[slot]) / 100.0 in ranges_m)
            tag, slots, anchors = _parse_header(tag, f"{bits:x}", id_list, len(range_texts))
        if len(anchors) < len(slots):
            raise ValueError("an anchor is listed twice")
        message = RangeMessage(tag, anchors, {"range_m": ranges_m})
        if sequence:
            message.sequence_number = int(sequence)
        if power_list:
            message.numbers["rx_power_dbm"] = _parse_powers(power_list, slots, len(range_texts))
        self._emit_message(message)


def _parse_powers(power_list: str, slots: list[int], slot_count: int) -> list[float]:
    texts = power_list.split(",")
    if len(texts) != slot_count:
        raise ValueError(f"rssi has {len(texts)} items, and range has {slot_count}")
    return [float(texts[slot][:8]) or math.nan for slot in slots]

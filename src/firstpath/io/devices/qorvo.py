"""The command-line firmware of Qorvo's DWM3001CDK. The newer SDK prints a round over several lines:

    SESSION_INFO_NTF: {session_handle=1, sequence_number=7, block_index=7, n_measurements=2
     [mac_address=0x0001, status="SUCCESS", distance[cm]=224, RSSI[dBm]=-70.5];
     [mac_address=0x0002, status="RX_TIMEOUT"]}

and the older one as JSON, whose diagnostics belong to no single anchor and are ignored:

    {"Block":7, "results":[{"Addr":"0x0001","Status":"Ok","D_cm":224},{"Addr":"0x0002","Status":"Err"}]}

There is no start command: `INITF` replaces the session's parameters, the list of responders among them.
"""

import math
import re
from collections.abc import Sequence
from itertools import compress

from firstpath.io.devices.base import RangeMessage, require_distinct
from firstpath.io.devices.lines import DecimalPatternDecoder, Span, get_group_spans

MULTI_NODE_ADVICE = (
    "positioning needs the multi-node set-up: `INITF -MULTI -PADDR=[1,2,3,4]` on the tag, "
    "`RESPF -MULTI -ADDR=n -PADDR=0` on anchor n, then `SAVE` on each"
)
_RECORD_START = b"SESSION_INFO_NTF"
_MEASUREMENT_START, _RECORD_END = b"[}"
_ADDRESS = "0x[0-9a-fA-F]{4,16}"
# The groups of a measurement are its address, its range in cm, and its power.
_TEXT_MEASUREMENT_PATTERN = re.compile(
    rf'\[mac_address=({_ADDRESS}), status="(?:SUCCESS", distance\[cm\]=(-?\d{{1,7}})|(?!SUCCESS)\w+")'
    r"(?:, \w+=-?[\d.]+)*(?:, RSSI\[dBm\]=(-?\d{1,3}(?:\.\d+)?))?\]"
)
_JSON_MEASUREMENT_PATTERN = re.compile(
    rf'\{{"Addr": ?"({_ADDRESS})", ?"Status": ?"(?:Ok", ?"D_cm": ?(-?\d{{1,7}})|Err")()(?:,[^{{}}]*)?\}}'
)


class QorvoDecoder(DecimalPatternDecoder):
    SENDS_PARTIAL_ROUNDS = False
    DEFAULT_RATE_HZ = 5.0  # a ranging block lasts 200 ms by default
    MAX_RECORD_BYTES = 8192
    SEQUENCE_PERIOD = 2**32
    SILENCE_ADVICE = MULTI_NODE_ADVICE
    RECORD_PATTERN = re.compile(
        r"SESSION_INFO_NTF: \{(?:block_index=(?P<block>\d{1,10}), |\w++=\w++, )*?"
        r"n_measurements=(?P<count>\d\d?)(?P<text>[^{}]*+)\}$"
        r'|\{"Block": ?(?P<json_block>\d{1,10}), ?"results": ?\[(?P<json>[^\[\]]*)\][^\[\]]*\}$'
    )
    # Replies, other notifications, the reports of RANGE_DIAGNOSTICS_NTF, and the parameter dump.
    IGNORED_LINE_PATTERN = re.compile(
        r"(?:ok|STOP|SAVE)$|INITF|RESPF|JS[0-9A-F]{4}|\[msg_id="
        r"|(?!SESSION_INFO)[A-Z][\w ]*(?:\[\w+\])?: ?[^\[]"
    )

    def __init__(self, anchor_ranges: bool = False) -> None:
        super().__init__(anchor_ranges)
        self._partial_record = b""  # the lines so far of a multi-line record
        self._is_multi_node = False

    def discard_pending(self) -> None:
        self.pending += self._partial_record
        self._partial_record = b""
        super().discard_pending()

    def _parse_line(self, line: bytes) -> None:
        partial, self._partial_record = self._partial_record, b""
        if partial and line[0] == _MEASUREMENT_START and len(partial) + len(line) <= self.MAX_RECORD_BYTES:
            line = partial + line
        elif partial:
            self.error_count += 1
            partial = b""
        if line[-1] != _RECORD_END and (partial or _RECORD_START in line):
            self._partial_record = line
        else:
            super()._parse_line(line)

    def _find_spans(self, record: re.Match[str]) -> list[Span]:
        """The block, the text form's count, the JSON form's list, then each measurement's groups."""
        is_text = bool(record["count"])
        spans = [record.span("block" if is_text else "json_block"), record.span("count"), record.span("json")]
        pattern = _TEXT_MEASUREMENT_PATTERN if is_text else _JSON_MEASUREMENT_PATTERN
        for measurement in pattern.finditer(record.string, *record.span("text" if is_text else "json")):
            spans += get_group_spans(measurement)
        return spans

    def _parse_record(self, fields: tuple[str, ...]) -> None:
        block, count_text, json_text = fields[:3]
        addresses, ranges_cm, powers_dbm = fields[3::3], fields[4::3], fields[5::3]
        count = int(count_text) if count_text else json_text.count("{")
        intact_count = "".join(addresses).count("0x")  # in a shape, any digit passes for this 0
        if not len(addresses) == intact_count == count:
            raise ValueError(f"only {intact_count} of {count} measurements are intact")
        if not self._is_multi_node:
            self._is_multi_node = count > 1
            warning = f"the tag ranges to one responder only; {MULTI_NODE_ADVICE}"
            self.configuration_warning = warning if count == 1 else None
        if "" in ranges_cm:  # some measurements failed
            columns = addresses, powers_dbm, ranges_cm
            addresses, powers_dbm, ranges_cm = (tuple(compress(column, ranges_cm)) for column in columns)
        numbers: dict[str, Sequence[float]] = {"range_m": [float(cm) / 100.0 for cm in ranges_cm]}
        if any(powers_dbm):
            numbers["rx_power_dbm"] = [float(text) if text else math.nan for text in powers_dbm]
        message = RangeMessage(self.default_tag, require_distinct(addresses), numbers)
        if block:
            message.sequence_number = int(block)
        self._emit_message(message)

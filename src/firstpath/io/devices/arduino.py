"""Example sketches for DW1000 boards, which print one range a line.

    from: 1A2B<TAB> Range: 2.24 m<TAB> RX power: -71.30 dBm      arduino-dw1000 and Makerfabs
    81,2.24                                                      jremington's setup tag

The library rescales powers above -88 dBm, so they suit only a model fitted on the same kind of device.
"""

import re
from collections.abc import Sequence

from firstpath.io.devices.base import RangeMessage
from firstpath.io.devices.lines import DecimalPatternDecoder, Span, get_group_spans

DEFAULT_ANCHOR_ID = "peer"  # the two-node sketch prints no address
_NUMBER = r"-?\d{1,4}\.\d+"
_POWER_PATTERN = re.compile(rf"(RX|FP) power: ?({_NUMBER}) ?dBm", re.IGNORECASE)
_CORRECTED_RANGE_PATTERN = re.compile(rf"Corrected Range: ?({_NUMBER}) ?m\b", re.IGNORECASE)
_POWER_COLUMNS = {"RX": "rx_power_dbm", "FP": "fp_power_dbm"}


class ArduinoDecoder(DecimalPatternDecoder):
    # Users edit these print statements, so labels match in any case and further fields may follow.
    RECORD_PATTERN = re.compile(
        rf"(?:from: ?(?P<anchor>[0-9a-f]{{1,4}})[\s,]+|^(?=.*Sampling))(?:Corrected )?"
        rf"Range: ?(?P<range>{_NUMBER}) ?m\b(?P<rest>(?:(?!from:).)*)$"
        r"|^(?P<csv_anchor>[0-9a-f]{1,4}), ?(?P<csv_range>-?\d{1,4}\.\d\d)$",
        re.IGNORECASE,
    )
    IGNORED_LINE_PATTERN = re.compile(
        r'blink;|ranging init;|delete inactive device:|\{"links"|###|device address:|Device added:'
    )

    def _find_spans(self, record: re.Match[str]) -> list[Span]:
        """The anchor, the range, then each power's label and value."""
        if record["csv_anchor"]:
            return [record.span("csv_anchor"), record.span("csv_range")]
        corrected = _CORRECTED_RANGE_PATTERN.search(record.string, *record.span("rest"))
        spans = [record.span("anchor"), corrected.span(1) if corrected else record.span("range")]
        for power in _POWER_PATTERN.finditer(record.string, *record.span("rest")):
            spans += get_group_spans(power)
        return spans

    def _parse_record(self, fields: tuple[str, ...]) -> None:
        numbers: dict[str, Sequence[float]] = {"range_m": [float(fields[1])]}
        for index in range(2, len(fields), 2):
            numbers[_POWER_COLUMNS[fields[index].upper()]] = [float(fields[index + 1])]
        anchors = (fields[0] or DEFAULT_ANCHOR_ID,)
        self._emit_message(RangeMessage(self.default_tag, anchors, numbers, whole=False))

"""DWM1001 and MDEK1001 tags with the PANS firmware: the shell's `les` and `lec` streams.

    0A01[0.00,0.00,2.50]=2.69 0A02[6.00,0.00,2.50]=4.39 le_us=3387 est[2.00,1.00,1.00,80]
    DIST,2,AN0,0A01,0.00,0.00,2.50,2.69,AN1,0A02,6.00,0.00,2.50,4.39,POS,2.00,1.00,1.00,80

There is no checksum, and lines get spliced at high rates, so the patterns are as strict as the format.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from firstpath.io.devices.base import Handshake, RangeMessage, require_distinct
from firstpath.io.devices.lines import DecimalPatternDecoder, Span, get_group_spans

PROMPT = b"dwm> "
SHELL_ENTRY_SEQUENCE = (b"\r", b"\r", b"\r", b"\r\r")
REPLY_TIMEOUT_S = 0.3  # two CRs must arrive within one second to open the shell
STATIONARY_TIMEOUT_S = 12.0  # a stationary tag may report only every 10 s
BANNER_TIMEOUT_S = 1.0
LISTENER_REASON = (
    "this DWM1001 is a listener, which sends positions but no ranges: "
    "connect the tag itself, or use a device that reports the ranges of many tags"
)

_ID = "[0-9A-Fa-f]{4}"
_METRES = r"-?\d{1,7}\.\d\d"
_POSITION = rf"{_METRES},{_METRES},{_METRES}"
_ESTIMATE = rf"(?:(?:{_METRES}|-?nan),){{3}}\d+"
_ROW_PATTERN = re.compile(rf"({_ID}[,\[]{_POSITION})(?:,|\]=)({_METRES})")  # an anchor, and its range


@lru_cache(maxsize=4096)
def _parse_anchors(texts: tuple[str, ...]) -> tuple[tuple[str, ...], dict[str, Sequence[float]]]:
    """Return the ids, and the coordinates by column, from each anchor's `id,x,y,z` or `id[x,y,z`."""
    rows = [[float(value) for value in text[5:].split(",")] for text in texts]
    columns = {f"anchor_{axis}": tuple(row[index] for row in rows) for index, axis in enumerate("xyz")}
    return require_distinct(text[:4] for text in texts), {**columns}


class Dwm1001Decoder(DecimalPatternDecoder):
    SENDS_PARTIAL_ROUNDS = False
    RECORD_PATTERN = re.compile(
        rf"DIST,(?P<count>\d\d?)(?P<lec>(?:,AN\d\d?,{_ID},{_POSITION},{_METRES})*+)(?:,POS,{_ESTIMATE})?$"
        rf"|(?P<les>(?:{_ID}\[{_POSITION}\]={_METRES} *){{1,16}})(?:le_us=\d+ *)?(?:est\[{_ESTIMATE}\])?$"
        rf"|(?:POS,\d+,{_ID},{_ESTIMATE},x\w\w|\d+\) {_ID}\[{_ESTIMATE},x\w\w\])$"
    )
    IGNORED_LINE_PATTERN = re.compile(
        rf"(?:@\x01\x01)*(?:dwm> ?)*(?:$|le[csp]$|POS,{_ESTIMATE}$|\[\d+\.\d+ \w+\]"
        r"|DWM1001|Copyright|License|Compiled|Help)"
        rf"|dwm> (?:DIST|POS|{_ID}\[)"
    )

    def run_handshake(self) -> Handshake:
        """`lec` toggles the stream and a bare CR repeats the last command, so both depend on the reply.

        `lec` is sent first: a shell executes it, and binary mode rejects it. Only then are CRs safe.
        """
        while True:
            reply = yield b"lec\r", 2 * REPLY_TIMEOUT_S
            if b"lec" in reply or PROMPT in reply:
                yield b"", STATIONARY_TIMEOUT_S
                continue
            for command in SHELL_ENTRY_SEQUENCE:
                if PROMPT in (yield command, REPLY_TIMEOUT_S):
                    break
            else:
                yield b"", BANNER_TIMEOUT_S

    def _find_spans(self, record: re.Match[str]) -> list[Span]:
        """The count of a `lec` line, the rows of a `les` line, then each row's anchor and range."""
        spans = [record.span("count"), record.span("les")]
        if record["count"] or record["les"]:
            for row in _ROW_PATTERN.finditer(record.string, *record.span("les" if record["les"] else "lec")):
                spans += get_group_spans(row)
        return spans

    def _parse_record(self, fields: tuple[str, ...]) -> None:
        count, les = fields[0], fields[1]
        if not (count or les):
            self.unsupported_reason = LISTENER_REASON
            return
        anchors, coordinates = _parse_anchors(fields[2::2])
        if count and len(anchors) != int(count):
            raise ValueError(f"the count is {count}, but {len(anchors)} anchors follow")
        ranges_m = [float(text) for text in fields[3::2]]
        self._emit_message(RangeMessage(self.default_tag, anchors, {**coordinates, "range_m": ranges_m}))

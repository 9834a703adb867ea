"""Base classes for devices that print text, optionally with a terminal's timestamp before each line."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable
from datetime import date
from operator import itemgetter
from typing import ClassVar

from firstpath.io.devices.base import DAY_S, ClockUnwrapper, Decoder, RangeMessage

# "10:00:00.020 -> " from the Arduino IDE; "[10:00:00.020]" or "[2025-05-06 10:00:00.020]" from terminals.
TIMESTAMP_PATTERN = re.compile(
    rb"(\[(?:(?P<date>\d{4}-\d\d-\d\d)[ T])?)?"
    rb"(?P<hours>[012]\d):(?P<minutes>[0-5]\d):(?P<seconds>[0-6]\d(?:\.\d{1,9})?)(?(1)\]| ->)\s*"
)
TIMESTAMP_FIRST_BYTES = frozenset(b"[012")
UNIX_EPOCH = date(1970, 1, 1)
LINE_FEED = ord("\n")
MAX_CACHED_SHAPES = 2048
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)

type Span = tuple[int, int]
type FieldGetter = Callable[[str], tuple[str, ...]]


class LineDecoder(Decoder):
    """Splits the stream at CR and LF. A line's timestamp is the time of a message that has no other."""

    def __init__(self, anchor_ranges: bool = False) -> None:
        super().__init__(anchor_ranges)
        self._terminal_clock = ClockUnwrapper(DAY_S)

    def feed(self, data: bytes) -> list[RangeMessage]:
        self._messages = []
        lines = data.splitlines()
        if self.pending or (data and data[-1] != LINE_FEED):
            self._join_fragments(lines, data)
        for line in lines:
            if len(line) > self.MAX_RECORD_BYTES:
                line = line[-self.MAX_RECORD_BYTES :]
            if not (line := line.strip()):
                continue
            if line[0] in TIMESTAMP_FIRST_BYTES and (timestamp := TIMESTAMP_PATTERN.match(line)):
                self._parse_timestamped_line(timestamp, line[timestamp.end() :])
            else:
                self._parse_line(line)
        return self._messages

    def flush(self) -> list[RangeMessage]:
        return self.feed(b"\n")

    @abstractmethod
    def _parse_line(self, line: bytes) -> None: ...

    def _join_fragments(self, lines: list[bytes], data: bytes) -> None:
        """Prepend `pending` to the first of `lines`, and move an unterminated last line to `pending`."""
        fragment = b"" if data[-1:] in b"\r\n" else lines.pop()
        if lines:
            lines[0] = bytes(self.pending) + lines[0]
            self.pending.clear()
        self.pending += fragment
        del self.pending[: -self.MAX_RECORD_BYTES]  # the end of an overlong line may be a valid record

    def _parse_timestamped_line(self, timestamp: re.Match[bytes], line: bytes) -> None:
        time_s = 3600 * int(timestamp["hours"]) + 60 * int(timestamp["minutes"]) + float(timestamp["seconds"])
        if timestamp["date"] is None:
            time_s = self._terminal_clock.unwrap_time(time_s)
        else:
            try:
                time_s += DAY_S * (date.fromisoformat(timestamp["date"].decode()) - UNIX_EPOCH).days
            except ValueError:
                self.error_count += 1
                return
        start = len(self._messages)
        if line:
            self._parse_line(line)
        for message in self._messages[start:]:
            if math.isnan(message.time_s):
                message.time_s = time_s


class PatternDecoder(LineDecoder):
    """A decoder whose records a regular expression describes."""

    RECORD_PATTERN: ClassVar[re.Pattern[str]]  # matches to the end of the line; corrupt bytes may precede it
    IGNORED_LINE_PATTERN: ClassVar[re.Pattern[str]]  # the start of a line that is neither record nor corrupt

    def _parse_line(self, line: bytes) -> None:
        try:
            if fields := self._split_fields(line):
                self._parse_record(fields)
        except ValueError as error:
            self.error_count += 1
            self.last_error = str(error)

    def _split_fields(self, line: bytes) -> tuple[str, ...] | None:
        """Return the groups of the line's record, if it has one. A group that took no part is empty."""
        text = line.decode("latin-1")
        record = self.RECORD_PATTERN.match(text) or self._search_record(text, text)
        return record.groups("") if record else None

    def _search_record(self, text: str, subject: str) -> re.Match[str] | None:
        """Count the line `text`, which does not start with a record, and look for one in `subject`."""
        self.error_count += not self.IGNORED_LINE_PATTERN.match(text)
        return self.RECORD_PATTERN.search(subject)

    @abstractmethod
    def _parse_record(self, fields: tuple[str, ...]) -> None:
        """Emit the messages in a record, or raise `ValueError`."""


class DecimalPatternDecoder(PatternDecoder):
    """For records of decimal numbers, whose patterns must not tell one digit from another.

    A line's *shape* has 0 for every digit. A device prints few shapes, so the patterns run once on each,
    and later lines are only sliced, which takes a third of the time with cold caches.
    """

    _getters_by_shape: ClassVar[dict[bytes, FieldGetter]]

    def __init_subclass__(cls) -> None:
        cls._getters_by_shape = {}

    def _split_fields(self, line: bytes) -> tuple[str, ...] | None:
        text, shape = line.decode("latin-1"), line.translate(_DIGITS_TO_ZERO)
        get_fields = self._getters_by_shape.get(shape) or self._make_field_getter(text, shape)
        return get_fields(text) if get_fields else None

    def _find_spans(self, record: re.Match[str]) -> list[Span]:
        """Return the span of each of two or more fields, given the match in a shape."""
        return get_group_spans(record)

    def _make_field_getter(self, text: str, shape: bytes) -> FieldGetter | None:
        subject = shape.decode("latin-1")
        record = self.RECORD_PATTERN.match(subject) or self._search_record(text, subject)
        if record is None:
            return None
        get_fields: FieldGetter = itemgetter(*(slice(*span) for span in self._find_spans(record)))
        if not record.start():  # corrupt bytes before a record are counted each time
            if len(self._getters_by_shape) >= MAX_CACHED_SHAPES:
                self._getters_by_shape.clear()
            self._getters_by_shape[shape] = get_fields
        return get_fields


def get_group_spans(match: re.Match[str]) -> list[Span]:
    """Return the span of each group. That of a group that took no part selects nothing."""
    return [match.span(group) for group in range(1, match.re.groups + 1)]

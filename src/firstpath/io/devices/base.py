"""The message that decoders produce, and their base class."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import ClassVar

from firstpath.core.arrays import Array

DEFAULT_TAG_ID = "tag"  # for devices that do not send the id of the attached tag
TAG_ID_PREFIX = "tag "  # distinguishes tag 0 from anchor 0 when anchor-to-anchor ranges are decoded
MILLISECOND_CLOCK_PERIOD_S = 2**32 / 1000
DAY_S = 86_400.0
ID_BY_NUMBER = tuple(map(str, range(256)))

type Handshake = Generator[tuple[bytes, float], bytes]
"""Starts a silent device. It yields a command and a timeout in seconds, and is sent the reply."""


@dataclass(slots=True)
class RangeMessage:
    """The measurements of one tag in one record: a few rows of the measurement table.

    Attributes
    ----------
    tag : str
    anchors : tuple of str
        The anchor of each row.
    numbers : dict of list of float
        Columns by name, each as long as `anchors`; at least one of `range_m`, `tdoa_m` and `toa_m`.
    time_s : float
        The device's clock or a terminal's timestamp, in seconds; NaN if there is neither.
    whole : bool
        Whether these are all the measurements of a round.
    counter : str, optional
        The id of the round, which other messages of the tag may share.
    cir : ndarray, shape (rows, taps), optional
        Magnitudes of the channel impulse responses.
    reference_anchors : tuple of str, optional
        The reference anchor of each `tdoa_m` row, and "" on other rows.
    sequence_number : int, optional
        Counts the tag's rounds modulo `Decoder.SEQUENCE_PERIOD`, lost rounds included.
    """

    tag: str
    anchors: tuple[str, ...]
    numbers: dict[str, Sequence[float]]
    time_s: float = math.nan
    whole: bool = True
    counter: str | None = None
    cir: Array | None = None
    reference_anchors: tuple[str, ...] | None = None
    sequence_number: int | None = None


class ClockUnwrapper:
    """Extends a clock that wraps at `period_s`, assuming steps of less than half a period."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self.last_time_s: float | None = None

    def unwrap_time(self, time_s: float) -> float:
        if self.last_time_s is not None and not 0.0 <= time_s - self.last_time_s < 0.5 * self._period_s:
            time_s += self._period_s * round((self.last_time_s - time_s) / self._period_s)
        self.last_time_s = time_s
        return time_s


class Decoder(ABC):
    """Decodes one device's byte stream, however it is split into reads.

    Parameters
    ----------
    anchor_ranges : bool
        Whether to decode anchor-to-anchor ranges, as messages whose `tag` is an anchor's id. The ids of
        real tags then get the prefix `TAG_ID_PREFIX`, unless the user chose them.

    Attributes
    ----------
    default_tag : str
        The tag of records that name none.
    record_count : int
        Valid records, with or without measurements.
    error_count : int
        Lines or runs of bytes that were skipped as corrupt.
    last_error : str
        Why the last well-formed record was rejected; empty if none was.
    unsupported_reason : str or None
        Set when the device has shown that it sends no measurements.
    configuration_warning : str or None
        Set while the records show that the device is not configured for positioning.
    """

    DEFAULT_BAUD: ClassVar[int] = 115_200
    DEFAULT_RATE_HZ: ClassVar[float] = 10.0  # the factory setting of most devices
    MAX_RECORD_BYTES: ClassVar[int] = 2048  # also the limit of `pending`
    SEQUENCE_PERIOD: ClassVar[int] = 256
    START_COMMAND: ClassVar[bytes] = b""  # makes a silent device report
    SILENCE_ADVICE: ClassVar[str] = "check the device and the connection"
    MEASURES_TDOA: ClassVar[bool] = False  # this and the next select the kernels to load before reading
    SENDS_PARTIAL_ROUNDS: ClassVar[bool] = True
    IS_USER_DEFINED: ClassVar[bool] = False  # the user chose the times and ids, which are never changed

    def __init__(self, anchor_ranges: bool = False) -> None:
        self.pending = bytearray()
        self.default_tag = DEFAULT_TAG_ID
        self.record_count = self.error_count = 0
        self.last_error = ""
        self.unsupported_reason: str | None = None
        self.configuration_warning: str | None = None
        self._decodes_anchor_ranges = anchor_ranges
        self._prefixes_tags = anchor_ranges and not self.IS_USER_DEFINED
        self._messages: list[RangeMessage] = []

    @abstractmethod
    def feed(self, data: bytes) -> list[RangeMessage]:
        """Return the messages that `data` completes."""

    @abstractmethod
    def flush(self) -> list[RangeMessage]:
        """Return the messages left in `pending` at the end of a capture or a datagram."""

    def discard_pending(self) -> None:
        """Drop an incomplete record after a disconnection, so that it is not joined to later data."""
        self.error_count += bool(self.pending)
        self.pending.clear()

    def run_handshake(self) -> Handshake:
        while True:
            yield self.START_COMMAND, 10.0

    def _emit_message(self, message: RangeMessage) -> None:
        """Count a valid record. The message must hold each link at most once."""
        self.record_count += 1
        if message.anchors:
            if self._prefixes_tags:
                message.tag = TAG_ID_PREFIX + message.tag
            self._messages.append(message)


def require_distinct(anchors: Iterable[str]) -> tuple[str, ...]:
    """Return `anchors` as a tuple; raise `ValueError` if an id is repeated."""
    anchors = tuple(anchors)
    if len(set(anchors)) < len(anchors):
        raise ValueError("an anchor is listed twice")
    return anchors


def make_slot_message(tag: str, ranges_m: list[float], time_s: float = math.nan) -> RangeMessage:
    """Build the message of a record whose slot k holds the range to anchor k, or 0 for none."""
    anchors = tuple(compress(ID_BY_NUMBER, ranges_m))
    return RangeMessage(tag, anchors, {"range_m": [range_m for range_m in ranges_m if range_m]}, time_s)

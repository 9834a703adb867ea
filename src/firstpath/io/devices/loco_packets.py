"""The TDoA2 and TDoA3 packets of Bitcraze's Loco Positioning anchors. Integers are little-endian."""

import math
import struct
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched

from firstpath.core.units import SPEED_OF_LIGHT_M_S

TICKS_PER_S = 499.2e6 * 128
METRES_PER_TICK = SPEED_OF_LIGHT_M_S / TICKS_PER_S
ANTENNA_DELAY_M = 154.6  # included in every flight time

TDOA2_TYPE, TDOA3_TYPE = 0x22, 0x30
TDOA2_SLOTS = 8
TDOA2 = struct.Struct("<B8B8I8H")  # type, sequence numbers, timestamps, flight times
TDOA3_HEADER = struct.Struct("<BBIB")  # type, sequence number, transmit time, entry count
TDOA3_ENTRY = struct.Struct("<BBI")  # anchor, flag and sequence number, receive time
TDOA3_LONG_ENTRY = struct.Struct("<BBIH")  # then a flight time
HAS_FLIGHT_TIME, SEQUENCE_MASK = 0x80, 0x7F
POSITION_PREFIX = b"\xf0\x01"
POSITION = struct.Struct("<3f")


type Reception = tuple[int, int, int]
"""The sender's latest reception of an anchor: sequence number, receive ticks, flight ticks or 0."""


@dataclass(slots=True)
class Packet:
    """transmit_ticks: the sender's clock, modulo 2^32. position: the sender's own, if it was included."""

    sequence_number: int
    transmit_ticks: int
    receptions: dict[int, Reception]
    position: tuple[float, ...] | None


def parse_packet(sender: int, payload: bytes) -> Packet | None:
    """Return None for a packet of another protocol. Raise ValueError if it is truncated."""
    try:
        if payload[0] == TDOA2_TYPE:
            return _parse_tdoa2(sender, payload)
        return _parse_tdoa3(payload) if payload[0] == TDOA3_TYPE else None
    except (struct.error, LookupError) as error:
        raise ValueError(f"the packet of anchor {sender} is malformed") from error


def _parse_tdoa2(sender: int, payload: bytes) -> Packet:
    """The sender's own slot holds its transmit time. A receive time of 0 means no reception."""
    _, *fields = TDOA2.unpack_from(payload)
    slots = dict(enumerate(zip(*batched(fields, TDOA2_SLOTS, strict=True), strict=True)))
    sequence_number, transmit_ticks, _ = slots.pop(sender)
    receptions = {anchor: reception for anchor, reception in slots.items() if reception[1]}
    return Packet(sequence_number, transmit_ticks, receptions, _parse_position(payload[TDOA2.size :]))


def _parse_tdoa3(payload: bytes) -> Packet:
    _, sequence_number, transmit_ticks, entry_count = TDOA3_HEADER.unpack_from(payload)
    offset, receptions = TDOA3_HEADER.size, {}
    for _ in range(entry_count):
        if payload[offset + 1] & HAS_FLIGHT_TIME:
            anchor, flags, receive_ticks, flight_ticks = TDOA3_LONG_ENTRY.unpack_from(payload, offset)
            offset += TDOA3_LONG_ENTRY.size
        else:
            anchor, flags, receive_ticks = TDOA3_ENTRY.unpack_from(payload, offset)
            offset, flight_ticks = offset + TDOA3_ENTRY.size, 0
        receptions[anchor] = flags & SEQUENCE_MASK, receive_ticks, flight_ticks
    position = _parse_position(payload[offset:])
    return Packet(sequence_number & SEQUENCE_MASK, transmit_ticks, receptions, position)


@lru_cache(maxsize=1024)
def _parse_position(trailer: bytes) -> tuple[float, ...] | None:
    if not trailer.startswith(POSITION_PREFIX):
        return None
    position = POSITION.unpack_from(trailer, len(POSITION_PREFIX))
    return tuple(round(value, 4) for value in position) if all(map(math.isfinite, position)) else None

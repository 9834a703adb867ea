"""What a Loco Positioning sniffer prints for one cycle of anchors, each with a drifting clock of its own."""

import math
from collections.abc import Sequence

from firstpath.io.devices import loco_packets as wire
from firstpath.io.devices.loco import ANCHOR_PERIOD_TICKS, ARRIVAL_PERIOD_TICKS

SLOT_S = 0.0006  # between transmissions; eight fit in the mock's shortest cycle
DRIFT_STEP = 2e-6  # between the crystals of successive anchors
OFFSET_STEP_TICKS = 987_654_321


def encode_sniffer_cycle(
    cycle_index: int,
    time_s: float,
    positions: Sequence[Sequence[float]],
    ranges_m: Sequence[float],
    protocol: int = wire.TDOA3_TYPE,
) -> bytes:
    """One line per anchor. Anchor k is at `positions[k]`, and its path to the sniffer is `ranges_m[k]`."""
    sequence_number, lines = cycle_index % wire.HAS_FLIGHT_TIME, []
    start_ticks = [(time_s + slot * SLOT_S) * wire.TICKS_PER_S for slot in range(len(positions))]
    for sender, (position, range_m) in enumerate(zip(positions, ranges_m, strict=True)):
        receptions = {}
        for other in range(sender):
            flight_ticks = _to_ticks(math.dist(position, positions[other]))
            receive_ticks = _read_clock(sender, start_ticks[other] + flight_ticks)
            receptions[other] = sequence_number, receive_ticks, round(flight_ticks)
        packet = wire.Packet(sequence_number, _read_clock(sender, start_ticks[sender]), receptions, None)
        payload = _pack_tdoa2(sender, packet) if protocol == wire.TDOA2_TYPE else _pack_tdoa3(packet)
        payload += wire.POSITION_PREFIX + wire.POSITION.pack(*position)
        arrival_ticks = round(start_ticks[sender] + _to_ticks(range_m)) % ARRIVAL_PERIOD_TICKS
        lines.append(f"From {sender:02x} to ff @{arrival_ticks:010x}: {payload.hex()}\r\n")
    return "".join(lines).encode()


def _to_ticks(distance_m: float) -> float:
    return (distance_m + wire.ANTENNA_DELAY_M) / wire.METRES_PER_TICK


def _read_clock(anchor: int, sniffer_ticks: float) -> int:
    return (
        round(sniffer_ticks * (1 + (anchor - 3) * DRIFT_STEP) + anchor * OFFSET_STEP_TICKS)
        % ANCHOR_PERIOD_TICKS
    )


def _pack_tdoa2(sender: int, packet: wire.Packet) -> bytes:
    entries = packet.receptions | {sender: (packet.sequence_number, packet.transmit_ticks, 0)}
    slots = [entries.get(slot, (0, 0, 0)) for slot in range(wire.TDOA2_SLOTS)]
    return wire.TDOA2.pack(wire.TDOA2_TYPE, *(value for field in zip(*slots, strict=True) for value in field))


def _pack_tdoa3(packet: wire.Packet) -> bytes:
    header = wire.TDOA3_TYPE, packet.sequence_number, packet.transmit_ticks, len(packet.receptions)
    return wire.TDOA3_HEADER.pack(*header) + b"".join(
        wire.TDOA3_LONG_ENTRY.pack(anchor, number | wire.HAS_FLIGHT_TIME, receive_ticks, flight_ticks)
        for anchor, (number, receive_ticks, flight_ticks) in packet.receptions.items()
    )

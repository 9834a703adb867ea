"""A Bitcraze Loco Positioning node in sniffer mode, which acts as the tag of TDoA2 or TDoA3 anchors.

    From 02 to ff @01a2b3c4d5: 30...     sender, destination, 40-bit arrival time, payload

For a packet from anchor B and an earlier one from A, with k the sniffer's ticks per tick of B:

    d(B) - d(A) = c [(arrival_B - arrival_A) - k (flight_AB + transmit_B - B's receive time of A)]
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from firstpath.io.devices.base import ID_BY_NUMBER, ClockUnwrapper, RangeMessage
from firstpath.io.devices.lines import PatternDecoder
from firstpath.io.devices.loco_packets import (
    ANTENNA_DELAY_M,
    METRES_PER_TICK,
    TICKS_PER_S,
    Packet,
    parse_packet,
)

ARRIVAL_PERIOD_TICKS = 1 << 40
ANCHOR_PERIOD_TICKS = 1 << 32  # 67 ms
MAX_PAIR_TICKS = 0.05 * TICKS_PER_S  # between the two packets of a difference
MAX_RATIO_TICKS = 0.5 * TICKS_PER_S  # between the two packets of a clock ratio; 40 ppm is then under a wrap
MAX_CLOCK_DEVIATION = 40e-6  # two crystals of 20 ppm
MAX_ARRIVAL_ERROR_TICKS = 10.0 / METRES_PER_TICK  # a larger one is a clock reset or a corrupt timestamp
RATIO_GAIN = 0.1  # of the low-pass filter that averages timestamp noise out of the clock ratio


@dataclass(slots=True)
class _AnchorState:
    """An anchor's latest packet. clock_ratio: k, NaN while unknown. flight_ticks: by the other anchor."""

    sequence_number: int = -1
    arrival_ticks: int = 0
    transmit_ticks: int = 0
    clock_ratio: float = math.nan
    position: tuple[float, ...] | None = None
    flight_ticks: dict[int, int] = field(default_factory=dict)

    def update_clock(self, packet: Packet, arrival_ticks: int) -> None:
        interval = (arrival_ticks - self.arrival_ticks) % ARRIVAL_PERIOD_TICKS
        # The two clocks agree to within a fraction of a wrap, so the sniffer's gives the count of wraps.
        anchor_interval = packet.transmit_ticks - self.transmit_ticks
        anchor_interval += ANCHOR_PERIOD_TICKS * round((interval - anchor_interval) / ANCHOR_PERIOD_TICKS)
        is_usable = self.sequence_number >= 0 and interval < MAX_RATIO_TICKS and anchor_interval > 0
        ratio = interval / anchor_interval if is_usable else math.nan
        if math.isnan(self.clock_ratio):
            self.clock_ratio = ratio if abs(ratio - 1) < MAX_CLOCK_DEVIATION else math.nan
        elif abs(ratio - self.clock_ratio) * anchor_interval < MAX_ARRIVAL_ERROR_TICKS:
            self.clock_ratio += RATIO_GAIN * (ratio - self.clock_ratio)
        else:
            self.clock_ratio = math.nan
        self.sequence_number, self.transmit_ticks = packet.sequence_number, packet.transmit_ticks
        self.arrival_ticks = arrival_ticks


class LocoDecoder(PatternDecoder):
    MEASURES_TDOA = True
    RECORD_PATTERN = re.compile(
        r"From (?P<sender>[0-9a-f]{2}) to [0-9a-f]{2} @(?P<arrival>[0-9a-f]{10}): (?P<payload>[0-9a-f]+)$"
    )
    IGNORED_LINE_PATTERN = re.compile(r"(?:SYSTEM|CONFIG|TEST)\b|=+$")  # the start-up banner
    SILENCE_ADVICE = "check that the node is in sniffer mode with text output, and the anchors in a TDoA mode"

    def __init__(self, anchor_ranges: bool = False) -> None:
        super().__init__(anchor_ranges)
        self._clock = ClockUnwrapper(ARRIVAL_PERIOD_TICKS / TICKS_PER_S)
        self._anchors: dict[int, _AnchorState] = {}

    def _parse_record(self, fields: tuple[str, ...]) -> None:
        sender, arrival_ticks = int(fields[0], 16), int(fields[1], 16)
        packet = parse_packet(sender, bytes.fromhex(fields[2]))
        self.record_count += 1
        if packet is None:
            return
        time_s = self._clock.unwrap_time(arrival_ticks / TICKS_PER_S)
        state = self._anchors.get(sender) or self._anchors.setdefault(sender, _AnchorState())
        state.update_clock(packet, arrival_ticks)
        if self._decodes_anchor_ranges:
            self._emit_anchor_ranges(sender, packet, time_s)
            return
        reference, tdoa_m = self._compute_difference(sender, state, packet)
        # An anchor that is only ever a reference still has to report its position, in a row with no value.
        if reference or packet.position not in (None, state.position):
            numbers: dict[str, Sequence[float]] = {"tdoa_m": [tdoa_m]}
            if packet.position:
                state.position = x, y, z = packet.position
                numbers["anchor_x"], numbers["anchor_y"], numbers["anchor_z"] = [x], [y], [z]
            message = RangeMessage(self.default_tag, (ID_BY_NUMBER[sender],), numbers, time_s, False)
            message.reference_anchors = (reference,)
            self._messages.append(message)

    def _compute_difference(self, sender: int, state: _AnchorState, packet: Packet) -> tuple[str, float]:
        """Store the packet's flight times, and return the reference and `tdoa_m`.

        The reference sent the latest packet that both the sender and the sniffer received.
        """
        interval, reference, reference_ticks = ARRIVAL_PERIOD_TICKS, sender, 0
        for anchor, (sequence_number, receive_ticks, flight_ticks) in packet.receptions.items():
            if flight_ticks:
                state.flight_ticks[anchor] = flight_ticks
            other = self._anchors.get(anchor)
            if other and other.sequence_number == sequence_number and anchor in state.flight_ticks:
                age = (state.arrival_ticks - other.arrival_ticks) % ARRIVAL_PERIOD_TICKS
                if age < interval and anchor != sender:
                    interval, reference, reference_ticks = age, anchor, receive_ticks
        if interval > MAX_PAIR_TICKS or math.isnan(state.clock_ratio):
            return "", math.nan
        delay = (packet.transmit_ticks - reference_ticks) % ANCHOR_PERIOD_TICKS
        transmit_interval = state.clock_ratio * (state.flight_ticks[reference] + delay)
        return ID_BY_NUMBER[reference], round(1e4 * METRES_PER_TICK * (interval - transmit_interval)) / 1e4

    def _emit_anchor_ranges(self, sender: int, packet: Packet, time_s: float) -> None:
        for anchor, (_, _, flight_ticks) in packet.receptions.items():
            if flight_ticks and anchor != sender:
                range_m = round(METRES_PER_TICK * flight_ticks - ANTENNA_DELAY_M, 4)
                self._messages.append(
                    RangeMessage(str(sender), (str(anchor),), {"range_m": [range_m]}, time_s)
                )

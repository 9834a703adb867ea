"""Encodes a round in each device's wire format: the inverse of the decoders."""

import json
import struct
from collections.abc import Callable
from typing import NamedTuple

from firstpath.io.devices.linktrack import ANCHOR, NODE_FRAME_LAYOUTS, TAG
from firstpath.simulation.loco_encoder import encode_sniffer_cycle


class SimulatedRange(NamedTuple):
    anchor_index: int
    anchor_position: tuple[float, float, float]
    range_m: float
    rx_power_dbm: float
    fp_power_dbm: float


class WireFormat(NamedTuple):
    """How a device writes a round.

    Attributes
    ----------
    encode_round : callable
        Takes the tag's index, the round's index, its time in ms, and its ranges.
    format_anchor_id : callable
        The id that the decoder reports for an anchor's index.
    supports_many_tags : bool
    """

    encode_round: Callable[[int, int, int, list[SimulatedRange]], bytes]
    format_anchor_id: Callable[[int], str]
    supports_many_tags: bool


def _format_hex_id(index: int) -> str:
    return f"{0x1A01 + index:04X}"


def _format_qorvo_id(index: int) -> str:
    return f"0x{index + 1:04x}"


def _encode_dwm1001(tag: int, round_index: int, time_ms: int, rows: list[SimulatedRange]) -> bytes:
    nearest = sorted(rows, key=lambda row: row.range_m)[:4]
    groups = "".join(
        f",AN{slot},{_format_hex_id(row.anchor_index)},"
        + ",".join(f"{value:.2f}" for value in (*row.anchor_position, row.range_m))
        for slot, row in enumerate(nearest)
    )
    return f"DIST,{len(nearest)}{groups}\r\n".encode()


def _encode_trek(tag: int, round_index: int, time_ms: int, rows: list[SimulatedRange]) -> bytes:
    """The TREK1000 line for up to four anchors; beyond that, the eight-range line of compatible devices."""
    ranges_mm = {row.anchor_index: round(row.range_m * 1000) % 2**32 for row in rows}
    slot_count, missing, trailer = (4, 0, "") if max(ranges_mm) < 4 else (8, 0xFFFFFFFF, " 0000")
    ranges = " ".join(f"{ranges_mm.get(slot, missing):08x}" for slot in range(slot_count))
    counters = f"{round_index % 2**16:04x} {round_index % 256:02x} {time_ms % 2**32:08x}"
    mask = sum(1 << slot for slot in ranges_mm)
    return f"mc {mask:02x} {ranges} {counters} a{tag}:0{trailer}\r\n".encode()


def _encode_arduino(tag: int, round_index: int, time_ms: int, rows: list[SimulatedRange]) -> bytes:
    return "".join(
        f"from: {_format_hex_id(row.anchor_index)}\t Range: {row.range_m:.2f} m"
        f"\t RX power: {row.rx_power_dbm:.2f} dBm\r\n"
        for row in rows
    ).encode()


def _encode_mauwb(tag: int, round_index: int, time_ms: int, rows: list[SimulatedRange]) -> bytes:
    empty_count = 8 - len(rows)
    ranges = ",".join([f"{row.range_m * 100:.0f}" for row in rows] + ["0"] * empty_count)
    powers = ",".join([f"{row.rx_power_dbm:.2f}" for row in rows] + ["0.00"] * empty_count)
    ids = ",".join([str(row.anchor_index) for row in rows] + ["-1"] * empty_count)
    header = f"tid:{tag},mask:{2 ** len(rows) - 1:02X},seq:{round_index % 256}"
    return f"AT+RANGE={header},range:({ranges}),rssi:({powers}),ancid:({ids})\r\n".encode()


def _encode_linktrack(tag: int, round_index: int, time_ms: int, rows: list[SimulatedRange]) -> bytes:
    """Node frame 3, the shortest one with powers."""
    header, node = NODE_FRAME_LAYOUTS[0x05]
    frame = bytearray(header.pack(TAG, tag, time_ms % 2**32))
    struct.pack_into("<BBH", frame, 0, 0x55, 0x05, header.size + len(rows) * node.size + 1)
    frame[-1] = len(rows)
    for row in rows:
        high, low = divmod(round(row.range_m * 1000), 2**16)
        power_codes = (min(255, round(-2 * dbm)) for dbm in (row.fp_power_dbm, row.rx_power_dbm))
        frame += node.pack(ANCHOR, row.anchor_index, low, high, *power_codes)
    return bytes([*frame, sum(frame) % 256])


def _encode_qorvo(tag: int, round_index: int, time_ms: int, rows: list[SimulatedRange]) -> bytes:
    measurements = ";".join(
        f'\r\n\r [mac_address={_format_qorvo_id(row.anchor_index)}, status="SUCCESS", '
        f"distance[cm]={row.range_m * 100:.0f}, RSSI[dBm]={row.rx_power_dbm:.1f}]"
        for row in rows
    )
    counters = f"sequence_number={round_index}, block_index={round_index}, n_measurements={len(rows)}"
    return f"SESSION_INFO_NTF: {{session_handle=1, {counters}{measurements}}}\r\n".encode()


def _encode_loco(tag: int, round_index: int, time_ms: int, rows: list[SimulatedRange]) -> bytes:
    positions, ranges_m = [row.anchor_position for row in rows], [row.range_m for row in rows]
    return encode_sniffer_cycle(round_index, time_ms / 1000, positions, ranges_m)


def _encode_jsonl(tag: int, round_index: int, time_ms: int, rows: list[SimulatedRange]) -> bytes:
    fields = {"tag": str(tag), "time_s": time_ms / 1000, "anchor": [str(row.anchor_index) for row in rows]}
    for name in ("range_m", "rx_power_dbm", "fp_power_dbm"):
        fields[name] = [round(getattr(row, name), 3) for row in rows]
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


WIRE_FORMATS = {
    "dwm1001": WireFormat(_encode_dwm1001, _format_hex_id, False),
    "trek": WireFormat(_encode_trek, str, True),
    "arduino": WireFormat(_encode_arduino, _format_hex_id, False),
    "mauwb": WireFormat(_encode_mauwb, str, True),
    "linktrack": WireFormat(_encode_linktrack, str, True),
    "qorvo": WireFormat(_encode_qorvo, _format_qorvo_id, False),
    "loco": WireFormat(_encode_loco, str, False),
    "jsonl": WireFormat(_encode_jsonl, str, True),
}

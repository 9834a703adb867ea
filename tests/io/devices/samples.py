"""Made-up records in every dialect, each with its expected ranges, and helpers to decode them."""

import struct

import numpy as np

from firstpath.io.devices.registry import make_decoder

ROOM = {"0": (0.0, 0.0), "1": (6.0, 0.0), "2": (6.0, 4.0), "3": (0.0, 4.0)}
AT_2_1 = (2.2361, 4.1231, 5.0, 3.6056)
AT_5_3 = (5.831, 3.1623, 1.4142, 5.099)


def encode_i24(value):
    return value.to_bytes(3, "little", signed=True)


def append_checksum(frame):
    return bytes([*frame, sum(frame) % 256])


def make_node_frame(kind, role, own_id, nodes, ms=1500):
    """Written from the layout's offsets, and not with the decoder's structures. nodes: (role, id, mm)."""
    id_bytes, time_at, header_bytes, padding = {4: (1, 6, 119, 6), 5: (1, 10, 21, 0), 8: (4, 13, 24, 0)}[kind]
    frame = bytearray(b"\xa7" * header_bytes)  # reserved bytes are not zero
    frame[4 : 5 + id_bytes] = bytes([role]) + own_id.to_bytes(id_bytes, "little")
    frame[time_at : time_at + 4] = ms.to_bytes(4, "little")
    frame[-1] = len(nodes)
    for peer_role, peer, mm in nodes:
        frame += (
            bytes([peer_role])
            + peer.to_bytes(id_bytes, "little")
            + encode_i24(mm)
            + b"\xb5\x9f"
            + b"\x11" * padding
        )
    frame[:4] = struct.pack("<BBH", 0x55, kind, len(frame) + 1)
    return append_checksum(frame)


def make_node_frame_4(ranges_mm_by_tag, ms=1500):
    frame = bytearray(b"\xa7" * 20) + bytes([len(ranges_mm_by_tag)])
    frame[10:14] = ms.to_bytes(4, "little")
    for tag, ranges_mm in ranges_mm_by_tag.items():
        frame += bytes([tag, 0xA7, 0xA7, 90, len(ranges_mm)])
        frame += b"".join(bytes([anchor]) + encode_i24(mm) for anchor, mm in ranges_mm.items())
    frame[:4] = struct.pack("<BBH", 0x55, 6, len(frame) + 1)
    return append_checksum(frame)


def make_tag_frame(tag, ranges_mm):
    ranges = b"".join(map(encode_i24, [*ranges_mm, *[0] * (8 - len(ranges_mm))]))
    return append_checksum((bytes([0x55, 1, tag, 2]) + b"\x21" * 18 + ranges).ljust(127, b"\x07"))


def make_anchor_frame(ranges_cm_by_tag):
    blocks = b"".join(
        bytes([tag, 2]) + b"\x33" * 9 + struct.pack("<8H", *ranges, *[0] * (8 - len(ranges)))
        for tag, ranges in ranges_cm_by_tag.items()
    )
    return (b"\x55\x00" + blocks).ljust(812, b"\xff").ljust(895, b"\x09") + b"\xee"


def make_mc_line(ranges_m, ms=0, tag=0):
    ranges = " ".join(f"{round(range_m * 1000):08x}" for range_m in ranges_m)
    mask = sum(1 << slot for slot, range_m in enumerate(ranges_m) if range_m)
    return f"mc {mask:02x} {ranges} 0104 41 {ms:08x} a{tag}:0\r\n".encode()


def make_arduino_lines(ranges_m):
    lines = (f"from: {k}\t Range: {m:.2f} m\t RX power: -71.30 dBm\r\n" for k, m in enumerate(ranges_m))
    return "".join(lines).encode()


LEC = (
    b"DIST,3,AN0,0A01,0.00,0.00,2.50,2.69,AN1,0A02,6.00,0.00,2.50,4.39,AN2,0A03,6.00,4.00,2.50,5.22,"
    b"POS,2.00,1.00,1.00,80\r\n"
)

# name: (device, bytes, [(tag, {anchor: range})])
RECORDS = {
    "lec": ("dwm1001", LEC, [("tag", {"0A01": 2.69, "0A02": 4.39, "0A03": 5.22})]),
    "lec alone, after the prompt": (
        "dwm1001",
        b"dwm> DIST,1,AN0,0010,1.00,-2.00,0.00,-0.05\r\n",
        [("tag", {"0010": -0.05})],
    ),
    "les": (
        "dwm1001",
        b"1E03[0.00,0.00,2.50]=2.69 0A02[6.00,0.00,2.50]=4.39 le_us=2900 est[2.00,1.00,-0.00,80]\r\n",
        [("tag", {"1E03": 2.69, "0A02": 4.39})],
    ),
    "les alone": ("dwm1001", b"0A01[0.00,0.00,2.50]=2.69 \r\n", [("tag", {"0A01": 2.69})]),
    "mc": (
        "trek",
        b"mc 0b 000008bc ffffffec 00001388 00000e16 0104 41 0001e240 t7:0\r\n",
        [("7", {"0": 2.236, "1": -0.02, "3": 3.606})],
    ),
    "mc with no clock": (
        "trek",
        b"mc 03 000008bc 0000101b 00000000 00000000 0104 41 0 t0:0\r\n",
        [("0", {"0": 2.236, "1": 4.123})],
    ),
    "mc with eight ranges and no mask": (
        "trek",
        b"mc 00 000008bc" + b" ffffffff" * 6 + b" 00001388 0104 41 0001e240 a12:0 0000\r\n",
        [("12", {"0": 2.236, "7": 5.0})],
    ),
    "logged range": ("trek", b"T:120000250:RR:3:2:5100:5000:65:260\r\n", [("3", {"2": 5.0})]),
    "arduino": (
        "arduino",
        b"from: A2B\t Range: -0.24 m\t RX power: -71.30 dBm\r\n",
        [("tag", {"A2B": -0.24})],
    ),
    "arduino edited": (
        "arduino",
        b"From: 1782, Range: 2.50 m, Corrected Range: 2.24 m\r\n",
        [("tag", {"1782": 2.24})],
    ),
    "mauwb 1.0.8": (
        "mauwb",
        b"AT+RANGE=tid:1,mask:07,seq:9,range:(224,0,500,361,0,0,0,0),"
        b"rssi:(-77.50,0.00,-80.10,-81.00,0.00,0.00,0.00,0.00)\r\n",
        [("1", {"0": 2.24, "2": 5.0})],
    ),
    "mauwb 1.1.1": (
        "mauwb",
        b"AT+RANGE=tid:63,timer:100,timerSys:2000,mask:82,seq:9,range:(0,412,0,0,0,0,0,90),"
        b"rssi:(0.00,-77.50,0.00,0.00,0.00,0.00,0.00,-70.00),ancid:(0,9,0,0,0,0,0,15)\r\n",
        [("63", {"9": 4.12, "15": 0.9})],
    ),
    "mauwb 1.1.2": (
        "mauwb",
        b"AT+RANGE=tid:0,mask:01,seq:3,range:(224,0,0,0,0,0,0,0),ancid:(8,-1,-1,-1,-1,-1,-1,-1)\r\n",
        [("0", {"8": 2.24})],
    ),
    "mauwb example sketch": (
        "mauwb",
        b'{"id":12,"range":[0,412,90,0,0,0,0,0]}\r\n',
        [("12", {"1": 4.12, "2": 0.9})],
    ),
    "node frame 2": (
        "linktrack",
        make_node_frame(4, 2, 9, [(1, 0, 2236), (1, 4, 70123)]),
        [("9", {"0": 2.236, "4": 70.123})],
    ),
    "node frame 3": (
        "linktrack",
        make_node_frame(5, 2, 1, [(1, 0, -20), (2, 5, 900), (1, 1, 4123)]),
        [("1", {"0": -0.02, "1": 4.123})],
    ),
    "node frame 3 of an anchor": (
        "linktrack",
        make_node_frame(5, 1, 3, [(2, 0, 1000), (2, 1, 2000)]),
        [("0", {"3": 1.0}), ("1", {"3": 2.0})],
    ),
    "node frame 4": (
        "linktrack",
        make_node_frame_4({7: {0: 2236, 9: 70123}, 8: {}, 2: {1: -20}}),
        [("7", {"0": 2.236, "9": 70.123}), ("2", {"1": -0.02})],
    ),
    "node frame 5": (
        "linktrack",
        make_node_frame(8, 2, 70000, [(1, 80000, 2236)]),
        [("70000", {"80000": 2.236})],
    ),
    "tag frame": ("linktrack", make_tag_frame(6, [2236, 0, 5000]), [("6", {"0": 2.236, "2": 5.0})]),
    "anchor frame": (
        "linktrack",
        make_anchor_frame({0: [224, 412], 5: [0, 316]}),
        [("0", {"0": 2.24, "1": 4.12}), ("5", {"1": 3.16})],
    ),
    "qorvo newer": (
        "qorvo",
        b"SESSION_INFO_NTF: {session_handle=1, sequence_number=9, block_index=9, n_measurements=3\r\n\r"
        b' [mac_address=0x0001, status="SUCCESS", distance[cm]=-3, loc_az_pdoa=1.50, RSSI[dBm]=-60.5];\r\n\r'
        b' [mac_address=0x0002, status="RX_TIMEOUT"];\r\n\r'
        b' [mac_address=0x0003, status="SUCCESS", distance[cm]=500]}\r\n',
        [("tag", {"0x0001": -0.03, "0x0003": 5.0})],
    ),
    "qorvo newer on one line": (
        "qorvo",
        b"SESSION_INFO_NTF: {session_handle=1, sequence_number=9, block_index=9, n_measurements=1"
        b' [mac_address=0x0001, status="SUCCESS", distance[cm]=224]}\r\n',
        [("tag", {"0x0001": 2.24})],
    ),
    "qorvo older": (
        "qorvo",
        b'{"Block":9, "results":[{"Addr":"0x0001","Status":"Ok","D_cm":412,"CFO_100ppm":-31},'
        b'{"Addr":"0x0002","Status":"Err"}],"RSSI_dBm":"-70.1","NLOS_%":0}\r\n',
        [("tag", {"0x0001": 4.12})],
    ),
    "jsonl range": (
        "jsonl",
        b'{"anchor": 10, "range_mm": 2236, "cir": [1, 5, 2]}\n',
        [("tag", {"10": 2.236})],
    ),
    "jsonl round": (
        "jsonl",
        '{"tag": "Kröte", "anchor": ["0010", "10"], "range_m": [2.5, 4], "time_s": 3, "x": []}\n'.encode(),
        [("Kröte", {"0010": 2.5, "10": 4.0})],
    ),
}
RANGING_DEVICES = sorted({device for device, _, _ in RECORDS.values()})


def decode_stream(device, *chunks, **options):
    """Return the messages in a stream, and the decoder that read it."""
    decoder = make_decoder(device, **options)
    messages = []
    for chunk in chunks:
        messages += decoder.feed(chunk)
        assert len(decoder.pending) <= decoder.MAX_RECORD_BYTES
    messages += decoder.flush()
    decoder.discard_pending()
    return messages, decoder


def get_ranges(messages):
    return [(m.tag, dict(zip(m.anchors, m.numbers.get("range_m", ()), strict=False))) for m in messages]


def check_invariants(messages):
    """Check the invariants that the rest of the gateway relies on."""
    for message in messages:
        count = len(message.anchors)
        links = zip(message.anchors, message.reference_anchors or message.anchors, strict=True)
        assert 0 < count == len(set(links))
        assert all(len(column) == count and not np.isinf(column).any() for column in message.numbers.values())
        assert not np.isinf(message.time_s)
        assert message.cir is None or (len(message.cir) == count and np.isfinite(message.cir).all())
        assert all(name and name.encode() for name in (message.tag, *message.anchors))

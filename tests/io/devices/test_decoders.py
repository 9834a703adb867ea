import json
import math
import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.core.errors import InputError
from firstpath.io.devices import lines
from firstpath.io.devices.registry import detect_device, make_decoder
from tests.io.devices.samples import (
    LEC,
    RANGING_DEVICES,
    RECORDS,
    check_invariants,
    decode_stream,
    get_ranges,
    make_mc_line,
    make_node_frame,
    make_node_frame_4,
)


@pytest.mark.parametrize("name", RECORDS)
def test_record_decodes_whole_and_bytewise(name):
    device, record, expected = RECORDS[name]
    for chunks in ([record], [bytes([byte]) for byte in record]):
        messages, decoder = decode_stream(device, *chunks)
        assert get_ranges(messages) == expected
        assert decoder.error_count == 0


@pytest.mark.parametrize("name", RECORDS)
def test_record_is_emitted_with_its_last_byte(name):
    device, record, expected = RECORDS[name]
    assert get_ranges(make_decoder(device).feed(record)) == expected


@pytest.mark.parametrize("name", RECORDS)
def test_truncated_record_never_gives_a_wrong_range(name):
    device, record, expected = RECORDS[name]
    other_dialect = {"arduino edited": [("tag", {"1782": 2.5})]}  # it begins with a whole record of another
    expected = expected + other_dialect.get(name, [])
    true_ranges = {(tag, *pair) for tag, ranges in expected for pair in ranges.items()}
    for end in range(len(record)):
        found = get_ranges(decode_stream(device, record[:end])[0])
        assert {(tag, *pair) for tag, ranges in found for pair in ranges.items()} <= true_ranges


def test_mauwb_line_truncated_before_ancid_is_rejected():
    line = b"AT+RANGE=tid:0,mask:01,seq:3,range:(224,0),rssi:(-77.50,0.00),ancid:(8,-1)\r\n"
    messages, decoder = decode_stream("mauwb", line, line.replace(b",ancid:(8,-1)", b""), line)
    assert (get_ranges(messages), decoder.error_count) == ([("0", {"8": 2.24})] * 2, 1)


def test_jsonl_accepts_id_column_aliases():
    messages, _ = decode_stream("jsonl", b'{"tag_id": 4, "anchor_id": "A", "range_m": 2.2}')
    assert get_ranges(messages) == [("4", {"A": 2.2})]


def test_anchor_positions_powers_and_times():
    def decode_first(name):
        return decode_stream(*RECORDS[name][:2])[0][0]

    assert [decode_first("lec").numbers[f"anchor_{axis}"][2] for axis in "xyz"] == [6.0, 4.0, 2.5]
    assert decode_first("mc").time_s == 123.456
    assert math.isnan(decode_first("mc with no clock").time_s)
    assert (decode_first("logged range").time_s, decode_first("logged range").counter) == (43200.25, "65")
    assert decode_first("arduino").numbers["rx_power_dbm"] == [-71.3]
    assert decode_first("mauwb 1.0.8").numbers["rx_power_dbm"] == [-77.5, -80.1]
    np.testing.assert_equal(decode_first("qorvo newer").numbers["rx_power_dbm"], [-60.5, math.nan])
    for name in ("node frame 2", "node frame 3", "node frame 5"):
        message = decode_first(name)
        assert (message.numbers["fp_power_dbm"][0], message.numbers["rx_power_dbm"][0]) == (-90.5, -79.5)
        assert message.time_s == 1.5


def test_node_frame_4_time():
    assert decode_stream("linktrack", make_node_frame_4({7: {0: 2236}}, ms=2500))[0][0].time_s == 2.5


def test_arduino_id_and_range_line():
    messages, decoder = decode_stream("arduino", b"Device added: 1C\r\n1C,2.24\r\n83,-0.10\r\n")
    assert (get_ranges(messages), decoder.error_count) == ([("tag", {"1C": 2.24}), ("tag", {"83": -0.1})], 0)


@pytest.mark.parametrize(("trailer", "expected"), [(b"1d7e", [-75.5] * 4), (b"0000", None)])
def test_trek_trailing_field_is_received_power(trailer, expected):
    (message,), _ = decode_stream("trek", make_mc_line([1, 2, 3, 4]).rstrip() + b" " + trailer)
    assert message.numbers.get("rx_power_dbm") == expected


def test_trek_time_of_zero_is_no_clock():
    messages, _ = decode_stream("trek", make_mc_line([1, 2, 3, 4], 0) * 2)
    assert [math.isnan(message.time_s) for message in messages] == [True, True]


def test_trek_anchor_ranges_are_decoded_only_on_request():
    capture = (
        b"ma 0a 00000000 00001770 00001c2b 00000fa0 0002 01 00000064 a0:0\n"
        b"T:120000000:RA:0:2:7211:0:5:9\n" + make_mc_line([2.5, 0, 0, 0], 200)
    )
    assert get_ranges(decode_stream("trek", capture)[0]) == [("0", {"0": 2.5})]
    assert get_ranges(decode_stream("trek", capture, anchor_ranges=True)[0]) == [
        ("0", {"1": 6.0}),
        ("1", {"2": 4.0}),
        ("0", {"2": 7.211}),
        ("tag 0", {"0": 2.5}),
    ]


def test_sequence_numbers():
    for name in ("mauwb 1.0.8", "mauwb 1.1.1", "qorvo newer", "qorvo older"):
        assert decode_stream(*RECORDS[name][:2])[0][0].sequence_number == 9


def test_qorvo_with_one_responder_names_the_multi_node_set_up():
    single, multiple = RECORDS["qorvo newer on one line"][1], RECORDS["qorvo newer"][1]
    assert "INITF -MULTI" in decode_stream("qorvo", single)[1].configuration_warning
    assert decode_stream("qorvo", single, multiple, single)[1].configuration_warning is None
    assert next(make_decoder("qorvo").run_handshake())[0] == b""


@pytest.mark.parametrize("name", ["lec", "les", "arduino", "mauwb 1.1.2", "qorvo newer", "mc with no clock"])
@pytest.mark.parametrize(
    ("prefix", "expected_s"),
    [(b"01:00:02.250 -> ", 3602.25), (b"[01:00:02] ", 3602.0), (b"[1970-01-02 01:00:02.250] ", 90_002.25)],
)
def test_terminal_timestamp_is_the_clock(name, prefix, expected_s):
    device, record, expected = RECORDS[name]
    messages, decoder = decode_stream(
        device, b"".join(prefix + line for line in record.splitlines(keepends=True))
    )
    assert (get_ranges(messages), messages[0].time_s, decoder.error_count) == (expected, expected_s, 0)


def test_device_clock_overrides_terminal_timestamp():
    assert decode_stream("trek", b"[01:00:02] " + make_mc_line([1, 2, 3, 4], 500))[0][0].time_s == 0.5


def test_jsonl_time_differences():
    line = b'{"anchor": ["B", "C", "C"], "reference_anchor": ["A", "A", null], '
    (message,), _ = decode_stream("jsonl", line + b'"tdoa_ns": [10, -1.5, null], "range_m": [null, null, 4]}')
    assert message.reference_anchors == ("A", "A", "")
    np.testing.assert_allclose(message.numbers["tdoa_m"], [2.99792458, -0.449688687, math.nan])
    np.testing.assert_equal(message.numbers["range_m"], [math.nan, math.nan, 4.0])


@pytest.mark.parametrize(
    "fields",
    [{"toa_m": [5, 7.998]}, {"toa_s": [2.0, 2.00000001]}, {"toa_ns": [18 * 10**17 + 7, 18 * 10**17 + 17]}],
)
def test_jsonl_arrival_times_keep_their_differences(fields):
    (message,), _ = decode_stream("jsonl", json.dumps({"anchor": ["A", "B"], **fields}).encode())
    assert np.diff(message.numbers["toa_m"]) == pytest.approx([2.998], abs=1e-3)


@pytest.mark.parametrize("name", RECORDS)
def test_detect_device(name):
    device, record, _ = RECORDS[name]
    assert (detect_device(record), detect_device(b"x,y\n1,2\n")) == (device, None)


def test_the_two_node_sketch_has_no_address():
    messages, _ = decode_stream("arduino", b"Range: 2.24 m\t RX power: -70.00 dBm\t Sampling: 9.50 Hz\r\n")
    assert get_ranges(messages) == [("tag", {"peer": 2.24})]


def test_trek_log_gives_anchor_positions():
    messages, _ = decode_stream("trek", b"T:120000000:AP:2:6:4.5:2\r\n", RECORDS["logged range"][1])
    assert [messages[0].numbers[f"anchor_{axis}"] for axis in "xyz"] == [[6.0], [4.5], [2.0]]


@pytest.mark.parametrize(
    ("device", "first", "second"),
    [
        ("trek", make_mc_line([1, 2, 3, 4], 0xFFFFFFCE), make_mc_line([1, 2, 3, 4], 0x32)),
        ("trek", b"T:235959950:RR:0:0:9:9:1:1\n", b"T:000000050:RR:0:0:9:9:2:2\n"),
        ("arduino", b"23:59:59.950 -> 81,2.24\n", b"00:00:00.050 -> 81,2.24\n"),
        (
            "linktrack",
            make_node_frame(5, 2, 1, [(1, 0, 9)], 2**32 - 50),
            make_node_frame(5, 2, 1, [(1, 0, 9)], 50),
        ),
    ],
)
def test_clocks_wrap(device, first, second):
    before, after = decode_stream(device, first, second)[0]
    assert after.time_s - before.time_s == pytest.approx(0.1, abs=1e-6)


IGNORED_LINES = {
    "dwm1001": b"@\x01\x01\r\nDWM1001 TWR\r\ndwm> lec\r\ndwm> [000012.100 INF] ok\r\n"
    b"POS,1.00,2.00,0.00,50\r\ndwm> ",
    "trek": b"mr 01 00000400 00000000 00000000 00000000 0001 01 40004000 a0:0\n"
    b"ma 02 00000000 00000400 00000000 00000000 0002 01 00000064 a0:0\n$KT0,1.00,LO=[no solution]\n"
    b"T:120000000:LE:0:1:5:[1,2,0]:1:2:3:4\nT:120000000:RA:0:1:6000:0:5:9\n",
    "arduino": b"blink; 1 device added ! ->  short:1A\ndelete inactive device: 1A\nDevice added: 1A\n"
    b'{"links":[{"A":"1A","R":"2.2"}]}\n',
    "mauwb": b"AT+SETRPT=1\r\nOK\r\n",
    "qorvo": b'ok\r\nSESSION_STATUS_NTF: {state="ACTIVE", reason="x"}\r\nJS0009{"Info":1}\r\n'
    b"RANGE_DIAGNOSTICS_NTF: {n_reports=1, {msg_id=1}}\r\n"
    b"RANGE_DIAGNOSTICS_NTF: {n_reports=2\r\n\r [msg_id=POLL, frame_status={SUCCESS: 1}];\r\n"
    b"\r [msg_id=FINAL, frame_status={SUCCESS: 1}]}\r\n",
    "jsonl": b"# booting\n\n",
}


@pytest.mark.parametrize("device", IGNORED_LINES)
def test_status_lines_are_ignored_without_errors(device):
    messages, decoder = decode_stream(device, IGNORED_LINES[device])
    assert (messages, decoder.error_count) == ([], 0)


BAD_LINES = [
    ("dwm1001", b"0.00,4.12,POS,2.0"),
    ("dwm1001", b"\xff\xfe\x00"),
    ("dwm1001", b"DIST,2,AN0,0A01,0.00,0,AN0,0A01,0.00,0.00,0.00,2.24"),
    ("dwm1001", b"DIST,2,AN0,0A01,0.00,0.00,0.00,2.24"),
    ("dwm1001", b"DIST,2,AN0,0A01,0.00,0.00,0.00,2.24,AN1,0A01,0.00,0.00,0.00,2.24"),
    ("trek", b"mc 0f 000008bc 000101b 00001388 00000e16 0104 41 0001e240 t0:0"),
    ("arduino", b"from: 1A2B\t Range: 4.1"),
    ("arduino", b"\t Range: 4.12 m\t RX power: -71.30 dBm"),
    ("qorvo", b'{"Block":9, "results":[{"Addr":"2x0001","Status":"Ok","D_cm":412}]}'),
    ("mauwb", b"AT+RANGE=tid:0,mask:03,seq:1,range:(224,500),ancid:(4)"),
    ("mauwb", b"AT+RANGE=tid:0,mask:03,seq:1,range:(224,500),ancid"),
    ("mauwb", b"AT+RANGE=tid:0,mask:03,seq:1,range:(224,500),"),
    ("mauwb", b"AT+RANGE=tid:0,mask:03,seq:1,range:(224,500),ancid:(4,4)"),
    ("arduino", b"81,4.1"),
    ("qorvo", b'SESSION_INFO_NTF: {n_measurements=2\r\n\r [mac_address=0x0001, status="RX_TIMEOUT"]}'),
    ("qorvo", b'SESSION_INFO_NTF: {n_measurements=2\r\n\r [mac_address=0x0001, status="RX_TIMEOUT"];'),
    ("jsonl", b"[1, 2]"),
    ("jsonl", b"[" * 100_000),
    ("jsonl", b'{"anchor": "A"}'),
    ("jsonl", b'{"anchor": "A", "range_m": "2.2"}'),
    ("jsonl", b'{"anchor": "A", "range_m": true}'),
    ("jsonl", b'{"anchor": ["A", "B"], "range_m": 2.2}'),
    ("jsonl", b'{"anchor": ["A", "A"], "range_m": [1, 2]}'),
    ("jsonl", b'{"anchor": "=SUM(A1)", "range_m": 2.2}'),
    ("jsonl", b'{"tag": "\\u001b[2J", "anchor": "A", "range_m": 2.2}'),
    ("jsonl", b'{"tag": "\\ud800", "anchor": "A", "range_m": 2.2}'),
    ("jsonl", b'{"anchor": "A", "range_m": 2.2, "cir": [[1, 2], [3]]}'),
    ("jsonl", b'{"anchor": "A", "range_m": 2.2, "cir": [1e300]}'),
    ("jsonl", b'{"anchor": [["A"]], "range_m": [2.2]}'),
    ("jsonl", b'{"anchor": "A", "range_m": 2.2} x'),
    ("jsonl", b'{"anchor": "A", "tdoa_m": 2.2}'),
    ("jsonl", b'{"anchor": "A", "range_m": 2.2, "toa_m": 5}'),
    ("jsonl", b'{"anchor": ["A", "A"], "reference_anchor": "B", "tdoa_m": [1, 2]}'),
    ("jsonl", b'{"anchor": "A", "toa_s": 1800000000.5}'),
    ("jsonl", b'[2025-13-45 10:00:00] {"anchor": "A", "range_m": 2.2}'),
]


@pytest.mark.parametrize(("device", "line"), BAD_LINES, ids=lambda value: str(value)[:50])
def test_a_bad_line_is_counted_and_the_next_is_read(device, line):
    _, record, expected = next(entry for entry in RECORDS.values() if entry[0] == device)
    messages, decoder = decode_stream(device, line + b"\r\n" + record)
    assert (get_ranges(messages), decoder.error_count) == (expected, 1)


def test_frame_with_a_wrong_checksum_is_counted():
    _, frame, expected = RECORDS["node frame 3"]
    messages, decoder = decode_stream("linktrack", frame[:25] + b"\x01" + frame[26:] + frame)
    assert (get_ranges(messages), decoder.error_count) == (expected, 1)


def test_fragment_is_discarded_on_disconnection():
    decoder = make_decoder("arduino")
    decoder.feed(b"from: 1A2B\t Range: 4.1")
    decoder.discard_pending()
    assert (decoder.feed(b"7 m\t RX power: -71.30 dBm\r\n"), decoder.error_count) == ([], 2)


@pytest.mark.parametrize(
    "fields",
    [{"cir": [5, 13]}, {"cir": [[3, 4], [-5, 12]]}, {"cir_1": 13, "cir_0": 5}, {"CIR0": 5, "CIR1": 13}],
)
def test_waveforms(fields):
    (message,), _ = decode_stream("jsonl", json.dumps({"anchor": "A", "range_m": 1, **fields}).encode())
    assert message.cir.tolist() == [[5.0, 13.0]]


def test_unterminated_line_uses_bounded_memory():
    messages, decoder = decode_stream("dwm1001", *[b"x" * 50_000] * 20, LEC)
    assert (len(messages), decoder.error_count) == (1, 1)


def test_an_unknown_device_is_refused():
    with pytest.raises(InputError, match="dwm1001, trek"):
        make_decoder("base")


def sample_records(device):
    return st.sampled_from([entry for entry in RECORDS.values() if entry[0] == device])


def make_streams(device):
    """Whole records, fragments of them and noise."""
    records = sample_records(device).map(lambda entry: entry[1])
    fragments = records.flatmap(lambda record: st.slices(len(record)).map(record.__getitem__))
    long_runs = st.sampled_from([b"0,", b"\x55", b"[", b" "]).map(lambda unit: unit * 5000)
    return st.lists(records | fragments | st.binary(max_size=20) | long_runs, max_size=6).map(b"".join)


@pytest.mark.parametrize("device", RANGING_DEVICES)
@given(data=st.data())
def test_any_stream_decodes_independently_of_chunking(device, data):
    stream = data.draw(make_streams(device))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=12)))
    whole, one = decode_stream(device, stream)
    chunked, other = decode_stream(device, *(stream[a:b] for a, b in pairwise([0, *cuts, len(stream)])))
    check_invariants(whole)
    assert (repr(whole), one.error_count) == (repr(chunked), other.error_count)


@pytest.mark.parametrize("device", RANGING_DEVICES)
@given(data=st.data())
def test_decoder_resynchronizes(device, data):
    """Corrupt bytes may affect the first record after it, but never into the second."""
    _, record, expected = data.draw(sample_records(device))
    messages, _ = decode_stream(device, data.draw(make_streams(device)), record, record)
    assert get_ranges(messages)[-len(expected) :] == expected


@pytest.mark.parametrize("device", ["arduino", "dwm1001", "mauwb", "qorvo"])
@given(data=st.data())
def test_slicing_by_shape_equals_matching_each_line(device, data):
    """Any digit may change, except the 0 of a hexadecimal prefix."""
    record = data.draw(sample_records(device))[1]
    variant = re.sub(rb"\d(?!x)", lambda _: b"%d" % data.draw(st.integers(0, 9)), record)
    reference = make_decoder(device)

    def match_fields(line):
        text = line.decode("latin-1")
        match = reference.RECORD_PATTERN.match(text) or reference._search_record(text, text)
        return match and tuple(text[start:stop] for start, stop in reference._find_spans(match))

    reference._split_fields = match_fields
    messages, decoder = decode_stream(device, record + variant)
    expected = reference.feed(record + variant) + reference.flush()
    assert (repr(messages), decoder.error_count) == (repr(expected), reference.error_count)


def test_number_of_cached_shapes_is_bounded(monkeypatch):
    monkeypatch.setattr(lines, "MAX_CACHED_SHAPES", 3)
    decoder = make_decoder("arduino")
    decoder._getters_by_shape.clear()
    for decimals in range(1, 9):
        (message,) = decoder.feed(b"from: 1A Range: %.*f m\n" % (decimals, 2.5))
        assert message.numbers["range_m"] == [2.5]
        assert len(decoder._getters_by_shape) <= 3


@pytest.mark.parametrize("name", RECORDS)
def test_noise_before_a_record_on_the_same_line_is_skipped(name):
    device, record, expected = RECORDS[name]
    for _ in range(2):  # the second time, the line's shape has been seen
        messages, decoder = decode_stream(device, b"\xff\xfe\x00" + record)
        assert (get_ranges(messages), decoder.error_count) == (expected, 1)

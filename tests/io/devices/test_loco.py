"""The Loco sniffer's decoder, on simulated anchors and on packets written out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.io.devices.loco_packets import TDOA2_TYPE, TDOA3_TYPE
from firstpath.simulation.loco_encoder import encode_sniffer_cycle
from tests.io.devices.samples import check_invariants, decode_stream

ANCHORS = np.array([(0, 0, 0.25), (7, 0, 2.5), (7, 5, 0.25), (0, 5, 2.5), (3, -1, 2.5)])
RANGES_M = np.linalg.norm(ANCHORS - (2, 3, 1), axis=1)


def make_lines(protocol=TDOA3_TYPE, start_s=0.0, period_s=0.016, cycle_count=20):
    cycles = (
        encode_sniffer_cycle(k, start_s + k * period_s, ANCHORS, RANGES_M, protocol)
        for k in range(cycle_count)
    )
    return b"".join(cycles).splitlines(keepends=True)


def assert_true_differences(messages):
    for message in filter(lambda m: m.reference_anchors[0], messages):  # the others report positions only
        expected = RANGES_M[int(message.anchors[0])] - RANGES_M[int(message.reference_anchors[0])]
        assert message.numbers["tdoa_m"] == pytest.approx([expected], abs=0.015)


@pytest.mark.parametrize("protocol", [TDOA2_TYPE, TDOA3_TYPE])
@pytest.mark.parametrize("period_s", [0.016, 0.2])
def test_differences_survive_drift_and_both_clock_wraps(protocol, period_s):
    messages, decoder = decode_stream("loco", *make_lines(protocol, 17.1, period_s))
    assert (len(messages), decoder.error_count) == (5 + 19 * 4, 0)
    assert_true_differences(messages)
    assert (np.diff([message.time_s for message in messages]) > 0).all()
    assert [messages[1].numbers[f"anchor_{axis}"][0] for axis in "xyz"] == ANCHORS[1].tolist()


def test_lost_packets_change_the_reference_and_no_value():
    lines = [line for k, line in enumerate(make_lines()) if k % 7 != 3]
    messages, _ = decode_stream("loco", *lines)
    assert any(
        int(m.anchors[0]) - int(m.reference_anchors[0]) == 2 for m in messages if m.reference_anchors[0]
    )
    assert_true_differences(messages)


def test_an_anchor_reset_and_truncated_lines_give_no_wrong_value():
    lines = make_lines()
    truncated = [lines[7][:end] + b"\r\n" for end in range(1, 54)]
    messages, decoder = decode_stream("loco", *lines[:7], *truncated, *lines[8:], *make_lines(start_s=3.0))
    assert decoder.error_count >= 50
    assert len(messages) > 140
    assert_true_differences(messages)


@given(st.lists(st.tuples(st.integers(0, 2000), st.sampled_from(b"0123456789abcdef\n ")), max_size=8))
def test_corrupt_digits_keep_the_invariants(changes):
    stream = bytearray(b"".join(make_lines()))
    for offset, byte in changes:
        stream[offset] = byte
    check_invariants(decode_stream("loco", bytes(stream))[0])


def test_tdoa3_packets_written_by_hand():
    """Anchor 1 transmits 0x1000000 ticks after it hears anchor 0, whose flight takes 0x8400 ticks."""
    lines = (
        b"From 01 to ff @0000000000: 30" b"04" b"00000000" b"00\r\n",
        b"From 00 to ff @000eff7b00: 30" b"09" b"78563412" b"00\r\n",
        b"From 01 to ff @0010000000: 30" b"05" b"00000010" b"01" b"00" b"89" b"0000000f" b"0084\r\n",
    )  # fmt: skip
    (message,), _ = decode_stream("loco", *lines)
    assert (message.anchors, message.reference_anchors) == (("1",), ("0",))
    assert message.numbers["tdoa_m"] == pytest.approx([0x100 * 0.004691764], abs=1e-4)


def test_flight_times_give_anchor_to_anchor_ranges():
    messages, _ = decode_stream("loco", *make_lines(cycle_count=1), anchor_ranges=True)
    assert len(messages) == 10
    for message in messages:
        expected = np.linalg.norm(ANCHORS[int(message.tag)] - ANCHORS[int(message.anchors[0])])
        assert message.numbers["range_m"] == pytest.approx([expected], abs=0.005)

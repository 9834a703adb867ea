import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.assembler import RoundAssembler
from firstpath.io.rounds.message_buffers import LiveBuffer


class Site:
    """A live buffer whose rounds are returned as strings of anchor ids."""

    def __init__(self, anchor_ids=""):
        self.assembler = RoundAssembler(None)
        self.buffer = LiveBuffer(self.assembler.links, 0.5, self.assembler.discards)
        self.buffer.anchor_ids = tuple(anchor_ids)

    def send_ranges(self, anchors, time_s=0.0, counter=None, *, as_list=False, tag="T"):
        parts = [tuple(anchors)] if as_list else [(anchor,) for anchor in anchors]
        messages = [
            RangeMessage(tag, part, {"range_m": [1.0] * len(part)}, time_s, as_list, counter)
            for part in parts
        ]
        return format_rounds(self.buffer.add_messages(messages, time_s))

    def expire_rounds(self, now_s):
        return format_rounds(self.buffer.expire_rounds(now_s))


def format_rounds(rounds):
    return ["".join(anchor for message in messages for anchor in message.anchors) for messages in rounds]


def test_first_round_closes_when_it_has_every_anchor():
    assert Site("ABC").send_ranges("ABC") == ["ABC"]


@pytest.mark.parametrize("has_counter", [False, True])
def test_round_does_not_wait_for_an_anchor_that_the_tag_never_receives(has_counter):
    site = Site("ABCD")
    closed = [site.send_ranges("ABC", k / 10, str(k) if has_counter else None) for k in range(4)]
    assert closed == [[], ["ABC"] * 2, ["ABC"], ["ABC"]]


def test_round_stops_waiting_for_an_anchor_that_went_out_of_range():
    site = Site("ABCD")
    closed = [site.send_ranges("ABCD" if k < 2 else "ABC", k / 10) for k in range(8)]
    assert sum(map(len, closed)) == 8
    assert closed[-2:] == [["ABC"], ["ABC"]]


def test_new_anchor_after_the_output_is_counted_once_and_then_awaited():
    site = Site("ABC")
    assert site.send_ranges("ABCX") + site.send_ranges("ABCX", 0.1) == ["ABC", "ABCX"]
    assert site.assembler.discards.by_cause["late"] == {"X": 1}


def test_incomplete_round_closes_after_the_window():
    site = Site("ABC")
    assert (
        site.send_ranges("AB"),
        site.expire_rounds(0.4),
        site.expire_rounds(0.6),
        site.expire_rounds(9),
    ) == (
        [],
        [],
        ["AB"],
        [],
    )


@pytest.mark.parametrize("counter", [None, "7"])
def test_old_ranges_do_not_join_new_ones(counter):
    site = Site()
    assert site.send_ranges("AB", 0.0, counter) + site.send_ranges("CD", 30.0, counter) + site.expire_rounds(
        math.inf
    ) == [
        "AB",
        "CD",
    ]


def test_lists_with_one_counter_make_one_round():
    site = Site("ABCDEF")
    closed = [
        site.send_ranges(part, k / 10, str(k), as_list=True) for k in range(2) for part in ("ABC", "DEF")
    ]
    assert closed == [[], ["ABCDEF"], [], ["ABCDEF"]]


def test_single_list_with_a_counter_does_not_wait_for_a_missing_anchor():
    site = Site("ABCD")
    assert site.send_ranges("ABCD", 0.0, "0", as_list=True) + site.send_ranges(
        "ABC", 0.1, "1", as_list=True
    ) == [
        "ABCD",
        "ABC",
    ]


@pytest.mark.parametrize("as_list", [False, True])
def test_constant_counter_still_gives_rounds(as_list):
    site = Site("ABC")
    assert [site.send_ranges("ABC", k / 10, "0", as_list=as_list) for k in range(3)] == [["ABC"]] * 3


def test_round_waits_for_the_rest_of_a_burst():
    site = Site("AB")
    assert [site.send_ranges("AAABBB", k / 10) for k in range(3)] == [[], ["AAABBB"] * 2, ["AAABBB"]]


def test_source_that_is_always_three_rounds_late_is_awaited():
    site, closed = Site("ABCD"), []
    for k in range(20):
        closed += site.send_ranges("AB", k / 10, str(k), as_list=True)
        if k >= 3:
            closed += site.send_ranges("CD", k / 10, str(k - 3), as_list=True)
    assert closed[-10:] == ["ABCD"] * 10


@given(st.lists(st.tuples(st.sampled_from("TU"), st.sampled_from("ABCD"), st.floats(0.03, 0.7)), max_size=40))
def test_each_range_is_in_one_round_or_counted_as_late(arrivals):
    site, closed, time_s = Site(), [], 0.0
    for tag, anchor, interval_s in arrivals:
        time_s += interval_s
        closed += site.expire_rounds(time_s) + site.send_ranges(anchor, time_s, tag=tag)
    closed += site.expire_rounds(math.inf)
    assert all(0 < len(anchors) == len(set(anchors)) for anchors in closed)
    assert sum(map(len, closed)) + site.assembler.discards.by_cause["late"].total() == len(arrivals)


def test_partial_lists_in_quick_succession_are_no_burst():
    site = Site("ABC")
    messages = [
        RangeMessage("T", tuple("ABC"), {"range_m": [1.0] * 3}, k / 100, whole=False) for k in range(4)
    ]
    assert format_rounds(site.buffer.add_messages(messages, 0.0)) == ["ABC"] * 4


@pytest.mark.parametrize("lateness", [0, 2])
def test_source_that_starts_later_is_awaited(lateness):
    site, closed = Site("AB"), []
    for k in range(20):
        closed += site.send_ranges("AB", k / 10, str(k), as_list=True)
        if k >= 8:
            closed += site.send_ranges("CD", k / 10, str(k - lateness), as_list=True)
    assert (closed[:8], closed[-6:]) == (["AB"] * 8, ["ABCD"] * 6)


def test_periodic_tdoa_pairs_do_not_wait_for_the_next_round():
    site, closed = Site("ABCD"), []
    for k in range(5):
        pairs = [
            RangeMessage("T", (anchor,), {"tdoa_m": [1.0]}, k / 10, False, reference_anchors=(reference,))
            for anchor, reference in zip("ABCD", "DABC", strict=True)
        ]
        closed.append(format_rounds(site.buffer.add_messages(pairs, k / 10)))
    assert closed == [[], ["ABCD"], ["ABCD"], ["ABCD"] * 2, ["ABCD"]]

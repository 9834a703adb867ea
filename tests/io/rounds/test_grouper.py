import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.grouper import RoundGrouper
from firstpath.io.rounds.links import LinkTable

WINDOW_S = 0.5


def assign_rows(tags, anchors, times_s, counters=None):
    links = LinkTable()
    indices = np.array([links[str(tag)][str(anchor)] for tag, anchor in zip(tags, anchors, strict=True)])
    return RoundGrouper(WINDOW_S).assign_rows(links.state, indices, times_s, counters).round_ids - 1


def assign_messages(tags, anchors, times_s):
    links, grouper, round_indices = LinkTable(), RoundGrouper(WINDOW_S), []
    for tag, anchor, time_s in zip(map(str, tags), map(str, anchors), times_s, strict=True):
        message, indices = (
            RangeMessage(tag, (anchor,), {"range_m": [1.0]}, time_s, False),
            [links[tag][anchor]],
        )
        round_indices.append(grouper.assign_message(links.state, indices, message)[0] - 1)
    return round_indices


@pytest.mark.parametrize(
    ("anchors", "times_ms", "expected"),
    [
        ("ABCABC", [0, 30, 60, 90, 120, 150], "000111"),  # evenly spaced
        ("ABCABC", [0] * 6, "000111"),  # a coarse clock
        ("ABCD", [0, 1, 2, 600], "0001"),  # beyond the window
        ("AABBCCAA", [0, 5, 10, 15, 20, 25, 30, 35], "00000011"),  # bursts
        ("ABCCBA", [0, 1, 2, 100, 101, 102], "000111"),  # no burst, though C follows C
        ("CABCABC", [0, 98, 99, 100, 198, 199, 200], "0001222"),  # starts in mid-cycle, then in phase
        ("ABABCAB", [0, 1, 100, 101, 200, 201, 202], "0011222"),  # a new anchor is first in its cycle
        ("ABCABC", [900, 901, 902, 0, 1, 2], "000111"),  # the clock restarts
        ("ABABCC", [0, 1, 100, 101, 2, 102], "001101"),  # a late range
    ],
)
def test_grouping_by_time(anchors, times_ms, expected):
    round_indices = assign_rows("T" * len(anchors), anchors, np.array(times_ms) / 1000)
    assert "".join(map(str, round_indices)) == expected


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(-20, 300)), min_size=1))
def test_rows_and_messages_agree_and_no_round_exceeds_the_window(rows):
    tags, anchors, steps_ms = np.array(rows).T
    times_s = np.cumsum(steps_ms) / 1024
    round_indices = assign_rows(tags, anchors, times_s)
    assert round_indices.tolist() == assign_messages(tags, anchors, times_s)
    firsts = np.unique(round_indices, return_index=True)[1][round_indices]
    assert (tags == tags[firsts]).all()
    assert (np.abs(times_s - times_s[firsts]) <= WINDOW_S).all()


@given(st.integers(2, 300), st.integers(0, 2**32))
def test_wrapping_counter_of_interleaved_tags_gives_the_true_rounds(period, seed):
    rng = np.random.default_rng(seed)
    tags = rng.permutation(np.arange(3).repeat(400))
    ranks = np.empty_like(tags)
    ranks[np.argsort(tags, kind="stable")] = np.tile(np.arange(400), 3)
    is_received = (ranks % 4 == 0) | (rng.random(len(tags)) < 0.8)
    tags, anchors, numbers = tags[is_received], ranks[is_received] % 4, ranks[is_received] // 4
    round_indices = assign_rows(tags, anchors, None, numbers % period)
    assert len(set(zip(round_indices, tags, numbers, strict=True))) == len(set(round_indices)) == 300

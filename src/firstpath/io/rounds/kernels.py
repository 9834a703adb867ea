"""The kernel that assigns messages to rounds.

It is causal, and keeps its state in records whose initial value is zero, so a table read in blocks
and a port read one message at a time give the same result. A table's row counts as one message.
"""

import math
from typing import Any

import numpy as np

from firstpath.core.arrays import Array, Ints
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.round_validity import LINK_CHECK_STATE, TAG_CHECK_STATE, TDOA_LINK
from firstpath.utils.jit.decorators import jit_helper, jit_kernel

RECENT_ROUNDS = 8  # a message may be one fewer rounds late
BURST_GAP_WINDOWS = 0.05  # an immediate repeat of a link within this time belongs to a burst
CYCLE_PAUSE_FRACTION = 0.6  # over half, so that a cycle holds at most one such pause
TDOA_PAUSE_DURATIONS = 4.0
COUNTER_TIMEOUT_WINDOWS = 4.0  # after this silence, the same counter value is another round's
MIN_FIX_ANCHORS = 3

BY_TIME, BY_COUNTER, BY_COUNTER_DISJOINT, UNGROUPED = range(4)  # DISJOINT: a repeated link opens a round

MESSAGE = np.dtype(
    [
        ("stop", "i8"),  # the end of its rows in `link_indices`
        ("rule", "i8"),
        ("counter", "i8"),
        ("time_s", "f8"),
        ("round_id", "i8"),  # output: from 1, in order of opening
        ("lateness", "i8"),  # output: how many newer rounds its tag has opened
    ]
)
GROUPING_STATE = np.dtype(
    [
        ("round_count", "i8"),
        ("message_count", "i8"),
        ("first_open_message", "i8"),  # a round that ended before this message has been output
        ("window_s", "f8"),
    ]
)
TAG_STATE = np.dtype(
    [
        *TAG_CHECK_STATE.descr,
        ("round_count", "i8"),
        ("row_count", "i8"),  # of the newest round
        ("last_link", "i8"),
        ("cycle_s", "f8"),  # the shortest interval between two messages of a link, in the newest round
        # Ring buffers, with the newest round at `round_count % RECENT_ROUNDS`:
        ("round_id", "i8", RECENT_ROUNDS),
        ("counter", "i8", RECENT_ROUNDS),
        ("last_message", "i8", RECENT_ROUNDS),
        ("start_s", "f8", RECENT_ROUNDS),
        ("end_s", "f8", RECENT_ROUNDS),
    ]
)
LINK_STATE = np.dtype(
    [
        *LINK_CHECK_STATE.descr,
        ("round_id", "i8"),  # the last round that it joined
        ("time_s", "f8"),  # when it did
    ]
)
NEW_ROUND = -1


@jit_kernel
def assign_rounds(messages: Array, link_indices: Ints, tags: Array, links: Array, states: Array) -> None:
    """Write `round_id` and `lateness` of each MESSAGE record. `states` holds one GROUPING_STATE."""
    state, start = states[0], 0
    for index in range(len(messages)):
        message = messages[index]
        link_index = link_indices[start]
        tag = tags[links[link_index]["tag"]]
        last_round_id = 0
        for row in range(start, message["stop"]):
            last_round_id = max(last_round_id, links[link_indices[row]]["round_id"])
        lateness = NEW_ROUND
        if message["rule"] == BY_TIME:
            is_same_link = (
                link_index == tag["last_link"] and message["stop"] == start + 1
            )  # a list is no burst
            lateness = _match_by_time(tag, links[link_index], is_same_link, last_round_id, message, state)
        elif message["rule"] != UNGROUPED:
            lateness = _match_by_counter(tag, last_round_id, message, state)
            if lateness > 0 and _is_untimed_restart(messages, link_indices, links, index):
                lateness = NEW_ROUND
        _join_round(tag, lateness, message, state)
        if lateness <= 0:
            tag["last_link"] = link_index
            tag["row_count"] += message["stop"] - start
        for row in range(start, message["stop"]):
            link = links[link_indices[row]]
            if link["round_id"] != message["round_id"]:
                link["round_id"] = message["round_id"]
                link["time_s"] = message["time_s"]
        start = message["stop"]


@jit_helper
def _get_ring_index(tag: Any, lateness: int) -> int:
    return int((tag["round_count"] - lateness) % RECENT_ROUNDS)


@jit_helper
def _is_open(tag: Any, ring_index: int, state: Any) -> bool:
    return bool(
        tag["round_id"][ring_index] > 0 and tag["last_message"][ring_index] >= state["first_open_message"]
    )


@jit_helper
def _match_by_time(
    tag: Any, link: Any, is_same_link: bool, last_round_id: int, message: Any, state: Any
) -> int:
    """Return the lateness of the round that the message joins, or NEW_ROUND.

    A round ends when a link repeats, after `window_s`, or at a pause of most of the tag's cycle, which
    keeps rounds in phase with a device that ranges in quick succession and then sleeps.
    """
    time_s, window_s, newest = message["time_s"], state["window_s"], _get_ring_index(tag, 0)
    if time_s < tag["start_s"][newest]:
        lateness = _find_nearest_round(tag, last_round_id, time_s, state)
        if lateness != NEW_ROUND:
            return lateness
    pause_s = time_s - tag["end_s"][newest]
    is_repeat, is_tdoa = last_round_id >= tag["round_id"][newest], link["kind"] == TDOA_LINK
    is_burst = is_repeat and is_same_link and abs(pause_s) <= BURST_GAP_WINDOWS * window_s
    has_ended = not _is_open(tag, newest, state) or abs(time_s - tag["start_s"][newest]) > window_s
    has_ended = has_ended or (is_tdoa and tag["row_count"] >= MAX_ANCHORS)
    cycle_s = math.inf
    if not is_burst:
        if link["round_id"] > 0:
            cycle_s = abs(time_s - link["time_s"])
        tag["cycle_s"] = min(cycle_s, tag["cycle_s"])
        is_pause = pause_s > CYCLE_PAUSE_FRACTION * tag["cycle_s"]
        if is_tdoa:  # pairs in random order have no cycle, so only a pause after a compact round counts
            duration_s = tag["end_s"][newest] - tag["start_s"][newest]
            is_pause &= tag["row_count"] >= MIN_FIX_ANCHORS and pause_s > TDOA_PAUSE_DURATIONS * duration_s
        has_ended = has_ended or is_repeat or is_pause
    if has_ended:
        tag["cycle_s"] = cycle_s
    return NEW_ROUND if has_ended else 0


@jit_helper
def _find_nearest_round(tag: Any, last_round_id: int, time_s: float, state: Any) -> int:
    """Among the open rounds after `last_round_id` that would still fit the window, the nearest in time."""
    nearest, min_distance_s = NEW_ROUND, math.inf
    for lateness in range(RECENT_ROUNDS):
        ring_index = _get_ring_index(tag, lateness)
        if not _is_open(tag, ring_index, state) or tag["round_id"][ring_index] <= last_round_id:
            break
        start_s, end_s = tag["start_s"][ring_index], tag["end_s"][ring_index]
        distance_s = max(start_s - time_s, time_s - end_s)
        if distance_s <= min_distance_s and max(end_s - time_s, time_s - start_s) <= state["window_s"]:
            nearest, min_distance_s = lateness, distance_s
    return nearest


@jit_helper
def _match_by_counter(tag: Any, last_round_id: int, message: Any, state: Any) -> int:
    """Return the lateness of the round that the message joins, or NEW_ROUND. The counter may wrap.

    A message joins an older round only if its links have joined neither that round nor a later one.
    """
    for lateness in range(RECENT_ROUNDS):
        ring_index = _get_ring_index(tag, lateness)
        may_repeat = lateness == 0 and message["rule"] == BY_COUNTER
        if not _is_open(tag, ring_index, state):
            break
        if last_round_id >= tag["round_id"][ring_index] and not may_repeat:
            break
        if tag["counter"][ring_index] == message["counter"]:
            silence_s = abs(message["time_s"] - tag["end_s"][ring_index])
            return NEW_ROUND if silence_s > COUNTER_TIMEOUT_WINDOWS * state["window_s"] else lateness
    return NEW_ROUND


@jit_helper
def _is_untimed_restart(messages: Array, link_indices: Ints, links: Array, index: int) -> bool:
    """In a table without times, whether the rows from `index` suffice for a fix: the counter restarted."""
    if index + MIN_FIX_ANCHORS > len(messages) or not math.isnan(messages[index]["time_s"]):
        return False
    first = link_indices[index]
    for other in range(index + 1, index + MIN_FIX_ANCHORS):
        link = link_indices[other]
        if link == first or links[link]["tag"] != links[first]["tag"]:
            return False
        if messages[other]["counter"] != messages[index]["counter"]:
            return False
    return True


@jit_helper
def _join_round(tag: Any, lateness: int, message: Any, state: Any) -> None:
    if lateness == NEW_ROUND:
        state["round_count"] += 1
        tag["round_count"] += 1
        tag["row_count"] = 0
    message["lateness"] = max(lateness, 0)
    ring_index = _get_ring_index(tag, message["lateness"])
    if lateness == NEW_ROUND:
        tag["round_id"][ring_index] = state["round_count"]
        tag["counter"][ring_index] = message["counter"]
        tag["start_s"][ring_index] = message["time_s"]
    if lateness <= 0:
        tag["last_message"][ring_index] = state["message_count"]
        tag["end_s"][ring_index] = message["time_s"]
    message["round_id"] = tag["round_id"][ring_index]
    state["message_count"] += 1

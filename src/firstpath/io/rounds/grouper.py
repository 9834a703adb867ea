"""Assignment of rows and messages to rounds, and the order in which a saved log's rounds are output."""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds import kernels
from firstpath.io.rounds.links import LinkState
from firstpath.utils.jit.decorators import bind_kernel

ROWS_PER_CALL = 1 << 16
_MESSAGE_INPUT = struct.Struct("qqqd")  # the leading fields of kernels.MESSAGE
_MESSAGE_OUTPUT = struct.Struct(f"{_MESSAGE_INPUT.size}xqq")


class Assignment(NamedTuple):
    """For each row or message: its round's id, and whether its tag had already opened a newer round."""

    round_ids: Ints
    is_late: Array


class Selection(NamedTuple):
    """Round k is items ``order[starts[k]:starts[k + 1]]``. The items `retained` are in no closed round."""

    order: Ints
    starts: Ints
    retained: Ints


class RoundGrouper:
    """Applies `kernels.assign_rounds` to a stream of rows or of messages."""

    def __init__(self, window_s: float) -> None:
        self._states = np.zeros(1, kernels.GROUPING_STATE)
        self._states["window_s"] = window_s
        self._message = bytearray()  # a MESSAGE, then its link indices
        self._link_capacity = 0
        self._bound_state: LinkState | None = None
        self._assign_one: Callable[[], None]

    def assign_rows(
        self, state: LinkState, link_indices: Array, times_s: Floats | None, counters: Ints | None
    ) -> Assignment:
        """Assign table rows, by `counters` if there are any and otherwise by time. All are (rows,)."""
        assignment = Assignment(np.empty(len(link_indices), np.int64), np.empty(len(link_indices), bool))
        for start in range(0, len(link_indices), ROWS_PER_CALL):
            part = slice(start, start + ROWS_PER_CALL)
            links = np.array(link_indices[part], np.int64)
            messages = np.zeros(len(links), kernels.MESSAGE)
            messages["stop"] = np.arange(1, len(links) + 1)
            if counters is not None:
                messages["rule"], messages["counter"] = kernels.BY_COUNTER, counters[part]
                messages["time_s"] = np.nan
            if times_s is not None:
                messages["time_s"] = times_s[part]
            kernels.assign_rounds(messages, links, *state, self._states)
            assignment.round_ids[part], assignment.is_late[part] = messages["round_id"], messages["lateness"]
        return assignment

    def assign_message(
        self, state: LinkState, link_indices: Sequence[int], message: RangeMessage
    ) -> tuple[int, int]:
        """Return the id of the message's round, and how many newer rounds its tag has opened."""
        count = len(link_indices)
        if state is not self._bound_state or count > self._link_capacity:
            self._bind_message_buffer(state, 2 * count)
        if message.counter is None:
            rule = kernels.UNGROUPED if message.whole else kernels.BY_TIME
        else:
            rule = kernels.BY_COUNTER_DISJOINT if message.whole else kernels.BY_COUNTER
        pack_message = _make_message_packer(count)
        pack_message(self._message, 0, count, rule, hash(message.counter), message.time_s, *link_indices)
        self._assign_one()
        return _MESSAGE_OUTPUT.unpack_from(self._message)

    def close_rounds(self, first_open_message: int) -> None:
        """Let nothing more join the rounds that ended before this message, counted from 0."""
        self._states["first_open_message"] = first_open_message

    def _bind_message_buffer(self, state: LinkState, link_capacity: int) -> None:
        self._bound_state, self._link_capacity = state, link_capacity
        self._message = bytearray(kernels.MESSAGE.itemsize + 8 * link_capacity)
        messages = np.frombuffer(self._message, kernels.MESSAGE, 1)
        link_indices = np.frombuffer(self._message, np.int64, offset=messages.nbytes)
        self._assign_one = bind_kernel(kernels.assign_rounds, messages, link_indices, *state, self._states)


@lru_cache(maxsize=256)
def _make_message_packer(link_count: int) -> Callable[..., None]:
    output_size = kernels.MESSAGE.itemsize - _MESSAGE_INPUT.size
    return struct.Struct(f"{_MESSAGE_INPUT.format}{output_size}x{link_count}q").pack_into


class ReorderBuffer:
    """Outputs the rounds of a saved log in the order in which they ended, once no item can join them.

    An item is a row or a message. The caller stores the items; this class handles their indices.
    """

    def __init__(self, grouper: RoundGrouper) -> None:
        self._grouper = grouper
        self._item_count = 0
        self._round_ids = self._end_keys = np.zeros(0, np.int64)  # of the retained items

    def select_closed(self, assignment: Assignment, horizon: int) -> Selection:
        """Select, among the retained items followed by the new ones, the rounds that have closed.

        A round closes when it ended `horizon` items ago; 0 closes every round.
        """
        first, self._item_count = self._item_count, self._item_count + len(assignment.round_ids)
        round_ids = np.concatenate([self._round_ids, assignment.round_ids])
        if not len(round_ids):
            return Selection(round_ids, np.zeros(1, np.int64), round_ids)
        # A late item does not move its round's end, so each tag's rounds keep their order.
        end_keys = np.arange(first - len(self._end_keys), self._item_count)
        end_keys[: len(self._end_keys)] = self._end_keys
        end_keys[len(self._end_keys) :][assignment.is_late] = -1
        offsets = round_ids - round_ids.min()
        round_ends = np.zeros(offsets.max() + 1, np.int64)
        np.maximum.at(round_ends, offsets, end_keys)
        end_keys = round_ends.take(offsets, out=end_keys)
        del offsets
        first_open = self._item_count - horizon
        self._grouper.close_rounds(first_open)
        retained = np.flatnonzero(end_keys >= first_open)
        self._round_ids, self._end_keys = round_ids[retained], end_keys[retained]
        order = np.argsort(end_keys, kind="stable")[: len(end_keys) - len(retained)]
        return Selection(order, find_run_starts(end_keys[order]), retained)


def find_run_starts(keys: Array) -> Ints:
    """Return the index at which each run of equal `keys` starts, followed by their count."""
    is_start = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_start[1:-1])
    return np.flatnonzero(is_start)

"""Buffers that hold messages until their round closes: one for saved captures, and one for live sources."""

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

import numpy as np

from firstpath.core.limits import MAX_ANCHORS
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.discards import DiscardCounts
from firstpath.io.rounds.grouper import Assignment, ReorderBuffer, RoundGrouper
from firstpath.io.rounds.kernels import COUNTER_TIMEOUT_WINDOWS, RECENT_ROUNDS
from firstpath.io.rounds.links import LinkTable
from firstpath.io.rounds.messages import MessageRound, get_link_keys

HORIZON_MESSAGES = 4096
EXPECTATION_ROUNDS = 3  # a message is expected if its like arrived during this many of the tag's last rounds
FIRST_LIST_TIMEOUT_WINDOWS = 0.1  # how long a tag's first list of anchors waits for further parts
MAX_ROUND_MESSAGES = 256 * MAX_ANCHORS
_ONE_LIST: set[Hashable] = {(None, 0)}


class CaptureBuffer:
    """Closes rounds as a table does, without regard to the time of arrival."""

    def __init__(self, links: LinkTable, window_s: float) -> None:
        self._links, self._grouper = links, RoundGrouper(window_s)
        self._reorder_buffer = ReorderBuffer(self._grouper)
        self._messages: list[RangeMessage] = []

    def add_messages(self, messages: list[RangeMessage], *, is_last: bool = False) -> Sequence[MessageRound]:
        """Return the rounds that have closed; with `is_last`, all that remain."""
        if not self._messages and all(message.whole and message.counter is None for message in messages):
            return [(message,) for message in messages]
        links, outputs = self._links, []
        for message in messages:
            link_indices = [*map(links[message.tag].__getitem__, get_link_keys(message))]
            outputs.append(self._grouper.assign_message(links.state, link_indices, message))
        round_ids, lateness = np.array(outputs, np.int64).reshape(-1, 2).T
        horizon = 0 if is_last else HORIZON_MESSAGES + RECENT_ROUNDS * links.link_count
        order, starts, retained = self._reorder_buffer.select_closed(
            Assignment(round_ids, lateness > 0), horizon
        )
        messages = self._messages + messages
        self._messages = [messages[index] for index in retained.tolist()]
        closed = [messages[index] for index in order.tolist()]
        return [closed[start:stop] for start, stop in pairwise(starts.tolist())]


@dataclass(slots=True)
class _Round:
    """A *part* is (link index, n) for a link's nth single message, or (None, n) for the nth list."""

    round_id: int
    opened_s: float
    missing_parts: set[Hashable] | None  # None while nothing is known of the tag
    messages: list[RangeMessage] = field(default_factory=list)
    part_counts: dict[int | None, int] = field(default_factory=dict)
    is_open: bool = True
    is_periodic: bool = False  # the tag's recent rounds all had the same parts


@dataclass(slots=True)
class _Tag:
    rounds: deque[_Round] = field(default_factory=lambda: deque(maxlen=RECENT_ROUNDS))  # oldest first
    open_count: int = 0  # the open rounds are the newest
    arrived_parts: deque[set[Hashable]] = field(default_factory=lambda: deque(maxlen=EXPECTATION_ROUNDS))
    max_lateness: int = 1
    last_link: int | None = None
    has_single_lists: bool = False  # each recent round was one list, and none is open


class LiveBuffer:
    """Closes a round as soon as it has every part that its tag has recently been receiving.

    An incomplete round closes when its missing parts have arrived for a later round, when more rounds
    have opened than the tag's messages were ever late by, or after `window_s` of silence.

    Attributes
    ----------
    anchor_ids : sequence of str
        A tag's first round is complete when it has all of these.
    """

    def __init__(self, links: LinkTable, window_s: float, discards: DiscardCounts) -> None:
        self.anchor_ids: Sequence[str] = ()
        self._discards = discards
        self._links, self._window_s, self._grouper = links, window_s, RoundGrouper(window_s)
        self._tags: dict[str, _Tag] = {}
        self._deadlines_s: dict[str, float] = {}  # of the tags with an open round

    @property
    def has_open_rounds(self) -> bool:
        return bool(self._deadlines_s)

    def add_messages(self, messages: list[RangeMessage], now_s: float) -> list[MessageRound]:
        """Return the rounds that `messages` close. `now_s` is their monotonic time of arrival."""
        closed: list[MessageRound] = []
        for message in messages:
            if message.whole and message.counter is None:
                closed.append((message,))
            else:
                self._add_part(message, now_s, closed)
        return closed

    def expire_rounds(self, now_s: float) -> list[MessageRound]:
        """Return the rounds that have timed out by `now_s`; at infinity, all that are open."""
        closed: list[MessageRound] = []
        for name in [name for name, deadline_s in self._deadlines_s.items() if deadline_s < now_s]:
            self._close_rounds(self._tags[name], 0, closed)
            del self._deadlines_s[name]
        return closed

    def release_tag(self, name: str) -> list[MessageRound]:
        """Delete a tag's state, and return its open rounds."""
        closed: list[MessageRound] = []
        if tag := self._tags.pop(name, None):
            self._close_rounds(tag, 0, closed)
            self._deadlines_s.pop(name, None)
        return closed

    def _add_part(self, message: RangeMessage, now_s: float, closed: list[MessageRound]) -> None:
        name = message.tag
        link_indices = [*map(self._links[name].__getitem__, get_link_keys(message))]
        round_id, lateness = self._grouper.assign_message(self._links.state, link_indices, message)
        tag = self._tags.get(name) or self._tags.setdefault(name, _Tag())
        link = None if message.whole or len(link_indices) > 1 else link_indices[0]
        if tag.has_single_lists and link is None and round_id > tag.rounds[-1].round_id:
            tag.rounds[-1].round_id = round_id  # the steps below would change nothing else
            closed.append((message,))
            return
        tag.has_single_lists = False
        current = self._find_round(tag, round_id, lateness, link) or self._open_round(
            tag, round_id, now_s, closed
        )
        part = link, current.part_counts.get(link, 0)
        current.part_counts[link] = part[1] + 1
        tag.arrived_parts[-1].add(part)
        tag.last_link = link
        for newer in islice(reversed(tag.rounds), min(lateness, tag.open_count)):
            if newer.missing_parts is not None and newer.part_counts.get(link, 0) <= part[1]:
                newer.missing_parts.add(part)
        if not current.is_open:
            for anchor in message.anchors:
                self._discards.add_count("late", anchor)
            return
        current.messages.append(message)
        # Sources deliver in order, so older rounds will not get this part either.
        for age in range(tag.open_count - 1, -1, -1):
            older = tag.rounds[-1 - age]
            if self._mark_part_arrived(older, part, now_s):
                self._close_rounds(tag, age, closed)
            if older is current:
                break
        if not tag.open_count:
            self._deadlines_s.pop(name, None)
            tag.has_single_lists = link is None and tag.arrived_parts.count(_ONE_LIST) == EXPECTATION_ROUNDS
        else:
            is_first_list = link is None and current.missing_parts is None
            self._deadlines_s[name] = now_s + self._window_s * (
                FIRST_LIST_TIMEOUT_WINDOWS if is_first_list else 1
            )

    def _find_round(self, tag: _Tag, round_id: int, lateness: int, link: int | None) -> _Round | None:
        if lateness:
            tag.max_lateness = max(tag.max_lateness, lateness)
            matches = (candidate for candidate in reversed(tag.rounds) if candidate.round_id == round_id)
            return next(matches, _Round(round_id, 0.0, None, [], {None: 1}, is_open=False))
        if not tag.rounds or (newest := tag.rounds[-1]).round_id != round_id:
            return None
        # With a constant counter, the next cycle would otherwise be late for ever.
        is_next_cycle = not newest.is_open and link is not None and link in newest.part_counts
        return None if is_next_cycle and link != tag.last_link else newest

    def _open_round(self, tag: _Tag, round_id: int, now_s: float, closed: list[MessageRound]) -> _Round:
        is_irregular = bool(tag.rounds) and _has_changing_reference(tag.rounds[-1].messages)
        self._close_rounds(tag, 0 if is_irregular else tag.max_lateness, closed)
        tag.rounds.append(_Round(round_id, now_s, set().union(*tag.arrived_parts) if tag.rounds else None))
        if tag.arrived_parts:
            tag.rounds[-1].is_periodic = tag.arrived_parts.count(tag.arrived_parts[0]) == EXPECTATION_ROUNDS
        tag.arrived_parts.append(set())
        tag.open_count += 1
        return tag.rounds[-1]

    def _mark_part_arrived(self, round_: _Round, part: Hashable, now_s: float) -> bool:
        """Stop waiting for `part`, and return whether the round is complete."""
        messages = round_.messages
        if len(messages) >= MAX_ROUND_MESSAGES:
            return True
        if round_.missing_parts is not None:
            round_.missing_parts.discard(part)
            return not round_.missing_parts and (round_.is_periodic or not _has_changing_reference(messages))
        if len(messages) > len(round_.part_counts) and None not in round_.part_counts:  # it has bursts
            return (
                messages[0].counter is not None
                and now_s - round_.opened_s > COUNTER_TIMEOUT_WINDOWS * self._window_s
            )
        anchors = {anchor for message in messages for anchor in message.anchors}
        has_all = 0 < len(self.anchor_ids) <= len(anchors) and anchors.issuperset(self.anchor_ids)
        return has_all and not _has_changing_reference(messages)

    def _close_rounds(self, tag: _Tag, remaining_count: int, closed: list[MessageRound]) -> None:
        while tag.open_count > remaining_count:
            oldest = tag.rounds[-tag.open_count]
            closed.append(oldest.messages)
            oldest.messages, oldest.is_open = [], False
            tag.open_count -= 1


def _has_changing_reference(messages: MessageRound) -> bool:
    """Whether these TDOA pairs may be in no fixed order, so that only the next round ends theirs."""
    if not messages or messages[0].reference_anchors is None or messages[0].counter is not None:
        return False
    return len(messages) == 1 or any(m.reference_anchors != messages[0].reference_anchors for m in messages)

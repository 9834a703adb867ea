"""Timeouts for silent tags: their tracks coast for a while, and then their state is deleted."""

import math
from collections.abc import Callable, Sequence

from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.messages import MessageRound
from firstpath.tracking.tracker import DEFAULT_MAX_TAGS

POLL_INTERVAL_S = 0.1
COAST_INTERVAL_S = 0.5
MISSED_ROUNDS = 2.5  # a tag is silent after this many of its intervals
INITIAL_INTERVAL_S = 0.5  # assumed until a tag's second round
TAG_TIMEOUT_S = 60.0  # a tag at rest may report only every 10 s or more


type _Activity = tuple[float, float, float]
"""The `time_s` of a tag's last round; on the monotonic clock, its arrival and when to coast next."""


class TagTimeoutMonitor:
    """`get_coast_timeout_s` gives, for a tag, how long its track may coast; 0 without tracking."""

    def __init__(self, get_coast_timeout_s: Callable[[str], float]) -> None:
        self._get_coast_timeout_s = get_coast_timeout_s
        self._tags: dict[str, _Activity] = {}  # the longest silent first
        self._last_poll_s = -math.inf

    def add_rounds(self, rounds: Sequence[MessageRound], arrival_s: float) -> None:
        tags = self._tags
        for messages in rounds:
            tag, time_s = messages[-1].tag, messages[-1].time_s
            previous = tags.pop(tag, None)
            interval_s = INITIAL_INTERVAL_S if previous is None else time_s - previous[0]
            tags[tag] = (time_s, arrival_s, arrival_s + max(COAST_INTERVAL_S, MISSED_ROUNDS * interval_s))

    def poll_timeouts(self, now_s: float) -> tuple[list[MessageRound], list[str]]:
        """Return a round without a range for each track that is due to coast, and the expired tags."""
        rounds: list[MessageRound] = []
        expired_tags: list[str] = []
        if now_s - self._last_poll_s < POLL_INTERVAL_S:
            return rounds, expired_tags
        # After a stall of this process, a tag's ranges may still be in the input buffer.
        was_stalled, self._last_poll_s = now_s - self._last_poll_s > COAST_INTERVAL_S, now_s
        excess_count = len(self._tags) - DEFAULT_MAX_TAGS  # the Tracker evicts the same tags
        for tag, (time_s, arrival_s, next_coast_s) in self._tags.items():
            silence_s = now_s - arrival_s
            if len(expired_tags) < excess_count or (
                silence_s > TAG_TIMEOUT_S and silence_s > self._get_coast_timeout_s(tag)
            ):
                expired_tags.append(tag)
            elif silence_s < COAST_INTERVAL_S:
                break
            elif now_s >= next_coast_s and not was_stalled:
                is_coasting = silence_s < self._get_coast_timeout_s(tag)
                self._tags[tag] = time_s, arrival_s, now_s + COAST_INTERVAL_S if is_coasting else math.inf
                if is_coasting:
                    coast_s = round(time_s + silence_s, 6)
                    rounds.append([RangeMessage(tag, ("",), {"range_m": [math.nan]}, coast_s)])
        for tag in expired_tags:
            del self._tags[tag]
        return rounds, expired_tags

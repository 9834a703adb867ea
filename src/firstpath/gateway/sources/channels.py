"""The decoder and clock of one device, and the preparation of several devices' messages for joining."""

import logging
import math
from dataclasses import dataclass

from firstpath.core.limits import MAX_TAGS
from firstpath.gateway.clocks import MAX_BUFFERING_S, MERGED_DRIFT_TOLERANCE_S, Clock
from firstpath.io.devices.base import Decoder, RangeMessage

log = logging.getLogger("firstpath.gateway")


@dataclass(slots=True, eq=False)
class Channel:
    """One device: a stream, or one sender of packets. A skew is `time_s` minus the host's time."""

    name: str
    decoder: Decoder
    clock: Clock
    first_skew_s: float = math.nan
    last_skew_s: float = math.nan

    def is_synchronized_with(self, other: Channel) -> bool:
        """Whether the two clocks agree now, or did at first, as they do in a replay at any speed."""
        differences_s = self.last_skew_s - other.last_skew_s, self.first_skew_s - other.first_skew_s
        return min(map(abs, differences_s)) < MAX_BUFFERING_S


class ChannelMerger:
    """Lets the pipeline join the parts of a round that different channels send."""

    def __init__(self, is_live: bool) -> None:
        self._is_live = is_live
        self._last_by_tag: dict[str, tuple[Channel, RangeMessage]] = {}

    def prepare_messages(
        self, channel: Channel, messages: list[RangeMessage], now_s: float
    ) -> list[RangeMessage]:
        """Return stamped `messages` marked as possibly partial, without copies of another channel's.

        `now_s` is their Unix time of arrival.
        """
        channel.clock.drift_tolerance_s = MERGED_DRIFT_TOLERANCE_S
        if len(self._last_by_tag) > MAX_TAGS:
            self._last_by_tag.clear()
        prepared = []
        for index, message in enumerate(messages):
            message.whole = False
            channel.last_skew_s = message.time_s - now_s
            if math.isnan(channel.first_skew_s):
                channel.first_skew_s = channel.last_skew_s
            other, previous = self._last_by_tag.get(message.tag) or (channel, message)
            if other is not channel:
                if _is_copy(message, previous):
                    continue
                if self._is_live and not channel.is_synchronized_with(other):
                    self._convert_to_host_time(other, message.tag)
                    if self._convert_to_host_time(channel, message.tag):
                        channel.clock.assign_times(messages[index:], now_s)
            self._last_by_tag[message.tag] = channel, message
            prepared.append(message)
        return prepared

    def _convert_to_host_time(self, channel: Channel, tag: str) -> bool:
        """One track needs one time base, so a user's `time_s` becomes a device clock like any other."""
        if not channel.clock.keeps_message_time or abs(channel.last_skew_s) < MAX_BUFFERING_S:
            return False
        channel.clock.keeps_message_time = False
        channel.first_skew_s = channel.last_skew_s = 0.0
        log.warning(
            "The sources of tag %s have different clocks, so time_s from %s is converted to Unix time.",
            tag,
            channel.name,
        )
        return True


def _is_copy(message: RangeMessage, previous: RangeMessage) -> bool:
    """Whether two receivers reported the same round, as every MaUWB anchor does."""
    return (
        message.sequence_number is not None
        and (message.sequence_number, message.anchors) == (previous.sequence_number, previous.anchors)
        and message.numbers["range_m"] == previous.numbers["range_m"]
    )

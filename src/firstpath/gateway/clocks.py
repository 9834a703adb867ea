"""Sets the time of each message: from the device's clock, or else its arrival, or else an assumed rate."""

import math
from abc import ABC, abstractmethod

from firstpath.core.limits import MAX_TAGS
from firstpath.core.units import round_to_microseconds
from firstpath.io.devices.base import RangeMessage

MAX_REORDERING_S = 1.0  # a device clock that steps back further has restarted
MAX_BUFFERING_S = 3.0  # a larger difference between a device's step and the host's is a clock jump
DRIFT_TOLERANCE_S = 0.25  # within this of the host's clock, a device's steps are not changed
MERGED_DRIFT_TOLERANCE_S = 0.02  # for sources whose messages are joined into rounds by time
SLEW_RATE = 1e-3  # beyond the tolerance, steps are scaled by 1 +- this, which exceeds any crystal's drift
MAX_SEQUENCE_GAP = 1 << 20  # a larger step of a round counter is a restart
MAX_AVERAGED_INTERVALS = 32.0  # in the moving average of the interval between messages
MAX_INTERVAL_S = 15.0


def _get_cycle_key(message: RangeMessage) -> object:
    """Return what occurs once in a cycle: a tag, or one of its links."""
    if message.whole:
        return message.tag
    return message.tag, message.anchors[0], message.reference_anchors and message.reference_anchors[0]


class CycleCounter:
    """Numbers the reporting cycles of a device with no clock: by its round counter, or else by repetition."""

    def __init__(self, sequence_period: int) -> None:
        self.cycle = 0
        self._sequence_period = sequence_period
        self._keys: set[object] = set()
        self._last_by_tag: dict[str, tuple[int, int]] = {}  # sequence number and cycle

    def count_message(self, message: RangeMessage) -> int:
        """Return the cycle of `message`."""
        if message.sequence_number is not None:
            return self._count_sequence_number(message.tag, message.sequence_number)
        key = _get_cycle_key(message)
        if key in self._keys or len(self._keys) > MAX_TAGS:
            self.cycle += 1
            self._keys.clear()
        self._keys.add(key)
        return self.cycle

    def _count_sequence_number(self, tag: str, number: int) -> int:
        cycle, period = self.cycle, self._sequence_period
        if last := self._last_by_tag.get(tag):
            step = (number - last[0]) % period
            cycle = last[1] + (step if 0 < step <= MAX_SEQUENCE_GAP else 1)
            if step > 1:  # other tags' cycles show how often the counter wrapped in the gap
                cycle += period * max(0, round((self.cycle - cycle) / period))
        elif len(self._last_by_tag) > MAX_TAGS:
            self._last_by_tag.clear()
        self._last_by_tag[tag] = number, cycle
        self.cycle = max(self.cycle, cycle)
        return cycle


class Clock(ABC):
    """Stamps the messages of one device.

    Parameters
    ----------
    rate_hz : float
        Cycles a second, where nothing else tells the time.
    sequence_period : int
        The modulus of `RangeMessage.sequence_number`.
    keeps_message_time : bool
        Whether a time that a message already has is left unchanged.
    """

    def __init__(self, rate_hz: float, sequence_period: int = 256, keeps_message_time: bool = False) -> None:
        self.keeps_message_time = keeps_message_time
        self.drift_tolerance_s = DRIFT_TOLERANCE_S
        self._period_s = 1 / rate_hz
        self._cycles = CycleCounter(sequence_period)
        self._device_s = self._device_arrival_s = math.nan  # of the last message with a device time
        self._offset_s = 0.0  # stamp - device time
        self._constant_time_cycles: CycleCounter | None = CycleCounter(sequence_period)

    def assign_times(self, messages: list[RangeMessage], now_s: float) -> None:
        """Set `time_s` in the messages of one read, which returned at the Unix time `now_s`."""
        self._set_times(messages, self._estimate_arrivals(messages, now_s))

    def assign_backlog_times(self, messages: list[RangeMessage], now_s: float, since_s: float) -> None:
        """Likewise for messages that were not read between the Unix times `since_s` and `now_s`."""
        self.assign_times(messages, now_s)

    @abstractmethod
    def _estimate_arrivals(self, messages: list[RangeMessage], now_s: float) -> list[float]: ...

    def _set_times(self, messages: list[RangeMessage], arrivals_s: list[float]) -> None:
        for message, arrival_s in zip(messages, arrivals_s, strict=True):
            if math.isnan(message.time_s):
                message.time_s = round_to_microseconds(arrival_s)
            elif not self.keeps_message_time:
                message.time_s = self._convert_device_time(message, arrival_s)

    def _convert_device_time(self, message: RangeMessage, arrival_s: float) -> float:
        device_s, cycles = message.time_s, self._constant_time_cycles
        step_s, elapsed_s = device_s - self._device_s, arrival_s - self._device_arrival_s  # NaN at first
        if cycles and step_s == 0:  # a time that has never advanced is no clock: each cycle is at its arrival
            if cycles.cycle != cycles.count_message(message):
                self._offset_s += elapsed_s
                self._device_arrival_s = arrival_s
        else:
            if cycles and math.isnan(step_s):
                cycles.count_message(message)
            else:
                self._constant_time_cycles = None
            self._device_s, self._device_arrival_s = device_s, arrival_s
            self._offset_s += self._compute_correction(
                step_s, elapsed_s, arrival_s - device_s - self._offset_s
            )
        return round_to_microseconds(device_s + self._offset_s)

    def _compute_correction(self, step_s: float, elapsed_s: float, lag_s: float) -> float:
        """Return the change of offset, given the device's step, the host's, and arrival - stamp."""
        return self._period_s - step_s if step_s < -MAX_REORDERING_S else 0.0


class CaptureClock(Clock):
    """For a saved capture, whose arrival times mean nothing."""

    def _estimate_arrivals(self, messages: list[RangeMessage], now_s: float) -> list[float]:
        return [self._cycles.count_message(message) * self._period_s for message in messages]


class PipeClock(Clock):
    """For a pipe, which may be live or may replay a capture: a replay keeps the assumed rate."""

    _last_arrival_s = -math.inf
    _lead_s = 0.0  # how far backlogs have moved this clock ahead of the host's
    _live_margin = 0  # reads of one cycle, minus reads of several

    def _estimate_arrivals(self, messages: list[RangeMessage], now_s: float) -> list[float]:
        previous_cycle, previous_s = self._cycles.cycle, self._last_arrival_s
        cycles = [self._cycles.count_message(message) for message in messages]
        self._last_arrival_s = end_s = now_s + self._lead_s
        if len(messages) == 1 or len(set(map(_get_cycle_key, messages))) == len(messages):
            self._live_margin += 1
            return [end_s] * len(messages)
        last_cycle, period_s = self._cycles.cycle, self._period_s
        cycle_count = max(1, last_cycle - previous_cycle)
        if self._live_margin > 0:  # a live pipe's backlog began after the previous read
            period_s = min(period_s, max(0.0, end_s - previous_s) / cycle_count)
        else:
            self._last_arrival_s = end_s = max(end_s, previous_s + cycle_count * period_s)
            self._lead_s = end_s - now_s
        self._live_margin -= 1
        return [end_s - (last_cycle - cycle) * period_s for cycle in cycles]


class LiveClock(Clock):
    """For a port or a socket: Unix time, in the steps of the device's clock if it has one."""

    def __init__(self, rate_hz: float, sequence_period: int = 256, keeps_message_time: bool = False) -> None:
        super().__init__(rate_hz, sequence_period, keeps_message_time)
        self._last_arrival_s = -math.inf
        self._interval_s = self._averaged_count = 0.0  # between messages; a moving average
        self._is_reading_backlog = False

    def assign_times(self, messages: list[RangeMessage], now_s: float) -> None:
        elapsed_s, self._last_arrival_s = now_s - self._last_arrival_s, now_s
        if 0.0 <= elapsed_s < MAX_INTERVAL_S:
            if self._averaged_count < MAX_AVERAGED_INTERVALS:
                self._averaged_count += 1.0
            self._interval_s += (elapsed_s / len(messages) - self._interval_s) / self._averaged_count
        if len(messages) > 1:
            self._set_times(messages, self._estimate_arrivals(messages, now_s, max(0.0, elapsed_s)))
        elif math.isnan((message := messages[0]).time_s):  # one message is inlined, for latency
            message.time_s = round_to_microseconds(now_s)
        elif not self.keeps_message_time:
            message.time_s = self._convert_device_time(message, now_s)

    def assign_backlog_times(self, messages: list[RangeMessage], now_s: float, since_s: float) -> None:
        """A full buffer keeps its oldest data, so the messages follow `since_s` at their usual interval."""
        start_s = min(now_s, max(since_s, self._last_arrival_s))
        interval_s = min(self._interval_s or self._period_s, (now_s - start_s) / len(messages))
        arrivals_s = [start_s + interval_s * (index + 1) for index in range(len(messages))]
        self._last_arrival_s, self._is_reading_backlog = arrivals_s[-1], True
        self._set_times(messages, arrivals_s)
        self._is_reading_backlog = False

    def _estimate_arrivals(
        self, messages: list[RangeMessage], now_s: float, max_span_s: float = math.inf
    ) -> list[float]:
        """Space several cycles in one read at the assumed rate, but not before the previous read."""
        count = len(messages)
        cycle_count = -(-count // len(set(map(_get_cycle_key, messages))))
        span_s = min(cycle_count * self._period_s, max_span_s) if cycle_count > 1 else 0.0
        return [now_s - span_s * later_count / count for later_count in reversed(range(count))]

    def _compute_correction(self, step_s: float, elapsed_s: float, lag_s: float) -> float:
        if math.isnan(step_s):
            return lag_s
        if self._is_reading_backlog and step_s >= 0:
            return 0.0
        if not -MAX_REORDERING_S <= step_s <= elapsed_s + MAX_BUFFERING_S:
            return elapsed_s - step_s
        if lag_s > MAX_BUFFERING_S:
            return lag_s
        return math.copysign(SLEW_RATE * step_s, lag_s) if abs(lag_s) > self.drift_tolerance_s else 0.0

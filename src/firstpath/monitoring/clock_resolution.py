"""Detection of a clock that is coarser than the interval between rounds."""

import math

import numpy as np

from firstpath.core.round_batch import RoundBatch

MIN_INTERVAL_COUNT = 8
MIN_ZERO_INTERVAL_FRACTION = 0.3


class ClockResolutionMonitor:
    """Counts how often consecutive rounds of one tag, the log's first, have the same time."""

    def __init__(self) -> None:
        self._tag: str | None = None
        self._last_time_s = math.nan
        self._interval_count = self._zero_count = 0
        self._min_step_s = math.inf

    def add_batch(self, rounds: RoundBatch) -> None:
        rows, firsts = rounds.measurements, rounds.starts[:-1]
        if "time_s" not in rows.numbers:
            return
        if "tag" in rows.ids:
            codes, names = rows.ids["tag"]
            self._tag = names[codes[0]] if self._tag is None else self._tag
            if self._tag not in names:
                return
            firsts = firsts[codes[firsts] == names.index(self._tag)]
        times_s = np.append(self._last_time_s, rows.numbers["time_s"][firsts])
        intervals_s, self._last_time_s = np.diff(times_s), times_s[-1]
        self._interval_count += int(np.count_nonzero(intervals_s >= 0))
        self._zero_count += int(np.count_nonzero(intervals_s == 0))
        self._min_step_s = intervals_s.min(initial=self._min_step_s, where=intervals_s > 0)

    def get_warnings(self) -> list[str]:
        count, zero_count = self._interval_count, self._zero_count
        if count < MIN_INTERVAL_COUNT or zero_count < MIN_ZERO_INTERVAL_FRACTION * count:
            return []
        steps = "never advances" if zero_count == count else f"advances in steps of {self._min_step_s:.3g} s"
        return [
            f"The clock is too coarse: time_s {steps}, and {zero_count / count:.0%} of rounds have the time "
            "of the round before. Log times in milliseconds for better tracks and velocities."
        ]

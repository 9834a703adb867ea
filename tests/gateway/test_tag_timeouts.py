import math

import numpy as np
import pytest

from firstpath.gateway.tag_timeouts import TAG_TIMEOUT_S, TagTimeoutMonitor
from firstpath.io.devices.base import RangeMessage

COAST_TIMEOUT_S = 3.0


def run_monitor(arrivals_s, polls_s):
    """The times of a tag's coasting rounds, and when it expired. Its clock is 100 s ahead of ours."""
    monitor, coasted_s, expired_s = TagTimeoutMonitor(lambda tag: COAST_TIMEOUT_S), [], []
    for now_s in polls_s:
        if now_s in arrivals_s:
            monitor.add_rounds(
                [[RangeMessage("T", ["A", "B"], {"range_m": [1.0, 2.0]}, 100.0 + now_s)]], now_s
            )
        rounds, expired_tags = monitor.poll_timeouts(now_s)
        assert all(math.isnan(message.numbers["range_m"][0]) for (message,) in rounds)
        coasted_s += [message.time_s - 100.0 for (message,) in rounds]
        expired_s += [now_s] * len(expired_tags)
    return coasted_s, expired_s


POLLS_S = (np.arange(600) / 8).tolist()


def test_silent_tag_coasts_until_the_timeout_and_expires_once():
    coasted_s, expired_s = run_monitor({0.0, 0.125}, POLLS_S)
    assert coasted_s == np.arange(0.625, 0.125 + COAST_TIMEOUT_S, 0.5).tolist()
    assert expired_s == [pytest.approx(TAG_TIMEOUT_S + 0.25)]


def test_slow_tag_does_not_coast():
    assert run_monitor(set(range(75)), POLLS_S) == ([], [])


def test_no_coasting_directly_after_a_stall():
    assert run_monitor({0.0, 0.125, 2.125}, [0.0, 0.125, 2.0, 2.125]) == ([], [])

import math

import numpy as np
import pytest

from firstpath.gateway.clocks import CaptureClock, LiveClock, PipeClock
from firstpath.io.devices.base import RangeMessage

EPOCH_S = 1.8e9


def assign_read_times(clock, host_s, device_times_s, tags="T", since_s=None):
    """Return the times given to one read, counted from EPOCH_S if they are Unix times."""
    messages = [RangeMessage(tag, ("A",), {"range_m": [1.0]}, t) for t in device_times_s for tag in tags]
    if since_s is None:
        clock.assign_times(messages, EPOCH_S + host_s)
    else:
        clock.assign_backlog_times(messages, EPOCH_S + host_s, EPOCH_S + since_s)
    return [round(message.time_s - EPOCH_S * (message.time_s > 1e9), 4) for message in messages]


def assign_sequence_times(clock, tags_and_numbers):
    messages = [RangeMessage(tag, ("A",), {}, sequence_number=number) for tag, number in tags_and_numbers]
    clock.assign_times(messages, EPOCH_S)
    return [message.time_s for message in messages]


def test_capture_without_clock_keeps_the_assumed_rate_for_each_tag():
    clock = CaptureClock(20.0)
    times_s = assign_read_times(clock, 0, [math.nan] * 2, "TU") + assign_read_times(
        clock, 9, [math.nan], "TU"
    )
    assert times_s == [0, 0, 0.05, 0.05, 0.1, 0.1]


def test_time_continues_after_a_device_restart_in_a_capture():
    assert assign_read_times(CaptureClock(10.0), 0, [500.0, 500.2, 0.3, 0.5]) == [500.0, 500.2, 500.3, 500.5]


def test_constant_device_time_is_no_clock():
    assert assign_read_times(CaptureClock(5.0), 0, [7.0] * 3, "TU") == [7.0, 7.0, 7.2, 7.2, 7.4, 7.4]
    clock = LiveClock(10.0)
    assert [assign_read_times(clock, host_s, [7.0])[0] for host_s in (0, 0.5, 1.25)] == [0, 0.5, 1.25]


@pytest.mark.parametrize("clock_type", [CaptureClock, PipeClock])
def test_round_counter_shows_outages_across_its_wrap(clock_type):
    times_s = assign_sequence_times(clock_type(5.0), [("T", number) for number in (250, 251, 10, 11, 11)])
    assert np.diff(times_s) == pytest.approx([0.2, 3.0, 0.2, 0.2], abs=1e-5)


def test_other_tags_show_an_outage_longer_than_the_counter_period():
    messages = [("U", 7), *(("T", cycle % 256) for cycle in range(301)), ("U", (7 + 300) % 256)]
    assert assign_sequence_times(CaptureClock(10.0), messages)[-2:] == [30.0, 30.0]


def test_user_defined_times_are_unchanged():
    assert assign_read_times(LiveClock(10.0, keeps_message_time=True), 0, [500.0, 0.3]) == [500.0, 0.3]


def test_live_clock_gives_host_time_in_device_steps():
    clock = LiveClock(10.0)
    reads = [(0.0, 70.0), (0.13, 70.1), (0.2, 70.2), (5.0, 0.4), (5.1, 0.5), (5.2, 9000.0), (5.3, 0.7)]
    times_s = [assign_read_times(clock, host_s, [device_s])[0] for host_s, device_s in reads]
    assert times_s == [0, 0.1, 0.2, 5.0, 5.1, 5.2, 5.3]


@pytest.mark.parametrize("drift", [-1e-4, 1e-4])
def test_drifting_device_stays_near_host_time_for_a_day(drift):
    clock, hosts_s = LiveClock(10.0), np.arange(0.0, 86_400.0, 20.0).tolist()
    assert (
        max(abs(assign_read_times(clock, host_s, [host_s * (1 + drift)])[0] - host_s) for host_s in hosts_s)
        < 0.3
    )


def test_several_cycles_in_a_read_are_spaced_since_the_previous_read():
    clock = LiveClock(10.0)
    assign_read_times(clock, 0.0, [math.nan])
    assert assign_read_times(clock, 0.08, [math.nan] * 4) == [0.02, 0.04, 0.06, 0.08]
    assert assign_read_times(clock, 60.0, [math.nan] * 3) == [59.8, 59.9, 60.0]


@pytest.mark.parametrize("device_origin_s", [math.nan, 40.0])
def test_backlog_after_a_stall_is_not_stamped_as_current(device_origin_s):
    clock = LiveClock(10.0)
    for host_s in (0.0, 0.5, 1.0):
        assign_read_times(clock, host_s, [device_origin_s + host_s])
    reads = [[device_origin_s + offset_s for offset_s in read] for read in ((1.5, 2.0), (2.5,))]
    assert [assign_read_times(clock, 60.0, read, since_s=1.0) for read in reads] == [[1.5, 2.0], [2.5]]
    assert assign_read_times(clock, 60.5, [device_origin_s + 60.5]) == [60.5]


def test_capture_replayed_through_a_pipe_keeps_the_assumed_rate():
    clock = PipeClock(10.0)
    times_s = assign_read_times(clock, 0.0, [math.nan] * 3) + assign_read_times(clock, 0.001, [math.nan] * 3)
    assert np.diff(times_s) == pytest.approx([0.1] * 5)


def test_live_pipe_faster_than_the_assumed_rate_does_not_run_ahead():
    clock = PipeClock(10.0)
    for host_s in (0.0, 0.01):
        assign_read_times(clock, host_s, [math.nan])
    assert assign_read_times(clock, 0.04, [math.nan] * 3) == [0.02, 0.03, 0.04]

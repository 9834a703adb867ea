"""Fitting without ground truth, end to end from a table. No other package does this, so there is no peer."""

import pytest

import firstpath as fp
from tests.self_calibration.simulated_logs import (
    ANCHOR_MAP,
    make_path,
    make_table,
    score_model,
    simulate_ranges,
)


@pytest.mark.parametrize(("duration", "duration_s"), [("two minutes", 120), ("an hour", 3600)])
def test_self_calibration(compare_timings, duration, duration_s):
    time_s, path = make_path(duration_s)
    log = make_table(simulate_ranges(path)[0], time_s=time_s)
    model = compare_timings(
        f"Self-calibration, {duration} of one tag at 10 Hz, 6 anchors",
        lambda: fp.fit(log, anchors=ANCHOR_MAP),
        rounds=1,
        table="Calibration",
        publish=duration_s == 3600,
    )
    assert score_model(model)[0] < 0.6 * score_model(None)[0]

import numpy as np
import polars as pl
import pytest

from tests.cli.helpers import (
    assert_at,
    make_locate_arguments,
    make_log,
    run_expecting_error,
    run_expecting_success,
)


def make_path(y_m):
    return np.column_stack([np.linspace(1.0, 5.0, 80), np.full(80, y_m)])


def test_smooth_has_the_rows_and_columns_of_track(tmp_path):
    logs = [
        make_log(make_path(y_m), noise_m=0.04).with_columns(tag=pl.lit(tag))
        for tag, y_m in (("a", 1.0), ("b", 3.0))
    ]
    arguments = make_locate_arguments(tmp_path, pl.concat(logs).sort("time_s", maintain_order=True))
    tracked, _ = run_expecting_success(*arguments, "--track")
    smoothed, messages = run_expecting_success(*arguments, "--smooth")
    assert smoothed.columns == tracked.columns
    assert smoothed.select("round", "time_s", "tag").equals(tracked.select("round", "time_s", "tag"))
    assert_at(smoothed.filter(tag="a"), make_path(1.0), 0.08)
    assert_at(smoothed.filter(tag="b"), make_path(3.0), 0.08)
    assert "160 rounds: 160 ok" in messages


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda log: log.drop("time_s"), (), "time_s"),
        (lambda log: log, ("--track",), "alternatives"),
        (lambda log: log, ("--norm", "l1"), "single rounds"),
        (lambda log: log.with_columns(pl.col("range_m") / 0.3048), (), "feet"),
    ],
)
def test_smooth_rejects(tmp_path, change, options, message):
    arguments = make_locate_arguments(tmp_path, change(make_log(make_path(1.0))))
    assert message in run_expecting_error(*arguments, "--smooth", *options)

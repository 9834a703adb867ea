"""Scoring fixes against ground truth, against the pandas script that an evaluator would write."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import firstpath as fp
from benchmarks.peers import solve_blocked_numpy
from firstpath.evaluation.accuracy import AccuracyReport
from firstpath.evaluation.baselines import LeastSquaresEstimator
from firstpath.evaluation.ground_truth import TruthTable

WAREHOUSE = {"size_m": (120, 80), "anchor_count": 96, "points": 1, "repeats": 1}


@pytest.mark.parametrize(("tag_count", "round_count"), [(1, 400), (50, 400)])
def test_error_statistics(compare_timings, tag_count, round_count):
    site = fp.simulate(tag_count=tag_count, rounds=round_count, **WAREHOUSE)
    rounds, (x, y, z) = site.round_batch, site.path.T
    fixes, numbers = fp.Locator().estimate_positions(rounds), pl.Series(np.arange(len(x)))
    truth = pl.DataFrame({"tag": site.tags, "time_s": site.times_s, "x": x, "y": y, "z": z})
    truth_frame = pd.DataFrame(truth.to_dict(as_series=False))
    fix_frame = truth_frame[["tag", "time_s"]].assign(radius95_m=fixes.radius95_m)

    def score_with_firstpath():
        report = AccuracyReport(LeastSquaresEstimator(), TruthTable(truth, "truth"))
        report.add_batch(rounds, numbers, fixes)
        return report.build_statistics()

    def score_with_pandas():
        ranges = rounds.measurements.range_m.reshape(len(x), -1)
        baseline = solve_blocked_numpy(rounds.anchors.reshape(*ranges.shape, 3), ranges, height=site.height_m)
        expected, tracks = np.empty((len(x), 2)), dict(list(truth_frame.groupby("tag")))
        for tag, rows in fix_frame.groupby("tag"):
            for index, axis in enumerate("xy"):
                expected[rows.index, index] = np.interp(rows.time_s, tracks[tag].time_s, tracks[tag][axis])
        errors = fix_frame.assign(
            error=np.hypot(*(fixes.position[:, :2] - expected).T), baseline=np.hypot(*(baseline - expected).T)
        )
        errors = errors.assign(square=errors.error**2, covered=errors.error <= errors.radius95_m)
        by_tag = errors.groupby("tag")
        percentiles = errors[["error", "baseline"]].quantile([0.5, 0.95, 0.99])
        return (
            errors.square.mean() ** 0.5,
            percentiles,
            by_tag.mean(),
            by_tag.error.quantile([0.5, 0.95, 0.99]),
        )

    statistics = compare_timings(
        f"Scoring a fix against interpolated truth, with least squares: {tag_count} x {round_count} fixes",
        score_with_firstpath,
        {"pandas and blocked NumPy": (score_with_pandas, len(x))},
        items=len(x),
        table="Sweeps",
        publish=False,
    )
    assert statistics["rmse_m"][0] == pytest.approx(score_with_pandas()[0], rel=1e-4)


def test_warehouse_simulation(compare_timings):
    site = compare_timings(
        "A simulated range with its waveform and diagnostics: 96 anchors, 50 tags",
        lambda: fp.simulate(tag_count=50, rounds=100, **WAREHOUSE),
        items=50 * 100 * 8,
        table="Sweeps",
        rounds=1,
        publish=False,
    )
    assert len(site.walk) == 50 * 100 * 8

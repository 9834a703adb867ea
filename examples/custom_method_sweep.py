"""Compare your own error model and your own solver with the built-in methods, on the same trials.

python examples/custom_method_sweep.py [SURVEY]
"""

import sys

import numpy as np
import polars as pl
from scipy.optimize import least_squares

import firstpath as fp


class PowerGapRegression(fp.ErrorModel):
    """The range error's mean and standard deviation are linear in the first path's power gap."""

    method = "power-gap"
    required_columns = ("rx_power_dbm", "fp_power_dbm")

    def __init__(self, mean_coefficients, std_coefficients):
        self.mean_coefficients, self.std_coefficients = mean_coefficients, std_coefficients

    @classmethod
    def fit(cls, training_data, progress):
        gap_db, errors_m = compute_power_gap(training_data.ranges), training_data.errors_m
        mean_coefficients = np.polyfit(gap_db, errors_m, 1)
        residuals_m = errors_m - np.polyval(mean_coefficients, gap_db)
        return cls(mean_coefficients, np.polyfit(gap_db, np.sqrt(np.pi / 2) * np.abs(residuals_m), 1))

    def predict_likelihoods(self, ranges):
        gap_db = compute_power_gap(ranges)
        corrected_m = ranges.range_m - np.polyval(self.mean_coefficients, gap_db)
        sigma_m = np.maximum(np.polyval(self.std_coefficients, gap_db), 0.1)
        return fp.make_likelihoods(ranges.range_m, corrected_m, sigma_m)


def compute_power_gap(ranges):
    return ranges.get_column("rx_power_dbm") - ranges.get_column("fp_power_dbm")


def solve_huber(anchors, ranges):
    """Return one trial's position. anchors: (n, 2). ranges: (n,)."""

    def compute_residuals(position):
        return np.linalg.norm(position - anchors, axis=1) - ranges

    return least_squares(compute_residuals, anchors.mean(axis=0), loss="huber", f_scale=0.3).x


if __name__ == "__main__":
    survey = sys.argv[1] if len(sys.argv) > 1 else fp.simulate().survey
    methods = ["least-squares", "posterior", PowerGapRegression, solve_huber]
    summary = fp.sweep(survey, methods=methods, p_nlos=[0.5], trials=500, folds=3)["summary"]
    print(pl.DataFrame(summary).select("method", "mean_m", "mean_m_low", "mean_m_high", "coverage95"))

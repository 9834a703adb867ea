"""What a timed log shows about its own errors and motion. Each estimate is shrunk towards a default."""

from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.tracking.smoothing.kernels.links import find_previous_rows, pool_los_evidence, sum_past_values
from firstpath.tracking.smoothing.kernels.measurements import COMMON_BIAS, LOS_PRIOR
from firstpath.tracking.smoothing.kernels.motion import (
    measure_accelerations,
    propagate_maxima,
    sum_neighbours,
)
from firstpath.tracking.smoothing.solver import BatchSolver
from firstpath.tracking.smoothing.timeline import Timeline

WINDOW_S = 2.0  # the time constant of every local average
DEFAULT_CORRELATION_TIME_S = 0.5
CORRELATION_PRIOR_S = 10.0  # seconds of one redundant link that weigh as much as the default
MIN_REDUNDANCY = 0.1
MAX_ERROR_M = 2.0  # limits the effect of one outlier on a mean

LOS_PRIOR_COUNT = 1.0

DEFAULT_PSD_M2_S3 = 0.5
MIN_PSD_M2_S3 = 1e-3
PSD_PRIOR_DOF = 4.0
GAP_S = 3.0  # without measurements for this long, and for GAP_INTERVALS of the usual interval
GAP_INTERVALS = 4.0


class LinkSummary(NamedTuple):
    """For each knot: how many anchors are active, how many are faulty, and the largest persistent error."""

    active_counts: Floats
    faulty_counts: Floats
    max_errors_m: Floats


class TemporalModel:
    """The hyperparameters of a timed log: the correlation of each link's errors, and the acceleration PSD.

    A measurement dt after the last one of its link is discounted by dt / (dt + T), so that a link gives
    one independent measurement per correlation time T, whatever its rate.
    """

    def __init__(self, solver: BatchSolver, timeline: Timeline, anchor_count: int) -> None:
        self._solver = solver
        rows = solver.factors.rows[: solver.tag_factor_count]
        records = solver.factors.records[: len(rows)]
        self._tag_factors, self._factor_knots = slice(len(rows)), records["knot"].astype(np.intp)
        self._previous, latest = np.empty(len(rows), np.int64), np.full(anchor_count, -1)
        find_previous_rows(
            records["anchor"].astype(np.int64), timeline.segments[rows], latest, self._previous
        )
        times_s = timeline.times_s[rows]
        self._link_intervals_s = np.where(self._previous < 0, 1e9, times_s - times_s[self._previous] + 1e-4)
        repeat_intervals_s = self._link_intervals_s[self._previous >= 0]
        usual_interval_s = float(np.median(repeat_intervals_s)) if len(repeat_intervals_s) else 0.0
        self._timeout_s = max(WINDOW_S, GAP_INTERVALS * usual_interval_s)  # after which a link is inactive
        self._link_decays = np.exp(self._link_intervals_s * (-1.0 / self._timeout_s))
        self._link_time_s = np.minimum(self._link_intervals_s, self._timeout_s).sum() + 1e-9

        intervals_s = timeline.intervals_s
        segment_count = np.count_nonzero(intervals_s == 0.0)
        self._knot_decays = np.where(intervals_s > 0.0, np.exp(intervals_s * (-1.0 / WINDOW_S)), 0.0)
        self._min_psds = np.where(_find_gaps(timeline, self._factor_knots), DEFAULT_PSD_M2_S3, MIN_PSD_M2_S3)

        # The fraction of the links' slow errors that the trajectory cannot absorb, and residuals show.
        duration_s = np.minimum(intervals_s, self._timeout_s).sum() + self._timeout_s * segment_count
        unknown_count = solver.dimensions + (solver.offset_count > 0)
        self._redundancy = max(1.0 - unknown_count * duration_s / self._link_time_s, MIN_REDUNDANCY)
        self._set_correlation_time(DEFAULT_CORRELATION_TIME_S)

    def update_psds(self) -> None:
        """Set the PSD at each knot from the accelerations around it, shrunk towards the log's mean."""
        solver, statistics = self._solver, np.zeros((len(self._min_psds), 4))
        covariance = solver.equations.compute_conditional_covariance()
        measure_accelerations(
            solver.knots, solver.intervals_s, solver.psds, solver.dimensions, covariance, statistics
        )
        totals, local = np.ones(len(statistics)) @ statistics, self._sum_locally(statistics)
        solver.motion_dof = totals[2:].sum()
        for column in range(solver.dimensions - 1):
            mean_psd = (totals[column] + DEFAULT_PSD_M2_S3) / (totals[2 + column] + 1.0)
            psds = (local[:, column] + PSD_PRIOR_DOF * mean_psd) / (local[:, 2 + column] + PSD_PRIOR_DOF)
            solver.psds[:, column] = np.maximum(psds, self._min_psds)

    def update_correlation_time(self) -> None:
        """Set T from the ratio of the scores' long-run variance to their variance, 1 + T / dt."""
        solver, scores = self._solver, self._solver.terms.scores[self._tag_factors].astype(np.float64)
        ratio = 1.0 + 2.0 * (scores @ self._sum_past(scores)) / (scores @ scores + 1e-30)
        unfitted_fraction = 1.0 - solver.fitted_dof / len(scores)
        ratio *= max(unfitted_fraction / self._redundancy, 1.0)
        measured_s = max(ratio - 1.0, 0.0) * self._link_time_s / len(scores)
        weight = self._redundancy * self._link_time_s / CORRELATION_PRIOR_S
        self._set_correlation_time((weight * measured_s + DEFAULT_CORRELATION_TIME_S) / (weight + 1.0))

    def update_los_priors(self) -> None:
        """Let each measurement's neighbours in its link inform its LOS prior, since a blockage lasts."""
        solver, tags = self._solver, self._tag_factors
        model_priors, posteriors = (
            solver.factors.components[LOS_PRIOR, tags],
            solver.terms.los_probabilities[tags],
        )
        # Neighbours count as far as they are independent of each other, and correlated with the row.
        weights = solver.discounts[tags] * (1.0 - solver.discounts[tags])
        pool_los_evidence(
            model_priors, posteriors, weights, self._previous, self._link_decays,
            LOS_PRIOR_COUNT, np.zeros((len(posteriors), 6)), solver.los_priors[tags],
        )  # fmt: skip

    def estimate_slow_error_variances(self) -> Floats:
        """Return the variance in m^2, at each knot, of the link errors that outlast the smoothing.

        It is the weighted covariance of each residual with the earlier ones of its link, over the redundancy.
        """
        solver = self._solver
        weights, scores = (terms[self._tag_factors].astype(np.float64) for terms in solver.terms[:2])
        products = scores * self._sum_past(scores), weights * self._sum_past(weights)
        sums = np.column_stack([np.bincount(self._factor_knots, p, len(solver.knots)) for p in products])
        local, mean = self._sum_locally(sums), np.ones(len(sums)) @ sums + (0.0, 1e-30)
        mean_variance = max(mean[0], 0.0) / mean[1]
        variances: Floats = np.maximum(local[:, 0] / (local[:, 1] + 1e-30), mean_variance) / self._redundancy
        return variances

    def summarize_links(self, fault_threshold_m: float) -> LinkSummary:
        """Return the state of the links around each knot. Only `max_errors_m` includes the common bias."""
        solver, knot_count = self._solver, len(self._knot_decays)
        errors_m = np.clip(solver.compute_link_errors()[self._tag_factors], -MAX_ERROR_M, MAX_ERROR_M)
        counts = 1.0 + self._sum_past(np.ones(len(errors_m)))
        means_m = (errors_m + self._sum_past(errors_m)) / counts
        noise_m = 2.0 / np.sqrt(counts * (float(solver.terms.weights.mean()) + 1e-9))
        is_faulty = np.abs(means_m) - noise_m > fault_threshold_m
        max_errors_m = np.zeros(knot_count)
        np.maximum.at(max_errors_m, self._factor_knots, np.abs(means_m + solver.site[COMMON_BIAS]) - noise_m)
        propagate_maxima(max_errors_m, self._knot_decays)

        link_times_s = np.minimum(self._link_intervals_s, self._timeout_s) * (self._previous >= 0)
        columns = [
            np.minimum(np.roll(solver.intervals_s, 1), self._timeout_s),
            np.bincount(self._factor_knots, link_times_s, knot_count),
            np.bincount(self._factor_knots, link_times_s * is_faulty, knot_count),
        ]
        elapsed_s, active_s, faulty_s = self._sum_locally(np.column_stack(columns)).T + 1e-9
        return LinkSummary(active_s / elapsed_s, faulty_s / elapsed_s, max_errors_m)

    def _set_correlation_time(self, correlation_time_s: float) -> None:
        self.correlation_time_s, intervals_s = correlation_time_s, self._link_intervals_s
        self._solver.discounts[self._tag_factors] = intervals_s / (intervals_s + correlation_time_s)

    def _sum_past(self, values: Floats) -> Floats:
        sums = np.empty(len(values))
        sum_past_values(values, self._previous, self._link_decays, sums)
        return sums

    def _sum_locally(self, knot_values: Floats) -> Floats:
        sums = np.empty_like(knot_values)
        sum_neighbours(knot_values, self._knot_decays, sums)
        return sums


def _find_gaps(timeline: Timeline, factor_knots: Ints) -> Bools:
    """Return whether each knot is in or beside a gap, where the motion before and after says little."""
    has_factors = np.bincount(factor_knots, minlength=len(timeline.intervals_s)) > 0
    steps_s = np.abs(np.diff(timeline.knot_times_s[has_factors]))
    is_long = steps_s > max(GAP_S, GAP_INTERVALS * float(np.median(steps_s)) if len(steps_s) else 0.0)
    in_gap = np.concatenate([[True], is_long, [False]])[np.cumsum(has_factors)]
    return in_gap | np.concatenate([[False], in_gap[:-1]])

"""Competing explanations of the measurements: which biases are faults.

The filter follows the most probable explanation. Each alternative differs from it in the prior of one bias or
of two, so its probability and its position follow from the filter's covariance, without a filter of its own.
The alternatives widen the fix for as long as they are probable, and a better one replaces the current one.
"""

import math

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.fix_layout import NLOS_CORRELATION, NLOS_FRACTION
from firstpath.core.measurement_function import Vector
from firstpath.error_models.range_likelihood import REGIME_ODDS, REGIME_WEIGHTS, STUDENT_T_PEAK
from firstpath.positioning.geometry import add_scaled
from firstpath.tracking.kernels.bias_prior import (
    MIN_CAVITY_PRECISION,
    compute_cavity,
    evaluate_prior,
    fit_prior,
    get_los_mode,
    replace_prior,
)
from firstpath.tracking.kernels.constants import ERRORS, INTEGRITY
from firstpath.tracking.kernels.state import (
    COMMON_BIAS,
    LINK_RECORD_COUNT,
    QUIET,
    Record,
    get_covariance,
    get_mean,
    get_path_state,
    is_recent,
)
from firstpath.tracking.kernels.unit_check import check_ranges_in_feet
from firstpath.utils.jit.decorators import allocate_stack_array, jit_compact

REGIME_COUNT = len(REGIME_ODDS)
MAX_FAULT_ODDS = 1e6
MAX_LOS_FAULT_PROBABILITY = 0.95
MIN_PRIOR_CHANGE = 0.05  # squared, and relative to the prior; a smaller change is not worth an update
FAULT_MEAN_M, FAULT_VARIANCE = 0.4, 0.7**2  # the Gaussian from which the search for a new fault starts
MIN_SWAP_LOG_LIKELIHOOD = -12.0
MIN_PROBABILITY = 1e-3  # of a hypothesis that counts in the protection radius
MAX_HYPOTHESES = 48
PROBABILITY, SHIFT, STD = range(
    3
)  # the rows of a table of hypotheses; the last two are horizontal, in metres
BISECTION_STEPS = 6


@jit_compact
def _fill_nlos_odds(track: Record, solver_config: Floats, odds: Floats) -> None:
    """Fill the factor on each link's prior NLOS odds that the other links imply: NLOS is correlated."""
    weights, factors = (
        allocate_stack_array(np.float64, REGIME_COUNT),
        allocate_stack_array(np.float64, REGIME_COUNT),
    )
    for regime in range(REGIME_COUNT):
        factor = 1.0 + solver_config[NLOS_CORRELATION] * (REGIME_ODDS[regime] - 1.0)
        normalization, weight = (
            1.0 / (1.0 + solver_config[NLOS_FRACTION] * (factor - 1.0)),
            REGIME_WEIGHTS[regime],
        )
        for index in range(track.link_count):
            weight *= normalization * (1.0 + factor * track.links[index].fault_odds)
        weights[regime], factors[regime] = weight, factor
    for index in range(track.link_count):
        total = weighted = 0.0
        for regime in range(REGIME_COUNT):
            weight = weights[regime] / (1.0 + factors[regime] * track.links[index].fault_odds)
            total, weighted = total + weight, weighted + weight * factors[regime]
        odds[index] = weighted / total
    odds[COMMON_BIAS] = 1.0


@jit_compact
def _get_position_covariance(track: Record, state: int) -> Vector:
    z = get_covariance(track, 2, state) if track.estimates_z else 0.0
    return get_covariance(track, 0, state), get_covariance(track, 1, state), z


@jit_compact
def _add_hypothesis(
    track: Record,
    table: Floats,
    count: int,
    probability: float,
    direction: Vector,
    mean: float,
    variance: float,
) -> int:
    """Add a hypothesis that moves the position by `direction` times N(mean, variance). Return the count."""
    second_moment, (x, y, z) = probability * (mean * mean + variance), direction
    for i in range(2 + track.estimates_z):
        factor = second_moment * direction[i]
        track.hypothesis_covariance[i, 0] += factor * x
        track.hypothesis_covariance[i, 1] += factor * y
        track.hypothesis_covariance[i, 2] += factor * z
    if probability < MIN_PROBABILITY or count == MAX_HYPOTHESES:
        return count
    own_variance = 0.5 * (track.covariance[QUIET, 0, 0] + track.covariance[QUIET, 1, 1])
    table[PROBABILITY, count], table[SHIFT, count] = probability, abs(mean) * math.sqrt(x * x + y * y)
    table[STD, count] = math.sqrt(own_variance + variance * (x * x + y * y))
    return count + 1


@jit_compact
def _compute_protection_radius(table: Floats, count: int) -> float:
    """Solve sum_i p_i Q((r - shift_i) / std_i) = risk for r. Q is the tail of a Student-t with 4 degrees."""
    low = high = 0.0
    for i in range(count):
        reach_m = table[SHIFT, i] + 3.0 * table[STD, i]
        high = max(high, reach_m * min(table[PROBABILITY, i] / INTEGRITY.risk, 1.0))
    for _ in range(BISECTION_STEPS):
        middle, tail = 0.5 * (low + high), 0.0
        for i in range(count):
            excess_m = middle - table[SHIFT, i]
            u = excess_m / math.sqrt(table[STD, i] * table[STD, i] + 0.25 * excess_m * excess_m)
            tail += table[PROBABILITY, i] * (0.5 - 0.375 * u * (1.0 - u * u / 12.0))
        low, high = (middle, high) if tail > INTEGRITY.risk else (low, middle)
    return high


@jit_compact
def _refit_bias(
    track: Record, index: int, nlos_odds: float, is_observable: bool, table: Floats, count: int
) -> tuple[int, float]:
    """Refit a bias's Gaussian prior, and add its hypotheses. Return their count and the relative density."""
    link, state = track.links[index], get_path_state(index)
    mean, variance = get_mean(track, state), get_covariance(track, state, state)
    cavity_mean, cavity_variance = compute_cavity(link, mean, variance)
    fit = fit_prior(link.likelihood, cavity_mean, cavity_variance, nlos_odds)
    link.fault_probability = fault = fit.fault_density / (fit.los_density + fit.fault_density)
    link.fault_odds = min(fit.fault_density / (nlos_odds * fit.los_density), MAX_FAULT_ODDS)
    mean_change = (fit.prior_mean - link.prior_mean) ** 2 / link.prior_variance
    change = mean_change + (fit.prior_variance / link.prior_variance - 1.0) ** 2
    if is_observable and change > MIN_PRIOR_CHANGE:
        replace_prior(track, index, fit.prior_mean, fit.prior_variance)
        mean, variance = get_mean(track, state), get_covariance(track, state, state)

    direction = add_scaled((0.0, 0.0, 0.0), _get_position_covariance(track, state), 1.0 / variance)
    added_variance = max(fit.fault_variance - variance, 0.0)
    count = _add_hypothesis(track, table, count, fault, direction, fit.fault_mean - mean, added_variance)
    if fault > 0.5:
        count = _add_hypothesis(track, table, count, 1.0 - fault, direction, fit.los_mean - mean, 0.0)
    if not is_recent(track, link):
        return count, 1.0
    track.los_count += fault < MAX_LOS_FAULT_PROBABILITY and not link.is_outlier
    density = (
        ERRORS.gross_error_density if link.is_outlier else fit.los_density + fit.fault_density / nlos_odds
    )
    return count, density * math.sqrt(cavity_variance + link.los_variance) / STUDENT_T_PEAK


@jit_compact
def _evaluate_swap(track: Record, i: int, j: int, odds: Floats) -> tuple[float, Vector]:
    """Evaluate the hypothesis that bias j is the fault and bias i is not, by Laplace's approximation.

    Returns its posterior odds against the current hypothesis, and the shift of the position.
    """
    first, second, a, b = track.links[i], track.links[j], get_path_state(i), get_path_state(j)
    mean_a, mean_b = get_mean(track, a), get_mean(track, b)
    aa, ab, bb = get_covariance(track, a, a), get_covariance(track, a, b), get_covariance(track, b, b)
    old_determinant = 1.0 / (aa * bb - ab * ab)
    aa, ab, bb = bb * old_determinant, -ab * old_determinant, aa * old_determinant  # the joint precision

    # The joint cavity: its precision, and the gradient of its logarithm at the current means.
    cavity_a = max(aa - 1.0 / first.prior_variance, MIN_CAVITY_PRECISION)
    cavity_b = max(bb - 1.0 / second.prior_variance, ab * ab / cavity_a)
    slope_a = (mean_a - first.prior_mean) / first.prior_variance
    slope_b = (mean_b - second.prior_mean) / second.prior_variance

    # One Newton step reaches the mode under the exchanged priors.
    los_precision = 1.0 / (ERRORS.path_fraction * first.los_variance)
    new_a, new_b = cavity_a + los_precision, cavity_b + 1.0 / FAULT_VARIANCE
    pull_a = slope_a + los_precision * (get_los_mode(first.likelihood) - mean_a)
    pull_b = slope_b + (FAULT_MEAN_M * (j != COMMON_BIAS) - mean_b) / FAULT_VARIANCE
    determinant = new_a * new_b - ab * ab
    da, db = (new_b * pull_a - ab * pull_b) / determinant, (new_a * pull_b - ab * pull_a) / determinant
    log_ratio = slope_a * da + slope_b * db - 0.5 * (cavity_a * da * da + cavity_b * db * db) - ab * da * db
    if not log_ratio > MIN_SWAP_LOG_LIKELIHOOD:
        return 0.0, (0.0, 0.0, 0.0)

    gross = ERRORS.gross_error_density
    los_a, nlos_a = evaluate_prior(first.likelihood, mean_a, 0.0)
    los_b, nlos_b = evaluate_prior(second.likelihood, mean_b, 0.0)
    old_prior = (los_a + odds[i] * nlos_a + gross) * (los_b + odds[j] * nlos_b + gross)
    new_prior = evaluate_prior(first.likelihood, mean_a + da, 0.0)[0]
    new_prior *= odds[j] * evaluate_prior(second.likelihood, mean_b + db, 0.0)[1] + gross
    shift = add_scaled((0.0, 0.0, 0.0), _get_position_covariance(track, a), aa * da + ab * db)
    shift = add_scaled(shift, _get_position_covariance(track, b), ab * da + bb * db)
    density_ratio = math.exp(min(log_ratio, 50.0)) * new_prior / old_prior
    return density_ratio * math.sqrt(old_determinant / determinant), shift


@jit_compact
def _search_swaps(track: Record, odds: Floats, table: Floats, count: int) -> int:
    """Try to move each fault to each other bias, and adopt the best move. Return the count of hypotheses."""
    best_i, best_j, best_ratio = 0, 0, INTEGRITY.swap_ratio
    for i in range(COMMON_BIAS, track.link_count):
        if track.links[i].fault_probability <= 0.5:
            continue
        for j in range(COMMON_BIAS, track.link_count):
            if i == j:
                continue
            ratio, shift = _evaluate_swap(track, i, j, odds)
            if ratio > 0.0 and track.links[j].fault_probability < 0.9:  # else LOS of i alone, already added
                count = _add_hypothesis(track, table, count, ratio / (1.0 + ratio), shift, 1.0, 0.0)
            if ratio > best_ratio:
                best_i, best_j, best_ratio = i, j, ratio
    if best_i != best_j:
        link = track.links[best_i]
        replace_prior(track, best_j, FAULT_MEAN_M * (best_j != COMMON_BIAS), FAULT_VARIANCE)
        replace_prior(track, best_i, get_los_mode(link.likelihood), ERRORS.path_fraction * link.los_variance)
        track.hypothesis_age_s = math.inf
    return count


@jit_compact
def evaluate_hypotheses(track: Record, solver_config: Floats) -> None:
    """Refit every bias's prior, and update what the competing hypotheses add to the fix."""
    odds = allocate_stack_array(np.float64, LINK_RECORD_COUNT)
    table = allocate_stack_array(np.float64, 3, MAX_HYPOTHESES)
    _fill_nlos_odds(track, solver_config, odds)
    track.hypothesis_age_s, track.los_count, count, density = 0.0, 0, 0, 1.0
    for i in range(3):
        for j in range(3):
            track.hypothesis_covariance[i, j] = 0.0
    # With no redundant link nothing tells LOS from NLOS, and a refit would drift to the prior mean.
    recent_count = 0
    for index in range(track.link_count):
        recent_count += is_recent(track, track.links[index])
    is_observable = recent_count > 2 + track.estimates_z
    for index in range(COMMON_BIAS, track.link_count):
        count, link_density = _refit_bias(track, index, odds[index], is_observable, table, count)
        density *= link_density
    track.deviance = -math.log(density)
    is_suspect = track.is_in_feet or track.deviance > INTEGRITY.unit_check_deviance
    track.is_in_feet = is_suspect and check_ranges_in_feet(track)
    track.protection_radius_m = _compute_protection_radius(table, _search_swaps(track, odds, table, count))

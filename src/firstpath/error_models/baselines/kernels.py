"""The range likelihood under the published methods, which share one structure.

A classifier gives the log odds of NLOS. A LOS range is unchanged. An NLOS range is reduced by the error that
one expert predicts, or by FCE's blend of two. A method with no classifier corrects every range.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.error_models.feature_kernels import FEATURE_COUNT
from firstpath.error_models.range_likelihood import set_single_component
from firstpath.ml.kernels.fce import GREATEST_LOG_FACTOR, compute_severe_degree, compute_severe_fraction
from firstpath.ml.kernels.gp_mean import sum_kernels
from firstpath.utils.fast_exp import approximate_exp
from firstpath.utils.jit.decorators import allocate_stack_array, jit_inline, jit_kernel

NLOS_CLASSIFIER, MILD_EXPERT, SEVERE_EXPERT = range(3)
LOWER, UPPER, MARGIN = range(3)
# Residual variance = base + slope * u, where u is P(NLOS) for a LOS range and correction^2 for an NLOS one.
LOS_BASE, LOS_SLOPE, NLOS_BASE, NLOS_SLOPE, OUT_OF_DOMAIN = range(5)


class PackedBaseline(NamedTuple):
    """A method as the kernel takes it. The three kernel sums lie end to end, to keep a call cheap."""

    has_classifier: bool
    columns: Ints  # (used,) where each feature is in a row of all features
    bounds: Floats  # (3, used) the survey's LOWER and UPPER bounds, and the extrapolation MARGIN
    frames: Floats  # (3, used + 1, used)
    terms: Floats
    weights: Floats
    edges: Ints  # (4,) sum k has the points from edges[k] to edges[k + 1]
    offsets: Floats  # (3,)
    factors: Ints  # which of the used features FCE takes; none if there is one expert
    factor_weights: Floats
    prior_table: Floats
    variances: Floats


@jit_inline
def _evaluate_expansion(method: PackedBaseline, k: int, x: Floats) -> float:
    start, stop = method.edges[k], method.edges[k + 1]
    return method.offsets[k] + sum_kernels(method.frames[k], method.terms, method.weights, start, stop, x)


@jit_kernel
def fill_likelihoods(
    parts: tuple[Any, ...], features: Floats, ranges: Floats, start: int, stop: int, range_likelihoods: Floats
) -> None:
    """Fill rows `start` to `stop` of `range_likelihoods`. features: (rows, FEATURE_COUNT).

    parts: a `PackedBaseline` as a plain tuple, which Numba recognises in a third of the time.
    """
    method = PackedBaseline(*parts)
    x, factors = (
        allocate_stack_array(np.float64, FEATURE_COUNT),
        allocate_stack_array(np.float64, FEATURE_COUNT),
    )
    bounds, variances = method.bounds, method.variances
    for row in range(start, stop):
        measured = ranges[row] if math.isfinite(ranges[row]) else math.nan
        is_in_domain = True
        for k in range(len(method.columns)):
            value = features[row, method.columns[k]]
            x[k] = min(max(value, bounds[LOWER, k]), bounds[UPPER, k])
            is_in_domain &= abs(value - x[k]) <= bounds[MARGIN, k]

        p_nlos, correction, variance = math.nan, 0.0, math.nan
        if is_in_domain and method.has_classifier:
            p_nlos = 1.0 / (1.0 + approximate_exp(-_evaluate_expansion(method, NLOS_CLASSIFIER, x)))
        if p_nlos < 0.5:
            variance = variances[LOS_BASE] + variances[LOS_SLOPE] * p_nlos
        elif is_in_domain:
            severe_weight = 0.0
            if len(method.factors):
                for k in range(len(method.factors)):
                    factors[k] = approximate_exp(min(x[method.factors[k]], GREATEST_LOG_FACTOR))
                severe_weight = compute_severe_fraction(
                    compute_severe_degree(method.prior_table, method.factor_weights, factors)
                )
            if severe_weight < 1.0:
                correction += (1.0 - severe_weight) * _evaluate_expansion(method, MILD_EXPERT, x)
            if severe_weight > 0.0:
                correction += severe_weight * _evaluate_expansion(method, SEVERE_EXPERT, x)
            variance = variances[NLOS_BASE] + variances[NLOS_SLOPE] * correction * correction
        if not variance < math.inf:  # out of domain: neither classified nor corrected
            p_nlos, correction, variance = (
                0.5 if method.has_classifier else math.nan,
                0.0,
                variances[OUT_OF_DOMAIN],
            )
        if correction > 0.0 and correction > measured:  # no distance is negative
            correction = max(measured, 0.0)
        set_single_component(
            range_likelihoods, row, measured, measured - correction, math.sqrt(variance), p_nlos
        )

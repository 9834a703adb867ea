"""The unnormalized posterior density of many states: the hot loop of the posterior fix.

    p(state) = prior(state) * sum_g w_g * prod_i L_ig(predicted value of term i)

The regime g is latent. The three NLOS regimes scale the odds of NLOS on every link. In the noisy regime,
each link has a bias of its own, as at a site whose anchors are not calibrated.
"""

import math
from typing import Any

import numpy as np

from firstpath.core.arrays import Array
from firstpath.core.measurement_function import compute_range
from firstpath.error_models.range_likelihood import (
    OUTLIER_DENSITY,
    REGIME_WEIGHTS,
    Component,
    evaluate_student_t,
)
from firstpath.positioning.posterior.lane_math import approximate_log2
from firstpath.positioning.posterior.terms import (
    ANCHOR,
    IS_DIFFERENCE,
    LOS,
    MILD_NLOS,
    NOISY_PEAK,
    NOISY_PRECISION,
    OFFSET_GAIN,
    REFERENCE,
    SEVERE_NLOS,
    RoundModel,
    get_term_component,
    get_term_vector,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_inline
from firstpath.utils.jit.simd import (
    LANE_COUNT,
    Lanes,
    broadcast,
    find_max_lane,
    load_lanes,
    select,
    store_lanes,
)

# The first rows of a table of states, which has a column for each.
X, Y, Z, OFFSET, LOG_DENSITY, STATE_SIZE = range(6)

MAX_STATES = 2048
STATE_COLUMNS = MAX_STATES + 2 * LANE_COUNT  # padded, so that the rows do not share cache sets

_OPEN, _MIXED, _WALLED, _NOISY, _PREDICTED, _SEVERE, _WORK_SIZE = range(7)
_TERMS_PER_PRODUCT = 8  # more densities than this could leave the range of single precision

type State = tuple[Lanes, Lanes, Lanes, Lanes]


@jit_inline
def load_states(states: Array, start: int) -> State:
    return (
        load_lanes(states, X, start),
        load_lanes(states, Y, start),
        load_lanes(states, Z, start),
        load_lanes(states, OFFSET, start),
    )


@jit_inline
def store_states(states: Array, start: int, state: State) -> None:
    store_lanes(states, X, start, state[0])
    store_lanes(states, Y, start, state[1])
    store_lanes(states, Z, start, state[2])
    store_lanes(states, OFFSET, start, state[3])


@jit_inline
def evaluate_term_component(
    component: Component, predicted_m: Lanes, precision_factor: Any
) -> tuple[Lanes, Lanes, Lanes]:
    """Return a component's density, that times falloff and precision, and the residual."""
    residual_m = predicted_m - component[0]
    precision = select(residual_m < 0.0, component[1], component[2]) * precision_factor
    density, falloff = evaluate_student_t(component[3], precision * (residual_m * residual_m))
    return density, density * falloff * precision, residual_m


@jit_inline
def _multiply_by_term(
    terms: Array, i: int, model: RoundModel, states: Array, state_count: int, work: Array
) -> None:
    """Multiply each regime's product by its likelihood of term `i`, in short loops, which pipeline best."""
    anchor, offset_gain = get_term_vector(terms, ANCHOR, i), terms[OFFSET_GAIN, i]
    for start in range(0, state_count, LANE_COUNT):
        x, y, z, offset = load_states(states, start)
        store_lanes(work, _PREDICTED, start, compute_range((x, y, z), anchor) + offset * offset_gain)
    for start in range(0, state_count if terms[IS_DIFFERENCE, i] else 0, LANE_COUNT):
        range_m = compute_range(load_states(states, start)[:3], get_term_vector(terms, REFERENCE, i))
        store_lanes(work, _PREDICTED, start, load_lanes(work, _PREDICTED, start) - range_m)

    los, mild, severe = (
        get_term_component(terms, LOS, i),
        get_term_component(terms, MILD_NLOS, i),
        get_term_component(terms, SEVERE_NLOS, i),
    )
    for start in range(0, state_count, LANE_COUNT):
        predicted_m = load_lanes(work, _PREDICTED, start)
        p_los = evaluate_term_component(los, predicted_m, 1.0)[0]
        p_severe = evaluate_term_component(severe, predicted_m, 1.0)[0]
        p_nlos = evaluate_term_component(mild, predicted_m, 1.0)[0] + p_severe
        p_open = model.open_los_factor * p_los + (model.open_nlos_factor * p_nlos + OUTLIER_DENSITY)
        p_walled = model.walled_los_factor * p_los + (model.walled_nlos_factor * p_nlos + OUTLIER_DENSITY)
        _multiply_row(work, _OPEN, start, p_open)
        _multiply_row(work, _MIXED, start, p_los + p_nlos + OUTLIER_DENSITY)
        _multiply_row(work, _WALLED, start, p_walled)
        store_lanes(work, _SEVERE, start, p_severe)
    for start in range(0, state_count if model.has_noisy_regime else 0, LANE_COUNT):
        residual_m = load_lanes(work, _PREDICTED, start) - los[0]
        density = evaluate_student_t(
            terms[NOISY_PEAK, i], terms[NOISY_PRECISION, i] * residual_m * residual_m
        )[0]
        _multiply_row(work, _NOISY, start, density + (load_lanes(work, _SEVERE, start) + OUTLIER_DENSITY))


@jit_inline
def _multiply_row(work: Array, row: int, start: int, factor: Lanes) -> None:
    store_lanes(work, row, start, load_lanes(work, row, start) * factor)


@jit_helper
def fill_log_densities(terms: Array, model: RoundModel, states: Array, state_count: int) -> float:
    """Fill the LOG_DENSITY row, in base 2, of up to MAX_STATES states, and return its maximum."""
    work = allocate_stack_array(np.float32, _WORK_SIZE, STATE_COLUMNS)
    for start in range(0, state_count, LANE_COUNT):
        x, y, z, offset = load_states(states, start)
        prior = wide_prior = broadcast(1.0)
        if model.has_offset and not model.has_clock_offset:
            wide_prior = evaluate_student_t(2.0, model.wide_bias_precision * offset * offset)[0]
            narrow_square = model.narrow_bias_precision * offset * offset
            prior = 0.5 * wide_prior + evaluate_student_t(model.narrow_bias_peak, narrow_square)[0]
        for regime in range(_NOISY):
            store_lanes(work, regime, start, prior * REGIME_WEIGHTS[regime])
        store_lanes(work, _NOISY, start, wide_prior * model.noisy_odds)
        log_prior = broadcast(0.0)
        if model.position_precision > 0.0:
            log_prior = -2.0 * approximate_log2(1.0 + model.position_precision * (x * x + y * y + z * z))
        store_lanes(states, LOG_DENSITY, start, log_prior)

    maximum = broadcast(-math.inf)
    for first_term in range(0, model.term_count, _TERMS_PER_PRODUCT):
        is_last = first_term + _TERMS_PER_PRODUCT >= model.term_count
        for i in range(first_term, min(first_term + _TERMS_PER_PRODUCT, model.term_count)):
            _multiply_by_term(terms, i, model, states, state_count, work)
        for start in range(0, state_count, LANE_COUNT):
            total = load_lanes(work, _OPEN, start) + load_lanes(work, _MIXED, start)
            total = max(total + load_lanes(work, _WALLED, start) + load_lanes(work, _NOISY, start), 1e-37)
            log_density = load_lanes(states, LOG_DENSITY, start) + approximate_log2(total)
            store_lanes(states, LOG_DENSITY, start, log_density)
            if is_last:
                maximum = max(log_density, maximum)
            else:
                for regime in range(_NOISY + 1):
                    _multiply_row(work, regime, start, 1.0 / total)
    return find_max_lane(maximum)

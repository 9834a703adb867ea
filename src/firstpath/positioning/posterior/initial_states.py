"""Where the mode search starts: the most probable of many closed-form guesses, kept apart from each other."""

import math

import numpy as np

from firstpath.core.arrays import Array, Floats
from firstpath.core.measurement_function import compute_range
from firstpath.positioning.geometry import fill_hyperbolic_guesses, fill_initial_guesses
from firstpath.positioning.posterior.likelihood import (
    LOG_DENSITY,
    OFFSET,
    X,
    Y,
    Z,
    fill_log_densities,
    load_states,
)
from firstpath.positioning.posterior.terms import (
    ANCHOR,
    LOS,
    OFFSET_GAIN,
    RoundModel,
    TermLayout,
    get_term_vector,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_inline
from firstpath.utils.jit.simd import (
    LANE_COUNT,
    broadcast,
    find_first_lane,
    find_max_lane,
    get_lane,
    get_lane_indices,
    load_lanes,
    select,
    store_lanes,
)

MAX_GUESSES = 64
GENERIC_GUESSES = 8
MIN_GUESS_SEPARATION_M = 0.3
SUPPRESSION_PENALTY = 1e3  # in log density, for each chosen guess that is too close
GUESS_LANES = 6  # the other lanes start at the best guess, on a widened likelihood


@jit_inline
def fill_guesses(
    anchors: Floats, reference_anchors: Floats | None, values_m: Floats, layout: TermLayout, height: float,
    guesses: Floats,
) -> int:  # fmt: skip
    """Write intersections of the ranges and of the arrival times to `guesses`, and return their number."""
    range_stop, arrival_stop = layout.range_stop, layout.arrival_stop
    max_count = MAX_GUESSES // 2 if arrival_stop > range_stop else MAX_GUESSES
    count = fill_initial_guesses(anchors[:range_stop], values_m, height, guesses[:max_count])
    if reference_anchors is not None:
        arrivals = slice(range_stop, arrival_stop)
        count += fill_hyperbolic_guesses(anchors[arrivals], values_m[arrivals], height, guesses[count:])
        # Disjoint pairs, and some mixed rounds, have no closed form: start inside and outside the anchors.
        has_closed_form = count and (
            range_stop == layout.term_count or arrival_stop - range_stop == layout.term_count
        )
        for j in range(0 if has_closed_form else min(GENERIC_GUESSES, MAX_GUESSES - count)):
            x, y, scale = (
                anchors[j % layout.term_count, 0],
                anchors[j % layout.term_count, 1],
                0.3 + 0.9 * (j // 4),
            )
            guesses[count, 0], guesses[count, 1] = scale * (x - 0.3 * y), scale * (y + 0.3 * x)
            guesses[count, 2] = 2.0 * (j % 2) - 1.0 if math.isnan(height) else height
            count += 1
    return count


@jit_inline
def _estimate_clock_offsets(terms: Array, model: RoundModel, states: Array, state_count: int) -> None:
    """Take the second least offset that the arrivals imply: NLOS raises them, an outlier may lower one."""
    for start in range(0, state_count, LANE_COUNT):
        x, y, z, _ = load_states(states, start)
        least = second_least = broadcast(1e9)
        for i in range(model.term_count):
            if terms[OFFSET_GAIN, i]:
                offset = terms[LOS, i] - compute_range((x, y, z), get_term_vector(terms, ANCHOR, i))
                least, second_least = min(least, offset), min(second_least, max(least, offset))
        store_lanes(states, OFFSET, start, select(second_least < 1e9, second_least, least))


@jit_helper
def choose_initial_states(
    terms: Array, model: RoundModel, guesses: Floats, box: Array, states: Array, modes: Array
) -> None:
    """Write a state to each lane of `modes`, and all of `guesses`, clipped to `box`, to `states`."""
    scores = allocate_stack_array(np.float32, 1, MAX_GUESSES)
    state_count = (len(guesses) + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT
    for j in range(state_count):
        guess = min(j, len(guesses) - 1)
        states[X, j], states[Y, j], states[Z, j] = guesses[guess, 0], guesses[guess, 1], guesses[guess, 2]
    for start in range(0, state_count, LANE_COUNT):
        store_lanes(states, OFFSET, start, 0.0)
        for d in range(3):
            store_lanes(states, d, start, min(max(load_lanes(states, d, start), box[d]), box[3 + d]))
    if model.has_clock_offset:
        _estimate_clock_offsets(terms, model, states, state_count)
    fill_log_densities(terms, model, states, state_count)

    x = y = z = np.float32(math.inf)
    for lane in range(GUESS_LANES):
        best_scores, best_starts = broadcast(-math.inf), broadcast(0.0)
        for start in range(0, state_count, LANE_COUNT):
            dx, dy, dz = (
                load_lanes(states, X, start) - x,
                load_lanes(states, Y, start) - y,
                load_lanes(states, Z, start) - z,
            )
            squared_m2 = dx * dx + dy * dy + dz * dz
            penalty = max(
                SUPPRESSION_PENALTY - squared_m2 * (0.5 * SUPPRESSION_PENALTY / MIN_GUESS_SEPARATION_M**2),
                0.0,
            )
            score = load_lanes(scores, 0, start) if lane else load_lanes(states, LOG_DENSITY, start)
            score -= select(squared_m2 < MIN_GUESS_SEPARATION_M**2, penalty, 0.0)
            store_lanes(scores, 0, start, score)
            best_starts = select(score > best_scores, start, best_starts)
            best_scores = max(score, best_scores)
        best_lane = find_first_lane(best_scores >= find_max_lane(best_scores)) % LANE_COUNT
        best = int(get_lane(best_starts, best_lane)) + best_lane
        x, y, z = states[X, best], states[Y, best], states[Z, best]
        for row in range(OFFSET + 1):
            is_assigned = get_lane_indices() == lane if lane else get_lane_indices() >= 0.0
            store_lanes(modes, row, 0, select(is_assigned, states[row, best], load_lanes(modes, row, 0)))

    if model.position_precision > 0.0:
        # Arrival times fit nearly as well far out along an asymptote, where no guess has a high density.
        scale = model.anchor_rms_radius_m / math.sqrt(modes[X, 0] ** 2 + modes[Y, 0] ** 2 + 1e-6)
        modes[X, GUESS_LANES - 1], modes[Y, GUESS_LANES - 1] = (
            (1.0 + scale) * modes[X, 0],
            (1.0 + scale) * modes[Y, 0],
        )
        modes[Z, GUESS_LANES - 1] = modes[Z, 0]
        _estimate_clock_offsets(terms, model, modes, LANE_COUNT)

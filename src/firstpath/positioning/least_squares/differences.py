"""Range differences between any pairs of anchors, converted to the arrival times that the solver takes."""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from firstpath.core.arrays import Bools, Floats, Ints, as_floats
from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_ANCHORS
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE, MEASURED, P_NLOS, SIGMA
from firstpath.positioning.arrival_times import CLOCK, convert_round
from firstpath.positioning.least_squares.lane_table import Problems
from firstpath.positioning.least_squares.solver import NO_LOG_SCALES
from firstpath.utils.jit.decorators import allocate_stack_array, jit_kernel

_MAX_CONVERTED_ROWS = MAX_ANCHORS + 1


def convert_differences(problems: Problems, reference_anchors: Floats) -> Problems:
    """Replace the differences of each round by the arrival times of its largest connected group of anchors.

    `problems` has anchors of shape (rows, 3), a weight for each row, and at most MAX_ANCHORS rows a round.
    `reference_anchors` is as `encode_reference_anchors` returns it. Each round gains a row, for an anchor
    that is only a reference; that anchor gets the round's greatest weight.
    """
    starts = problems.starts + np.arange(len(problems.starts))
    anchors, is_arrival = np.zeros((starts[-1], 3)), np.zeros(starts[-1], np.bool_)
    values_m, weights = np.full(starts[-1], np.nan), np.zeros(starts[-1])
    _fill_arrival_times(
        problems.starts, problems.anchors, reference_anchors, problems.values_m, problems.weights,
        anchors, values_m, weights, is_arrival,
    )  # fmt: skip
    return Problems(starts, anchors, problems.heights, values_m, weights, is_arrival, NO_LOG_SCALES)


def convert_pairs(tdoa_m: Mapping[Any, Any], anchor_count: int) -> Floats:
    """Return arrival times, shape ([rounds,] anchor_count), from differences by pair of anchor indices."""
    for pair in tdoa_m:
        is_pair = isinstance(pair, tuple) and len(pair) == 2
        if not (
            is_pair and all(isinstance(index, Integral) and index in range(anchor_count) for index in pair)
        ):
            raise InputError(f"tdoa_m's keys must be pairs of indices below {anchor_count}; got {pair!r}")
    values_m = as_floats(list(tdoa_m.values()), "the values of tdoa_m").T
    if not 0 < len(tdoa_m) <= MAX_ANCHORS or values_m.ndim > 2:
        raise InputError(
            f"tdoa_m must map 1 to {MAX_ANCHORS} pairs to a number or to (rounds,); got {values_m.T.shape}"
        )
    round_count = values_m.size // len(tdoa_m)
    nodes = np.zeros((2, values_m.size, 3))  # an anchor's index stands in for its position
    nodes[:, :, 0] = np.tile(np.transpose(list(tdoa_m)), round_count)
    starts, ones = np.arange(round_count + 1) * len(tdoa_m), np.ones(values_m.size)
    problems = Problems(
        starts, nodes[0], ones, values_m.flatten(), ones, np.empty(0, np.bool_), NO_LOG_SCALES
    )
    converted = convert_differences(problems, nodes[1])
    rows = np.flatnonzero(converted.is_arrival)
    arrivals_m = np.full((round_count, anchor_count), np.nan)
    arrivals_m[rows // (len(tdoa_m) + 1), converted.anchors[rows, 0].astype(np.intp)] = converted.values_m[
        rows
    ]
    return arrivals_m.reshape(*values_m.shape[:-1], anchor_count)


@jit_kernel
def _fill_arrival_times(
    starts: Ints, anchors: Floats, reference_anchors: Floats, values_m: Floats, weights: Floats,
    new_anchors: Floats, new_values_m: Floats, new_weights: Floats, is_arrival: Bools,
) -> None:  # fmt: skip
    likelihoods = allocate_stack_array(np.float64, MAX_ANCHORS, LIKELIHOOD_SIZE)
    new_likelihoods = allocate_stack_array(np.float64, _MAX_CONVERTED_ROWS, LIKELIHOOD_SIZE)
    new_references = allocate_stack_array(np.float64, _MAX_CONVERTED_ROWS, 3)
    for k in range(len(starts) - 1):
        start, stop = starts[k], starts[k + 1]
        for i in range(stop - start):  # SIGMA carries the weight; the least P_NLOS gives the reference's
            for field in range(LIKELIHOOD_SIZE):
                likelihoods[i, field] = 1.0
            likelihoods[i, MEASURED] = values_m[start + i] if weights[start + i] > 0.0 else math.nan
            likelihoods[i, SIGMA], likelihoods[i, P_NLOS] = weights[start + i], 1.0 / weights[start + i]
        count = convert_round(
            anchors[start:stop], reference_anchors[start:stop], likelihoods, 0.0,
            new_anchors[start + k :], new_references, new_likelihoods,
        )  # fmt: skip
        for i in range(count):
            row = start + k + i
            is_arrival[row] = new_references[i, 0] == CLOCK
            if is_arrival[row] or math.isnan(new_references[i, 0]):
                new_values_m[row], new_weights[row] = new_likelihoods[i, MEASURED], new_likelihoods[i, SIGMA]

"""The entry points of the posterior solver. One fix and a batch run the same code."""

import math

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.core.fix_layout import FIX_SIZE, NLOS_FRACTION
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurement_function import compute_range
from firstpath.core.validity import is_possible_range, is_possible_tdoa
from firstpath.error_models.feature_kernels import RANGE
from firstpath.error_models.mixture.kernels import write_likelihoods
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE, MEASURED
from firstpath.positioning.arrival_times import convert_round
from firstpath.positioning.posterior.solver import solve_round
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_kernel
from firstpath.utils.parallel import fill_rows

ROUNDS_PER_SLICE = 200

_MAX_CONVERTED_ROWS = MAX_ANCHORS + 1


def solve_posterior(
    starts: Ints,
    anchors: Floats,
    heights: Floats,
    range_likelihoods: Floats,
    solver_config: Floats,
    reference_anchors: Floats | None = None,
    fixes: Floats | None = None,
) -> Floats:
    """Solve each round on its own, on all cores. The caller has checked the shapes.

    Parameters
    ----------
    starts : ndarray, shape (rounds + 1,)
        Round k is rows ``starts[k]:starts[k + 1]``, at most MAX_ANCHORS.
    anchors : ndarray, shape (rows, 3)
        In metres.
    heights : ndarray, shape (rounds,)
        The tag's z in metres; NaN to estimate it.
    range_likelihoods : ndarray, shape (rows, LIKELIHOOD_SIZE)
    solver_config : ndarray
        ``SolverConfig.to_array()``.
    reference_anchors : ndarray, shape (rows, 3), optional
        From `arrival_times.encode_reference_anchors`. None if all rows are ranges.
    fixes : ndarray, shape (rounds, FIX_SIZE), optional
        Fixes with positions from another solver, of which the other fields are filled in place.

    Returns
    -------
    ndarray, shape (rounds, FIX_SIZE)
    """
    inputs = starts, anchors, reference_anchors, heights, range_likelihoods, solver_config, fixes is not None
    fixes = np.empty((len(heights), FIX_SIZE)) if fixes is None else fixes
    return fill_rows(solve_rounds, inputs, fixes, ROUNDS_PER_SLICE)


@jit_helper
def _solve_rows(
    anchors: Floats, reference_anchors: Floats | None, start: int, range_likelihoods: Floats, height: float,
    solver_config: Floats, has_fixed_position: bool, fix: Floats,
) -> None:  # fmt: skip
    """Solve the round that begins at row `start`. Without `reference_anchors`, no TDOA code is compiled."""
    rows = slice(start, start + len(range_likelihoods))
    if reference_anchors is None:
        solve_round(anchors[rows], None, range_likelihoods, height, solver_config, has_fixed_position, fix)
    else:
        positions = allocate_stack_array(np.float64, _MAX_CONVERTED_ROWS, 3)
        references = allocate_stack_array(np.float64, _MAX_CONVERTED_ROWS, 3)
        likelihoods = allocate_stack_array(np.float64, _MAX_CONVERTED_ROWS, LIKELIHOOD_SIZE)
        count = convert_round(
            anchors[rows], reference_anchors[rows], range_likelihoods, solver_config[NLOS_FRACTION],
            positions, references, likelihoods,
        )  # fmt: skip
        solve_round(
            positions[:count], references, likelihoods, height, solver_config, has_fixed_position, fix
        )


@jit_kernel
def solve_rounds(
    starts: Ints, anchors: Floats, reference_anchors: Floats | None, heights: Floats,
    range_likelihoods: Floats, solver_config: Floats, has_fixed_position: bool,
    start: int, stop: int, fixes: Floats,
) -> None:  # fmt: skip
    """Solve rounds `start` to `stop`; see `solve_posterior`."""
    for k in range(start, stop):
        likelihoods = range_likelihoods[starts[k] : starts[k + 1]]
        _solve_rows(
            anchors,
            reference_anchors,
            starts[k],
            likelihoods,
            heights[k],
            solver_config,
            has_fixed_position,
            fixes[k],
        )


@jit_kernel
def locate_rounds(
    mixture: Array, curves: Floats, solver_config: Floats, readings: Floats, cir: Array | None,
    curve_indices: Ints, offsets_m: Floats, starts: Ints, anchors: Floats, reference_anchors: Floats | None,
    heights: Floats, start: int, stop: int, fixes: Floats,
) -> None:  # fmt: skip
    """The validity checks, the error model and `solve_rounds`, fused: likelihoods stay on the stack."""
    buffer = allocate_stack_array(np.float64, MAX_ANCHORS, LIKELIHOOD_SIZE)
    first_row, block_stop = 0, start
    for k in range(start, stop):
        if k == block_stop:  # the error model is faster on the rows of several rounds
            first_row, block_stop = starts[k], k + 1
            while block_stop < stop and starts[block_stop + 1] - first_row <= MAX_ANCHORS:
                block_stop += 1
            block = buffer[: starts[block_stop] - first_row]
            write_likelihoods(mixture, curves, readings, cir, curve_indices, offsets_m, first_row, block)
        likelihoods = buffer[starts[k] - first_row : starts[k + 1] - first_row]
        for i, row in enumerate(range(starts[k], starts[k + 1])):
            is_valid = is_possible_range(readings[RANGE, row])
            if reference_anchors is not None:
                reference = reference_anchors[row, 0], reference_anchors[row, 1], reference_anchors[row, 2]
                baseline_m = compute_range((anchors[row, 0], anchors[row, 1], anchors[row, 2]), reference)
                is_valid = is_possible_tdoa(likelihoods[i, MEASURED], baseline_m)
            likelihoods[i, MEASURED] = likelihoods[i, MEASURED] if is_valid else math.nan
        _solve_rows(
            anchors,
            reference_anchors,
            starts[k],
            likelihoods,
            heights[k],
            solver_config,
            False,
            fixes[k],
        )

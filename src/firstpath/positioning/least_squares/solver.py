"""The Python side of the l1 and l2 solver: validation of the norm, output arrays and threads."""

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.errors import InputError
from firstpath.positioning.least_squares.global_search import solve_rounds_by_norm
from firstpath.positioning.least_squares.lane_table import Problems
from firstpath.utils.parallel import fill_rows

NORMS = ("l1", "l2")
EXACT_TIE_M = 1e-4  # only an equally good mirror image is preferred
MIN_ROUNDS_PER_SLICE = {"l1": 500, "l2": 4_000}  # about a millisecond of work

# The empty fields of `Problems`.
NO_WEIGHTS = NO_LOG_SCALES = np.empty(0)
NO_ARRIVALS = np.empty(0, np.bool_)


def check_norm(norm: str) -> None:
    if norm not in NORMS:
        raise InputError(f"norm must be 'l1' or 'l2'; got {norm!r}")


def solve_problems(
    problems: Problems, norm: str, solver_config: Floats, tie_m: float = EXACT_TIE_M
) -> Floats:
    """Return the position of each round, shape (rounds, d); see `solve_rounds_by_norm`."""
    check_norm(norm)
    round_count = len(problems.heights)
    inputs = *problems, norm == "l1", tie_m, solver_config, np.empty(round_count)
    positions = np.empty((round_count, problems.anchors.shape[1]))
    return fill_rows(solve_rounds_by_norm, inputs, positions, MIN_ROUNDS_PER_SLICE[norm])

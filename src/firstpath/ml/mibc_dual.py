"""The quadratic program of MIBC (eq. 7), for NLOS rows Z whitened by the LOS class.

    primal: minimise |w|^2 / 2 + C sum(max(0, 1 - Z w))
    dual:   maximise sum(a) - |Z' a|^2 / 2  with  0 <= a <= C;  at the optimum w = Z' a

Only rows on the margin have a strictly between its bounds. So OSQP solves for a working set of the rows
nearest to it, the others stay at their bounds, and the duality gap over all rows certifies the result.
"""

import signal
import threading
from typing import Any, NamedTuple

import numpy as np
import osqp
from scipy.sparse import csc_matrix

from firstpath.core.arrays import Floats
from firstpath.core.errors import InputError
from firstpath.ml.kernels.mibc import ROW_WORK, SLACK, SLOPE, minimize_smoothed_primal

GAP_TOLERANCE = 1e-4  # relative to the primal objective
SMOOTHING_DECAY = 0.1  # of the smoothed hinge's width, per stage
WARM_START_STAGES = 3  # these are too smooth to identify the rows near the margin
MAX_STAGES, OSQP_MAX_ITERATIONS = 16, 500

# OSQP replaces the SIGINT handler during a solve, and saves the old one in a global variable. Overlapping
# solves would restore OSQP's own handler, and disable Ctrl-C for the rest of the process.
_OSQP_LOCK = threading.Lock()


class _Solver(osqp.OSQP):
    def _infer_mnpqalu(self, P: Any, q: Any, A: Any, l: Any, u: Any) -> Any:  # noqa: E741
        """Skip the validation, a third of a fit: P is diagonal, indices are sorted, and bounds are finite."""
        return *A.shape, P, q, A, l, u


class Solution(NamedTuple):
    w: Floats
    dual: Floats
    gap: float  # the duality gap, relative to the primal objective


def approximate_primal(Z: Floats, C: float) -> Floats:
    """Return w for a slightly smoothed hinge: accurate enough for cross-validation, and much cheaper."""
    return _compute_warm_start(Z, C)[0]


def solve_dual(Z: Floats, C: float) -> Solution:
    """Solve the program for Z: (NLOS rows, features), to a relative duality gap of GAP_TOLERANCE."""
    count, features = Z.shape
    size = 2 * features + 16 + count // 100
    w, columns, rows, system = _compute_warm_start(Z, C)
    slack, slopes = rows[SLACK], rows[SLOPE]
    for stage in range(WARM_START_STAGES, MAX_STAGES):
        minimize_smoothed_primal(columns, float(C), SMOOTHING_DECAY**stage, w, rows, system)
        effort = stage + 1 - WARM_START_STAGES
        order = np.argsort(np.abs(slack))
        working_set, fixed_set = order[: size * effort], order[size * effort :]
        smoothed_dual, dual = C * slopes, np.where(slack > 0.0, C, 0.0)
        tolerance = GAP_TOLERANCE / effort**3
        solution, dual[working_set] = _solve_working_set(
            Z[working_set], C, dual[fixed_set] @ Z[fixed_set], w, smoothed_dual[working_set], tolerance
        )
        if (gap := _compute_gap(Z, C, solution, dual)) <= GAP_TOLERANCE:
            return Solution(solution, dual, gap)
        # At a huge C, OSQP diverges from its warm start.
        if (gap := _compute_gap(Z, C, w, smoothed_dual)) <= GAP_TOLERANCE:
            return Solution(w, smoothed_dual, gap)
    raise InputError(f"MIBC did not reach its optimum at C = {C:g}: use a smaller C")


def _compute_warm_start(Z: Floats, C: float) -> tuple[Floats, Floats, Floats, Floats]:
    """Return w, and the `columns`, `rows` and `system` with which `minimize_smoothed_primal` continues."""
    count, features = Z.shape
    columns, system = np.ascontiguousarray(Z.T), np.empty((features + 1, features))
    w, rows = np.zeros(features), np.ones((ROW_WORK, count))
    for stage in range(WARM_START_STAGES):
        minimize_smoothed_primal(columns, float(C), SMOOTHING_DECAY**stage, w, rows, system)
    return w, columns, rows, system


def _compute_gap(Z: Floats, C: float, w: Floats, dual: Floats) -> float:
    primal = 0.5 * w @ w + C * np.maximum(1.0 - Z @ w, 0.0).sum()
    return float(1.0 - (dual.sum() - 0.5 * np.square(dual @ Z).sum()) / primal)


def _solve_working_set(
    Z: Floats, C: float, fixed_sum: Floats, w: Floats, dual: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    """Improve on w and a: minimise |w|^2 / 2 - sum(a) where w - Z' a = fixed_sum and 0 <= a <= C.

    With w lifted into variables the program is sparse. OSQP converges only if a is scaled to about 1.
    """
    scale = max(dual.max(), 1e-12 * C)
    rows, features = Z.shape
    size, diagonal = rows + features, np.arange(features, dtype=np.int32)
    starts = np.concatenate([diagonal, np.full(rows + 1, features, dtype=np.int32)])
    ridge = np.full(features, 1.0 / scale)
    cost = csc_matrix((ridge, diagonal, starts), (size, size))
    entries = np.ones((rows, features + 1))
    entries[:, :features] = -Z
    row_indices = np.empty(entries.shape, dtype=np.int32)
    row_indices[:, :features], row_indices[:, features] = diagonal, np.arange(features, size)
    starts = np.concatenate([diagonal, features + (features + 1) * np.arange(rows + 1, dtype=np.int32)])
    constraints = csc_matrix(
        (np.concatenate([ridge, entries.ravel()]), np.concatenate([diagonal, row_indices.ravel()]), starts),
        (size, size),
    )
    solver = _Solver(algebra="builtin")
    solver.setup(
        cost,
        np.concatenate([np.zeros(features), np.full(rows, -1.0)]),
        constraints,
        np.concatenate([fixed_sum / scale, np.zeros(rows)]),
        np.concatenate([fixed_sum / scale, np.full(rows, C / scale)]),
        verbose=False,
        eps_abs=tolerance,
        eps_rel=tolerance,
        max_iter=OSQP_MAX_ITERATIONS,
        check_termination=5,
    )
    solver.warm_start(x=np.concatenate([w, dual / scale]), y=np.concatenate([-w, 1.0 - Z @ w]))
    result = run_osqp(solver)
    if not result.info.status.startswith(("solved", "maximum iterations")):  # x would be huge, not NaN
        return w, dual
    return -result.y[:features], (scale * result.x[features:]).clip(0.0, C)


def run_osqp(solver: Any) -> Any:
    """Return the result of `solver.solve()`, and forward to the application any SIGINT that OSQP catches."""
    with _OSQP_LOCK:
        while (result := solver.solve(raise_error=False)).info.status_val == osqp.SolverStatus.OSQP_SIGINT:
            signal.raise_signal(signal.SIGINT)  # Python runs its handler in the main thread
    return result

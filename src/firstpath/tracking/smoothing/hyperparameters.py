"""Empirical Bayes updates of the noise scale and of the priors on the site parameters.

Each estimate is shrunk towards a default, so that a short log stays close to it.
"""

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.tracking.smoothing.kernels.measurements import FIRST_ANCHOR_BIAS, RANGE_SCALE
from firstpath.tracking.smoothing.solver import BatchSolver

# Residuals miss the errors that the trajectory absorbs, so they may narrow a likelihood only so far.
MIN_NOISE_SCALE, MAX_NOISE_SCALE = 0.6, 30.0
NOISE_PRIOR_COUNT = 20.0

ANCHOR_BIAS_PRIOR_COUNT = 10.0
SITE_PRIOR_DOF = 4.0
RANGE_SCALE_PRIOR_DOF = 1.0  # most devices are right to 0.5%, and a few are several percent off


def update_noise_scale(solver: BatchSolver) -> None:
    """Set `noise_scale` to k, where k^2 = k_old^2 sum(-score residual) / (factors - fitted dof)."""
    dof = max(len(solver.residuals_m) - solver.fitted_dof - solver.compute_site_dofs().sum(), 0.0)
    statistic = max(-float(solver.terms.scores @ solver.residuals_m), 0.0) * solver.noise_scale**2
    scale = np.sqrt((statistic + NOISE_PRIOR_COUNT) / (dof + NOISE_PRIOR_COUNT))
    solver.noise_scale = min(max(float(scale), MIN_NOISE_SCALE), MAX_NOISE_SCALE)


def update_site_variances(solver: BatchSolver, scales: Floats, learned_bias_count: int) -> float:
    """Reweight the Student-t priors of the site parameters, and return the anchor biases' scale in metres.

    The scale of the first `learned_bias_count` anchor biases is learned, by MacKay's update.
    """
    squares, variances = solver.site**2, solver.site_variances
    dofs = solver.compute_site_dofs()
    biases, squared_scales = slice(FIRST_ANCHOR_BIAS, FIRST_ANCHOR_BIAS + learned_bias_count), scales**2
    total = np.minimum(squares[biases], 9.0 * variances[biases]).sum()
    total += ANCHOR_BIAS_PRIOR_COUNT * squared_scales[FIRST_ANCHOR_BIAS]
    squared_scales[biases] = total / (dofs[biases].sum() + ANCHOR_BIAS_PRIOR_COUNT)
    prior_dofs = np.full(len(scales), SITE_PRIOR_DOF)
    prior_dofs[RANGE_SCALE] = RANGE_SCALE_PRIOR_DOF
    solver.site_variances = (prior_dofs * squared_scales + squares) / (prior_dofs + dofs)
    return float(np.sqrt(squared_scales[FIRST_ANCHOR_BIAS]))

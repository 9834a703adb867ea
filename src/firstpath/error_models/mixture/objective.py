"""The MAP objective of the mixture, over the parameters of parameters.py.

One likelihood serves every kind of survey. For a row with error e and label l, either of which may be absent,

    L = sum over components k of w_k p_k(e) P(l | k) + OUTLIER_DENSITY.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from firstpath.core.arrays import Floats
from firstpath.error_models.mixture.parameters import LOG_EXCESS, LOG_ODDS, LOG_SCALE, LOS_BIAS, SKEW
from firstpath.error_models.range_likelihood import (
    OUTLIER_DENSITY,
    STUDENT_T_DOF,
    STUDENT_T_PEAK,
    evaluate_student_t,
)

LABEL_ERROR_PROBABILITY = 0.02
MAX_ABSOLUTE_PARAMETER = 30.0  # a line search may try larger values, which overflow
IS_NLOS_COMPONENT = np.array([False, True, True])
# Approximate Fisher information of one link about each parameter. It only preconditions the optimizer.
INFORMATION = np.array([0.15, 0.1, 0.7, 0.3, 80.0, 0.6, 0.4, 0.2, 0.8, 0.5, 0.3])


class GroundTruth(NamedTuple):
    """NaN where an error or a label is not known. The weights of a link's rows sum to 1."""

    errors_m: Floats
    nlos: Floats
    weights: Floats


def compute_component_weights(parameters: Floats) -> Floats:
    """Return the weights, shape (3, rows), for `parameters` of shape (PARAMETER_COUNT, rows)."""
    log_odds = np.vstack([np.zeros(parameters.shape[1]), parameters[LOG_ODDS : LOG_ODDS + 2]])
    odds = np.exp(log_odds - log_odds.max(axis=0))
    return odds / odds.sum(axis=0)


def compute_nll(parameters: Floats, ground_truth: GroundTruth) -> tuple[float, Floats]:
    """Return the weighted negative log-likelihood, and its gradient, shape (PARAMETER_COUNT, rows).

    The derivative by a component's log odds is the row's weight times (prior - posterior probability).
    """
    errors_m, nlos, weights = ground_truth
    has_error, prior = np.isfinite(errors_m), compute_component_weights(parameters)
    excess = np.exp(parameters[LOG_EXCESS : LOG_EXCESS + 2])
    scale, skew = np.exp(parameters[LOG_SCALE:SKEW]), np.exp(parameters[SKEW:])
    positive, negative = scale * skew, scale / skew

    residuals = np.tile(np.where(has_error, errors_m, 0.0) - parameters[LOS_BIAS], (3, 1))
    residuals[1:] -= excess
    precision = 1.0 / (STUDENT_T_DOF * np.where(residuals > 0, positive, negative) ** 2)
    density, falloff = evaluate_student_t(
        2.0 * STUDENT_T_PEAK / (positive + negative), precision * residuals**2
    )
    density = np.where(has_error, density, 1.0)
    joint = prior * density * np.where(nlos == ~IS_NLOS_COMPONENT[:, None], LABEL_ERROR_PROBABILITY, 1.0)
    total = joint.sum(axis=0) + OUTLIER_DENSITY
    responsibilities = joint * (weights / total)

    gradient = np.empty_like(parameters)
    gradient[LOG_ODDS : LOG_ODDS + 2] = (prior * responsibilities.sum(axis=0) - responsibilities)[1:]
    responsibilities *= has_error
    weighted_residual = responsibilities * (STUDENT_T_DOF + 1.0) * falloff * precision * residuals
    gradient[LOG_EXCESS : LOG_EXCESS + 2] = -weighted_residual[1:] * excess
    gradient[LOS_BIAS] = -weighted_residual.sum(axis=0)
    gradient[LOG_SCALE:SKEW] = responsibilities - weighted_residual * residuals
    gradient[SKEW:] = responsibilities * (positive - negative) / (
        positive + negative
    ) - weighted_residual * np.abs(residuals)
    return float(-weights @ np.log(total)), gradient


def fit_parameters(
    design: Floats, ground_truth: GroundTruth, prior: Floats, intercept_stds: Floats, slope_stds: Floats
) -> tuple[Floats, Floats]:
    """Return the MAP intercepts and slopes of the model parameters = intercepts + slopes @ design.T.

    The priors are Gaussian: N(prior, intercept_stds^2) and N(0, slope_stds^2). The slopes have shape
    (PARAMETER_COUNT, design.shape[1]).
    """
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ (design * ground_truth.weights[:, None]))
    terms = np.column_stack([np.ones(len(design)), design @ eigenvectors])  # decorrelated
    eigenvalues = np.concatenate([[ground_truth.weights.sum()], np.maximum(eigenvalues, 0.0)])
    prior_stds = np.column_stack([intercept_stds, np.outer(slope_stds, np.ones(len(eigenvectors)))])
    preconditioner = 1.0 / np.sqrt(1.0 + INFORMATION[:, None] * eigenvalues * prior_stds**2)

    def evaluate_objective(flat: Floats) -> tuple[float, Floats]:
        whitened = flat.reshape(prior_stds.shape) * preconditioner
        parameters = prior[:, None] + (whitened * prior_stds) @ terms.T
        value, gradient = compute_nll(
            np.clip(parameters, -MAX_ABSOLUTE_PARAMETER, MAX_ABSOLUTE_PARAMETER), ground_truth
        )
        whitened_gradient = (gradient @ terms * prior_stds + whitened) * preconditioner
        return value + 0.5 * np.square(whitened).sum(), whitened_gradient.ravel()

    options = {"maxiter": 200, "ftol": 1e-6}
    result = minimize(
        evaluate_objective, np.zeros(prior_stds.size), jac=True, method="L-BFGS-B", options=options
    )
    coefficients = result.x.reshape(prior_stds.shape) * preconditioner * prior_stds
    return prior + coefficients[:, 0], coefficients[:, 1:] @ eigenvectors.T

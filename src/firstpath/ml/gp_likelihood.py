"""A Gaussian process's hyperparameters, from the marginal likelihood of standardised rows.

The covariance is  signal * k(x, x') + link * [same link] + noise * [same row].  Without the middle term,
repeats of a link would give tiny length scales and tiny noise.

The unknowns are logs: one length scale a feature, then the three variances. Newton's method runs on the
average information matrix, which costs O(n^2) beside the gradient's O(n^3).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dsymm
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.ml.rbf import Basis

SIGNAL, LINK, NOISE = -3, -2, -1
MIN_NOISE_RATIO = 1e-8  # relative to the signal variance; keeps every Gram matrix positive definite
WARM_START_ROWS = 250  # a larger sample starts from the optimum of this many
MAX_ITERATIONS, MAX_STEP, MAX_BACKTRACKS = 40, 1.5, 4
MIN_IMPROVEMENT = 0.05  # in nats; a smaller difference is not significant

# A normal prior on the logs gives a dozen links a smooth function and a calibrated noise. It weakens beyond
# PRIOR_ROWS, where it would only penalize long length scales.
PRIOR_ROWS = 20
LOG_LENGTH_STD = 1.5
PRIOR_VARIANCES, LOG_VARIANCE_STDS = (0.5, 0.1, 0.1), (2.0, 3.0, 3.0)


class _Evaluation(NamedTuple):
    cost: float  # minus the log posterior
    kernel: Floats
    cholesky_factor: Floats
    alpha: Floats


def get_prior_mean(features: int) -> Floats:
    return np.log(np.append(np.full(features, math.sqrt(features)), PRIOR_VARIANCES))


def optimize_hyperparameters(X: Floats, y: Floats, links: Ints, start: Floats, free: Bools) -> Floats:
    """Return the MAP log parameters. Those that are not `free` keep their value in `start`."""
    if not free.any():
        return start
    if len(X) > 2 * WARM_START_ROWS:
        rows = np.random.default_rng(0).choice(len(X), WARM_START_ROWS, replace=False)
        start = optimize_hyperparameters(X[rows], y[rows], links[rows], start, free)
    posterior = _Posterior(X, y, links)
    log_parameters, evaluation = start, posterior.evaluate_cost(start)
    for _ in range(MAX_ITERATIONS):
        gradient, information = posterior.compute_derivatives(log_parameters, evaluation)
        # Damped so that a flat direction, such as an unused feature's, does not dominate the step.
        information += np.diag(np.abs(gradient) / MAX_STEP)
        step = np.zeros(len(log_parameters))
        step[free] = -np.linalg.solve(information[np.ix_(free, free)], gradient[free])
        if -0.5 * step @ gradient < MIN_IMPROVEMENT:
            break
        step *= min(1.0, MAX_STEP / np.abs(step).max())
        for _ in range(MAX_BACKTRACKS):
            if (candidate := posterior.evaluate_cost(log_parameters + step)).cost < evaluation.cost:
                break
            step /= 2.0
        else:
            break
        log_parameters, improvement, evaluation = (
            log_parameters + step,
            evaluation.cost - candidate.cost,
            candidate,
        )
        if improvement < MIN_IMPROVEMENT:
            break
    return log_parameters


class _Posterior:
    def __init__(self, X: Floats, y: Floats, links: Ints) -> None:
        self.X, self.y, self.links = X, y, links
        self.same_link = np.nonzero(np.triu(links[:, None] == links))
        self.mean = get_prior_mean(X.shape[1])
        stds = np.append(np.full(X.shape[1], LOG_LENGTH_STD), LOG_VARIANCE_STDS)
        self.precision = (min(1.0, PRIOR_ROWS / len(X)) / stds) ** 2

    def evaluate_cost(self, log_parameters: Floats) -> _Evaluation:
        signal, link, noise = np.exp(log_parameters[SIGNAL:])
        kernel = Basis(self.X, np.diag(np.exp(-log_parameters[:SIGNAL]))).compute_gram(self.X)
        covariance = signal * kernel
        covariance[self.same_link] += link
        covariance.flat[:: len(kernel) + 1] += noise + MIN_NOISE_RATIO * signal
        cholesky_factor, failed = dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            return _Evaluation(math.inf, kernel, cholesky_factor, self.y)
        alpha = dpotrs(cholesky_factor, self.y, lower=True)[0]
        prior = 0.5 * self.precision @ np.square(log_parameters - self.mean)
        return _Evaluation(
            0.5 * self.y @ alpha + np.log(cholesky_factor.diagonal()).sum() + prior,
            kernel,
            cholesky_factor,
            alpha,
        )

    def compute_derivatives(self, log_parameters: Floats, evaluation: _Evaluation) -> tuple[Floats, Floats]:
        """With D the covariance's derivatives: (tr(K^-1 D) - a' D a) / 2, and (D a)' K^-1 (D a) / 2."""
        signal, link, noise = np.exp(log_parameters[SIGNAL:])
        z, alpha = self.X * np.exp(-log_parameters[:SIGNAL]), evaluation.alpha
        ones = np.ones((len(z), 1))
        # A length scale's D is signal * k_ij * (z_i - z_j)^2; expanding the square leaves matrix products.
        sums = signal * (evaluation.kernel @ (np.hstack([z * z, z, ones]) * alpha[:, None]))
        of_squares, of_z, kernel_sums = np.split(sums, [z.shape[1], -1], axis=1)
        by_link = np.bincount(self.links, alpha)[self.links]
        derivative_products = np.column_stack(
            [z * z * kernel_sums - 2.0 * z * of_z + of_squares, kernel_sums, link * by_link, noise * alpha]
        )
        information = (
            0.5
            * derivative_products.T
            @ dpotrs(evaluation.cholesky_factor, derivative_products, lower=True)[0]
        )

        inverse = dpotri(evaluation.cholesky_factor, lower=True, overwrite_c=True)[0].T  # its upper triangle
        trace = inverse.trace()
        link_trace = 2.0 * inverse[self.same_link].sum() - trace
        inverse *= evaluation.kernel
        sums = dsymm(signal, inverse.T, np.hstack([z, ones]), lower=True)
        length_traces = 2.0 * (z * (z * sums[:, -1:] - sums[:, :-1])).sum(axis=0)
        traces = np.append(length_traces, [sums[:, -1].sum(), link * link_trace, noise * trace])
        gradient = 0.5 * (traces - alpha @ derivative_products) + self.precision * (
            log_parameters - self.mean
        )
        return gradient, information + np.diag(self.precision)

"""From a classifier's scores to probabilities."""

import math

import numpy as np

from firstpath.core.arrays import Bools, Floats
from firstpath.ml.kernels.logistic import fit_logistic

MIN_SLOPE = 1e-6  # keeps the order of scores that are uninformative on held-out links


def compute_sigmoid(log_odds: Floats) -> Floats:
    """Return 1 / (1 + exp(-log_odds)), without overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def make_probability_columns(is_positive: Floats) -> Floats:
    """The two columns that `predict_proba` returns."""
    return np.column_stack([1.0 - is_positive, is_positive])


def fit_platt_scaling(scores: Floats, positive: Bools, weights: Floats) -> tuple[float, float]:
    """Platt's slope and shift: log odds = slope * score + shift. `weights` sum to one per link.

    The targets are shrunk from 0 and 1 by Laplace's rule, so that few links never give certainty.
    """
    total, positives = weights.sum(), weights @ positive
    targets = np.where(positive, (positives + 1.0) / (positives + 2.0), 1.0 / (total - positives + 2.0))
    mean = weights @ scores / total
    fraction = weights @ targets / total
    prior = math.log(fraction / (1.0 - fraction))
    slope, shift = fit_logistic(scores - mean, targets, weights, prior)
    if slope < MIN_SLOPE:
        slope, shift = MIN_SLOPE, prior
    return slope, float(shift - slope * mean)


def compute_log_loss(log_odds: Floats, positive: Bools, weights: Floats) -> float:
    return float(weights @ np.logaddexp(0.0, np.where(positive, -log_odds, log_odds)))

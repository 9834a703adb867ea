"""The correlation of NLOS among the links of one tag position, beyond what their features explain."""

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.error_models.range_likelihood import REGIME_ODDS, REGIME_WEIGHTS

PRIOR_STD = 0.7  # of the squared correlation, about 1
MIN_POSITIONS = 10


def fit_nlos_correlation(expected: Floats, observed: Floats, position_codes: Ints) -> float:
    """Estimate the correlation by the method of moments: 0 is independence, 1 the full NLOS regimes.

    Each argument has one entry for each link: P(NLOS) from its features, its observed NLOS fraction, and the
    index of its tag position.
    """
    has_pairs = np.bincount(position_codes) > 1
    if has_pairs.sum() < MIN_POSITIONS:
        return 1.0

    def sum_pair_products(values: Floats) -> Floats:
        return (np.bincount(position_codes, values) ** 2.0 - np.bincount(position_codes, values**2))[
            has_pairs
        ]

    model_covariance = sum(
        weight * float(sum_pair_products(expected * odds / (1.0 + expected * (odds - 1.0)) - expected).sum())
        for odds, weight in zip(REGIME_ODDS, REGIME_WEIGHTS, strict=True)
    )
    covariances = sum_pair_products(observed - expected)
    precision = model_covariance**2 / max(len(covariances) * covariances.var(), 1e-12)
    ratio = covariances.sum() / max(model_covariance, 1e-12)
    squared = (ratio * precision + PRIOR_STD**-2) / (precision + PRIOR_STD**-2)
    return float(np.sqrt(np.clip(squared, 0.0, 1.0)))

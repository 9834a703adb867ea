"""NLOS labels inferred from range errors, for surveys that have true distances and no labels."""

import numpy as np

from firstpath.core.arrays import Floats, Ints

NLOS_EXCESS_M = 0.3  # a larger positive error counts as NLOS
LOS_QUANTILE = 0.25  # of the links' mean errors: the estimate of an uncalibrated device's bias


def infer_nlos_labels(errors_m: Floats, links: Ints | None = None) -> Floats:
    """Label each range 1 (NLOS) if its error exceeds the LOS error by NLOS_EXCESS_M, else 0.

    Parameters
    ----------
    errors_m : ndarray, shape (n,)
        Range minus true distance. The label is NaN where this is.
    links : ndarray of int, shape (n,), optional
        For uncalibrated ranges. Each link is then labelled by its mean error, and the LOS error is the
        LOS_QUANTILE of those means. Otherwise the LOS error is 0.
    """
    is_known, excess_m = np.isfinite(errors_m), errors_m
    if links is not None and is_known.any():
        with np.errstate(invalid="ignore"):
            means_m = np.bincount(links, np.where(is_known, errors_m, 0.0)) / np.bincount(links, is_known)
        excess_m = (means_m - np.nanquantile(means_m, LOS_QUANTILE))[links]
    return np.where(is_known, excess_m > NLOS_EXCESS_M, np.nan)

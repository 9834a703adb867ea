"""Fitting to TDOA with known tag positions.

A difference's error is (bias + e) of the anchor's link minus (bias + e) of the reference's. The biases follow
from a robust regression. The link errors e are latent, and stochastic EM fits their distribution.
"""

import numpy as np

from firstpath.calibration.range_calibration import NO_CALIBRATION, Calibration
from firstpath.core.arrays import Floats, Ints
from firstpath.core.measurements import Ids, Measurements
from firstpath.ml.splits import count_group_sizes, encode_groups

BIAS_PRIOR_STD_M = 0.05
CAUCHY_SCALE_M = 0.15  # of a difference between two LOS links
IRLS_ITERATIONS = 20


def fit_anchor_biases(survey: Measurements) -> Calibration:
    """Regress ``tdoa_m - true_tdoa_m`` on each anchor's bias, with a Cauchy loss and one vote per link.

    Only differences of biases are observable; the Gaussian prior sets their mean to zero.
    """
    anchors, references = survey.ids["anchor"], survey.ids["reference_anchor"]
    merged = Ids.from_values([*anchors.names, *references.names])
    codes = merged.codes[np.stack([anchors.codes, len(anchors.names) + references.codes])]
    used, (anchor, reference) = np.unique(codes, return_inverse=True)
    errors_m, count = survey.numbers["tdoa_m"] - survey.numbers["true_tdoa_m"], len(used)
    link_weights = 1.0 / count_group_sizes(encode_groups(survey.ids["link"].codes))
    biases_m = np.zeros(count)
    for _ in range(IRLS_ITERATIONS):
        weights = link_weights / (
            CAUCHY_SCALE_M**2 + (errors_m - biases_m[anchor] + biases_m[reference]) ** 2
        )
        adjacency = np.bincount(anchor * count + reference, weights, count * count).reshape(count, count)
        adjacency += adjacency.T
        information = np.diag(adjacency.sum(axis=1) + BIAS_PRIOR_STD_M**-2) - adjacency
        moments = np.bincount(anchor, weights * errors_m, count) - np.bincount(
            reference, weights * errors_m, count
        )
        biases_m = np.linalg.solve(information, moments)
    return NO_CALIBRATION.add_linear_biases([merged.names[code] for code in used], np.append(0.0, biases_m))


def get_true_values(survey: Measurements) -> Floats:
    """Return the true range of each range row, and the true difference of each `tdoa_m` row."""
    return np.where(
        np.isnan(survey.range_m), survey.get_column("true_tdoa_m"), survey.get_column("true_range_m")
    )


def convert_arrival_times(rows: Measurements, round_keys: Ints) -> tuple[Measurements, Ints]:
    """Turn each `toa_m` into a `tdoa_m`, whose reference is the next arrival of its round, cyclically.

    Returns
    -------
    rows : Measurements
        Without `toa_m`. A round's only arrival has no value.
    partners : ndarray, shape (rows,)
        The index of the reference's row, and -1 on rows that were not converted.
    """
    partners = np.full(len(rows), -1)
    if "toa_m" not in rows.numbers:
        return rows, partners
    numbers = dict(rows.numbers)
    toa_m = numbers.pop("toa_m")
    arrivals = np.flatnonzero(np.isfinite(toa_m))
    arrivals = arrivals[np.argsort(round_keys[arrivals], kind="stable")]
    keys = round_keys[arrivals]
    is_last = np.searchsorted(keys, keys, "right") == (following := np.arange(1, len(keys) + 1))
    partners[arrivals] = arrivals[np.where(is_last, np.searchsorted(keys, keys), following)]
    partners[partners == np.arange(len(rows))] = -1
    numbers["tdoa_m"] = np.where(partners >= 0, toa_m - toa_m[partners], rows.get_column("tdoa_m"))
    anchors = rows.ids["anchor"]
    references = rows.ids.get("reference_anchor", Ids(np.zeros(len(rows), np.int64), ("",)))
    codes = np.where(partners >= 0, anchors.codes[partners], len(anchors.names) + references.codes)
    references = Ids.from_values(anchors.names + references.names).take(codes)
    return Measurements(numbers, rows.ids | {"reference_anchor": references}, rows.cir), partners

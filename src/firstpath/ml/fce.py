"""Fuzzy comprehensive evaluation (eqs. 10 to 14): to what degree an obstruction is mild or severe."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Bools, Floats, Ints, as_finite
from firstpath.core.errors import InputError
from firstpath.ml.base import Classifier, encode_two_classes
from firstpath.ml.kernels.fce import (
    COUNT,
    MILD,
    SEVERE,
    SUM,
    TABLE_ROWS,
    VALUE,
    fill_degrees,
    fill_memberships,
)
from firstpath.ml.platt_scaling import make_probability_columns
from firstpath.ml.splits import count_group_sizes, make_group_folds, sample_classes
from firstpath.utils.parallel import fill_rows

ROWS_PER_THREAD = 5000
FOLD_COUNT = 10  # the paper's
WEIGHT_FIT_ROWS, WEIGHT_FIT_ROWS_PER_LINK = 1000, 3  # of each class
WEIGHT_FIT_ITERATIONS = 200
PRIOR_LINKS = 0.25  # pseudo-count of each factor, which shrinks towards equal weights
MIN_MEMBERSHIP = 1e-3  # so that one row far from every prior does not decide the weights


@dataclass(eq=False, kw_only=True)
class FCE(Classifier):
    """Fuzzy membership of two classes, from non-negative factors on a linear scale (not dBm).

    Parameters
    ----------
    weights : array_like, shape (factors,), optional
        The factor weights of eq. 11. By default they are fitted on held-out links.

    Attributes
    ----------
    weights_ : ndarray, shape (factors,)
        The weights, normalized to a sum of one.
    priors_, severe_ : ndarray, shapes (rows, factors) and (rows,)
        The training rows, and whether each belongs to the second class.
    """

    weights: ArrayLike | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the estimator, and return it.

        Parameters
        ----------
        X : array_like, shape (rows, features)
            Finite feature values.
        y : array_like, shape (rows,)
            Two distinct labels. The greater is the severe class.
        groups : array_like, shape (rows,), optional
            The link of each row. Cross-validation never splits a link. By default each row is a link.

        Raises
        ------
        InputError
            If a shape, a value or a hyperparameter is invalid.
        """
        X, links = self._validate_training_data(X, groups)
        self.classes_, self.severe_ = encode_two_classes(y, len(X))
        self.priors_ = _require_nonnegative(X).copy()
        if self.weights is None:
            weights = _fit_weights(X, self.severe_, links)
        else:
            weights = as_finite(self.weights, "weights", X.shape[1])
            if weights.min() < 0.0 or weights.max() == 0.0:
                raise InputError(f"weights must be non-negative and not all zero; got {weights.tolist()}")
        self.weights_ = weights / weights.sum()
        self.table_ = build_prior_table(X, self.severe_)
        self.n_features_in_ = X.shape[1]
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """The two membership degrees of eq. 14. They add up to one, but are not calibrated."""
        return make_probability_columns(self._compute_degrees(X))

    def decision_function(self, X: ArrayLike) -> Floats:
        return self._compute_degrees(X) - 0.5

    def _compute_degrees(self, X: ArrayLike) -> Floats:
        factors = _require_nonnegative(self._validate_queries(X))
        return fill_rows(
            fill_degrees, (self.table_, self.weights_, factors), np.empty(len(factors)), ROWS_PER_THREAD
        )


def build_prior_table(priors: Floats, severe: Bools) -> Floats:
    """The table that ml/kernels/fce.py describes, from priors: (priors, factors)."""
    order = np.argsort(priors.T, axis=1)
    values = np.take_along_axis(priors.T, order, axis=1)
    table = np.zeros((priors.shape[1], TABLE_ROWS, len(priors) + 1))
    table[:, VALUE, :-1], table[:, VALUE, -1] = values, np.inf
    for class_index, members in ((MILD, ~severe), (SEVERE, severe)):
        fractions = members[order] / max(int(members.sum()), 1)
        table[:, COUNT + class_index, 1:] = fractions.cumsum(axis=1)
        table[:, SUM + class_index, 1:] = (fractions * values).cumsum(axis=1)
    return table


def _require_nonnegative(factors: Floats) -> Floats:
    if factors.min(initial=0.0) < 0.0:
        raise InputError(f"X must be non-negative (a linear scale, not dB or logs); got {factors.min():g}")
    return factors


def _fit_weights(factors: Floats, severe: Bools, links: Ints) -> Floats:
    """Maximise the held-out log membership of the true class, with equal total weight on each class."""
    rows = sample_classes(severe, links, WEIGHT_FIT_ROWS, WEIGHT_FIT_ROWS_PER_LINK)
    factors, severe, links = factors[rows], severe[rows], links[rows]
    held_out = np.empty((2, *factors.shape))
    for test in make_group_folds(links, FOLD_COUNT):
        memberships = np.empty((2, np.count_nonzero(test), factors.shape[1]))
        fill_memberships(build_prior_table(factors[~test], severe[~test]), factors[test], memberships)
        held_out[:, test] = memberships + MIN_MEMBERSHIP
    class_indices = severe.astype(np.intp)
    true_class, both_classes = held_out[class_indices, np.arange(len(class_indices))], held_out.sum(axis=0)
    counts = 1.0 / count_group_sizes(links)
    class_sizes = np.bincount(class_indices, counts)
    counts *= class_sizes.mean() / class_sizes[class_indices]

    weights = np.full(factors.shape[1], 1.0 / factors.shape[1])
    for _ in range(WEIGHT_FIT_ITERATIONS):  # minorize-maximize: no step lowers the likelihood
        gain = weights * ((counts / (true_class @ weights)) @ true_class) + PRIOR_LINKS
        weights = gain / ((counts / (both_classes @ weights)) @ both_classes + PRIOR_LINKS * len(weights))
        weights /= weights.sum()
    return weights

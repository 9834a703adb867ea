"""The least-squares support vector machine: the baseline behind the `hybrid` method."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Array, Floats, Ints, as_finite
from firstpath.ml.base import BaseEstimator, Classifier, Regressor, encode_two_classes
from firstpath.ml.platt_scaling import compute_sigmoid, fit_platt_scaling, make_probability_columns
from firstpath.ml.rbf import Expansion, compute_feature_scales
from firstpath.ml.ridge import EXACT_ROWS, INDUCING_POINTS, solve_ridge
from firstpath.ml.splits import count_group_sizes, make_group_folds, sample_rows

GAMMAS = (0.3, 3.0, 30.0)
WIDTHS = (4.0, 2.0, 1.0)  # times sqrt(features)
DEFAULT_GAMMA, DEFAULT_WIDTH = 3.0, 2.0
VALIDATION_ROWS, VALIDATION_ROWS_PER_LINK = 500, 2
DEFAULT_PLATT_SCALING = (2.0, 0.0)  # a fitted value estimates 2p - 1, which is half the log odds near p = 1/2
MIN_RIDGE = 1e-8


@dataclass(eq=False, kw_only=True)
class LSSVM(BaseEstimator):
    """Least-squares SVM: solves (K + I / gamma) a + b = y with sum(a) = 0, by one Cholesky factorisation.

    It classifies if y holds exactly two values, and regresses otherwise. `LSSVMClassifier` and
    `LSSVMRegressor` fix the task.

    Parameters
    ----------
    gamma : float, optional
        The weight of a link's squared error, divided among its rows. By default, cross-validated.
    width : float, optional
        sigma in exp(-|x - x'|^2 / sigma^2), on standardised features. By default, cross-validated.
    exact_rows, inducing_points : int
        As in `GPR`.

    Attributes
    ----------
    gamma_, width_ : float
        The hyperparameters used.
    """

    gamma: float | None = None
    width: float | None = None
    exact_rows: int = EXACT_ROWS
    inducing_points: int = INDUCING_POINTS

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the estimator, and return it.

        Parameters
        ----------
        X : array_like, shape (rows, features)
            Finite feature values.
        y : array_like, shape (rows,)
            Two distinct labels, or finite targets.
        groups : array_like, shape (rows,), optional
            The link of each row. Cross-validation never splits a link. By default each row is a link.

        Raises
        ------
        InputError
            If a shape, a value or a hyperparameter is invalid.
        """
        self._check_positive("gamma", "width", "exact_rows", "inducing_points")
        X, links = self._validate_training_data(X, groups)
        targets, feature_scales = self._encode_targets(y, len(X)), compute_feature_scales(X)
        self._select_hyperparameters(X, targets, links, feature_scales)
        self.expansion_ = self._solve_system(
            X, targets, links, feature_scales * self.width_, self.gamma_, self.exact_rows
        )
        self.n_features_in_ = X.shape[1]
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """The fitted value; for two classes, that of targets -1 and +1."""
        X = self._validate_queries(X)
        return self.expansion_(X)

    def predict(self, X: ArrayLike) -> Array:
        """Return the label or the fitted value of each row of X: (rows, features)."""
        values = self.decision_function(X)
        return self.classes_[(values > 0.0).astype(np.intp)] if hasattr(self, "classes_") else values

    def _is_classification(self, y: ArrayLike) -> bool:
        return len(np.unique(np.asarray(y))) == 2

    def _encode_targets(self, y: ArrayLike, count: int) -> Floats:
        vars(self).pop("classes_", None)
        if not self._is_classification(y):
            return as_finite(y, "y", count)
        self.classes_, is_positive = encode_two_classes(y, count)
        return np.where(is_positive, 1.0, -1.0)

    def _solve_system(
        self, X: Floats, y: Floats, links: Ints, widths: Floats, gamma: float, exact_rows: int
    ) -> Expansion:
        transform, noise = (
            np.diag(math.sqrt(2.0) / widths),
            np.maximum(count_group_sizes(links) / gamma, MIN_RIDGE),
        )
        return solve_ridge(
            X,
            y,
            links,
            transform,
            noise,
            exact_rows=exact_rows,
            inducing_count=self.inducing_points,
            bias=True,
        ).expansion

    def _select_hyperparameters(self, X: Floats, y: Floats, links: Ints, feature_scales: Floats) -> None:
        """Set `gamma_`, `width_`, and a classifier's `platt_scaling_`."""
        base_width = math.sqrt(X.shape[1])
        self.gamma_, self.width_ = self.gamma or DEFAULT_GAMMA, self.width or DEFAULT_WIDTH * base_width
        self.platt_scaling_ = DEFAULT_PLATT_SCALING
        if (self.gamma and self.width) or links.max() == 0:
            return
        rows = sample_rows(links, VALIDATION_ROWS, VALIDATION_ROWS_PER_LINK)
        X, y, links = X[rows], y[rows], links[rows]
        widths = [self.width] if self.width else [base_width * width for width in WIDTHS]
        options = list(product([self.gamma] if self.gamma else GAMMAS, widths))
        held_out = np.empty((len(options), len(y)))
        for test, (k, (gamma, width)) in product(make_group_folds(links), enumerate(options)):
            fitted = self._solve_system(
                X[~test], y[~test], links[~test], feature_scales * width, gamma, VALIDATION_ROWS
            )
            held_out[k, test] = fitted(X[test])
        weights = 1.0 / count_group_sizes(links)
        best = int(np.argmin(np.square(held_out - y) @ weights))
        self.gamma_, self.width_ = options[best]
        if hasattr(self, "classes_"):
            self.platt_scaling_ = fit_platt_scaling(held_out[best], y > 0.0, weights)


class LSSVMClassifier(LSSVM, Classifier):
    """`LSSVM` for two classes, with Platt-scaled probabilities."""

    def predict_proba(self, X: ArrayLike) -> Floats:
        return make_probability_columns(
            compute_sigmoid(self.decision_function(X) * self.platt_scaling_[0] + self.platt_scaling_[1])
        )

    def _is_classification(self, y: ArrayLike) -> bool:
        return True


class LSSVMRegressor(LSSVM, Regressor):
    """`LSSVM` for regression, even if y holds only two values."""

    def _is_classification(self, y: ArrayLike) -> bool:
        return False

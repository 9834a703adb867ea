"""Moment-based imbalanced binary classification (eqs. 5 to 9)."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Array, Bools, Floats, Ints
from firstpath.core.errors import InputError
from firstpath.ml.base import Classifier, encode_two_classes
from firstpath.ml.mibc_dual import approximate_primal, solve_dual
from firstpath.ml.platt_scaling import (
    compute_log_loss,
    compute_sigmoid,
    fit_platt_scaling,
    make_probability_columns,
)
from firstpath.ml.rbf import Basis, Expansion, compute_feature_scales
from firstpath.ml.splits import compute_class_weights, count_group_sizes, make_group_folds, sample_classes

KERNELS = ("linear", "rbf")
PENALTIES = (0.2, 2.0, 20.0, 200.0)  # C times the number of NLOS rows
DEFAULT_PENALTY = 2.0
VALIDATION_ROWS, VALIDATION_ROWS_PER_LINK = 1000, 3  # of each class
KERNEL_ROWS = 4000  # of each class: more would add nothing to a few dozen inducing points


class Moments(NamedTuple):
    """Moments of the LOS class: z = whitening @ (x - mean) has zero mean and unit covariance there."""

    mean: Floats
    whitening: Floats


def compute_moments(
    los_rows: Floats, links: Ints, feature_scales: Floats, subsets: Bools | None = None
) -> Moments:
    """Return the moments of `los_rows`, or with a leading axis those of each of `subsets`: (subsets, rows).

    The fewer the links, the more the standardised covariance is shrunk towards the identity.
    """
    row_count, feature_count = los_rows.shape
    members = np.ones(row_count) if subsets is None else subsets.astype(np.float64)
    link_counts = (members @ (1.0 / count_group_sizes(links)))[..., None, None]
    weights = members / members.sum(axis=-1, keepdims=True)
    mean = weights @ los_rows
    centred = np.ascontiguousarray(los_rows.T) - mean[..., None]
    covariance = (centred * weights[..., None, :]) @ centred.mT / np.outer(feature_scales, feature_scales)
    shrinkage = feature_count / (feature_count + link_counts)
    variance = np.maximum(np.linalg.trace(covariance) / feature_count, 1e-3)[..., None, None]
    shrunk = (1.0 - shrinkage) * covariance + shrinkage * variance * np.eye(feature_count)
    return Moments(mean, np.linalg.inv(np.linalg.cholesky(shrunk)) / feature_scales)


@dataclass(eq=False, kw_only=True)
class MIBC(Classifier):
    """Separates NLOS rows from an LOS class that is described only by its mean and covariance.

    Given `C` and no `groups`, nothing is held out and `fit` is one solve.

    Parameters
    ----------
    C : float, optional
        The penalty on an NLOS row inside the margin. By default, cross-validated by link.
    kernel : {"linear", "rbf"}
        "rbf" solves the linear problem after a Nyström map through eq. 9.
    width : float, optional
        sigma of eq. 9. By default, 3 sqrt(features).
    landmarks : int
        The number of inducing points of the Nyström map.
    false_alarm : float, optional
        Sets the threshold so that, for any distribution, at most this fraction of LOS rows is classified
        as NLOS. By default the threshold is where the held-out probability is 0.5.

    Attributes
    ----------
    C_, threshold_, duality_gap_ : float
        The penalty used, the decision threshold, and the relative duality gap of the solution.
    dual_coef_ : ndarray, shape (NLOS rows,)
        The dual variables of eq. 7.
    coef_, intercept_ : ndarray of shape (features,), float
        The score function of the linear kernel.
    """

    C: float | None = None
    kernel: str = "linear"
    width: float | None = None
    landmarks: int = 48
    false_alarm: float | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the estimator, and return it.

        Parameters
        ----------
        X : array_like, shape (rows, features)
            Finite feature values.
        y : array_like, shape (rows,)
            Two distinct labels. The greater is the NLOS class.
        groups : array_like, shape (rows,), optional
            The link of each row. Cross-validation never splits a link. By default each row is a link.

        Raises
        ------
        InputError
            If a shape, a value or a hyperparameter is invalid.
        """
        self._check_options()
        X, links = self._validate_training_data(X, groups)
        self.classes_, is_nlos = encode_two_classes(y, len(X))
        features = X.shape[1]
        if self.kernel == "rbf":
            rows = sample_classes(is_nlos, links, KERNEL_ROWS, KERNEL_ROWS)
            basis, nystrom = self._fit_nystrom_map(X[rows], is_nlos[rows], links[rows])
            X, is_nlos, links = basis.compute_gram(X[rows]) @ nystrom, is_nlos[rows], links[rows]
            feature_scales = np.full(X.shape[1], math.sqrt(X.var(axis=0).mean()) or 1.0)
        else:
            feature_scales = compute_feature_scales(X)

        needs_validation = self.C is None or groups is not None
        held_out = self._select_penalty(X, is_nlos, links, feature_scales) if needs_validation else None
        penalty, platt_scaling = held_out or (DEFAULT_PENALTY, None)
        self.C_ = self.C or penalty / np.count_nonzero(is_nlos)
        moments = compute_moments(X.compress(~is_nlos, axis=0), links[~is_nlos], feature_scales)
        Z = (X[is_nlos] - moments.mean) @ moments.whitening.T
        w, self.dual_coef_, self.duality_gap_ = solve_dual(Z, self.C_)
        coef = w @ moments.whitening
        intercept = -float(coef @ moments.mean)
        self.platt_scaling_ = platt_scaling or fit_platt_scaling(
            X @ coef + intercept, is_nlos, 1.0 / count_group_sizes(links)
        )
        if self.false_alarm is None:
            self.threshold_ = -self.platt_scaling_[1] / self.platt_scaling_[0]
        else:  # Cantelli's inequality
            self.threshold_ = math.sqrt(w @ w * (1.0 - self.false_alarm) / self.false_alarm)
        if self.kernel == "rbf":
            self.expansion_ = Expansion(basis, nystrom @ coef, intercept)
        else:
            self.coef_, self.intercept_ = coef, intercept
        self.n_features_in_ = features
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return a score for each row of X: (rows, features), positive for NLOS."""
        return self._compute_scores(X) - self.threshold_

    def predict_proba(self, X: ArrayLike) -> Floats:
        return make_probability_columns(
            compute_sigmoid(self._compute_scores(X) * self.platt_scaling_[0] + self.platt_scaling_[1])
        )

    def _compute_scores(self, X: ArrayLike) -> Floats:
        """0 at the LOS mean, and 1 on the margin."""
        X = self._validate_queries(X)
        return self.expansion_(X) if self.kernel == "rbf" else X @ self.coef_ + self.intercept_

    def _check_options(self) -> None:
        self._check_positive("C", "width", "landmarks", "false_alarm")
        if self.kernel not in KERNELS:
            raise InputError(f"kernel must be one of {', '.join(KERNELS)}; got {self.kernel!r}")
        if (self.false_alarm or 0.0) >= 1.0:
            raise InputError(f"false_alarm must be below 1; got {self.false_alarm}")

    def _fit_nystrom_map(self, X: Floats, is_nlos: Bools, links: Ints) -> tuple[Basis, Array]:
        """The inducing points, and the matrix that maps their kernels to orthonormal features."""
        whitening = compute_moments(X[~is_nlos], links[~is_nlos], compute_feature_scales(X)).whitening
        width = self.width or 3.0 * math.sqrt(X.shape[1])
        rows = sample_classes(is_nlos, links, self.landmarks, self.landmarks)
        basis, cholesky_factor = Basis(X[rows], whitening * math.sqrt(2.0) / width).select_inducing_points(
            self.landmarks
        )
        return basis, np.linalg.inv(cholesky_factor).T

    def _select_penalty(
        self, X: Floats, is_nlos: Bools, links: Ints, feature_scales: Floats
    ) -> tuple[float, tuple[float, float]] | None:
        """The best penalty and its Platt scaling, or None if a training fold lacks a class."""
        penalties = PENALTIES if self.C is None else (self.C * np.count_nonzero(is_nlos),)
        rows = sample_classes(is_nlos, links, VALIDATION_ROWS, VALIDATION_ROWS_PER_LINK)
        # The sample may favour the rarer class; the odds must be those of the survey.
        weights = compute_class_weights(is_nlos, links, rows)
        X, is_nlos, links = X[rows], is_nlos[rows], links[rows]
        is_training = ~np.array(make_group_folds(links))
        los_subsets, nlos_subsets = is_training[:, ~is_nlos], is_training[:, is_nlos]
        if not (los_subsets.any(axis=1).all() and nlos_subsets.any(axis=1).all()):
            return None
        means, whitenings = compute_moments(X[~is_nlos], links[~is_nlos], feature_scales, los_subsets)
        whitened = (X[is_nlos] - means[:, None]) @ whitenings.mT
        folds = [Z[subset] for Z, subset in zip(whitened, nlos_subsets, strict=True)]
        test_entries = np.arange(len(X)), is_training.argmin(axis=0)
        best, min_loss = None, math.inf
        for penalty in penalties:  # a larger one is slower, so stop once the loss increases
            coefs = np.vecmat([approximate_primal(Z, penalty / len(Z)) for Z in folds], whitenings)
            scores = (X @ coefs.T - np.vecdot(coefs, means))[test_entries]
            platt_scaling = fit_platt_scaling(scores, is_nlos, weights)
            loss = compute_log_loss(platt_scaling[0] * scores + platt_scaling[1], is_nlos, weights)
            if loss >= min_loss:
                break
            best, min_loss = (penalty, platt_scaling), loss
        return best

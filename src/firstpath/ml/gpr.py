"""Gaussian process regression (eqs. 16 to 23), with per-feature length scales and a link effect."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr, solve_triangular
from scipy.linalg.blas import dtrmm, dtrmv
from scipy.linalg.lapack import dtrtri

from firstpath.core.arrays import Floats, Ints, as_finite
from firstpath.core.errors import InputError
from firstpath.ml.base import Regressor
from firstpath.ml.gp_likelihood import (
    LINK,
    MIN_NOISE_RATIO,
    NOISE,
    SIGNAL,
    get_prior_mean,
    optimize_hyperparameters,
)
from firstpath.ml.rbf import compute_feature_scales
from firstpath.ml.ridge import EXACT_ROWS, INDUCING_POINTS, solve_ridge
from firstpath.ml.splits import count_group_sizes, sample_rows

TUNING_ROWS = 1000
MAX_WITHIN_LINK_VARIANCE = 0.25  # below this fraction of y's variance, a link's rows count as repeats
VARIANCE_CHUNK_ROWS = 512
LOG_ZERO = -1e3  # its exponential is zero, and unlike -inf it leaves the prior finite


@dataclass(eq=False, kw_only=True)
class GPR(Regressor):
    """Gaussian process regression: y = mean + f(x) + link effect + row noise, with an RBF prior on f.

    Parameters
    ----------
    length_scales : float or array_like of shape (features,), optional
        In the units of X. Each hyperparameter left as None maximizes the marginal likelihood.
    signal_std, link_std, noise_std : float, optional
        Standard deviations of the three random terms, in the units of y.
    exact_rows, inducing_points : int
        The solution is exact up to `exact_rows` rows, and uses `inducing_points` points beyond.

    Attributes
    ----------
    length_scales_, signal_std_, link_std_, noise_std_
        The hyperparameters used.
    """

    length_scales: ArrayLike | None = None
    signal_std: float | None = None
    link_std: float | None = None
    noise_std: float | None = None
    exact_rows: int = EXACT_ROWS
    inducing_points: int = INDUCING_POINTS

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the estimator, and return it.

        Parameters
        ----------
        X : array_like, shape (rows, features)
            Finite feature values.
        y : array_like, shape (rows,)
            Finite targets.
        groups : array_like, shape (rows,), optional
            The link of each row. Cross-validation never splits a link. By default each row is a link.

        Raises
        ------
        InputError
            If a shape, a value or a hyperparameter is invalid.
        """
        self._check_positive("signal_std", "link_std", "noise_std", "exact_rows", "inducing_points")
        X, links = self._validate_training_data(X, groups)
        y = as_finite(y, "y", len(X))
        sizes = count_group_sizes(links)
        mean = float(np.average(y, weights=1.0 / sizes))
        self._fit_hyperparameters(X, y - mean, links)
        # m copies that share an effect weigh as much as m independent rows with m times its variance.
        noise = (self.noise_std_**2 + sizes * self.link_std_**2) / self.signal_std_**2
        self._ridge = solve_ridge(
            X,
            y - mean,
            links,
            np.diag(1.0 / self.length_scales_),
            np.maximum(noise, MIN_NOISE_RATIO),
            exact_rows=self.exact_rows,
            inducing_count=self.inducing_points,
            bias=False,
        )
        self.expansion_ = self._ridge.expansion.apply_affine(1.0, mean)
        vars(self).pop("_variance_reduction_factor", None)
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the posterior mean (rows,) at X: (rows, features).

        With `return_std`, also return the standard deviation (rows,) of y on a new link, noise included.
        """
        X = self._validate_queries(X)
        if not return_std:
            return self.expansion_(X)
        basis, weights, offset = self.expansion_
        mean, explained = np.empty(len(X)), np.empty(len(X))
        for start in range(0, len(X), VARIANCE_CHUNK_ROWS):
            rows = slice(start, start + VARIANCE_CHUNK_ROWS)
            gram = basis.compute_gram(X[rows])
            mean[rows] = gram @ weights + offset
            if len(gram) == 1:  # for one row, packing the matrix would cost more than the product
                parts = dtrmv(self._variance_reduction_factor, gram[0], lower=True)[None]
            else:
                parts = dtrmm(1.0, self._variance_reduction_factor, gram.T, lower=True, overwrite_b=True).T
            explained[rows] = np.einsum("ij,ij->i", parts, parts)
        unexplained = self.signal_std_**2 * np.maximum(1.0 - explained, 0.0)
        return mean, np.sqrt(unexplained + (self.link_std_**2 + self.noise_std_**2))

    @cached_property
    def _variance_reduction_factor(self) -> Floats:
        """Lower triangular R: |R k|^2 is the fraction of the prior variance that eq. 22 removes."""
        _, cholesky_factor, inducing_cholesky_factor = self._ridge
        inverse = dtrtri(cholesky_factor, lower=True)[0]
        if inducing_cholesky_factor is None:
            return inverse
        values, vectors = np.linalg.eigh(np.eye(len(cholesky_factor)) - inverse.T @ inverse)
        full = solve_triangular(
            inducing_cholesky_factor, vectors * np.sqrt(values.clip(0.0)), lower=True, trans="T"
        ).T
        # Any R with the same R'R will do; reversing both axes makes QR's upper triangle a lower one.
        return np.asfortranarray(qr(full[:, ::-1], mode="r")[0][::-1, ::-1])

    def _fit_hyperparameters(self, X: Floats, y: Floats, links: Ints) -> None:
        features = X.shape[1]
        y_unit = float(compute_feature_scales(y[:, None])[0])
        feature_scales = np.append(compute_feature_scales(X), np.full(3, y_unit**2))
        stds = np.array([self.signal_std, self.link_std, self.noise_std], dtype=np.float64)  # None is NaN
        log_parameters = np.log(np.append(self._validate_length_scales(features), stds**2) / feature_scales)

        counts = np.bincount(links)
        repeats = len(y) - len(counts)
        within = np.square(y - (np.bincount(links, y) / counts)[links]).sum() / max(repeats, 1) / y_unit**2
        has_repeats = repeats > 0 and within < MAX_WITHIN_LINK_VARIANCE
        if repeats == 0 and self.link_std is None:
            log_parameters[LINK] = LOG_ZERO
        if has_repeats and self.noise_std is None:
            log_parameters[NOISE] = np.log(max(within, MIN_NOISE_RATIO))
        # Between repeats the features vary and y does not, which would flatten the function.
        rows = sample_rows(links, TUNING_ROWS, 1 if has_repeats else TUNING_ROWS)
        free = np.isnan(log_parameters)
        start = np.where(free, get_prior_mean(features), log_parameters)
        standard = (X[rows] - X[rows].mean(axis=0)) / feature_scales[:SIGNAL]
        fitted = (
            np.exp(optimize_hyperparameters(standard, y[rows] / y_unit, links[rows], start, free))
            * feature_scales
        )
        self.length_scales_ = fitted[:SIGNAL]
        self.signal_std_, self.link_std_, self.noise_std_ = np.sqrt(fitted[SIGNAL:]).tolist()

    def _validate_length_scales(self, features: int) -> Floats:
        if self.length_scales is None:
            return np.full(features, np.nan)
        lengths = as_finite(self.length_scales, "length_scales")
        if lengths.shape not in ((), (features,)) or lengths.min() <= 0.0:
            raise InputError(
                f"length_scales must be positive, of shape () or ({features},); got {lengths.tolist()}"
            )
        return np.broadcast_to(lengths, features)

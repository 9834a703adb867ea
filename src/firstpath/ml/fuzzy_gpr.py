"""The fuzzy Gaussian process, F-GPR (eq. 15): experts for mild and for severe errors, blended by FCE."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Floats, as_finite
from firstpath.core.errors import InputError
from firstpath.ml.base import Regressor
from firstpath.ml.fce import FCE
from firstpath.ml.gpr import GPR
from firstpath.ml.kernels.fce import GREATEST_LOG_FACTOR, compute_severe_fraction
from firstpath.ml.ridge import EXACT_ROWS, INDUCING_POINTS


@dataclass(eq=False, kw_only=True)
class FuzzyGPR(Regressor):
    """Regression of the NLOS range error by two Gaussian processes, blended by fuzzy membership.

    Parameters
    ----------
    factors : sequence of int, optional
        The columns of X that FCE uses. By default, all.
    log_factors : bool
        Whether those columns hold logarithms, as firstpath's features do.
    severe_m : float
        Errors above this threshold, in metres, train the severe expert.
    exact_rows, inducing_points : int
        As in `GPR`.

    Attributes
    ----------
    experts_ : list of GPR
        The mild and the severe expert, or a single one if all errors are of one class.
    fce_ : FCE or None
        The membership model, or None with a single expert.
    """

    factors: Sequence[int] | None = None
    log_factors: bool = True
    severe_m: float = 1.0
    exact_rows: int = EXACT_ROWS
    inducing_points: int = INDUCING_POINTS

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the estimator, and return it.

        Parameters
        ----------
        X : array_like, shape (rows, features)
            Finite feature values.
        y : array_like, shape (rows,)
            Range errors in metres.
        groups : array_like, shape (rows,), optional
            The link of each row. Cross-validation never splits a link. By default each row is a link.

        Raises
        ------
        InputError
            If a shape, a value or a hyperparameter is invalid.
        """
        self._check_positive("severe_m")
        X, links = self._validate_training_data(X, groups)
        y = as_finite(y, "y", len(X))
        if self.factors is not None and not (
            len(self.factors) and set(self.factors) <= set(range(X.shape[1]))
        ):
            raise InputError(f"factors must be column indices in [0, {X.shape[1] - 1}]; got {self.factors}")
        severe = y > self.severe_m
        classes = [rows for rows in (~severe, severe) if rows.any()]
        self.fce_ = FCE().fit(self._extract_factors(X), severe, links) if len(classes) == 2 else None
        self.experts_ = [
            GPR(exact_rows=self.exact_rows, inducing_points=self.inducing_points).fit(
                X[rows], y[rows], links[rows]
            )
            for rows in classes
        ]
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return the predicted error in metres for each row of X: (rows, features)."""
        X = self._validate_queries(X)
        mild = self.experts_[0].predict(X)
        if self.fce_ is None:
            return mild
        severe_weight = compute_severe_fraction(self.fce_.predict_proba(self._extract_factors(X))[:, 1])
        return mild + severe_weight * (self.experts_[1].predict(X) - mild)

    def _extract_factors(self, X: Floats) -> Floats:
        columns = X if self.factors is None else X[:, list(self.factors)]
        return np.exp(np.minimum(columns, GREATEST_LOG_FACTOR)) if self.log_factors else columns

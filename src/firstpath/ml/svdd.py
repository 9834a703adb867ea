"""Support vector data description: the baseline that is fitted on LOS rows only."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Floats
from firstpath.core.errors import InputError
from firstpath.ml.base import Classifier, encode_two_classes
from firstpath.ml.kernels.svdd import solve_svdd_dual
from firstpath.ml.rbf import Basis, Expansion, compute_feature_scales
from firstpath.ml.splits import sample_rows

MAX_ROWS = 20_000


@dataclass(eq=False, kw_only=True)
class SVDD(Classifier):
    """The smallest sphere around the LOS rows in an RBF kernel's feature space. Rows outside it are NLOS.

    Beyond MAX_ROWS rows, it is fitted on a sample stratified by link.

    Parameters
    ----------
    outside : float
        The fraction of the LOS rows that may lie outside the sphere, in (0, 1).
    width : float, optional
        sigma in exp(-|x - x'|^2 / sigma^2), on standardised features. By default, 2 sqrt(features).
    """

    outside: float = 0.1
    width: float | None = None

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Fit the estimator, and return it.

        Parameters
        ----------
        X : array_like, shape (rows, features)
            Finite feature values.
        y : array_like, shape (rows,)
            Two distinct labels, of which the greater is NLOS. By default every row is LOS.
        groups : array_like, shape (rows,), optional
            The link of each row. Cross-validation never splits a link. By default each row is a link.

        Raises
        ------
        InputError
            If a shape, a value or a hyperparameter is invalid.
        """
        self._check_positive("outside", "width")
        if self.outside >= 1.0:
            raise InputError(f"outside must be below 1; got {self.outside}")
        X, links = self._validate_training_data(X, groups)
        self.classes_ = np.arange(2)
        if y is not None and np.any(np.asarray(y) != 0):
            self.classes_, is_nlos = encode_two_classes(y, len(X))
            X, links = X[~is_nlos], links[~is_nlos]
        if len(X) > MAX_ROWS:
            X = X[sample_rows(links, MAX_ROWS, MAX_ROWS)]
        transform = np.diag(
            math.sqrt(2.0) / ((self.width or 2.0 * math.sqrt(X.shape[1])) * compute_feature_scales(X))
        )
        basis = Basis(X, transform)

        bound = 1.0 / (self.outside * len(X))
        weights = np.empty(len(X))  # start from the outermost rows, which is nearly the answer
        outermost = np.argsort(basis.terms[0, : len(X)])
        weights[outermost] = np.clip(1.0 - bound * np.arange(len(X)), 0.0, bound)
        support = weights > 0.0
        kernel_sums = Expansion(Basis(X[support], transform), weights[support], 0.0)(X)
        solve_svdd_dual(basis.frame, basis.terms, X, bound, weights, kernel_sums, np.empty((2, len(X))))
        support = weights > 0.0
        boundary_kernel_sum = float(kernel_sums[support].max())
        self.expansion_ = Expansion(
            Basis(X[support], transform), -2.0 * weights[support], 2.0 * boundary_kernel_sum
        )
        self.n_features_in_ = X.shape[1]
        return self

    def decision_function(self, X: ArrayLike) -> Floats:
        """The squared distance from the centre less the squared radius: above zero outside."""
        X = self._validate_queries(X)
        return self.expansion_(X)

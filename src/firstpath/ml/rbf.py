"""RBF kernels about fixed points, and weighted sums of them: the form that every kernel model takes."""

import math
from typing import NamedTuple, Self

import numpy as np

from firstpath.core.arrays import CACHE_LINE_BYTES, Floats, allocate_aligned_zeros, as_floats
from firstpath.core.errors import InputError
from firstpath.ml.kernels.gp_mean import fill_means
from firstpath.ml.kernels.gram import FIRST_GROUP, MAX_TERMS, count_terms, fill_gram
from firstpath.utils.fast_exp import LOG2_E
from firstpath.utils.parallel import fill_rows

MAX_FEATURES = MAX_TERMS - FIRST_GROUP
PAIRS_PER_THREAD = 400_000  # fewer finish before a thread has started
MIN_RESIDUAL_VARIANCE = 1e-7  # the pivoted Cholesky factorisation stops below this pivot


class Basis:
    """The functions k(x, p) = exp(-|T (x - p)|^2 / 2), one for each row p of `points`.

    `transform` is T: diagonal for per-feature length scales, or a whitening for the Mahalanobis distance.
    """

    def __init__(self, points: Floats, transform: Floats) -> None:
        self.points = as_floats(points, "points", None, None)
        count, features = self.points.shape
        if features > MAX_FEATURES:
            raise InputError(f"a kernel model takes at most {MAX_FEATURES} features; got {features}")
        self.transform = as_floats(transform, "transform", features, features)
        centre = self.points.sum(axis=0) / max(count, 1)
        self.frame = np.vstack([math.sqrt(LOG2_E) * self.transform, centre])
        transformed = self.frame[:features] @ (self.points - centre).T
        rows, width = count_terms(features), count + -count % (CACHE_LINE_BYTES // transformed.itemsize)
        self.terms = allocate_aligned_zeros(rows * width, float).reshape(rows, width)
        self.terms[0, :count] = -0.5 * np.square(transformed).sum(axis=0)
        self.terms[1 : features + 1, :count] = transformed
        self.rows_per_thread = 1 + PAIRS_PER_THREAD // max(count, 1)

    def __len__(self) -> int:
        return len(self.points)

    def compute_gram(self, queries: Floats) -> Floats:
        """Return the kernel values, shape (queries, points), for `queries` of shape (queries, features)."""
        queries = as_floats(queries, "queries", None, len(self.transform))
        out = np.empty((len(queries), len(self)))
        return fill_rows(fill_gram, (self.frame, self.terms, queries), out, self.rows_per_thread)

    def select_inducing_points(self, max_count: int) -> tuple[Basis, Floats]:
        """Up to `max_count` points that best span the rest, and the Cholesky factor of their Gram matrix."""
        factor = np.zeros((min(max_count, len(self)), len(self)))
        unexplained = np.ones(len(self))
        chosen: list[int] = []
        while len(chosen) < len(factor) and unexplained.max() > MIN_RESIDUAL_VARIANCE:
            done, pivot = len(chosen), int(unexplained.argmax())
            column = (
                self.compute_gram(self.points[pivot : pivot + 1])[0] - factor[:done, pivot] @ factor[:done]
            )
            factor[done] = column / math.sqrt(unexplained[pivot])
            unexplained -= np.square(factor[done])
            chosen.append(pivot)
        return Basis(self.points[chosen], self.transform), np.tril(factor[: len(chosen), chosen].T)


class Expansion(NamedTuple):
    """f(x) = offset + the sum of weights[j] * k(x, point j)."""

    basis: Basis
    weights: Floats
    offset: float

    @classmethod
    def from_constant(cls, value: float, features: int) -> Self:
        return cls(Basis(np.empty((0, features)), np.eye(features)), np.empty(0), value)

    def __call__(self, queries: Floats) -> Floats:
        """`queries` must be as `arrays.as_floats` leaves them, with the basis's count of features."""
        basis, weights, offset = self
        inputs = basis.frame, basis.terms, weights, offset, queries
        return fill_rows(fill_means, inputs, np.empty(len(queries)), basis.rows_per_thread)

    def apply_affine(self, slope: float, shift: float) -> Expansion:
        """Return the expansion of slope * f + shift."""
        return Expansion(self.basis, slope * self.weights, slope * self.offset + shift)


def compute_feature_scales(X: Floats) -> Floats:
    """Each column's standard deviation, or 1 where it is constant but for rounding."""
    row_weights = np.full(len(X), 1.0 / len(X))  # a matrix product is much faster than `mean` on few columns
    mean = row_weights @ X
    std = np.sqrt(row_weights @ np.square(X - mean))
    return np.where(std > 1e-10 * np.abs(mean), std, 1.0)

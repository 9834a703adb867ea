"""Fitting the published methods to a survey."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.core.errors import InputError
from firstpath.error_models.baselines.model import (
    NO_BLEND,
    AdaptiveErrorModel,
    BaselineErrorModel,
    FceBlend,
    GlobalGprErrorModel,
    HybridErrorModel,
)
from firstpath.error_models.feature_kernels import FEATURES
from firstpath.error_models.features import MIN_PRESENT_FRACTION
from firstpath.error_models.nlos_labels import infer_nlos_labels
from firstpath.error_models.range_likelihood import CORRECTED, P_NLOS
from firstpath.ml.fuzzy_gpr import FuzzyGPR
from firstpath.ml.gpr import GPR
from firstpath.ml.lssvm import LSSVMClassifier, LSSVMRegressor
from firstpath.ml.mibc import MIBC
from firstpath.ml.rbf import Expansion
from firstpath.ml.splits import count_group_sizes, make_group_folds, sample_rows
from firstpath.utils.progress import Progress, ignore_progress

# FCE's factors: the paper's four, or else their counterparts among the diagnostics.
FACTOR_SETS = (("energy", "kurtosis", "rise_time", "peak"), ("rx_power", "fp_power", "power_gap", "amp2"))
GROSS_ERROR_M, GROSS_ERROR_RATIO = (
    10.0,
    10.0,
)  # an error beyond both (the ratio is to the 90th centile) is gross
MAX_ROWS, MAX_ROWS_PER_LINK = 30_000, 8  # a link's rows are near copies
FOLD_ROWS, FOLD_ROWS_PER_LINK = 600, 3
POINTS = 256  # in one kernel sum, so that a likelihood's cost does not grow with the survey

# Prior variances, with the weight of one link.
LOS_VARIANCE, NLOS_VARIANCE = 0.15**2, 1.0
PRIOR_VARIANCES = np.array([LOS_VARIANCE, NLOS_VARIANCE, NLOS_VARIANCE, 0.0, NLOS_VARIANCE])
# Of the mean variance. The base keeps the rest, for rare large errors.
SLOPE_FRACTIONS = np.linspace(0.0, 0.75, 6)


class _Rows(NamedTuple):
    features: Floats
    ranges: Floats
    errors: Floats
    labels: Floats
    links: Ints

    def take(self, rows: Array) -> _Rows:
        return _Rows._make(column[rows] for column in self)


def select_factors(names: tuple[str, ...]) -> tuple[str, ...]:
    """Return those of the features `names` that serve as FCE's factors."""
    candidates = (tuple(name for name in factors if name in names) for factors in FACTOR_SETS)
    return next(filter(None, candidates), names)


def fit_baseline[T: BaselineErrorModel](
    model_class: type[T],
    features: Floats,
    names: tuple[str, ...],
    ranges: Floats,
    errors: Floats,
    nlos: Floats,
    links: Ints,
    progress: Progress = ignore_progress,
) -> T:
    """features: (rows, FEATURE_COUNT), of which `names` may be used. Unknown errors and labels are NaN."""
    labels = np.where(np.isnan(nlos), infer_nlos_labels(errors), nlos)
    usable = np.flatnonzero(np.isfinite(ranges) & np.isfinite(labels) & ~find_outliers(errors))
    if len(usable) == 0:
        raise InputError("the survey has no range with a true distance or an nlos label")
    names, complete = _select_joint_features(names, np.isfinite(features)[usable])
    usable = usable[complete]
    sample = usable[sample_rows(links[usable], MAX_ROWS, MAX_ROWS_PER_LINK)]
    rows = _Rows(features, ranges, errors, labels, links).take(sample)

    step = f"fitting {model_class.method}"
    progress(step, 0.0)
    fitted = _fit_parts(model_class, names, rows)
    folds = make_group_folds(rows.links)
    variances = PRIOR_VARIANCES
    if len(folds) > 1 and np.isfinite(rows.errors).any():
        p_nlos, corrections = np.empty((2, len(sample)))
        for fold_number, is_test in enumerate(folds, 1):
            progress(step, fold_number / (len(folds) + 1))
            training_rows = rows.take(~is_test)
            training_rows = training_rows.take(
                sample_rows(training_rows.links, FOLD_ROWS, FOLD_ROWS_PER_LINK)
            )
            range_likelihoods = _fit_parts(model_class, names, training_rows).predict_from_features(
                rows.features[is_test], rows.ranges[is_test]
            )
            p_nlos[is_test], corrections[is_test] = (
                range_likelihoods[:, P_NLOS],
                rows.ranges[is_test] - range_likelihoods[:, CORRECTED],
            )
        variances = _estimate_variances(p_nlos, corrections, rows)
    progress(step, 1.0)
    return replace(fitted, variances=variances)


def find_outliers(errors: Floats) -> Array:
    """Return a mask of gross errors, which NLOS does not explain and which would bias a least-squares fit."""
    sizes = np.abs(errors)
    known = sizes[np.isfinite(sizes)]
    return sizes > max(GROSS_ERROR_M, GROSS_ERROR_RATIO * np.quantile(known, 0.9) if len(known) else 0.0)


def _select_joint_features(names: tuple[str, ...], present: Array) -> tuple[tuple[str, ...], Array]:
    """Drop the rarest features until enough rows have all the others. Return those, and the row mask."""
    counts = dict(zip(FEATURES, present.sum(axis=0), strict=True))
    while names:
        complete = np.logical_and.reduce([present[:, FEATURES.index(name)] for name in names])
        if complete.mean() >= MIN_PRESENT_FRACTION:
            return names, complete
        rarest = min(names, key=counts.__getitem__)
        names = tuple(name for name in names if name != rarest)
    raise InputError("no feature is present in most of the survey's rows")


type _Experts = tuple[Expansion, Expansion, FceBlend]


def _fit_fuzzy_experts(names: tuple[str, ...], X: Floats, errors_m: Floats, links: Ints) -> _Experts:
    factors = [names.index(name) for name in select_factors(names)]
    fuzzy = FuzzyGPR(factors=factors, exact_rows=POINTS, inducing_points=POINTS).fit(X, errors_m, links)
    if not (fce := fuzzy.fce_):
        return fuzzy.experts_[0].expansion_, Expansion.from_constant(0.0, len(names)), NO_BLEND
    blend = FceBlend(np.array(factors, dtype=np.int64), fce.weights_, fce.priors_, fce.severe_)
    return fuzzy.experts_[0].expansion_, fuzzy.experts_[1].expansion_, blend


def _fit_single_expert(
    regressor_class: type[Any], names: tuple[str, ...], X: Floats, errors_m: Floats, links: Ints
) -> _Experts:
    regressor = regressor_class(exact_rows=POINTS, inducing_points=POINTS).fit(X, errors_m, links)
    return regressor.expansion_, Expansion.from_constant(0.0, len(names)), NO_BLEND


class _Learners(NamedTuple):
    make_classifier: Callable[[], Any] | None
    fit_experts: Callable[[tuple[str, ...], Floats, Floats, Ints], _Experts]


_LEARNERS = {
    AdaptiveErrorModel.method: _Learners(partial(MIBC, kernel="rbf"), _fit_fuzzy_experts),
    HybridErrorModel.method: _Learners(
        partial(LSSVMClassifier, exact_rows=POINTS, inducing_points=POINTS),
        partial(_fit_single_expert, LSSVMRegressor),
    ),
    GlobalGprErrorModel.method: _Learners(None, partial(_fit_single_expert, GPR)),
}


def _fit_parts[T: BaselineErrorModel](model_class: type[T], names: tuple[str, ...], rows: _Rows) -> T:
    make_classifier, fit_experts = _LEARNERS[model_class.method]
    X = rows.features[:, [FEATURES.index(name) for name in names]]
    classifier = mild = severe = Expansion.from_constant(0.0, len(names))
    blend, is_training = NO_BLEND, np.isfinite(rows.errors)
    if make_classifier:
        classifier = _fit_classifier(make_classifier(), X, rows.labels == 1.0, rows.links)
        is_training &= rows.labels == 1.0
    if is_training.any():
        mild, severe, blend = fit_experts(
            names, X[is_training], rows.errors[is_training], rows.links[is_training]
        )
    feature_bounds = np.array([X.min(axis=0), X.max(axis=0)])
    return model_class(names, feature_bounds, (classifier, mild, severe), blend, PRIOR_VARIANCES)


def _fit_classifier(classifier: Any, X: Floats, is_nlos: Array, links: Ints) -> Expansion:
    """Return the log odds of NLOS."""
    if is_nlos.all() or not is_nlos.any():  # Laplace's rule of succession
        log_odds = math.log(len(np.unique(links)) + 1.0)
        return Expansion.from_constant(log_odds if is_nlos.any() else -log_odds, X.shape[1])
    classifier.fit(X, is_nlos, links)
    return classifier.expansion_.apply_affine(*classifier.platt_scaling_)


def _estimate_variances(p_nlos: Floats, corrections: Floats, rows: _Rows) -> Floats:
    """Return the five variance parameters of kernels.py, from residuals on held-out links."""
    known = np.isfinite(rows.errors)
    weights, squares = 1.0 / count_group_sizes(rows.links), np.square(rows.errors - corrections)
    is_los, is_nlos = known & (p_nlos < 0.5), known & ~(p_nlos < 0.5)
    # The prior allows for a missed NLOS range, even if the held-out links had none.
    raw_variance = np.average(np.square(rows.errors[known]), weights=weights[known])
    return np.array(
        [
            *_fit_variance_line(
                squares[is_los], p_nlos[is_los], weights[is_los], max(raw_variance, LOS_VARIANCE)
            ),
            *_fit_variance_line(squares[is_nlos], corrections[is_nlos] ** 2, weights[is_nlos], NLOS_VARIANCE),
            max(raw_variance, NLOS_VARIANCE),
        ]
    )


def _fit_variance_line(squares: Floats, u: Floats, weights: Floats, prior: float) -> tuple[float, float]:
    """Return the ML base and slope of variance = base + slope * u, with one pseudo-link at `prior`."""
    typical = float(weights @ u / (weights.sum() or 1.0))
    if typical < 1e-6:
        u, typical, fractions = np.zeros(len(u)), 1.0, np.zeros(1)
    else:
        fractions = SLOPE_FRACTIONS
    shapes = 1.0 + fractions[:, None] * (u / typical - 1.0)
    scales = (prior + (squares / shapes) @ weights) / (1.0 + weights.sum())
    best = np.argmin((1.0 + weights.sum()) * np.log(scales) + np.log(shapes) @ weights)
    return scales[best] * (1.0 - fractions[best]), scales[best] * fractions[best] / typical

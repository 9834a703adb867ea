"""Fitting the `posterior` method's error model to a survey, with the default error model as the prior."""

import math
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import vq

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.error_models.base import TrainingData
from firstpath.error_models.feature_kernels import FEATURES
from firstpath.error_models.features import select_usable_features
from firstpath.error_models.mixture.model import (
    DEFAULT_COMMON_BIAS_STD_M,
    DEFAULT_PARAMETERS,
    MixtureErrorModel,
)
from firstpath.error_models.mixture.nlos_correlation import fit_nlos_correlation
from firstpath.error_models.mixture.objective import (
    GroundTruth,
    compute_component_weights,
    compute_nll,
    fit_parameters,
)
from firstpath.error_models.mixture.parameters import (
    INDUCING_POINT_COUNT,
    LOG_ODDS,
    LOG_SCALE,
    LOS_BIAS,
    SKEW,
)
from firstpath.ml.rbf import Basis, compute_feature_scales
from firstpath.ml.splits import encode_groups

# Prior standard deviations by parameter: of a site's mean about the default, and of the feature terms.
INTERCEPT_PRIOR_STDS = np.array([0.7, 0.6, 0.25, 0.25, 0.1, 0.3, 0.25, 0.25, 0.15, 0.2, 0.2])
SLOPE_PRIOR_STDS = np.array([3.0, 3.0, 0.2, 0.15, 0.04, 0.2, 0.2, 0.1, 0.0, 0.0, 0.0])
# MAP scales underestimate the errors of unseen links. With n links, the log scales are therefore raised by
# SCALE_INFLATION sqrt(n) / (n + PRIOR_LINKS), which vanishes for few links, where the prior dominates.
SCALE_INFLATION, PRIOR_LINKS = 1.4, 6.0
LENGTH_SCALE = 0.8  # in RMS distances from the centre of the standardised features
LINEAR_TERM_SCALE = 0.9  # prior std of the linear term at one length scale, relative to the kernel term
MIN_FEATURE_STD = 0.1  # features are logs; a nearly constant one must not be amplified
LOS_SCALING_EXPONENT = 0.5  # 0 scales features by their std over all links, 1 by their std over LOS links
MIN_FEATURE_LINKS = 10  # with fewer links, no feature is used
EXTRAPOLATION_MARGIN_STDS = 4.0  # this far outside the training data, a row gets the default model
LOS_STD_M = 0.09  # between links; n LOS links determine the common bias to LOS_STD_M / sqrt(n)
MIN_COMMON_BIAS_STD_M = 0.025  # less is not worth a dimension in the solver


class _Design(NamedTuple):
    """Terms with independent unit priors: the scaled features, and the whitened RBF kernels."""

    terms: Floats
    means: Floats
    inducing_points: Floats
    whitener: Floats


def fit_mixture(
    training_data: TrainingData,
    link_weights: Floats | None = None,
    *,
    inflates_scales: bool = True,
    min_feature_count: int = 1,
    prior: Floats = DEFAULT_PARAMETERS,
) -> MixtureErrorModel:
    """Return the MAP mixture. Errors and labels may be NaN.

    link_weights: for each row, how much its link counts, at most 1. By default, every link counts fully.
    inflates_scales: whether to apply SCALE_INFLATION.
    min_feature_count: with fewer usable features, none is used.
    prior: the prior mean of the parameters.
    """
    ranges, errors_m, nlos, links, tag_positions = training_data
    features = ranges.compute_features()
    names = select_usable_features(features)
    columns = [FEATURES.index(name) for name in names]
    is_complete = np.isfinite(features[:, columns]).all(axis=1)
    if len(names) < min_feature_count or len(np.unique(links[is_complete])) < MIN_FEATURE_LINKS:
        columns, is_complete = [], np.ones(len(links), bool)
    X, links = features[is_complete][:, columns], encode_groups(links[is_complete])
    unweighted = GroundTruth(errors_m[is_complete], nlos[is_complete], 1.0 / np.bincount(links)[links])
    ground_truth = unweighted
    if link_weights is not None:
        ground_truth = unweighted._replace(weights=unweighted.weights * link_weights[is_complete])

    feature_stds = np.maximum(compute_feature_scales(X), MIN_FEATURE_STD)
    scale = 1.0 / (
        _compute_los_feature_scales(X, feature_stds, ground_truth)
        * LENGTH_SCALE
        * math.sqrt(max(len(columns), 1))
    )
    design = _build_design(X * scale, ground_truth.weights)
    intercepts, slopes = fit_parameters(
        design.terms, ground_truth, prior, INTERCEPT_PRIOR_STDS, SLOPE_PRIOR_STDS
    )
    error_weights = ground_truth.weights * np.isfinite(ground_truth.errors_m)
    if inflates_scales:
        link_count = error_weights.sum()
        intercepts[LOG_SCALE:SKEW] += SCALE_INFLATION * math.sqrt(link_count) / (link_count + PRIOR_LINKS)

    parameters = intercepts[:, None] + slopes @ design.terms.T
    p_los = compute_component_weights(parameters)[0]
    los_link_count = float(
        error_weights @ np.where(np.isnan(ground_truth.nlos), p_los, 1.0 - ground_truth.nlos)
    )
    common_bias_std_m = (DEFAULT_COMMON_BIAS_STD_M**-2 + los_link_count / LOS_STD_M**2) ** -0.5

    mixture = MixtureErrorModel.from_parameters(prior, 0.0).mixture
    record, point_count = mixture[0], len(design.inducing_points)
    record["fallback"][LOS_BIAS] = intercepts[LOS_BIAS]
    record["intercept"] = intercepts - slopes @ design.means
    record["lower_bound"][columns], record["upper_bound"][columns] = X.min(axis=0), X.max(axis=0)
    record["extrapolation_margin"][columns], record["inverse_length_scale"][columns] = (
        EXTRAPOLATION_MARGIN_STDS * feature_stds,
        scale,
    )
    # A range beyond those surveyed is no anomaly.
    record["extrapolation_margin"][FEATURES.index("range")] = np.finfo(float).max
    record["inducing_points"][columns, :point_count] = design.inducing_points.T
    record["linear_weights"][columns] = LINEAR_TERM_SCALE * slopes[:, : len(columns)].T
    record["kernel_weights"][:, :point_count] = slopes[:SKEW, len(columns) :] @ design.whitener.T
    nlos_fraction = 1.0 - float(np.average(p_los, weights=ground_truth.weights))
    common_bias_std_m = common_bias_std_m if common_bias_std_m > MIN_COMMON_BIAS_STD_M else 0.0
    return MixtureErrorModel(
        mixture,
        nlos_fraction,
        common_bias_std_m,
        _estimate_nlos_correlation(parameters, unweighted, links, tag_positions[is_complete]),
    )


def _compute_los_feature_scales(X: Floats, feature_stds: Floats, ground_truth: GroundTruth) -> Floats:
    """Return feature scales that, as in MIBC, measure a change by how unusual it is for a LOS link."""
    is_los = np.where(
        np.isnan(ground_truth.nlos), np.abs(ground_truth.errors_m) < 2 * LOS_STD_M, ground_truth.nlos == 0
    )
    if ground_truth.weights @ is_los < MIN_FEATURE_LINKS / 2:
        return feature_stds
    return (
        feature_stds
        * (np.maximum(compute_feature_scales(X[is_los]), MIN_FEATURE_STD) / feature_stds)
        ** LOS_SCALING_EXPONENT
    )


def _estimate_nlos_correlation(
    parameters: Floats, ground_truth: GroundTruth, links: Ints, tag_positions: Floats
) -> float:
    expected: Array = 1.0 - np.bincount(
        links, ground_truth.weights * compute_component_weights(parameters)[0]
    )
    residuals = compute_nll(parameters, ground_truth)[1][LOG_ODDS : LOG_ODDS + 2].sum(axis=0)
    observed: Array = expected - np.bincount(links, residuals)
    tag_positions = tag_positions[np.unique(links, return_index=True)[1]]
    has_position = np.isfinite(tag_positions).all(axis=1)
    return fit_nlos_correlation(
        expected[has_position], observed[has_position], encode_groups(tag_positions[has_position] @ [1.0, 1j])
    )


def _build_design(Z: Floats, weights: Floats) -> _Design:
    if not Z.shape[1]:
        return _Design(Z, np.empty(0), np.empty((0, 0)), np.empty((0, 0)))
    basis = Basis(_select_inducing_points(Z), np.eye(Z.shape[1]))
    variances, axes = np.linalg.eigh(basis.compute_gram(basis.points))
    whitener = axes / np.sqrt(variances + 1e-4)
    terms = np.column_stack([LINEAR_TERM_SCALE * Z, basis.compute_gram(Z) @ whitener])
    means = np.average(terms, axis=0, weights=weights)
    return _Design(terms - means, means, basis.points, whitener)


def _select_inducing_points(Z: Floats, iterations: int = 10) -> Floats:
    """Return k-means centres of `Z`, from a seeded random start."""
    centres = Z[np.random.default_rng(0).choice(len(Z), min(INDUCING_POINT_COUNT, len(Z)), replace=False)]
    for _ in range(iterations):  # kmeans2 would warn of empty clusters, which simply keep their centres
        members = vq(Z, centres, check_finite=False)[0] == np.arange(len(centres))[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ Z / np.maximum(sizes, 1), centres)
    return centres

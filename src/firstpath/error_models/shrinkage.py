"""Shrinking a fitted model towards the default until held-out links show that it is no worse."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from firstpath.calibration.range_calibration import NO_CALIBRATION
from firstpath.core.arrays import Floats, Ints
from firstpath.core.measurements import Measurements
from firstpath.error_models.densities import compute_error_densities, integrate_link_errors
from firstpath.error_models.model import DEFAULT_MODEL, Model
from firstpath.error_models.range_likelihood import MEASURED
from firstpath.error_models.time_differences import get_true_values
from firstpath.ml.splits import encode_groups, sample_rows

WEIGHTS = (1.0, 0.75, 0.5, 0.25)
# With few links a chance gain is likely and an overfit is large, so the gain must be significant at 95%.
MIN_Z_SCORE, MAX_TESTED_LINKS = 1.645, 20
COMMON_BIASES_M = np.linspace(-0.3, 0.3, 25)
MAX_ROWS_PER_FOLD, MAX_ROWS_PER_LINK = 2_000, 8


class Fold(NamedTuple):
    """Test rows, and a model that was fitted without their links."""

    rows: Measurements
    model: Model


class Shrinkage(NamedTuple):
    """A shrunk model, the folds shrunk alike (none if it is the default), and the weight that was kept."""

    model: Model
    folds: Sequence[Fold]
    weight: float


def shrink_model(model: Model, weight: float) -> Model:
    """Interpolate between `model`, at `weight` 1, and the default model with its mean bias, at 0."""
    if weight == 1.0:
        return model
    return replace(
        model,
        calibration=model.calibration.shrink_to_mean(weight),
        error_model=model.error_model.shrink(weight),
    )


def shrink_until_no_worse(model: Model, folds: Sequence[Fold]) -> Shrinkage:
    """Return the least shrunk version of `model` that beats the default on the held-out links of `folds`.

    The default is given the benefit of the model's mean bias. That bias itself is kept if it lowers the
    held-out error.
    """
    samples = []
    for rows, fold_model in folds:
        rows = rows.take(np.isfinite(rows.get_column("true_range_m")))
        if len(rows):
            sample = sample_rows(rows.ids["link"].codes, MAX_ROWS_PER_FOLD, MAX_ROWS_PER_LINK)
            samples.append(Fold(rows.take(sample), fold_model))
    if sum(len(np.unique(rows.ids["link"].codes)) for rows, _ in samples) < 2:
        # Too few links, or labels alone, which do not change the size of the errors.
        return Shrinkage(model, folds, 1.0)
    weight = _select_weight(samples)
    if weight == 0.0 and (model.calibration.kind == "none" or not _is_mean_bias_useful(samples)):
        calibration = replace(NO_CALIBRATION, prefilter=model.calibration.prefilter)
        return Shrinkage(replace(DEFAULT_MODEL, calibration=calibration), [], weight)
    folds = [Fold(rows, shrink_model(fold_model, weight)) for rows, fold_model in folds]
    return Shrinkage(shrink_model(model, weight), folds, weight)


def _is_mean_bias_useful(folds: Sequence[Fold]) -> bool:
    gains_m = [
        np.abs(rows.get_values() - get_true_values(rows))
        - np.abs(shrink_model(model, 0.0).predict_likelihoods(rows)[:, MEASURED] - get_true_values(rows))
        for rows, model in folds
    ]
    links = _encode_links(folds)
    return _is_gain_credible(np.bincount(links, np.concatenate(gains_m)) / np.bincount(links))


def _is_gain_credible(link_gains: Floats) -> bool:
    min_z_score = MIN_Z_SCORE if len(link_gains) <= MAX_TESTED_LINKS else 0.0
    return bool(link_gains.mean() >= min_z_score * link_gains.std(ddof=1) / np.sqrt(len(link_gains)))


def _encode_links(folds: Sequence[Fold]) -> Ints:
    return encode_groups(np.concatenate([rows.ids["link"].codes for rows, _ in folds]))


def _select_weight(samples: Sequence[Fold]) -> float:
    """Return the largest weight whose log-likelihood beats that of weight 0, or else 0."""
    baseline = _score_links(samples, 0.0)
    for weight in WEIGHTS:
        if _is_gain_credible(_score_links(samples, weight) - baseline):
            return weight
    return 0.0


def _score_links(folds: Sequence[Fold], weight: float) -> Floats:
    """Return each link's mean log-likelihood at the best common bias that the solvers would allow for."""
    scores = np.vstack([_score_rows(rows, shrink_model(model, weight)) for rows, model in folds])
    max_bias_m = min(shrink_model(model, weight).common_bias_std_m for _, model in folds)
    scores = scores[:, np.abs(COMMON_BIASES_M) <= max_bias_m + 1e-9]
    links = _encode_links(folds)
    weights = 1.0 / np.bincount(links)[links]
    return np.bincount(links, weights * scores[:, np.argmax(weights @ scores)])


def _score_rows(rows: Measurements, model: Model) -> Floats:
    """Return log-likelihoods, shape (rows, len(COMMON_BIASES_M))."""
    range_likelihoods, is_difference = model.predict_likelihoods(rows), np.isnan(rows.range_m)
    errors_m = range_likelihoods[:, MEASURED] - get_true_values(rows)
    densities = compute_error_densities(range_likelihoods, errors_m[:, None] - COMMON_BIASES_M)
    if is_difference.any():
        masses = integrate_link_errors(range_likelihoods[is_difference], errors_m[is_difference])[1]
        densities[is_difference] = masses.sum(axis=1, keepdims=True)
    return np.log(densities)

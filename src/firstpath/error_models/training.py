"""Fitting a model to a survey: first the calibration, then the error model on the remaining errors."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from firstpath.calibration.fitting import fit_calibration, is_single_placement
from firstpath.calibration.range_calibration import Calibration
from firstpath.core.arrays import Floats
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements
from firstpath.core.validity import remove_invalid_ranges
from firstpath.error_models.base import CalibratedRanges, ErrorModel, TrainingData
from firstpath.error_models.densities import sample_link_errors
from firstpath.error_models.feature_kernels import RANGE
from firstpath.error_models.features import has_preamble_counts, stack_readings
from firstpath.error_models.mixture.model import DEFAULT_ERROR_MODEL, MixtureErrorModel
from firstpath.error_models.model import NOMINAL_RANGE_M, Model
from firstpath.error_models.range_likelihood import MEASURED
from firstpath.error_models.registry import get_error_model_class
from firstpath.error_models.report import format_report
from firstpath.error_models.shrinkage import Fold, shrink_model, shrink_until_no_worse
from firstpath.error_models.time_differences import fit_anchor_biases, get_true_values
from firstpath.ml.splits import make_group_folds, sample_rows
from firstpath.utils.progress import Progress, ignore_progress

MAX_ROWS_PER_LINK = 32  # a link's rows are near copies
VALIDATION_FOLDS = 3
MAX_VALIDATION_ROWS = 30_000
MIN_VALIDATION_LINKS = 6
TDOA_EM_ITERATIONS = 6
MAX_TDOA_EM_ROWS = 3_000


def fit_model(
    survey: Measurements,
    *,
    method: str | type[ErrorModel] = "posterior",
    prefilter: str | None = None,
    calibration: str | Calibration | None = None,
    validate: bool = True,
    progress: Progress = ignore_progress,
) -> Model:
    """Fit a calibration and an error model to a survey.

    Parameters
    ----------
    survey : Measurements
        With ``link`` ids, and ``true_range_m`` or ``nlos``. A ``tdoa_m`` row also has ``true_tdoa_m``.
    method : str or ErrorModel subclass
    prefilter, calibration : str, optional
        By default, chosen on held-out links. Without `validate`, `calibration` may be a fitted one.
    validate : bool
        Whether to cross-validate by link. The result goes into the report, and shrinks a model that is
        worse than the default towards it.
    progress : callable, optional
    """
    model_class, survey = get_error_model_class(method), select_usable_rows(survey)

    def fit_stages(rows: Measurements, progress: Progress = ignore_progress) -> Model:
        fitted = calibration
        if not isinstance(fitted, Calibration):
            fitted = fit_survey_calibration(rows, prefilter, fitted, progress)
        model = Model(fitted, DEFAULT_ERROR_MODEL, has_preamble_counts(rows))
        return _fit_error_model(model, rows, model_class, progress)

    model, weight = fit_stages(survey, progress), 1.0
    folds: Sequence[Fold] = _fit_folds(survey, fit_stages, progress) if validate else []
    if model_class.is_shrinkable and is_single_placement(survey):
        model, folds, weight = shrink_model(model, 0.0), [], 0.0
    elif model_class.is_shrinkable:
        model, folds, weight = shrink_until_no_worse(model, folds)
    return replace(model, report=format_report(model, survey, folds, weight))


def fit_survey_calibration(
    survey: Measurements,
    prefilter: str | None = None,
    kind: str | None = None,
    progress: Progress = ignore_progress,
) -> Calibration:
    """Fit the first stage of `fit_model`: to the ranges if there are any, and else to the differences."""
    survey = select_usable_rows(survey)
    calibration = fit_calibration(survey, prefilter, kind, progress)
    if np.isfinite(survey.range_m).any() or kind == "none":
        return calibration
    return replace(fit_anchor_biases(survey), prefilter=calibration.prefilter)


def select_usable_rows(survey: Measurements) -> Measurements:
    """Return the rows that have a valid measurement and ground truth."""
    survey = survey.with_numbers(range_m=remove_invalid_ranges(survey.range_m))
    has_label = np.isfinite(survey.range_m + survey.get_column("nlos"))
    is_usable = has_label | np.isfinite(survey.get_values() + get_true_values(survey))
    if not is_usable.any():
        raise InputError("the survey has no range with a true distance or an nlos label")
    return survey if is_usable.all() else survey.take(is_usable)


def make_training_data(
    model: Model, rows: Measurements, true_values_m: Floats, rng: np.random.Generator
) -> TrainingData:
    """Calibrate `rows` by `model`, and pair them with their errors.

    A difference's error is split between its two links at random, by their posterior under `model`.
    """
    ranges_m, readings = (
        model.calibration.calibrate_ranges(rows),
        stack_readings(rows.numbers, model.per_symbol),
    )
    errors_m, nlos, cir = ranges_m - true_values_m, rows.get_column("nlos"), rows.cir
    if (is_difference := np.isnan(ranges_m)).any():
        range_likelihoods = model.predict_likelihoods(rows)[is_difference]
        differences_m = range_likelihoods[:, MEASURED] - true_values_m[is_difference]
        errors_m[is_difference] = sample_link_errors(range_likelihoods, differences_m, rng)
        # A row's diagnostics describe one of its two links, so they cannot tell which has the error.
        readings[:, is_difference] = np.nan
        ranges_m[is_difference] = readings[RANGE, is_difference] = NOMINAL_RANGE_M
        cir = None if is_difference.all() else cir
        nlos = np.where(is_difference & (nlos == 1), np.nan, nlos)  # the label may be the reference link's
    tag_positions = np.column_stack([rows.get_column("tag_x"), rows.get_column("tag_y")])
    ranges = CalibratedRanges(ranges_m, readings, cir)
    return TrainingData(ranges, errors_m, nlos, rows.ids["link"].codes, tag_positions)


def sample_training_rows(survey: Measurements, max_rows: int) -> Measurements:
    """Return at most `max_rows` rows, from as many links as possible."""
    return survey.take(sample_rows(survey.ids["link"].codes, max_rows, MAX_ROWS_PER_LINK))


def _fit_error_model(
    model: Model, survey: Measurements, model_class: type[ErrorModel], progress: Progress
) -> Model:
    rng = np.random.default_rng(0)

    def refit_model(model: Model, rows: Measurements, model_class: type[ErrorModel]) -> Model:
        training_data = make_training_data(model, rows, get_true_values(rows), rng)
        return replace(model, error_model=model_class.fit(training_data, progress))

    if np.isnan(survey.range_m).any():
        rows = sample_training_rows(survey, MAX_TDOA_EM_ROWS)
        for _ in range(TDOA_EM_ITERATIONS):
            model = refit_model(model, rows, MixtureErrorModel)
    return refit_model(model, sample_training_rows(survey, model_class.max_training_rows), model_class)


def _fit_folds(survey: Measurements, fit: Callable[[Measurements], Model], progress: Progress) -> list[Fold]:
    """Refit every stage in each fold, including the choice of calibration."""
    rows = sample_training_rows(survey, MAX_VALIDATION_ROWS)
    links = rows.ids["link"].codes
    if len(np.unique(links)) < MIN_VALIDATION_LINKS:
        return []
    folds = []
    for index, is_test in enumerate(make_group_folds(links, VALIDATION_FOLDS)):
        progress("Validating on held-out links", index / VALIDATION_FOLDS)
        folds.append(Fold(rows.take(is_test), fit(rows.take(~is_test))))
    progress("Validating on held-out links", 1.0)
    return folds

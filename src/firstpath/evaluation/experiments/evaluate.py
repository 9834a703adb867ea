"""The range experiments of Song, Li, Tan and Zhong, and the consistency of each method's uncertainty."""

from collections.abc import Mapping

import numpy as np

from firstpath.core.arrays import Array, Ints
from firstpath.core.errors import InputError
from firstpath.error_models.baselines.fitting import select_factors
from firstpath.error_models.feature_kernels import FEATURES
from firstpath.error_models.features import compute_features, has_preamble_counts, select_usable_features
from firstpath.error_models.range_likelihood import view_likelihood_fields
from firstpath.error_models.registry import METHODS, get_error_model_class
from firstpath.evaluation.cross_validation import (
    DEFAULT_FOLD_COUNT,
    Fold,
    SurveySplit,
    fit_folds,
    make_model_trainer,
    read_and_split_survey,
)
from firstpath.evaluation.experiments.calibration_table import compare_calibrations
from firstpath.evaluation.experiments.identification import evaluate_identification
from firstpath.evaluation.experiments.mitigation import UNCORRECTED, evaluate_mitigation
from firstpath.evaluation.intervals import estimate_auc, estimate_fraction, estimate_mean, estimate_rms
from firstpath.evaluation.monte_carlo.layouts import DEFAULT_RING_ANCHOR_COUNT, RingLayout
from firstpath.evaluation.monte_carlo.runner import SweepConfig, run_trials
from firstpath.evaluation.monte_carlo.trials import TrialDesign
from firstpath.evaluation.results import (
    Results,
    Table,
    build_metadata_table,
    build_table,
    make_interval_columns,
)
from firstpath.io.tables.opening import TableLike
from firstpath.io.tables.survey import WarningCallback, ignore_warning
from firstpath.io.tables.waveforms import Waveforms
from firstpath.utils.progress import Progress, ignore_progress

DEGRADATION_THRESHOLD_M = 0.1  # a LOS range is degraded if its correction adds this much error
CLASS_NAMES = ("clear", "blocked")  # the output values of LOS and NLOS in the `errors` table
HISTOGRAM_BINS = 80
MIN_HISTOGRAM_SPAN_M = 0.1
PROBABILITY_BINS = 10
RADIUS_P_NLOS = (0.0, 0.2, 0.5, 0.8, 1.0)
RADIUS_TRIALS = 2000


def evaluate(
    survey: TableLike,
    *,
    split: str = "link",
    folds: int = DEFAULT_FOLD_COUNT,
    seed: int = 0,
    calibration_table: bool = False,
    cir: Waveforms = None,
    anchors: TableLike = None,
    columns: Mapping[str, str] | None = None,
    progress: Progress = ignore_progress,
    note: WarningCallback = ignore_warning,
) -> Results:
    """Measure NLOS identification and mitigation on held-out links.

    Parameters
    ----------
    survey : path, DataFrame, mapping of columns, or a list of those
        Ranges with true distances, NLOS labels, or both.
    split : str
        The column whose equal values are held out together.
    folds, seed : int
        The number of cross-validation folds, and their seed.
    calibration_table : bool
        Whether to return the table `calibration`, prefilter by regression, in place of the others.
    cir, anchors, columns, progress, note : optional
        As in `fit`.

    Returns
    -------
    dict of tables
        Always `methods` and `about`. With labels, `identification`, `roc` and `probabilities`. With true
        distances, `errors`, `mitigation`, `residuals` and `radii`. A table is a dict of equally long arrays.

    Raises
    ------
    InputError
        If a parameter is invalid, or the survey has no ground truth or only one value of `split`.
    """
    survey_split = read_and_split_survey(survey, split, folds, seed, cir, anchors, columns, note)
    if np.isnan(survey_split.survey.range_m).any():
        raise InputError("evaluate requires a survey of range_m; for tdoa_m or toa_m, use sweep")
    if calibration_table:
        if (split, folds, seed) != ("link", DEFAULT_FOLD_COUNT, 0):
            raise InputError(
                "the calibration table holds out tag positions, and takes no split, folds or seed"
            )
        return _evaluate_calibrations(survey_split, progress)
    has_distances = bool(np.isfinite(survey_split.errors).any())
    matrix = compute_features(survey_split.survey, has_preamble_counts(survey_split.survey))
    features = {name: matrix[:, FEATURES.index(name)] for name in select_usable_features(matrix)}
    results: Results = {}
    metadata = survey_split.metadata
    if survey_split.has_labels:
        factors = select_factors(tuple(features))
        results |= evaluate_identification(
            survey_split, np.column_stack([features[name] for name in factors]), seed, progress
        )
        no_classifiers = "none: no fold has LOS and NLOS links in both its training and test rows"
        metadata = metadata | {"Classifiers' features": ", ".join(factors) if results else no_classifiers}
    if has_distances:
        results |= {"errors": _build_error_histograms(survey_split)} | evaluate_mitigation(
            survey_split, features, seed, progress
        )

    methods = [name for name in METHODS if has_distances or _can_learn_from_labels(name)]
    fitted = fit_folds(survey_split, {name: make_model_trainer(name) for name in methods}, progress)
    rows = np.concatenate([fold.rows for fold in fitted])
    range_likelihoods = {
        method: view_likelihood_fields(np.concatenate([fold.range_likelihoods[method] for fold in fitted]))
        for method in fitted[0].range_likelihoods
    }
    results["methods"] = _score_methods(survey_split, rows, range_likelihoods, has_distances)
    if survey_split.has_labels:
        results["probabilities"] = _build_reliability_table(survey_split, rows, range_likelihoods)
    if has_distances:
        results["radii"] = _measure_radius_coverage(survey_split, fitted, seed, progress)
    return results | {"about": build_metadata_table(metadata)}


def _can_learn_from_labels(method: str) -> bool:
    """Return whether `method` has an NLOS classifier, which labels alone can train."""
    model_class = get_error_model_class(method)
    return model_class.uses_posterior or model_class.selects_los_ranges


def _evaluate_calibrations(split: SurveySplit, progress: Progress) -> Results:
    columns = compare_calibrations(split.survey, progress=progress)
    table = {name: np.asarray(column) for name, column in columns.items()}
    return {
        "calibration": table,
        "about": build_metadata_table(
            {k: v for k, v in split.metadata.items() if k in ("Survey", "Caution")}
        ),
    }


def _build_error_histograms(split: SurveySplit) -> Table:
    """Errors beyond the 0.1% and 99.9% quantiles are counted in the outer bins."""
    low, high = np.nanquantile(split.errors, [0.001, 0.999])
    edges = np.linspace(low, max(high, low + MIN_HISTOGRAM_SPAN_M), HISTOGRAM_BINS + 1)
    parts = []
    for label, kind in enumerate(CLASS_NAMES):
        errors = split.errors[(split.nlos == label) & np.isfinite(split.errors)]
        counts = np.histogram(np.clip(errors, low, high), edges)[0]
        fractions = counts / max(len(errors), 1)
        parts.append(
            {"kind": kind, "from_m": edges[:-1], "to_m": edges[1:], "ranges": counts, "share": fractions}
        )
    return build_table(parts)


def _score_methods(
    split: SurveySplit, rows: Ints, range_likelihoods: dict[str, Array], has_distances: bool
) -> Table:
    """Return one row for each method: NLOS identification, residual error and sigma consistency."""
    links, nlos, raw_errors = split.links[rows], split.nlos[rows], split.errors[rows]
    is_labelled, has_error = np.isfinite(nlos), np.isfinite(raw_errors)
    is_los, is_nlos = has_error & (nlos == 0), has_error & (nlos == 1)
    ranges, table = split.survey.range_m[rows], []
    if has_distances:
        uncorrected = np.full_like(range_likelihoods[METHODS[0]], np.nan)
        uncorrected["corrected_m"] = ranges
        range_likelihoods = {UNCORRECTED: uncorrected} | range_likelihoods
    for method, fields in range_likelihoods.items():
        row: dict[str, object] = {"method": method}
        if split.has_labels:
            p_nlos, labels = fields["p_nlos"][is_labelled], nlos[is_labelled]
            row |= make_interval_columns("auc", estimate_auc(p_nlos, labels == 1, links[is_labelled]))
            row |= make_interval_columns("brier", estimate_mean((p_nlos - labels) ** 2, links[is_labelled]))
        if has_distances:
            residuals = np.abs(raw_errors + fields["corrected_m"] - ranges)
            has_sigma = has_error & np.isfinite(fields["sigma_m"])
            row |= make_interval_columns("mae_m", estimate_mean(residuals[has_error], links[has_error]))
            row |= make_interval_columns("blocked_rms_m", estimate_rms(residuals[is_nlos], links[is_nlos]))
            row |= make_interval_columns("clear_mae_m", estimate_mean(residuals[is_los], links[is_los]))
            row |= make_interval_columns(
                "clear_harmed",
                estimate_fraction(
                    (residuals > np.abs(raw_errors) + DEGRADATION_THRESHOLD_M)[is_los], links[is_los]
                ),
            )
            row |= make_interval_columns(
                "within_2_sigma",
                estimate_fraction((residuals <= 2 * fields["sigma_m"])[has_sigma], links[has_sigma]),
            )
        table.append(row)
    return build_table(table)


def _build_reliability_table(split: SurveySplit, rows: Ints, range_likelihoods: dict[str, Array]) -> Table:
    """Return the observed NLOS fraction in each bin of predicted NLOS probability."""
    links, nlos, table = split.links[rows], split.nlos[rows], []
    for method, fields in range_likelihoods.items():
        predicted = fields["p_nlos"]
        bins = np.where(
            np.isnan(nlos), np.nan, np.minimum(np.floor(predicted * PROBABILITY_BINS), PROBABILITY_BINS - 1)
        )
        for in_bin in (bins == k for k in np.unique(bins[np.isfinite(bins)])):
            row = {"method": method, "p_nlos": predicted[in_bin].mean(), "ranges": np.count_nonzero(in_bin)}
            table.append(
                row | make_interval_columns("blocked", estimate_fraction(nlos[in_bin] == 1, links[in_bin]))
            )
    return build_table(table)


def _measure_radius_coverage(split: SurveySplit, fitted: list[Fold], seed: int, progress: Progress) -> Table:
    """Run a small sweep, at the values of P(NLOS) for which the survey has links."""
    config = SweepConfig.from_folds(
        split, fitted, TrialDesign(RingLayout(DEFAULT_RING_ANCHOR_COUNT, is_jittered=True)), seed
    )
    p_nlos_values = [p for p in RADIUS_P_NLOS if any(pool.has_links_for(p) for pool in config.pools)]
    summary = run_trials(config, p_nlos_values, RADIUS_TRIALS, progress=progress)["summary"]
    return {
        name: summary[name]
        for name in summary
        if name.startswith(("method", "p_nlos", "coverage", "median_r"))
    }

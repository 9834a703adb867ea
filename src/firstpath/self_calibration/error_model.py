"""Fitting a model to a log with no ground truth and no labels, by stochastic EM.

Each iteration draws the tag's positions from their posterior under the current model, and fits the mixture to
the errors at those draws. EM moves slowly where biases trade off against positions, so some iterations start
with the batch estimator's joint solution for both. See docs/error-models.md.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from firstpath.calibration.range_calibration import Calibration
from firstpath.core.arrays import Floats
from firstpath.core.concatenation import concatenate_measurements
from firstpath.core.measurements import Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.base import TrainingData
from firstpath.error_models.features import has_preamble_counts
from firstpath.error_models.mixture.fitting import MIN_COMMON_BIAS_STD_M, fit_mixture
from firstpath.error_models.mixture.model import DEFAULT_ERROR_MODEL, DEFAULT_PARAMETERS, MixtureErrorModel
from firstpath.error_models.mixture.parameters import LOG_EXCESS, LOG_SCALE, LOS_BIAS, SKEW
from firstpath.error_models.model import DEFAULT_MODEL, Model
from firstpath.error_models.time_differences import get_true_values
from firstpath.error_models.training import make_training_data, sample_training_rows
from firstpath.self_calibration.bias_uncertainty import estimate_bias_uncertainty, get_anchor_positions
from firstpath.self_calibration.log_checks import check_log, check_solution, select_usable_rounds
from firstpath.self_calibration.log_coverage import measure_coverage
from firstpath.self_calibration.log_report import describe_small_log, format_log_report
from firstpath.self_calibration.log_sampling import LogSample, sample_log
from firstpath.tracking.smoothing.batch import BatchConfig, BatchSolution, solve_batch
from firstpath.utils.progress import Progress, ignore_progress

PROGRESS_LABEL = "Self-calibrating"
# A noisier device gets a scaled prior. Under the default one, its LOS noise would be fitted as NLOS.
MAX_DEFAULT_NOISE_SCALE = 2.0
MAX_EXTRAPOLATION = 2.0  # the range scale applies up to this times the longest range of the log
# For what a log may add to the calibration of a survey.
SURVEYED_PRIORS = BatchConfig(common_bias_std_m=0.05, range_scale_std=0.002, anchor_bias_std_m=0.02)


@dataclass(frozen=True)
class SelfCalibrationConfig:
    """The constants of `fit_log`.

    Attributes
    ----------
    iteration_count : int
    joint_iterations : tuple of int
        The iterations that start by solving for positions and biases together.
    max_log_rows, max_sample_rows : int
        A longer log is cut to evenly spaced segments, and each M-step uses a sample of it.
    max_link_count : float
        The log's weight against the prior, in links. Sites repeat their propagation conditions, and without
        ground truth no held-out link can reveal overfitting.
    """

    iteration_count: int = 10
    joint_iterations: tuple[int, ...] = (0, 2, 5, 8)
    max_log_rows: int = 250_000
    max_sample_rows: int = 8_000
    max_link_count: float = 500.0


class Survey(NamedTuple):
    """A survey that accompanies a log, and the model that it gives alone."""

    rows: Measurements
    model: Model


def fit_log(
    log: RoundBatch,
    survey: Survey | None = None,
    *,
    prefilter: str | None = None,
    calibration: str | None = None,
    config: SelfCalibrationConfig = SelfCalibrationConfig(),
    progress: Progress = ignore_progress,
) -> Model:
    """Learn the error model, each anchor's bias and the range scale from `log`.

    Parameters
    ----------
    log : RoundBatch
        Ranges, TDOA or both, with ``anchor`` ids. With ``time_s``, a motion prior links the rounds.
    survey : Survey, optional
        Its calibration is the starting point, and its rows join every M-step.
    prefilter : str, optional
        The model's burst prefilter.
    calibration : str, optional
        "none" learns no bias, and "offset" no range scale.

    Raises
    ------
    InputError
        If the measurements contradict the anchors' positions or their own units.
    """
    log, rng = select_usable_rounds(log, config.max_log_rows), np.random.default_rng(0)
    initial = DEFAULT_MODEL if survey is None else survey.model
    base = replace(initial.calibration, prefilter=prefilter or initial.calibration.prefilter)
    check_log(log, base)
    anchors = get_anchor_positions(log)
    survey_rows = None if survey is None else sample_training_rows(survey.rows, config.max_sample_rows // 2)
    priors = _choose_priors(log, calibration, BatchConfig() if base.kind == "none" else SURVEYED_PRIORS)
    model = Model(base, DEFAULT_ERROR_MODEL, has_preamble_counts(log.measurements))
    parameter_prior = DEFAULT_PARAMETERS

    for iteration in range(config.iteration_count):
        progress(PROGRESS_LABEL, iteration / config.iteration_count)
        if is_joint := iteration in config.joint_iterations:
            # The priors are centred on `base`, so the biases are solved afresh, and not as increments.
            range_likelihoods = replace(model, calibration=base).predict_likelihoods(log.measurements)
            solution = solve_batch(log, range_likelihoods, priors)
            if not (coverage := measure_coverage(solution.positions, anchors)).weight:
                report = describe_small_log(log, coverage, None if survey is None else initial.report)
                return replace(initial, calibration=base, report=report)
            if iteration == 0 and solution.noise_scale > MAX_DEFAULT_NOISE_SCALE:
                parameter_prior = _scale_default_parameters(solution.noise_scale)
                model = replace(model, error_model=MixtureErrorModel.from_parameters(parameter_prior, 0.0))
            model = replace(model, calibration=_add_biases(base, log, solution, priors))
        sample = sample_log(log, solution, model, config.max_sample_rows, config.max_link_count, rng)
        training_data, link_weights = _make_training_data(model, sample, base, survey_rows, rng)
        if is_joint:
            check_solution(solution, training_data.errors_m[: len(sample.rows)])
        error_model = fit_mixture(
            training_data,
            link_weights,
            inflates_scales=iteration == config.iteration_count - 1,  # or it compounds through the E-steps
            # Without truth, a dependence on the range alone trades off against the positions, and drifts.
            min_feature_count=2 if survey is None else 1,
            prior=parameter_prior,
        )
        model = replace(model, error_model=error_model)
    progress(PROGRESS_LABEL, 1.0)

    uncertainty = estimate_bias_uncertainty(log, solution, anchors)
    common_std_m = uncertainty.common_std_m if uncertainty.common_std_m > MIN_COMMON_BIAS_STD_M else 0.0
    error_model = replace(error_model, common_bias_std_m=common_std_m)
    fitted = _add_biases(base, log, solution, priors, coverage.weight, uncertainty.equivalent_stds_m)
    model = Model(
        replace(fitted, position_std_m=uncertainty.shift_std_m),
        error_model.shrink(coverage.weight if survey is None else 1.0),
        model.per_symbol,
    )
    report = format_log_report(model, log, coverage, solution, priors, uncertainty)
    if survey is not None:
        report += f"\nFrom the survey alone:\n{initial.report}"
    return replace(model, report=report)


def _scale_default_parameters(factor: float) -> Floats:
    """Return the default mixture's parameters for errors that are `factor` times as large."""
    parameters = DEFAULT_PARAMETERS.copy()
    parameters[LOG_EXCESS:LOS_BIAS] += np.log(factor)
    parameters[LOG_SCALE:SKEW] += np.log(factor)
    return parameters


def _add_biases(
    base: Calibration, log: RoundBatch, solution: BatchSolution, priors: BatchConfig,
    weight: float = 1.0, stds_m: Floats | float = 0.0,
) -> Calibration:  # fmt: skip
    """Add the biases of `solution` to `base`, scaled by `weight` about their mean at the median range."""
    if not priors.anchor_bias_std_m:
        return base
    ranges_m, anchor_biases_m = np.nan_to_num(log.measurements.range_m), solution.anchor_bias_m
    scale = solution.range_scale if priors.range_scale_std else 0.0
    dropped_mean_m = (1.0 - weight) * (anchor_biases_m.mean() + scale * np.median(ranges_m))
    biases_m = solution.common_bias_m + dropped_mean_m + weight * np.append(0.0, anchor_biases_m)
    max_range_m = MAX_EXTRAPOLATION * ranges_m.max(initial=1.0)
    return base.add_linear_biases(solution.anchor_ids, biases_m, stds_m, weight * scale, max_range_m)


def _choose_priors(log: RoundBatch, calibration: str | None, priors: BatchConfig) -> BatchConfig:
    if calibration == "none":
        priors = replace(priors, common_bias_std_m=0.0, anchor_bias_std_m=0.0, learns_anchor_bias_std=False)
    # A calibration corrects a time difference by its anchors' biases only.
    has_scale = calibration not in ("none", "offset") and np.isfinite(log.measurements.range_m).any()
    return priors if has_scale else replace(priors, range_scale_std=0.0)


def _make_training_data(
    model: Model, sample: LogSample, base: Calibration, survey: Measurements | None, rng: np.random.Generator
) -> tuple[TrainingData, Floats]:
    """Return the log's sample followed by the survey's rows, and the weight of each row's link."""
    if survey is None:
        return make_training_data(model, sample.rows, sample.true_values_m, rng), sample.link_weights
    # The survey keeps its own calibration: its truth moves by what the log has added.
    added_m = base.calibrate_ranges(survey) - model.calibration.calibrate_ranges(survey)
    true_values_m = np.append(sample.true_values_m, get_true_values(survey) - np.nan_to_num(added_m))
    training_data = make_training_data(
        model, concatenate_measurements([sample.rows, survey]), true_values_m, rng
    )
    return training_data, np.append(sample.link_weights, np.ones(len(survey)))

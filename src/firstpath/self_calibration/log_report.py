"""The report of a fit to a log: what it learned, and what the log could not determine."""

import numpy as np

from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.model import Model
from firstpath.error_models.report import describe_inputs
from firstpath.self_calibration.bias_uncertainty import BiasUncertainty
from firstpath.self_calibration.log_coverage import Coverage
from firstpath.tracking.smoothing.batch import BatchConfig, BatchSolution
from firstpath.tracking.smoothing.kernels.measurements import RANGE_SCALE
from firstpath.utils.formatting import format_count, format_list

UNDETERMINED_STD_RATIO = 0.7  # of posterior to prior: the log has not even halved the variance
MIN_REPORTED_STD_M = 0.02
SUSPECT_BIAS_M = 0.5  # antenna delays of one kind of device differ by less


def describe_small_log(log: RoundBatch, coverage: Coverage, survey_report: str | None) -> str:
    """Return the report for a log that covers too little of the floor to be used."""
    outcome = "this is the default model" if survey_report is None else "the model is the survey's"
    report = (
        f"{_describe_log(log, coverage)} That cannot separate the anchors' biases from NLOS, so {outcome}. "
        "Walk the tag around the whole site, among at least three anchors that are not in line."
    )
    return report if survey_report is None else f"{report}\n{survey_report}"


def format_log_report(
    model: Model, log: RoundBatch, coverage: Coverage, solution: BatchSolution, priors: BatchConfig,
    uncertainty: BiasUncertainty,
) -> str:  # fmt: skip
    """Return the report of `model`, which was fitted on `log` under `priors`."""
    lines = [
        f"Fitted `{model.method}`. {_describe_log(log, coverage)}",
        describe_inputs(model),
        "It learned:",
    ]
    undetermined = []
    scale_std = float(np.sqrt(solution.site_covariance[RANGE_SCALE, RANGE_SCALE]))
    if priors.common_bias_std_m and np.isfinite(log.measurements.range_m).any():
        mean_bias_m = solution.common_bias_m + solution.anchor_bias_m.mean()
        lines.append(f"  a common bias of {mean_bias_m:+.3f} +/- {uncertainty.common_std_m:.3f} m")
    if priors.range_scale_std:
        lines.append(f"  a range scale error of {solution.range_scale:+.2%} +/- {scale_std:.2%}")
        if scale_std > UNDETERMINED_STD_RATIO * max(priors.range_scale_std, abs(solution.range_scale)):
            undetermined.append("the range scale")
    biases_m, stds_m = solution.anchor_bias_m - solution.anchor_bias_m.mean(), uncertainty.anchor_stds_m
    if priors.anchor_bias_std_m:
        order = np.argsort(-np.abs(biases_m))
        entries = [f"{solution.anchor_ids[k]} {biases_m[k]:+.3f} +/- {stds_m[k]:.3f} m" for k in order]
        lines.append(f"  the anchors' own biases: {format_list(entries)}")
        max_std_m = max(UNDETERMINED_STD_RATIO * solution.anchor_bias_std_m, MIN_REPORTED_STD_M)
        if names := [solution.anchor_ids[k] for k in np.flatnonzero(stds_m > max_std_m)]:
            undetermined.append(f"the biases of {format_list(names)}")
    lines.append(f"  the distribution of the errors, with {model.nlos_fraction:.0%} of the links NLOS")

    if coverage.weight < 1.0:
        lines.append(
            f"The log covers little of the site, so only {coverage.weight:.0%} of this departure from the "
            "default model is kept, apart from the common bias. Walk the tag around more of the site."
        )
    if undetermined:
        lines.append(f"The log could not determine {', or '.join(undetermined)}; the prior is kept.")
    lines.append(
        "No log can reveal an error that shifts every position alike. radius95_m allows for "
        f"{uncertainty.shift_std_m:.2f} m of it along each axis, and for the uncertainty of the biases."
    )
    if names := [solution.anchor_ids[k] for k in np.flatnonzero(np.abs(biases_m) > SUSPECT_BIAS_M)]:
        lines.append(
            f"Check the position and the line of sight of {format_list(names)}: the bias is very large."
        )
    return "\n".join(lines)


def _describe_log(log: RoundBatch, coverage: Coverage) -> str:
    noun = "range" if np.isfinite(log.measurements.range_m).all() else "measurement"
    squares = format_count(round(coverage.block_count), "floor square")
    return (
        f"The log has {format_count(len(log.measurements), noun)} with no ground truth and no labels, "
        f"in about {squares} of {coverage.block_size_m:.1f} m."
    )

"""The report of a fit to a survey: its training data, and its gain on held-out links."""

from collections.abc import Iterator, Sequence

import numpy as np

from firstpath.calibration.fitting import is_single_placement
from firstpath.core.measurements import INFERRED_LINK, Measurements
from firstpath.error_models.model import Model
from firstpath.error_models.range_likelihood import view_likelihood_fields
from firstpath.error_models.shrinkage import Fold
from firstpath.error_models.time_differences import get_true_values


def format_report(model: Model, survey: Measurements, folds: Sequence[Fold], weight: float) -> str:
    """Describe `model`, which was fitted on `survey` and shrunk by `weight` towards the default."""
    link_count = np.count_nonzero(np.bincount(survey.ids["link"].codes))
    has_distances, has_labels = (
        np.isfinite(survey.get_column(name)).any() for name in ("true_range_m", "nlos")
    )
    ground_truth = " and ".join(["true distances"] * int(has_distances) + ["nlos labels"] * int(has_labels))
    noun = "ranges" if np.isfinite(survey.range_m).all() else "measurements"
    lines = [
        f"Fitted `{model.method}` on {len(survey):,} {noun} from {link_count:,} links, with {ground_truth}.",
        describe_inputs(model),
        model.calibration.describe(),
    ]
    if not has_distances:
        lines.append("With no true distances, only P(NLOS) is learned, and not the size of the errors.")
    if is_single_placement(survey):
        lines.append(
            "One placement cannot separate an anchor's antenna delay from NLOS, so at most a common offset "
            "was learned. Survey more points, or label the LOS links with nlos = 0."
        )
    elif weight < 1.0:
        outcome = f"it was shrunk to {weight:.0%} of its difference from the default"
        if weight == 0.0:
            outcome = "only its mean bias is kept" if folds else "this is the default model"
        lines.append(f"The fit did not beat the default on held-out links, so {outcome}. Survey more points.")
    elif not folds:
        lines.append("Its gain was not measured on held-out links.")
    if folds:
        lines += ["On links held out of the fit:", *(f"  {line}" for line in _describe_gains(folds, noun))]
        if INFERRED_LINK in survey.numbers:
            lines.append("These figures are optimistic: nothing tells which rows repeat one placement.")
    return "\n".join(lines)


def describe_inputs(model: Model) -> str:
    """Return a sentence that names the columns that `model` needs."""
    return f"It reads {', '.join('the waveform' if name == 'cir' else name for name in model.needs)}."


def _describe_gains(folds: Sequence[Fold], noun: str) -> Iterator[str]:
    predicted = view_likelihood_fields(np.vstack([model.predict_likelihoods(rows) for rows, model in folds]))
    values_m, true_m, nlos, ranges_m = np.hstack(
        [
            (rows.get_values(), get_true_values(rows), rows.get_column("nlos"), rows.range_m)
            for rows, _ in folds
        ]
    )
    # NLOS on either link of a difference is as likely, so a difference is only calibrated.
    corrected_m = np.where(np.isnan(ranges_m), predicted["measured_m"], predicted["corrected_m"])
    for name, is_in_class in (("all", True), ("LOS", nlos == 0), ("NLOS", nlos == 1)):
        if (is_selected := np.isfinite(true_m) & is_in_class).any():
            before, after = (np.abs(each - true_m)[is_selected].mean() for each in (values_m, corrected_m))
            yield f"the mean error of {name} {noun} goes from {before:.3f} m to {after:.3f} m"
    is_classified = np.isfinite(nlos + predicted["p_nlos"] + ranges_m)
    labels, p_nlos = nlos[is_classified], predicted["p_nlos"][is_classified]
    if 0 < labels.sum() < len(labels):
        accuracy, baseline = np.mean((p_nlos >= 0.5) == (labels == 1)), max(labels.mean(), 1 - labels.mean())
        yield f"LOS and NLOS are classified with {accuracy:.0%} accuracy (majority class: {baseline:.0%})"

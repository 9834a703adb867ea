"""Refusing a survey whose units, coordinates or labels contradict its measurements."""

import numpy as np

from firstpath.core.arrays import Bools, Floats
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements
from firstpath.core.units import LENGTH_UNIT_NAMES, METRES_PER
from firstpath.ml.splits import sample_rows_per_group

# Tolerances on the median log ratio of range to truth. NLOS can nearly mimic feet.
UNIT_TOLERANCES = {"mm": 0.7, "cm": 0.7, "ft": 0.1}
MIN_UNIT_ERROR_M = 2.0  # less may be an antenna delay over a short distance
MAX_DELAY_DEVIATION_RATIO = 0.4  # under any wrong unit, the error varies by over 2/3 as much as the truth

MIN_CHECKED_ROWS = 6
MIN_CONTRADICTION_M = 0.3  # a smaller median deviation of the errors is ordinary
MIN_IMPROVEMENT = 2.5  # an alternative reading of the coordinates must cut that deviation by this factor
MAX_SHORTFALL_M, MAX_SCALE_ERROR = 1.0, 0.08  # no range is shorter than its distance by more than both
MAX_SHORT_FRACTION = 0.15  # except this fraction, as outliers

MIN_LABEL_AUC, MIN_LABEL_Z_SCORE = 0.25, -3.0


def check_units(ranges_m: Floats, true_m: Floats) -> None:
    """Raise `InputError` if the ratio of the ranges to the true distances is that of two length units."""
    is_positive = (ranges_m > 0) & (true_m > 0)
    ranges_m, true_m = ranges_m[is_positive], true_m[is_positive]
    if not is_positive.any() or np.median(np.abs(ranges_m - true_m)) < MIN_UNIT_ERROR_M:
        return
    error_deviation_m, true_deviation_m = (_compute_deviations(x).mean() for x in (ranges_m - true_m, true_m))
    if error_deviation_m < MAX_DELAY_DEVIATION_RATIO * true_deviation_m:
        return  # an antenna delay, which is over 150 m on a radio where none has been set
    delay = "" if np.ptp(true_m) else ". If it is the antenna delay, survey a second distance"
    for unit, name in LENGTH_UNIT_NAMES.items():
        factor_by_message = {
            f"the ranges seem to be in {name}; if so, name the column range_{unit}": METRES_PER[unit],
            f"the true ranges or positions seem to be in {name}; if so, name their columns "
            f"true_range_{unit}, x_{unit} ...": 1 / METRES_PER[unit],
        }
        for message, factor in factor_by_message.items():
            if np.median(np.abs(np.log(ranges_m / true_m * factor))) < UNIT_TOLERANCES[unit]:
                raise InputError(message + delay)


def check_alternatives(errors_m: Floats, errors_by_cause: dict[str, Floats]) -> None:
    """Raise `InputError` if the errors under another reading of the table are far less dispersed."""
    is_known = np.isfinite(errors_m + sum(errors_by_cause.values()))
    if is_known.sum() < MIN_CHECKED_ROWS:
        return
    deviation_m = np.median(_compute_deviations(errors_m[is_known]))
    deviations_m = {
        cause: np.median(_compute_deviations(e[is_known])) for cause, e in errors_by_cause.items()
    }
    cause = min(deviations_m, key=deviations_m.__getitem__)
    if deviation_m > max(MIN_CONTRADICTION_M, MIN_IMPROVEMENT * deviations_m[cause]):
        raise InputError(
            f"the measurements contradict the coordinates, by a median of {deviation_m:.2f} m. "
            f"It seems that {cause}: corrected, they agree to {deviations_m[cause]:.2f} m"
        )


def check_shortfall(ranges_m: Floats, true_m: Floats) -> None:
    """Raise `InputError` if many ranges are far shorter than their true distance: NLOS only lengthens."""
    is_known = np.isfinite(ranges_m + true_m)
    if is_known.sum() < MIN_CHECKED_ROWS:
        return
    errors_m, true_m = (ranges_m - true_m)[is_known], true_m[is_known]
    common_bias_m = min(np.median(errors_m), 0.0)
    short_fraction = np.mean(common_bias_m - errors_m > MAX_SHORTFALL_M + MAX_SCALE_ERROR * true_m)
    if short_fraction > MAX_SHORT_FRACTION:
        raise InputError(
            f"{short_fraction:.0%} of the ranges are over {MAX_SHORTFALL_M:g} m shorter than their true "
            "distance, which no obstruction explains. Check the anchors' ids and coordinates, and that the "
            "tag's positions are in the same frame"
        )


def check_labels(survey: Measurements) -> None:
    """Raise `InputError` if the links labelled NLOS look like LOS links, and the others like NLOS ones."""
    if "nlos" not in survey.numbers:
        return
    rows = Measurements(survey.numbers).take(sample_rows_per_group(survey.ids["link"].codes, 1))
    evidence = {
        "smaller range errors": rows.range_m - rows.get_column("true_range_m"),
        "stronger first paths": rows.get_column("rx_power_dbm") - rows.get_column("fp_power_dbm"),
    }
    nlos = rows.numbers["nlos"]
    tests = {name: _test_ranks(values, nlos == 1, nlos == 0) for name, values in evidence.items()}
    inverted = [name for name, (auc, z) in tests.items() if auc < MIN_LABEL_AUC and z < MIN_LABEL_Z_SCORE]
    if inverted and all(z < -MIN_LABEL_Z_SCORE for _, z in tests.values()):
        raise InputError(
            f"the nlos labels seem inverted: the links labelled NLOS have {' and '.join(inverted)} than "
            "those labelled LOS. Name the values that mean NLOS, such as --nlos-values 0"
        )


def _test_ranks(values: Floats, is_nlos: Bools, is_los: Bools) -> tuple[float, float]:
    """Return the Mann-Whitney estimate of P(NLOS value > LOS value), and its z-score."""
    nlos_values, los_values = (np.sort(values[mask & np.isfinite(values)]) for mask in (is_nlos, is_los))
    if not (pair_count := len(nlos_values) * len(los_values)):
        return 0.5, 0.0
    ranks = np.searchsorted(los_values, nlos_values) + np.searchsorted(los_values, nlos_values, "right")
    auc = float(ranks.sum() / (2 * pair_count))
    return auc, (auc - 0.5) * (12 * pair_count / (len(nlos_values) + len(los_values) + 1)) ** 0.5


def _compute_deviations(values: Floats) -> Floats:
    return np.abs(values - np.median(values))

"""Residual NLOS error after F-GPR and LS-SVM: Table 3 and Figure 4 of Song, Li, Tan and Zhong."""

from itertools import product

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.error_models.baselines.fitting import POINTS, find_outliers, select_factors
from firstpath.evaluation.cross_validation import SurveySplit
from firstpath.evaluation.intervals import estimate_fraction, estimate_mean, estimate_rms
from firstpath.evaluation.monte_carlo.executors import map_on_threads
from firstpath.evaluation.results import Results, build_table, make_interval_columns
from firstpath.ml.fuzzy_gpr import FuzzyGPR
from firstpath.ml.lssvm import LSSVMRegressor
from firstpath.ml.splits import sample_rows
from firstpath.utils.progress import Progress

# The features that each set adds to the previous one: the paper's F1 to F7, or the diagnostics.
WAVEFORM_STEPS = ("range", "kurtosis", "rise_time", "mean_delay", "energy", "delay_spread", "peak")
DIAGNOSTIC_STEPS = (
    "range",
    "power_gap",
    "fp_power rx_power",
    "noise",
    "amp2",
    "amp1_ratio amp3_ratio",
    "cir_power",
)
REGRESSORS = ("F-GPR", "LS-SVM")
UNCORRECTED = "uncorrected"
TRAINING_ROWS, TRAINING_ROWS_PER_LINK = 2000, 4
QUANTILES = np.linspace(0.0, 1.0, 201)


def build_feature_sets(usable: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """Return the nested feature sets by label: F1, F2, ... with CIR features, otherwise D1, D2, ..."""
    letter, steps = ("F", WAVEFORM_STEPS) if set(WAVEFORM_STEPS) <= set(usable) else ("D", DIAGNOSTIC_STEPS)
    sets: dict[str, tuple[str, ...]] = {}
    names: tuple[str, ...] = ()
    for step in steps:
        if added := tuple(name for name in step.split() if name in usable):
            names = sets[f"{letter}{len(sets) + 1}"] = names + added
    return sets


def evaluate_mitigation(
    split: SurveySplit, features: dict[str, Floats], seed: int, progress: Progress
) -> Results:
    """Cross-validate each regressor on each feature set, with `features` as columns of shape (rows,).

    Returns the tables `mitigation` and `residuals`; or no table, unless two folds have NLOS rows with a
    true distance.
    """
    sets = build_feature_sets(tuple(features))
    matrix = np.column_stack([features[name] for name in max(sets.values(), key=len)])
    usable = (split.nlos == 1) & np.isfinite(split.errors) & np.isfinite(matrix).all(axis=1)
    tests = {
        k: rows[usable[rows]] for k in np.unique(split.fold[usable]) for rows in [split.select_test_rows(k)]
    }
    is_trainable = usable & ~find_outliers(split.errors)
    if len(np.unique(split.fold[is_trainable])) < 2:
        return {}

    def compute_held_out_residuals(job: tuple[str, str]) -> Floats:
        names, regressor = sets[job[0]], job[1]
        X, residuals = matrix[:, : len(names)], []
        for k, test in tests.items():
            train = np.flatnonzero(is_trainable & (split.fold != k))
            train = train[sample_rows(split.links[train], TRAINING_ROWS, TRAINING_ROWS_PER_LINK, seed)]
            fitted = _make_regressor(regressor, names).fit(X[train], split.errors[train], split.links[train])
            residuals.append(split.errors[test] - fitted.predict(X[test]))
        return np.concatenate(residuals)

    test_rows, jobs = np.concatenate(list(tests.values())), list(product(sets, REGRESSORS))
    residuals_by_job = {("none", UNCORRECTED): split.errors[test_rows]}
    progress("Correcting", 0.0)
    for completed, (job, residuals) in enumerate(map_on_threads(compute_held_out_residuals, jobs), 1):
        residuals_by_job[job] = residuals
        progress("Correcting", completed / len(jobs))

    rows, curves, links = [], [], split.links[test_rows]
    added = {
        label: " ".join(sets[label][len(previous) :])
        for label, previous in zip(sets, [(), *sets.values()], strict=False)
    }
    for (label, regressor), residuals in residuals_by_job.items():
        names = {"set": label, "regressor": regressor}
        lssvm_residuals = residuals_by_job.get((label, "LS-SVM")) if regressor == "F-GPR" else None
        rows.append(
            names
            | make_interval_columns("mean_m", estimate_mean(residuals, links))
            | make_interval_columns("rms_m", estimate_rms(residuals, links))
            | make_interval_columns("within_1m", estimate_fraction(np.abs(residuals) <= 1.0, links))
            | make_interval_columns(
                "mse_over_lssvm_m2",
                [np.nan] * 3
                if lssvm_residuals is None
                else estimate_mean(residuals**2 - lssvm_residuals**2, links),
            )
            | {"adds": added.get(label, "")}
        )
        curves.append(names | {"share": QUANTILES, "residual_m": np.quantile(residuals, QUANTILES)})
    return {"mitigation": build_table(rows), "residuals": build_table(curves)}


def _make_regressor(kind: str, names: tuple[str, ...]) -> FuzzyGPR | LSSVMRegressor:
    """Configure it as `adaptive` and `hybrid` do. FCE uses the factors that are among `names`."""
    if kind == "LS-SVM":
        return LSSVMRegressor(exact_rows=POINTS, inducing_points=POINTS)
    factors = [names.index(name) for name in select_factors(names)]
    return FuzzyGPR(factors=factors, exact_rows=POINTS, inducing_points=POINTS)

"""NLOS identification with few NLOS training rows: Tables 1 and 2 of Song, Li, Tan and Zhong."""

import time
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.evaluation.cross_validation import SurveySplit
from firstpath.evaluation.intervals import compute_midranks, estimate_auc
from firstpath.evaluation.monte_carlo.executors import map_on_threads
from firstpath.evaluation.results import Results, build_table, make_interval_columns
from firstpath.ml.lssvm import LSSVMClassifier
from firstpath.ml.mibc import MIBC
from firstpath.ml.splits import sample_rows
from firstpath.ml.svdd import SVDD
from firstpath.utils.progress import Progress

NLOS_TO_LOS_RATIOS = (0.4, 0.1, 0.08, 0.06)  # in the training rows
MAX_LOS_TRAINING_ROWS = 1000
FALSE_ALARM_RATES = np.linspace(0.0, 1.0, 101)

CLASSIFIERS: dict[str, Callable[[], Any]] = {
    "MIBC": MIBC,
    "MIBC (kernel)": lambda: MIBC(kernel="rbf"),
    "LS-SVM": LSSVMClassifier,
    "SVDD": SVDD,
}


def evaluate_identification(split: SurveySplit, factors: Floats, seed: int, progress: Progress) -> Results:
    """Cross-validate each classifier at each class ratio, on `factors` of shape (rows, factors).

    Returns the tables `identification` and `roc`; or no table, unless some fold has both classes in its
    training rows and in its test rows.
    """
    usable = np.isfinite(split.nlos) & np.isfinite(factors).all(axis=1)
    is_nlos = split.nlos == 1
    folds = [
        (np.flatnonzero(usable & (split.fold != k)), test[usable[test]])
        for k, test in enumerate(map(split.select_test_rows, range(split.fold_count)))
    ]
    folds = [
        partition for partition in folds if all(len(np.unique(is_nlos[rows])) == 2 for rows in partition)
    ]
    if not folds:
        return {}
    training_rows = {
        r: [_sample_at_ratio(train, is_nlos, split.links, r, seed) for train, _ in folds]
        for r in NLOS_TO_LOS_RATIOS
    }

    def fit_classifiers(job: tuple[float, str]) -> list[Any]:
        ratio, name = job
        return [CLASSIFIERS[name]().fit(factors[t], is_nlos[t], split.links[t]) for t in training_rows[ratio]]

    jobs, fits = list(product(NLOS_TO_LOS_RATIOS, CLASSIFIERS)), {}
    progress("Classifying", 0.0)
    for completed, (job, by_fold) in enumerate(map_on_threads(fit_classifiers, jobs), 1):
        fits[job] = by_fold
        progress("Classifying", completed / len(jobs))

    test_rows, rows, curves = np.concatenate([test for _, test in folds]), [], []
    for completed, ((ratio, name), by_fold) in enumerate(fits.items()):  # serial, since it is timed
        progress("Timing", completed / len(fits))
        scores, seconds = [], []
        for fitted, train, (_, test) in zip(by_fold, training_rows[ratio], folds, strict=True):
            fold_scores = fitted.decision_function(factors[test])
            # Scores differ in scale between folds; ranks among a fold's LOS rows are comparable.
            scores.append(compute_midranks(fold_scores, fold_scores[~is_nlos[test]]))
            seconds.append(_time_refit(fitted, factors[train], is_nlos[train]))
        sizes = [np.bincount(is_nlos[train]) for train in training_rows[ratio]]
        ranks, keys = np.concatenate(scores), {"ratio": ratio, "classifier": name}
        los_count, nlos_count = np.median(sizes, axis=0).astype(np.int64)
        rows.append(
            keys
            | {"clear_rows": los_count, "blocked_rows": nlos_count}
            | make_interval_columns("auc", estimate_auc(ranks, is_nlos[test_rows], split.links[test_rows]))
            | {"fit_ms": 1e3 * np.median(seconds)}
        )
        detected = np.mean(1.0 - ranks[is_nlos[test_rows]] <= FALSE_ALARM_RATES[:, None], axis=1)
        curves.append(keys | {"false_alarms": FALSE_ALARM_RATES, "detected": detected})
    table = build_table(rows)
    baseline = np.repeat(table["fit_ms"][table["classifier"] == "LS-SVM"], len(CLASSIFIERS))
    return {"identification": table | {"speed_up": baseline / table["fit_ms"]}, "roc": build_table(curves)}


def _sample_at_ratio(rows: Ints, is_nlos: Bools, links: Ints, ratio: float, seed: int) -> Ints:
    """Sample `ratio` NLOS rows for each LOS row from `rows`, over as many links as possible."""

    def sample_by_link(candidates: Ints, count: int) -> Ints:
        oversampled = candidates[sample_rows(links[candidates], 2 * count, count, seed)]
        return np.random.default_rng(seed).permutation(oversampled)[:count]

    los_rows, nlos_rows = rows[~is_nlos[rows]], rows[is_nlos[rows]]
    los_rows = sample_by_link(los_rows, min(MAX_LOS_TRAINING_ROWS, int(len(nlos_rows) / ratio)))
    return np.append(los_rows, sample_by_link(nlos_rows, max(1, round(ratio * len(los_rows)))))


def _time_refit(fitted: Any, factors: Floats, is_nlos: Bools) -> float:
    """Return the seconds of one fit at the selected hyperparameters, which is what Table 2 compares."""
    options = {name: getattr(fitted, f"{name}_", value) for name, value in fitted.get_params().items()}
    start = time.perf_counter()
    type(fitted)(**options).fit(factors, is_nlos)
    return time.perf_counter() - start

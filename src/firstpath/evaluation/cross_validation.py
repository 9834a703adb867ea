"""Cross-validation by link: each row's likelihood comes from a model that never saw its link."""

import threading
from collections.abc import Callable, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from firstpath.calibration.range_calibration import Calibration
from firstpath.core.arrays import Floats, Ints
from firstpath.core.errors import InputError
from firstpath.core.estimator import Estimator
from firstpath.core.measurements import Measurements
from firstpath.core.parameter_checks import check_count
from firstpath.error_models.base import ErrorModel
from firstpath.error_models.model import Model
from firstpath.error_models.nlos_labels import NLOS_EXCESS_M, infer_nlos_labels
from firstpath.error_models.time_differences import get_true_values
from firstpath.error_models.training import fit_model, fit_survey_calibration
from firstpath.evaluation.monte_carlo.executors import map_on_threads
from firstpath.io.tables.links import INFERRED_LINK
from firstpath.io.tables.opening import TableLike
from firstpath.io.tables.survey import WarningCallback, read_survey
from firstpath.io.tables.waveforms import Waveforms
from firstpath.ml.splits import encode_groups, sample_rows
from firstpath.utils.progress import Progress, ignore_progress

DEFAULT_FOLD_COUNT, MAX_FOLD_COUNT = 5, 100
MAX_TEST_ROWS = 20_000  # per fold: more repeats of the same links add no information

type Trainer = Callable[[TrainingSet], Model | Estimator]


class SurveySplit(NamedTuple):
    """A survey's usable rows, each with its link and its fold.

    Attributes
    ----------
    survey : Measurements
    links, fold : ndarray of int, shape (rows,)
    errors : ndarray, shape (rows,)
        Measured minus true value, in metres; NaN where the truth is unknown.
    nlos : ndarray, shape (rows,)
        0, 1 or NaN: the survey's labels if `has_labels`, and otherwise inferred from `errors`.
    has_labels : bool
    metadata : dict
        Rows of the `about` table.
    """

    survey: Measurements
    links: Ints
    fold: Ints
    errors: Floats
    nlos: Floats
    has_labels: bool
    metadata: dict[str, object]

    @property
    def fold_count(self) -> int:
        return int(self.fold.max()) + 1

    def select_test_rows(self, fold: int) -> Ints:
        """Return the row indices of `fold`, subsampled by link to at most `MAX_TEST_ROWS`."""
        rows = np.flatnonzero(self.fold == fold)
        if len(rows) <= MAX_TEST_ROWS:
            return rows
        return rows[sample_rows(self.links[rows], MAX_TEST_ROWS, MAX_TEST_ROWS)]


class TrainingSet:
    """The rows of `split` outside one fold. Its calibration is fitted once, for all methods and threads."""

    def __init__(self, split: SurveySplit, fold: int) -> None:
        self.split, self.rows = split, np.flatnonzero(split.fold != fold)
        self._calibration: Calibration | None = None
        self._lock = threading.Lock()

    def copy_survey(self) -> Measurements:
        """Return a copy of the training rows, with their ground truth."""
        return self.split.survey.take(self.rows)

    def fit_model(self, method: str | type[ErrorModel]) -> Model:
        """Fit the error model `method`, after the calibration."""
        survey = self.copy_survey()
        with self._lock:
            if self._calibration is None:
                self._calibration = fit_survey_calibration(survey)
        return fit_model(survey, method=method, calibration=self._calibration, validate=False)


class Fold(NamedTuple):
    """A fold's test rows; and by method, what was fitted without them and its likelihoods for them."""

    rows: Ints
    fitted: dict[str, Model | Estimator]
    range_likelihoods: dict[str, Floats]


def split_survey(survey: Measurements, by: str, folds: int, seed: int) -> SurveySplit:
    """Assign the values of column `by` to `folds` folds, stratified by NLOS. No link spans two folds.

    Raises
    ------
    InputError
        If `by` is not a column or has one value, or the survey has neither true distances nor labels.
    """
    check_count("folds", folds, 2, MAX_FOLD_COUNT)
    check_count("seed", seed, 0)
    if by not in survey.ids and by not in survey.numbers:
        raise InputError(f"the survey has no column {by!r} to split by")
    if not (usable := np.isfinite(survey.get_values())).all():
        survey = survey.take(usable)
    links = encode_groups(survey.ids["link"].codes)
    first_rows = np.unique(links, return_index=True)[1]
    groups = encode_groups((survey.ids[by].codes if by in survey.ids else survey.numbers[by])[first_rows])[
        links
    ]
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        raise InputError(f"nothing can be held out: the survey has only one {by}")

    errors = survey.get_values() - get_true_values(survey)
    nlos = survey.get_column("nlos")
    has_labels = bool(np.isfinite(nlos).any())
    if not has_labels:
        if not np.isfinite(errors).any():
            raise InputError("a survey needs true distances or nlos labels")
        # The error of a difference is two-sided.
        nlos = infer_nlos_labels(np.where(np.isnan(survey.range_m), np.abs(errors), errors), links)
    shuffle = np.random.default_rng(seed).random(len(sizes))
    order = np.lexsort((shuffle, np.bincount(groups, nlos == 1) > sizes / 2))
    fold = (np.argsort(order) % folds)[groups]

    metadata: dict[str, object] = {
        "Survey": f"{len(survey):,} measurements on {len(first_rows):,} links, {np.mean(nlos == 1):.0%} NLOS",
        "Held out": f"{min(folds, len(sizes))} folds by {by}, seed {seed}",
    }
    if not has_labels:
        metadata["Labels"] = (
            f"none: a link is NLOS if its error exceeds the lower quartile by {NLOS_EXCESS_M} m"
        )
    if INFERRED_LINK in survey.numbers:
        metadata["Caution"] = "the survey does not identify its links, so the figures are optimistic"
    return SurveySplit(survey, links, fold, errors, nlos, has_labels, metadata)


def read_and_split_survey(
    survey: TableLike,
    by: str,
    folds: int,
    seed: int,
    cir: Waveforms,
    anchors: TableLike,
    columns: Mapping[str, str] | None,
    note: WarningCallback,
) -> SurveySplit:
    """Read `survey` as `fit` does, keeping the column `by`, and pass it to `split_survey`."""
    rows = read_survey(survey, cir=cir, anchors=anchors, columns=columns, keep={by} - {"link"}, note=note)
    return split_survey(rows, by, folds, seed)


def make_model_trainer(method: str | type[ErrorModel]) -> Trainer:
    """Return a trainer that fits a calibration and the error model `method`."""
    return lambda training_set: training_set.fit_model(method)


def fit_folds(
    split: SurveySplit, trainers: Mapping[str, Trainer], progress: Progress = ignore_progress
) -> list[Fold]:
    """Call each trainer on each fold's training rows, and predict the test rows' likelihoods."""
    folds = [Fold(split.select_test_rows(index), {}, {}) for index in range(split.fold_count)]
    training_sets = [TrainingSet(split, index) for index in range(split.fold_count)]

    def fit_fold(job: tuple[str, int]) -> Model | Estimator:
        name, index = job
        return trainers[name](training_sets[index])

    jobs = list(product(trainers, range(len(folds))))
    progress("Fitting", 0.0)
    for completed, ((name, index), fitted) in enumerate(map_on_threads(fit_fold, jobs), 1):
        fold = folds[index]
        fold.fitted[name] = fitted
        if isinstance(fitted, Model):
            fold.range_likelihoods[name] = fitted.predict_likelihoods(split.survey.take(fold.rows))
        progress("Fitting", completed / len(jobs))
    return folds

"""The Monte Carlo study of Song, Li, Tan and Zhong: outage against allowed error and against P(NLOS)."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import as_finite
from firstpath.core.errors import InputError
from firstpath.core.parameter_checks import check_count
from firstpath.evaluation.cross_validation import (
    DEFAULT_FOLD_COUNT,
    SurveySplit,
    fit_folds,
    read_and_split_survey,
)
from firstpath.evaluation.monte_carlo.executors import connect_to_cluster
from firstpath.evaluation.monte_carlo.export import write_trials
from firstpath.evaluation.monte_carlo.layouts import Layout, make_layout
from firstpath.evaluation.monte_carlo.methods import DEFAULT_METHODS, MethodLike, resolve_methods
from firstpath.evaluation.monte_carlo.runner import SweepConfig, find_usable_folds, run_trials
from firstpath.evaluation.monte_carlo.solvers import NORM_SOLVERS, check_solver_names
from firstpath.evaluation.monte_carlo.trials import TrialDesign
from firstpath.evaluation.results import Results, build_metadata_table
from firstpath.io.tables.opening import TableLike
from firstpath.io.tables.survey import WarningCallback, ignore_warning
from firstpath.io.tables.waveforms import Waveforms
from firstpath.simulation.time_differences import check_measurement_type
from firstpath.utils.atomic_write import FilePath
from firstpath.utils.progress import Progress, ignore_progress

DEFAULT_P_NLOS = tuple(tenths / 10 for tenths in range(11))
MAX_P_NLOS_COUNT = 101
MAX_TRIALS = 10**9  # at each P(NLOS); the accumulators' sums do not overflow up to here


def sweep(
    survey: TableLike,
    *,
    trials: int = 5000,
    p_nlos: Sequence[float] = DEFAULT_P_NLOS,
    methods: Sequence[MethodLike] | Mapping[str, MethodLike] = DEFAULT_METHODS,
    solvers: Sequence[str] = NORM_SOLVERS,
    radii: bool = True,
    layout: str | ArrayLike = "jittered",
    anchor_count: int | None = None,
    height: float | None = None,
    measurement: str | None = None,
    split: str = "link",
    folds: int = DEFAULT_FOLD_COUNT,
    seed: int = 0,
    scheduler: str | None = None,
    export_trials: FilePath | None = None,
    cir: Waveforms = None,
    anchors: TableLike = None,
    columns: Mapping[str, str] | None = None,
    progress: Progress = ignore_progress,
    note: WarningCallback = ignore_warning,
) -> Results:
    """Compare positioning methods by Monte Carlo, on the same trials drawn from held-out links.

    Parameters
    ----------
    survey : path, DataFrame, mapping of columns, or a list of those
        Measurements with true distances.
    trials : int
        The number of trials at each value of `p_nlos`.
    p_nlos : sequence of float
        The probabilities that an anchor's link is NLOS.
    methods : sequence, or mapping by name
        Each entry is one of:

        - ``"least-squares"``, ``"robust"`` (a Cauchy M-estimator), ``"untrained"`` (the default error
          model), ``"self-calibrated"`` (fitted without ground truth), or a method of `fit`;
        - an `ErrorModel` subclass, which is fitted on each fold's training links;
        - a fitted `Model` or `ErrorModel`, or the path of a ``.model`` file, used as it is;
        - an `Estimator`, which may return `Fixes` or positions of shape (rounds, d). If it has a method
          ``fit(survey)``, a copy is fitted on each fold's training links;
        - a function ``f(anchors, ranges) -> position``, called as `multilaterate` is, for each trial;
        - ``"module:name"`` of any such object.
    solvers : sequence of {"l1", "l2", "log-l1", "log-l2"}
        For error models that are solved by a norm, as the published ones are.
    radii : bool
        Whether the first of `solvers` also computes a 95% radius, which is slower than the position.
    layout : {"jittered", "exact"} or array_like of shape (n, 2) or (n, 3)
        A ring of anchors around the tag, or anchor positions in metres.
    anchor_count : int, optional
        The number of anchors in the ring; 5 by default.
    height : float, optional
        The tag's z in metres. Required by a 3D `layout`.
    measurement : {"range", "tdoa", "toa"}, optional
        What a trial measures; by default, what the survey holds. A range survey can give any of them.
    split : str
        The column whose equal values are held out together.
    folds, seed : int
        The number of cross-validation folds, and the seed of the folds and the trials.
    scheduler : str, optional
        The address of a Dask scheduler that runs the trials. It does not change the results.
    export_trials : path, optional
        A .csv, .csv.gz or .parquet file to which the trials are written, with their ground truth.
    cir, anchors, columns, progress, note : optional
        As in `fit`.

    Returns
    -------
    dict of tables
        `summary`, `outage` and `about`. A table is a dict of equally long arrays.

    Raises
    ------
    InputError
        If a parameter is invalid, or the survey lacks true distances or the links that `p_nlos` requires.
    """
    p_nlos_values = sorted(set(as_finite(p_nlos, "p_nlos", None).tolist()))
    if not (0 < len(p_nlos_values) <= MAX_P_NLOS_COUNT and p_nlos_values[0] >= 0 and p_nlos_values[-1] <= 1):
        raise InputError(f"p_nlos must be 1 to {MAX_P_NLOS_COUNT} values from 0 to 1; got {p_nlos}")
    check_count("trials", trials, 1, MAX_TRIALS)
    check_solver_names(solvers)
    trial_layout = make_layout(layout, anchor_count, height)
    survey_split = read_and_split_survey(survey, split, folds, seed, cir, anchors, columns, note)
    if not np.isfinite(survey_split.errors).any():
        raise InputError("a sweep needs true distances; with labels alone, `evaluate` tests the classifiers")
    design = _make_design(trial_layout, measurement, survey_split)
    resolved_methods = resolve_methods(methods, design)

    # Everything that can fail quickly comes before the fitting.
    unfitted = SweepConfig.from_folds(survey_split, fit_folds(survey_split, {}), design, seed)
    for value in p_nlos_values:
        find_usable_folds(unfitted.pools, value)
    if scheduler is not None:
        connect_to_cluster(scheduler).close()
    if export_trials is not None:
        write_trials(export_trials, survey_split, unfitted, p_nlos_values, trials)

    fitted_folds = fit_folds(survey_split, {m.name: m.train for m in resolved_methods}, progress)
    config = SweepConfig.from_folds(survey_split, fitted_folds, design, seed, solvers, radii)
    local_modules = [method.local_module for method in resolved_methods if method.local_module]
    results = run_trials(config, p_nlos_values, trials, scheduler, local_modules, progress)
    metadata = survey_split.metadata | {
        "Layout": trial_layout,
        "Trials": f"{trials:,} of {design.measurement}_m at each P(NLOS), the same for every method",
    }
    if prefitted := [method.name for method in resolved_methods if method.is_prefitted]:
        metadata["Not cross-validated"] = f"{', '.join(prefitted)}: optimistic, if fitted on this survey"
    return results | {"about": build_metadata_table(metadata)}


def _make_design(layout: Layout, measurement: str | None, split: SurveySplit) -> TrialDesign:
    is_difference = np.isnan(split.survey.range_m[np.isfinite(split.errors)])
    if is_difference.any() and not is_difference.all():
        raise InputError("a sweep requires a survey of range_m or of tdoa_m; this one has both")
    draws_pairs = bool(is_difference.any())
    if measurement is None:
        measurement = "tdoa" if draws_pairs else "range"
    check_measurement_type(measurement)
    if draws_pairs and measurement != "tdoa":
        raise InputError(f"measurement={measurement!r} requires a survey of ranges; this one has tdoa_m")
    if measurement != "range":  # the unknown offset takes one measurement
        check_count(f"with measurement={measurement!r}, anchor_count", layout.anchor_count, 4)
    return TrialDesign(layout, measurement, draws_pairs)

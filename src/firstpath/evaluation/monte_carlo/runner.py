"""Running a sweep's trials in independently seeded blocks, and tabulating the results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from firstpath.core.errors import InputError
from firstpath.evaluation.cross_validation import Fold, SurveySplit
from firstpath.evaluation.monte_carlo.accumulator import (
    OUTAGE_THRESHOLDS_M,
    THRESHOLDS_PER_M,
    TrialAccumulator,
    TrialStatistics,
)
from firstpath.evaluation.monte_carlo.executors import map_on_cluster, map_on_threads
from firstpath.evaluation.monte_carlo.solvers import EstimatorSpec, TrialSolver, make_trial_solvers
from firstpath.evaluation.monte_carlo.trials import LinkPool, TrialBlock, TrialDesign
from firstpath.evaluation.results import Results, build_table, make_interval_columns
from firstpath.utils.parallel import limit_to_one_core
from firstpath.utils.progress import Progress, ignore_progress

TRIALS_PER_BLOCK = 1000  # part of the definition of a seed's trials
TRIALS_PER_JOB = 10 * TRIALS_PER_BLOCK
SUMMARY_THRESHOLDS_M = (0.5, 2.0)  # as in the paper


@dataclass(frozen=True)
class SweepConfig:
    """Everything that a worker needs. `pools` and `solvers` have one entry for each fold."""

    pools: list[LinkPool]
    solvers: list[dict[str, TrialSolver]]
    design: TrialDesign
    seed: int

    @classmethod
    def from_folds(
        cls,
        split: SurveySplit,
        folds: Sequence[Fold],
        design: TrialDesign,
        seed: int,
        solvers: Sequence[str] = ("l1",),
        has_radii: bool = True,
    ) -> Self:
        """Prepare trials on the test rows of `folds`, for every method that was fitted on them."""
        pools = [LinkPool.from_rows(split, fold.rows) for fold in folds]
        trial_solvers = [
            make_trial_solvers(split, fold, pool, design, solvers, has_radii)
            for fold, pool in zip(folds, pools, strict=True)
        ]
        return cls(pools, trial_solvers, design, seed)

    @property
    def specs(self) -> list[EstimatorSpec]:
        """Every pair of a method and a solver, in the order of the accumulators' first axis."""
        return [
            EstimatorSpec(m, name) for m, solver in self.solvers[0].items() for name in solver.solver_names
        ]


class Job(NamedTuple):
    """Trials ``start:stop`` of one fold at one P(NLOS). `start` is a multiple of `TRIALS_PER_BLOCK`."""

    p_nlos: float
    fold: int
    start: int
    stop: int


def find_usable_folds(pools: Sequence[LinkPool], p_nlos: float) -> list[int]:
    """Return the folds that have links for trials at `p_nlos`. Raise `InputError` if none has."""
    folds = [fold for fold, pool in enumerate(pools) if pool.has_links_for(p_nlos)]
    if not folds:
        los_count, nlos_count = sum(p.los_link_count for p in pools), sum(p.nlos_link_count for p in pools)
        raise InputError(
            f"no fold has the links that p_nlos={p_nlos:g} draws: the survey has {los_count} LOS and "
            f"{nlos_count} NLOS links with a true distance; choose other values of p_nlos, or fewer folds"
        )
    return folds


def iter_jobs(pools: Sequence[LinkPool], p_nlos_values: Sequence[float], trial_count: int) -> Iterator[Job]:
    """Divide `trial_count` trials at each P(NLOS) evenly among the usable folds."""
    for p_nlos in p_nlos_values:
        folds = find_usable_folds(pools, p_nlos)
        for index, fold in enumerate(folds):
            fold_trial_count = trial_count // len(folds) + (index < trial_count % len(folds))
            for start in range(0, fold_trial_count, TRIALS_PER_JOB):
                yield Job(p_nlos, fold, start, min(start + TRIALS_PER_JOB, fold_trial_count))


def iter_blocks(config: SweepConfig, job: Job) -> Iterator[TrialBlock]:
    """Draw the trials of `job`. A block's seed depends only on the sweep's seed, its fold and its index."""
    for start in range(job.start, job.stop, TRIALS_PER_BLOCK):
        rng = np.random.default_rng([config.seed, job.fold, start])
        trial_count = min(TRIALS_PER_BLOCK, job.stop - start)
        yield config.pools[job.fold].draw_trials(trial_count, job.p_nlos, config.design, rng)


@limit_to_one_core()
def run_job(config: SweepConfig, job: Job) -> TrialAccumulator:
    """Solve the trials of `job` with every method and solver."""
    accumulator = TrialAccumulator(len(config.specs))
    for block in iter_blocks(config, job):
        results = (
            fixes for solver in config.solvers[job.fold].values() for fixes in solver.solve_trials(block)
        )
        for index, fixes in enumerate(results):
            x, y = (fixes.position[:, axis] - block.geometry.tags[:, axis] for axis in (0, 1))
            accumulator.add_trials(index, block.buckets, np.sqrt(x * x + y * y), fixes.radius95_m)
    return accumulator


def run_trials(
    config: SweepConfig,
    p_nlos_values: Sequence[float],
    trial_count: int,
    scheduler: str | None = None,
    local_modules: Sequence[ModuleType] = (),
    progress: Progress = ignore_progress,
) -> Results:
    """Run `trial_count` trials at each P(NLOS), and return the tables `summary` and `outage`."""
    jobs = iter_jobs(config.pools, p_nlos_values, trial_count)
    if scheduler is None:
        results = map_on_threads(partial(run_job, config), jobs)
    else:
        results = map_on_cluster(scheduler, run_job, config, jobs, local_modules)
    accumulators: defaultdict[float, dict[int, TrialAccumulator]] = defaultdict(dict)
    remaining, tables = dict.fromkeys(p_nlos_values, trial_count), {}
    progress("Locating", 0.0)
    for job, accumulator in results:
        by_fold = accumulators[job.p_nlos]
        if job.fold in by_fold:
            accumulator.add_counters(by_fold[job.fold])
        by_fold[job.fold] = accumulator
        remaining[job.p_nlos] -= job.stop - job.start
        if not remaining[job.p_nlos]:
            tables[job.p_nlos] = _tabulate_point(config, job.p_nlos, accumulators.pop(job.p_nlos))
        progress("Locating", 1.0 - sum(remaining.values()) / (trial_count * len(remaining)))
    return {name: build_table(tables[p][name] for p in p_nlos_values) for name in ("summary", "outage")}


def _tabulate_point(config: SweepConfig, p_nlos: float, by_fold: dict[int, TrialAccumulator]) -> Results:
    link_count = sum(pool.link_count for pool in config.pools)
    statistics = TrialStatistics([by_fold[fold] for fold in sorted(by_fold)], link_count)
    keys = build_table(spec.to_columns() | {"p_nlos": p_nlos} for spec in config.specs)
    outage = statistics.estimate_outage()
    summary = keys | make_interval_columns("mean_m", statistics.estimate_mean_error_m())
    summary["median_m"] = statistics.compute_median_error_m()
    for threshold_m in SUMMARY_THRESHOLDS_M:
        index = round(threshold_m * THRESHOLDS_PER_M) - 1
        summary |= make_interval_columns(f"outage_{threshold_m:g}m", [part[:, index] for part in outage])
    summary |= make_interval_columns("coverage95", statistics.estimate_coverage())
    summary["median_radius95_m"] = statistics.compute_median_radius_m()
    summary["trials"] = np.full(len(outage.value), statistics.trial_count)
    curves = {name: column.repeat(len(OUTAGE_THRESHOLDS_M)) for name, column in keys.items()}
    curves["allowed_m"] = np.tile(OUTAGE_THRESHOLDS_M, len(outage.value))
    return {
        "summary": summary,
        "outage": curves | make_interval_columns("outage", [p.ravel() for p in outage]),
    }

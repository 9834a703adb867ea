"""Applying a fitted method to a block of trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.errors import InputError
from firstpath.core.estimator import Estimator
from firstpath.core.fixes import Fixes
from firstpath.core.measurements import Measurements
from firstpath.error_models.model import Model
from firstpath.error_models.range_likelihood import view_likelihood_fields
from firstpath.evaluation.cross_validation import Fold, SurveySplit
from firstpath.evaluation.monte_carlo.methods import UserEstimator
from firstpath.evaluation.monte_carlo.trials import LinkPool, TrialBlock, TrialDesign, select_diagnostics
from firstpath.positioning.locator import Locator

POSTERIOR_SOLVER = "posterior"
LOCATOR_OPTIONS_BY_SOLVER: dict[str, dict] = {
    "l1": {"norm": "l1"},
    "l2": {"norm": "l2"},
    "log-l1": {"norm": "l1", "log_residuals": True},
    "log-l2": {"norm": "l2", "log_residuals": True},
}
NORM_SOLVERS = tuple(LOCATOR_OPTIONS_BY_SOLVER)


class EstimatorSpec(NamedTuple):
    """Identifies a row of a sweep's tables."""

    method_name: str
    solver_name: str

    def to_columns(self) -> dict[str, str]:
        """Return the output columns, whose names are part of the public interface."""
        return {"method": self.method_name, "solver": self.solver_name}


class TrialSolver(Protocol):
    """One method, fitted for one fold, under each of its solvers."""

    @property
    def solver_names(self) -> tuple[str, ...]: ...

    def solve_trials(self, block: TrialBlock) -> list[Fixes]:
        """Return the fixes under each of `solver_names`."""
        ...


@dataclass(frozen=True)
class EstimatorSolver:
    """Passes the trials, with the pool's `diagnostics` if there are any, to an `Estimator`."""

    estimator: Estimator
    diagnostics: Measurements | None

    @property
    def solver_names(self) -> tuple[str, ...]:
        return (self.estimator.solver,)  # type: ignore[attr-defined]

    def solve_trials(self, block: TrialBlock) -> list[Fixes]:
        if block.design.draws_arrival_times and not isinstance(self.estimator, UserEstimator):
            # Like the models, a baseline can then give the reference's link a weight of its own.
            block = block._replace(design=block.design._replace(measurement="toa"))
        return [self.estimator.estimate_positions(block.to_round_batch(self.diagnostics))]


@dataclass(frozen=True)
class LikelihoodSolver:
    """Solves trials from a `Model`'s likelihoods, which are computed once for each row of the pool.

    `likelihoods` are relative to each row's true value, so they apply in any trial's geometry.
    Among the norm solvers only the first gives a radius, and only if `has_radii`.
    """

    locators: dict[str, Locator]
    likelihoods: Floats
    has_radii: bool

    @property
    def solver_names(self) -> tuple[str, ...]:
        return tuple(self.locators)

    def solve_trials(self, block: TrialBlock) -> list[Fixes]:
        geometry = block.geometry
        likelihoods = self.likelihoods.take(block.rows.ravel(), axis=0)
        _shift_likelihoods(likelihoods, block.true_values_m.ravel())
        starts = np.arange(0, block.rows.size + 1, block.rows.shape[1])
        anchors, references = geometry.anchors, None
        if block.design.draws_pairs:
            anchors, references = anchors[:, 1:], np.repeat(anchors[:, 0], block.rows.shape[1], axis=0)
        elif block.design.draws_arrival_times:
            references = np.full((block.rows.size, 3), np.inf)
        problem = starts, anchors.reshape(-1, 3), geometry.tags[:, 2].copy(), likelihoods
        return [
            locator.locate_likelihoods(
                *problem, reference_anchors=references, uncertainty=self.has_radii and index == 0
            )
            for index, locator in enumerate(self.locators.values())
        ]


def check_solver_names(solvers: Sequence[str]) -> None:
    """Raise `InputError` unless `solvers` is a non-empty list of `NORM_SOLVERS`."""
    if not solvers or not set(solvers) <= set(NORM_SOLVERS):
        raise InputError(f"solvers must be a list of some of {', '.join(NORM_SOLVERS)}; got {solvers!r}")


def make_trial_solvers(
    split: SurveySplit,
    fold: Fold,
    pool: LinkPool,
    design: TrialDesign,
    solvers: Sequence[str],
    has_radii: bool,
) -> dict[str, TrialSolver]:
    """Return a solver for each method of `fold`, by name. `solvers` apply to norms, and so to ranges."""
    order = np.argsort(fold.rows)
    fold_indices = order[np.searchsorted(fold.rows, pool.survey_rows, sorter=order)]
    diagnostics = None
    if any(isinstance(fitted, UserEstimator) for fitted in fold.fitted.values()):
        diagnostics = select_diagnostics(split.survey, pool.survey_rows)
    trial_solvers: dict[str, TrialSolver] = {}
    for name, fitted in fold.fitted.items():
        if not isinstance(fitted, Model):
            trial_solvers[name] = EstimatorSolver(
                fitted, diagnostics if isinstance(fitted, UserEstimator) else None
            )
            continue
        if design.draws_arrival_times:  # the range is not available as a feature
            rows = split.survey.take(pool.survey_rows)
            rows = rows.with_numbers(range_m=np.full(len(rows), np.nan), toa_m=rows.range_m)
            likelihoods = fitted.predict_likelihoods(rows)
        else:
            likelihoods = fold.range_likelihoods[name][fold_indices]
        _shift_likelihoods(likelihoods, pool.errors_m - split.survey.get_values()[pool.survey_rows])
        if fitted.error_model.uses_posterior or design.measurement != "range":
            trial_solvers[name] = LikelihoodSolver(
                {POSTERIOR_SOLVER: Locator(model=fitted)}, likelihoods, True
            )
        else:
            locators = {
                solver: Locator(model=fitted, **LOCATOR_OPTIONS_BY_SOLVER[solver]) for solver in solvers
            }
            trial_solvers[name] = LikelihoodSolver(locators, likelihoods, has_radii)
    return trial_solvers


def _shift_likelihoods(likelihoods: Floats, offsets_m: Floats) -> None:
    """Translate each row's likelihood along the distance axis, in place."""
    fields = view_likelihood_fields(likelihoods)
    for column in *fields["centre_m"].T, fields["measured_m"], fields["corrected_m"]:
        column += offsets_m

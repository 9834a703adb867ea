"""Compiling ahead of time, by doing each job once on a little made-up data."""

from dataclasses import replace
from itertools import product

import numpy as np

from firstpath.core.measurements import Measurements
from firstpath.error_models.model import Model
from firstpath.error_models.registry import METHODS
from firstpath.gateway.pipeline import Pipeline
from firstpath.io.sinks.json_lines import FixEncoder
from firstpath.io.tables.ranges import open_ranges
from firstpath.io.tables.rounds import TableRounds
from firstpath.monitoring.residual_monitor import ResidualMonitor
from firstpath.positioning.locator import Locator
from firstpath.tracking.smoothing.smoother import Smoother
from firstpath.utils.progress import Progress


def warm_up_model(model: Model) -> None:
    """What locating, tracking and correcting with this model need."""
    locator = Locator(model=model)
    locator.warm_up()
    Pipeline(model=model).warm_up()
    FixEncoder.warm_up()
    table = dict.fromkeys(model.needs, np.ones(4)) | {
        "anchor": list("AABC"),
        "anchor_x": [0, 0, 2, 0],
        "anchor_y": [0, 0, 0, 2],
    }
    cir = np.ones((4, 8)) if table.pop("cir", None) is not None else None
    for grouped_by in ("round", "time_s"):
        with open_ranges(table | {grouped_by: np.zeros(4)}, cir=cir) as ranges:
            for rounds, _ in TableRounds(ranges, model):
                ResidualMonitor(model).add_batch(rounds, locator.estimate_positions(rounds))


def warm_up_all(progress: Progress) -> None:
    """Fitting and using every method, with each kind of waveform, and the studies."""
    from firstpath.error_models.densities import compute_error_densities
    from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE
    from firstpath.error_models.training import fit_model
    from firstpath.evaluation.baselines import LeastSquaresEstimator
    from firstpath.evaluation.experiments.evaluate import evaluate
    from firstpath.evaluation.monte_carlo.sweep import sweep
    from firstpath.simulation.simulator import simulate

    survey = simulate(points=12, repeats=3, rounds=1, waveforms=True).survey
    plain = Measurements(survey.numbers, survey.ids)
    surveys = plain, survey, replace(survey, cir=np.abs(np.asarray(survey.cir)))
    jobs = list(product(surveys, METHODS))
    for done, (rows, method) in enumerate(jobs):
        progress(f"Compiling {method}", done / (len(jobs) + 1))
        calibration = "network" if done == 0 else "linear"
        warm_up_model(fit_model(rows, method=method, calibration=calibration, validate=False))
    Smoother().warm_up()
    compute_error_densities(np.ones((1, LIKELIHOOD_SIZE)), np.ones((1, 1)))  # validation and self-calibration
    progress("Compiling the studies", len(jobs) / (len(jobs) + 1))
    evaluate(plain, folds=2)
    sweep(plain, trials=10, folds=2)
    sweep(plain, trials=10, folds=2, measurement="tdoa", methods=["least-squares", "untrained"])
    LeastSquaresEstimator().estimate_positions(simulate(points=1, rounds=1, measurement="tdoa").round_batch)

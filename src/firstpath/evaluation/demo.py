"""The demo: a simulated walk, located with and without a survey, beside plain least squares."""

from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from firstpath.core.arrays import Floats
from firstpath.core.estimator import Estimator
from firstpath.core.fixes import Fixes
from firstpath.core.round_batch import select_rounds
from firstpath.error_models.training import fit_model
from firstpath.evaluation.baselines import LeastSquaresEstimator
from firstpath.evaluation.reports.floor_plot import draw_floor
from firstpath.evaluation.reports.style import BLUE, RED
from firstpath.evaluation.results import Table, build_table
from firstpath.positioning.locator import Locator
from firstpath.self_calibration.error_model import fit_log
from firstpath.simulation.simulator import Simulation, simulate
from firstpath.utils.progress import Progress, ignore_progress

BASELINE, NO_MODEL = "plain least squares", "firstpath, no model"
SELF_CALIBRATED, SURVEYED = "firstpath, no survey", "firstpath, surveyed"
CALIBRATION_ROUNDS, TEST_ROUNDS = 1200, 400  # two minutes without ground truth, then the scored walk
OUTAGE_THRESHOLD_M = 0.5


class Demo(NamedTuple):
    """A site, the true horizontal positions of a walk on it, shape (rounds, 2), and each method's fixes."""

    site: Simulation
    path: Floats
    fixes: dict[str, Fixes]

    def compute_errors(self, method: str) -> Floats:
        """Return the horizontal error of each fix, in metres."""
        return np.linalg.norm(self.fixes[method].position[:, :2] - self.path, axis=1)

    def build_statistics(self) -> Table:
        """Return one row of error statistics for each method."""
        rows = []
        for method, fixes in self.fixes.items():
            errors_m, has_radius = self.compute_errors(method), np.isfinite(fixes.radius95_m).any()
            rows.append(
                {
                    "method": method,
                    "mean_m": errors_m.mean(),
                    "p95_m": np.quantile(errors_m, 0.95),
                    f"outage_{OUTAGE_THRESHOLD_M}m": np.mean(errors_m > OUTAGE_THRESHOLD_M),
                    "coverage95": np.mean(errors_m <= fixes.radius95_m) if has_radius else np.nan,
                }
            )
        return build_table(rows)

    def draw_figure(self, figure: Figure) -> None:
        """Draw the baseline's fixes and firstpath's side by side, at one scale."""
        figure.set_size_inches(8.6, 3.3)
        figure.set_layout_engine("none")
        for left, method, colour in (0.005, BASELINE, RED), (0.505, SELF_CALIBRATED, BLUE):
            axes, positions = figure.add_axes((left, 0.075, 0.49, 0.835)), self.fixes[method].position[:, :2]
            axes.plot(*self.path.T, color="#d4d4d4", linewidth=3.5, zorder=1)
            error_segments = list(np.stack([self.path, positions], 1))
            axes.add_collection(LineCollection(error_segments, colors=colour, alpha=0.2, lw=0.5))
            axes.scatter(positions[:, 0], positions[:, 1], s=5, color=colour, linewidths=0, zorder=3)
            draw_floor(axes, (), self.site.anchors, self.site.walls)
            axes.set_axis_off()
            axes.set_aspect("equal", adjustable="box")
            axes.update_datalim(self.fixes[BASELINE].position[:, :2])
            axes.margins(0.01)
            title = f"{method}: {self.compute_errors(method).mean():.2f} m mean error"
            axes.set_title(title, color=colour, size=11)
        width_m, depth_m = np.ptp(self.site.walls, axis=(0, 1))
        figure.supxlabel(
            f"A simulated walk (grey) on a floor of {width_m:g} by {depth_m:g} m with six anchors. "
            "Each dot is a fix from one round of ranges.",
            size=8.5,
            color="#555555",
        )


def run_demo(seed: int = 0, progress: Progress = ignore_progress) -> Demo:
    """Simulate the site of `seed`, fit the models, and locate the walk with each."""
    site = simulate(seed, rounds=CALIBRATION_ROUNDS + TEST_ROUNDS)
    log, rounds = (
        select_rounds(site.round_batch, indices)
        for indices in np.split(np.arange(len(site.path)), [CALIBRATION_ROUNDS])
    )
    estimators: dict[str, Estimator] = {
        BASELINE: LeastSquaresEstimator(),
        NO_MODEL: Locator(),
        SELF_CALIBRATED: Locator(model=fit_log(log, progress=progress)),
        SURVEYED: Locator(model=fit_model(site.survey, validate=False, progress=progress)),
    }
    progress("Locating", 0.0)
    fixes = {name: estimator.estimate_positions(rounds) for name, estimator in estimators.items()}
    return Demo(site, site.path[CALIBRATION_ROUNDS:, :2], fixes)

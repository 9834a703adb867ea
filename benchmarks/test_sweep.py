"""The Monte Carlo sweep, against the same trials solved and summarized by blocked NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest

import firstpath as fp
from benchmarks.peers import solve_blocked_numpy
from firstpath.error_models.range_likelihood import view_likelihood_fields
from firstpath.evaluation import cross_validation
from firstpath.evaluation.monte_carlo.accumulator import OUTAGE_THRESHOLDS_M
from firstpath.evaluation.monte_carlo.layouts import RingLayout
from firstpath.evaluation.monte_carlo.runner import SweepConfig, iter_blocks, iter_jobs
from firstpath.evaluation.monte_carlo.sweep import DEFAULT_P_NLOS
from firstpath.evaluation.monte_carlo.trials import TrialDesign

PUBLISHED_METHODS = ("adaptive", "hybrid", "global-gpr")
NORMS = ("l1", "l2")
PAPER_SWEEP = {"methods": PUBLISHED_METHODS, "solvers": NORMS, "radii": False}

LARGE_SWEEP_SCRIPT = """
import pathlib, firstpath as fp
options = {"methods": ["least-squares", "adaptive"], "solvers": ["l2"], "radii": False, "p_nlos": [0.2, 0.8]}
assert fp.sweep(fp.simulate().survey, trials=1_000_000, **options)["summary"]["trials"].sum() == 4_000_000
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@pytest.fixture(scope="module")
def survey():
    """Fitted models are memoized, so neither side's time includes the fitting."""
    models, fit_model = {}, cross_validation.TrainingSet.fit_model

    def fit_once(training_set, method):
        key = getattr(method, "method", method), training_set.rows.tobytes()
        if key not in models:
            models[key] = fit_model(training_set, method)
        return models[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_validation.TrainingSet, "fit_model", fit_once)
        yield fp.simulate().survey


def make_config(survey):
    split = cross_validation.split_survey(survey, "link", 5, 0)
    trainers = {method: cross_validation.make_model_trainer(method) for method in PUBLISHED_METHODS}
    folds, design = cross_validation.fit_folds(split, trainers), TrialDesign(RingLayout(5, True))
    return SweepConfig.from_folds(split, folds, design, 0)


def select_ranges(solver, method, block):
    """Return the method's corrected ranges, and their weights if it selects the LOS ones."""
    fields = view_likelihood_fields(solver.likelihoods)
    ranges, weights = fields["corrected_m"][block.rows] + block.geometry.distances, None
    if method != "global-gpr":
        is_los = fields["p_nlos"][block.rows] < 0.5
        weights = 1.0 * (is_los | (is_los.sum(axis=1, keepdims=True) < 3))
    return ranges, weights


def run_numpy_sweep(survey, trial_count):
    """Return the mean error by (P(NLOS), method, norm). It computes outage curves too, but no intervals."""
    config, shape = make_config(survey), (len(DEFAULT_P_NLOS), len(PUBLISHED_METHODS), len(NORMS))
    error_sums, outage_counts = np.zeros(shape), np.zeros((*shape, len(OUTAGE_THRESHOLDS_M)), int)
    for job in iter_jobs(config.pools, DEFAULT_P_NLOS, trial_count):
        for block in iter_blocks(config, job):
            for method_index, method in enumerate(PUBLISHED_METHODS):
                ranges, weights = select_ranges(config.solvers[job.fold][method], method, block)
                for norm_index, norm in enumerate(NORMS):
                    positions = solve_blocked_numpy(block.geometry.anchors[..., :2], ranges, norm, weights)
                    x, y = (positions - block.geometry.tags[:, :2]).T
                    errors = np.sort(np.sqrt(x * x + y * y))
                    index = DEFAULT_P_NLOS.index(job.p_nlos), method_index, norm_index
                    error_sums[index] += errors.sum()
                    outage_counts[index] += len(errors) - np.searchsorted(errors, OUTAGE_THRESHOLDS_M)
    return error_sums / trial_count


def compute_suboptimal_fractions(survey, trial_count):
    """Return our and the peer's fraction of fixes whose cost is over 0.01 above the other's, under l1."""
    config, costs = make_config(survey), []
    for job in iter_jobs(config.pools, DEFAULT_P_NLOS, trial_count):
        for block in iter_blocks(config, job):
            for method, solver in config.solvers[job.fold].items():
                ranges, weights = select_ranges(solver, method, block)
                anchors, (fixes,) = block.geometry.anchors[..., :2], solver.solve_trials(block)
                positions = np.array(
                    [fixes.position[:, :2], solve_blocked_numpy(anchors, ranges, "l1", weights)]
                )
                residuals = np.abs(np.linalg.norm(positions[:, :, None] - anchors, axis=3) - ranges)
                costs.append((residuals * (1.0 if weights is None else weights)).sum(axis=2))
    costs = np.hstack(costs)
    return (costs > costs.min(axis=0) + 0.01).mean(axis=1)


@pytest.mark.parametrize("trial_count", [500, 5_000])
def test_paper_sweep(compare_timings, survey, trial_count):
    item_count, accuracy, peer_results = trial_count * len(DEFAULT_P_NLOS), {}, []
    results = compare_timings(
        f"A trial of the paper's three methods under l1 and l2, {trial_count:,} at each of 11 points",
        lambda: fp.sweep(survey, trials=trial_count, **PAPER_SWEEP),
        {"blocked NumPy": (lambda: peer_results.append(run_numpy_sweep(survey, trial_count)), item_count)},
        items=item_count,
        table="Sweeps",
        accuracy=accuracy,
    )
    mean_m, peer_mean_m = results["summary"]["mean_m"].mean(), peer_results[-1].mean()
    fraction, peer_fraction = compute_suboptimal_fractions(survey, trial_count)
    accuracy |= {
        "firstpath": f"{mean_m:.3f} m, {fraction:.1%} not optimal",
        "blocked NumPy": f"{peer_mean_m:.3f} m, {peer_fraction:.1%} not optimal",
    }
    # The peer starts at the centre of the ring, near the tag, so its local minima have less error.
    assert mean_m <= 1.05 * peer_mean_m
    assert fraction < min(peer_fraction, 0.001)


def test_fixed_cost(compare_timings, survey):
    results = compare_timings(
        "The fixed cost of that sweep: 10 trials at each point, intervals included",
        lambda: fp.sweep(survey, trials=10, **PAPER_SWEEP),
        {"blocked NumPy": (lambda: run_numpy_sweep(survey, 10), 1)},
        table="Sweeps",
        publish=False,
    )
    assert (results["summary"]["trials"] == 10).all()


@pytest.mark.skipif((os.process_cpu_count() or 1) < 2, reason="requires two cores")
def test_two_cores(compare_timings, survey, monkeypatch):
    p_nlos, trial_count, mean_errors = (0.2, 0.5, 0.8), 2_000, {}

    def run_on_threads(thread_count):
        monkeypatch.setenv("FIRSTPATH_THREADS", str(thread_count))
        mean_errors[thread_count] = fp.sweep(survey, trials=trial_count, p_nlos=p_nlos)["summary"]["mean_m"]

    compare_timings(
        "A trial of every default method and solver, with radii, on two cores",
        lambda: run_on_threads(2),
        {"one core": (lambda: run_on_threads(1), len(p_nlos) * trial_count)},
        items=len(p_nlos) * trial_count,
        table="Sweeps",
        publish=False,
    )
    np.testing.assert_array_equal(mean_errors[2], mean_errors[1])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_large_sweep_memory(compare_timings):
    figures = {}
    output = compare_timings(
        "An l2 fix in a sweep of four million, start-up and fitting included",
        lambda: subprocess.check_output([sys.executable, "-c", LARGE_SWEEP_SCRIPT]),
        items=4_000_000,
        table="Sweeps",
        rounds=1,
        figures=figures,
        publish=False,
    )
    peak_mb = int(output) * 1024 / 1e6
    figures["peak memory"] = f"{peak_mb:.0f} MB"
    assert peak_mb < 500

import importlib.util
import os
import signal
import sys
from dataclasses import replace

import numpy as np
import pytest

import firstpath as fp
from firstpath.evaluation.monte_carlo import runner
from firstpath.evaluation.monte_carlo.sweep import sweep
from firstpath.evaluation.results import select_rows
from tests.evaluation import user_methods

QUICK = {"trials": 600, "p_nlos": [0.2, 0.8], "folds": 2, "methods": ["least-squares", "untrained"]}


@pytest.fixture(scope="module")
def site():
    return fp.simulate(points=30, repeats=2, rounds=1)


def assert_results_equal(results, others):
    for name in "summary", "outage":
        for column in results[name]:
            np.testing.assert_array_equal(results[name][column], others[name][column])


def test_every_method_and_solver_is_reported(site):
    results = fp.sweep(site.survey, trials=501, p_nlos=[0.0, 0.5], folds=2)
    summary = results["summary"]
    assert len(summary["method"]) == 2 * (3 + 3 * 4)
    assert (summary["trials"] == 501).all()
    assert ((summary["mean_m_low"] < summary["mean_m"]) & (summary["mean_m"] < summary["mean_m_high"])).all()
    assert np.isfinite(select_rows(summary, solver=["posterior", "l1"])["median_radius95_m"]).all()
    assert len(set(select_rows(summary, method="hybrid", p_nlos=0.5)["mean_m"])) == 4
    plain, posterior = (
        select_rows(summary, method=method)["outage_0.5m"] for method in ("least-squares", "posterior")
    )
    assert plain[0] < 0.02
    assert posterior[1] < 0.7 * plain[1]
    np.testing.assert_array_equal(
        select_rows(results["outage"], allowed_m=0.5)["outage"], summary["outage_0.5m"]
    )


def test_trials_are_independent_of_other_methods_and_points(site):
    both = sweep(site.survey, **QUICK)
    alone = sweep(site.survey, **QUICK | {"methods": ["untrained"], "p_nlos": [0.8]})
    assert_results_equal(
        alone,
        {name: select_rows(both[name], method="untrained", p_nlos=0.8) for name in ("summary", "outage")},
    )
    assert (sweep(site.survey, **QUICK, seed=1)["summary"]["mean_m"] != both["summary"]["mean_m"]).all()


def test_results_are_independent_of_job_partition(site, monkeypatch):
    options = QUICK | {"trials": 4500, "p_nlos": [0.5], "methods": ["least-squares", "posterior"]}
    monkeypatch.setenv("FIRSTPATH_THREADS", "1")
    expected = sweep(site.survey, **options)
    monkeypatch.setenv("FIRSTPATH_THREADS", "3")
    monkeypatch.setattr(runner, "TRIALS_PER_JOB", runner.TRIALS_PER_BLOCK)
    assert_results_equal(sweep(site.survey, **options), expected)


def test_a_common_bias_cancels_on_the_exact_ring_only(site):
    biased = site.survey.with_numbers(range_m=site.survey.numbers["true_range_m"] + 0.1)
    options = QUICK | {"methods": ["least-squares"], "p_nlos": [0.5]}
    exact, jittered = (sweep(biased, **options, layout=ring)["summary"] for ring in ("exact", "jittered"))
    assert exact["mean_m"][0] < 1e-4
    assert jittered["mean_m"][0] > 0.01


@pytest.mark.parametrize("dimensions", [2, 3])
def test_exact_ranges_give_exact_fixes_under_own_anchors(site, dimensions):
    exact = site.survey.with_numbers(range_m=site.survey.numbers["true_range_m"])
    layout = {"layout": site.anchors[:, :dimensions] + 5e6, "height": 5e6 + 1 if dimensions == 3 else None}
    options = QUICK | {
        "methods": ["least-squares", "posterior", "global-gpr"],
        "solvers": ["l2"],
        "p_nlos": [0.5],
    }
    assert sweep(exact, **options, **layout)["summary"]["mean_m"].max() < 0.02


def test_more_anchors_give_smaller_errors(site):
    few, many = (sweep(site.survey, **QUICK, anchor_count=n)["summary"]["mean_m"] for n in (3, 12))
    assert (many < few).all()


def test_interval_width_is_limited_by_link_count(site):
    options = QUICK | {"methods": ["least-squares"], "p_nlos": [0.5]}
    some, many = (sweep(site.survey, **options | {"trials": n})["summary"] for n in (2000, 32000))
    assert many["mean_m_high"] - many["mean_m"] > 0.8 * (some["mean_m_high"] - some["mean_m"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials"),
        ({"p_nlos": [1.2]}, "from 0 to 1"),
        ({"methods": "hybrid"}, "methods must be a list"),
        ({"solvers": ["l3"]}, "solvers"),
        ({"anchor_count": 65}, "3 to 64"),
        ({"anchor_count": 4.5}, "whole number"),
        ({"layout": "square"}, "jittered"),
        ({"layout": np.eye(3)}, "height"),
        ({"height": 1.0}, "height"),
    ],
)
def test_bad_options_are_refused(site, options, message):
    with pytest.raises(fp.InputError, match=message):
        sweep(site.survey, **options)


def test_survey_without_required_links_is_refused(site):
    los_survey = site.survey.take(site.survey.numbers["nlos"] == 0)
    with pytest.raises(fp.InputError, match="0 NLOS"):
        sweep(los_survey)
    assert sweep(los_survey, **QUICK | {"p_nlos": [0]})["summary"]["mean_m"].max() < 0.15
    numbers = {name: column for name, column in site.survey.numbers.items() if name != "true_range_m"}
    with pytest.raises(fp.InputError, match="true distances"):
        sweep(replace(site.survey, numbers=numbers))


def test_cluster_results_survive_worker_loss(site, monkeypatch):
    distributed = pytest.importorskip("distributed")
    # A module that the workers cannot import, since it is not on their path.
    specification = importlib.util.spec_from_file_location("local_methods", user_methods.__file__)
    local = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(local)
    monkeypatch.setitem(sys.modules, "local_methods", local)
    methods = ["least-squares", "posterior", "hybrid", local.MeanShift, local.BatchLeastSquares]
    options = QUICK | {"p_nlos": np.linspace(0, 1, 15), "methods": methods}
    expected, killed = sweep(site.survey, **options), []
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:

        def stop_worker(step, done):
            if step == "Locating" and done > 0.1 and not killed:
                busiest = max(cluster.scheduler.workers.values(), key=lambda worker: worker.nbytes)
                killed.append(busiest.address)
                os.kill(busiest.pid, signal.SIGKILL)

        results = sweep(site.survey, **options, scheduler=cluster.scheduler_address, progress=stop_worker)
        assert killed[0] not in cluster.scheduler.workers
    assert_results_equal(results, expected)

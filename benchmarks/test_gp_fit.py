"""Fitting a Gaussian process, hyperparameters included, on 7 features."""

import os
from pathlib import Path

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from firstpath import GPR, fit, simulate
from tests.ml.synthetic import make_regression

TABLE = "Gaussian process"
TEST_X, TEST_Y = make_regression(2000, 7, noise=0.3, seed=1)


def make_peer():
    kernel = ConstantKernel() * RBF(np.full(7, np.sqrt(7)), (1e-2, 1e3)) + WhiteKernel(0.1)
    return GaussianProcessRegressor(kernel, normalize_y=True)


def compute_rmse(model):
    return np.sqrt(np.mean(np.square(model.predict(TEST_X) - TEST_Y)))


@pytest.mark.filterwarnings("ignore:The optimal value")  # the peer's unused length scales meet their bound
@pytest.mark.parametrize(("rows", "rounds"), [(100, 5), (1000, 1)])
def test_fit(compare_timings, rows, rounds):
    X, y = make_regression(rows, 7, noise=0.3)
    peer, accuracy = make_peer(), {}
    peers = {"scikit-learn": (lambda: peer.fit(X, y), 1)}
    ours = compare_timings(
        f"Fit, {rows:,} rows", lambda: GPR().fit(X, y), peers, table=TABLE, rounds=rounds, accuracy=accuracy
    )
    accuracy |= {
        "firstpath": f"RMSE {compute_rmse(ours):.3f}",
        "scikit-learn": f"RMSE {compute_rmse(peer):.3f}",
    }
    assert compute_rmse(ours) < 1.02 * compute_rmse(peer)


@pytest.mark.parametrize("rows", [10_000, 100_000])
def test_fit_on_inducing_points(compare_timings, rows):
    X, y = make_regression(rows, 7, noise=0.3)
    ours = compare_timings(
        f"Fit, {rows:,} rows, on inducing points",
        lambda: GPR().fit(X, y),
        table=TABLE,
        rounds=1,
        publish=False,
    )
    assert compute_rmse(ours) < 0.31


def test_fit_on_a_whole_survey(compare_timings):
    """The Graz survey if it is available; else a simulated one of its size."""
    directory = os.environ.get("FIRSTPATH_DATA")
    survey = Path(directory, "graz/survey.csv") if directory else simulate(points=85, repeats=30).survey
    work = f"`fit` on {'the Graz' if directory else 'a simulated'} survey, 15,000 rows"
    assert compare_timings(work, lambda: fit(survey), table="Commands", rounds=1).method == "posterior"

"""Prefilters, the calibration network and a whole calibration, on simulated bursts."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.neural_network import MLPRegressor

from firstpath.calibration.fitting import fit_calibration
from firstpath.calibration.kernels.network import BATCH, WIDTH
from firstpath.calibration.network import fit_network
from firstpath.calibration.prefilter import apply_prefilter, filter_bursts
from tests.calibration.burst_surveys import compute_bias, make_survey

TABLE = "Calibration"
PEER_BURSTS = 40


def simulate_bursts(count, repeats):
    """Ranges in 1 cm steps, with up to 70% of each burst NLOS."""
    rng = np.random.default_rng(0)
    is_nlos = rng.random((count, repeats)) < rng.uniform(0, 0.7, (count, 1))
    ranges = rng.normal(5, 0.03, is_nlos.shape) + is_nlos * rng.uniform(0.2, 0.9, is_nlos.shape)
    return ranges.round(2), np.arange(count + 1) * repeats


def sum_squares(values, labels):
    return sum(values[labels == k].var() * np.sum(labels == k) for k in np.unique(labels))


@pytest.mark.parametrize("repeats", [20, 100, 1000])
def test_k_means_prefilter(compare_timings, repeats):
    bursts, starts = simulate_bursts(200_000 // repeats, repeats)
    actual = []

    def run_peer():
        actual.clear()
        for burst in bursts[:PEER_BURSTS]:
            kept = np.sort(burst)[repeats // 10 : -(repeats // 10)]
            means = KMeans(3, n_init=1, random_state=0).fit(kept[:, None])
            central = np.argsort(means.cluster_centers_[:, 0])[1]
            actual.append((kept, means.labels_, np.median(kept[means.labels_ == central])))

    ours = compare_timings(
        f"CenCen prefilter, a burst of {repeats:,}",
        lambda: filter_bursts(bursts.ravel(), starts, "cencen"),
        {"scikit-learn KMeans": (run_peer, PEER_BURSTS)},
        items=len(bursts),
        table=TABLE,
        publish=repeats == 100,
    )
    for (kept, labels, _), lower_m, upper_m in zip(actual, ours.lower_m, ours.upper_m, strict=False):
        assert (
            sum_squares(kept, (kept >= lower_m).astype(int) + (kept > upper_m))
            <= sum_squares(kept, labels) + 1e-12
        )


@pytest.mark.parametrize("repeats", [20, 100, 1000])
def test_default_prefilter(compare_timings, repeats):
    bursts, starts = simulate_bursts(200_000 // repeats, repeats)
    values = compare_timings(
        f"Default prefilter, a burst of {repeats:,}",
        lambda: apply_prefilter(bursts.ravel(), starts),
        items=len(bursts),
        table=TABLE,
        publish=repeats == 100,
    )
    assert np.abs(values - 5).mean() < np.abs(np.median(bursts, axis=1) - 5).mean()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("count", [320, 3200])
def test_network(compare_timings, count):
    rng = np.random.default_rng(0)
    x, probes = rng.uniform(-1.7, 1.7, count), np.linspace(-1.5, 1.5, 200)
    y, epochs = np.sin(2 * x) + rng.normal(0, 0.05, count), 32_000 // count
    peer = MLPRegressor(
        hidden_layer_sizes=(WIDTH, WIDTH),
        batch_size=BATCH,
        max_iter=epochs,
        n_iter_no_change=epochs,
        random_state=0,
    )
    ours = compare_timings(
        f"Network training, {count:,} links for {epochs:,} epochs",
        lambda: fit_network(x, y, epochs=epochs),
        {"scikit-learn MLPRegressor": (lambda: peer.fit(x[:, None], y), 1)},
        rounds=3,
        table=TABLE,
        publish=count == 320,
    )
    our_error, peer_error = (
        np.abs(actual - np.sin(2 * probes)).mean()
        for actual in (ours.predict(probes), peer.predict(probes[:, None]))
    )
    assert our_error < peer_error + 0.02


@pytest.mark.parametrize("rows", [10_000, 100_000, 1_000_000])
def test_whole_calibration(compare_timings, rows):
    """No peer chooses a prefilter and a regression, or excludes NLOS links; so there is no comparison."""
    rng, links = np.random.default_rng(0), rows // 100
    true_m, anchor = rng.uniform(1, 20, links), np.arange(links) % 4
    excess_m = (rng.random(links) < 0.3) * rng.lognormal(-0.5, 0.8, links)
    errors_m = 0.1 * anchor + 0.01 * true_m + rng.normal(0, 0.04, links) + excess_m
    measured = make_survey(true_m, errors_m, repeats=100, anchor=anchor)
    fitted = compare_timings(
        f"Default calibration, {rows:,} rows",
        lambda: fit_calibration(measured),
        rounds=3,
        table=TABLE,
        publish=False,
    )
    assert compute_bias(fitted, 10.0, anchor=np.arange(4)) == pytest.approx(
        0.1 + 0.1 * np.arange(4), abs=0.04
    )

"""MIBC against the LS-SVM at the class ratios of Song, Li, Tan and Zhong's Table 2; FCE; SVDD."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.svm import OneClassSVM

from firstpath import FCE, MIBC, SVDD, LSSVMClassifier
from tests.ml.synthetic import make_classes

TABLE, PEER = "Other classifiers", "one Cholesky LS-SVM fit"
TEST_X, TEST_Y = make_classes(3000, 3000, seed=1)


def compute_auc(model):
    return roc_auc_score(TEST_Y, model.decision_function(TEST_X))


@pytest.mark.parametrize(
    ("kernel", "los_count", "nlos_count"),
    [("linear", 1000, count) for count in (400, 100, 80, 60)] + [("linear", 100, 10), ("rbf", 1000, 100)],
)
@pytest.mark.parametrize("selects_penalty", [True, False])
def test_mibc(compare_timings, kernel, los_count, nlos_count, selects_penalty):
    X, y = make_classes(los_count, nlos_count)
    ours, tuned = MIBC(kernel=kernel).fit(X, y), LSSVMClassifier().fit(X, y)
    peer, C = LSSVMClassifier(gamma=tuned.gamma_, width=tuned.width_), None if selects_penalty else ours.C_
    aucs = {"firstpath": compute_auc(ours), PEER: compute_auc(tuned)}
    assert aucs["firstpath"] > aucs[PEER] - 0.03
    compare_timings(
        f"{kernel}, {los_count:,} : {nlos_count}, {'choosing C' if selects_penalty else 'given C'}",
        lambda: MIBC(C=C, kernel=kernel).fit(X, y),
        {PEER: (lambda: peer.fit(X, y), 1)},
        table="MIBC fit, by LOS : NLOS rows",
        rounds=7,
        accuracy={name: f"AUC {auc:.3f}" for name, auc in aucs.items()},
        publish=los_count == 1000 and nlos_count != 80,
    )


@pytest.mark.parametrize("row_count", [10_000, 1_000_000])
def test_mibc_on_many_rows(compare_timings, row_count):
    X, y = make_classes(row_count * 7 // 10, row_count * 3 // 10)
    work = f"Linear MIBC fit, choosing C, {row_count:,} rows"
    assert compute_auc(compare_timings(work, lambda: MIBC().fit(X, y), table=TABLE, publish=False)) > 0.9


@pytest.mark.parametrize("priors", [500, 5000, 50_000])
def test_fce(compare_timings, priors):
    rng = np.random.default_rng(0)
    prior_rows, queries = rng.lognormal(size=(priors, 4)), rng.lognormal(size=(20_000, 4))
    severe = np.arange(priors) % 3 == 0
    ours, peer_queries = FCE(weights=np.ones(4)).fit(prior_rows, severe), queries[: 1_000_000 // priors]
    by_class = [np.ascontiguousarray(prior_rows[mask].T) for mask in (~severe, severe)]

    def compute_with_numpy():
        degrees = []
        for x in np.array_split(
            peer_queries[:, :, None], min(len(peer_queries), 100)
        ):  # blocks that stay in the cache
            mild_degree, severe_degree = (
                (1.0 - np.minimum(np.abs(x - v) / x, 1.0).mean(axis=2)).sum(axis=1) for v in by_class
            )
            degrees.append(severe_degree / (mild_degree + severe_degree))
        return np.concatenate(degrees)

    actual = compare_timings(
        f"FCE membership, {priors:,} priors, a query",
        lambda: ours.predict_proba(queries),
        {"NumPy broadcast": (compute_with_numpy, len(peer_queries))},
        table=TABLE,
        publish=False,
        items=len(queries),
    )
    np.testing.assert_allclose(actual[: len(peer_queries), 1], compute_with_numpy(), atol=1e-9)


@pytest.mark.parametrize("row_count", [100, 1000, 10_000])
def test_svdd(compare_timings, row_count):
    X = make_classes(row_count, 0)[0]
    feature_scales = X.std(axis=0)
    peer = OneClassSVM(nu=0.1, gamma=1 / 16)
    peers = {"scikit-learn one-class SVM": (lambda: peer.fit(X / feature_scales), 1)}
    ours = compare_timings(
        f"SVDD fit, {row_count:,} rows", lambda: SVDD().fit(X), peers, table=TABLE, publish=False
    )
    assert (
        np.corrcoef(ours.decision_function(TEST_X), -peer.decision_function(TEST_X / feature_scales))[0, 1]
        > 0.9999
    )

"""Small synthetic data sets for the estimators' tests and benchmarks."""

import numpy as np


def evaluate_test_function(X):
    """Depends on the first three features only."""
    return np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 1] * X[:, 2]


def make_regression(rows, features=4, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, evaluate_test_function(X) + noise * rng.normal(size=rows)


def make_repeats(X, y, repeats, jitter=0.02):
    """Each row becomes a link of near copies. Returns X, y and the links."""
    rng = np.random.default_rng(1)
    links = np.repeat(np.arange(len(X)), repeats)
    return X[links] + jitter * rng.normal(size=X[links].shape), y[links], links


def make_classes(los_count, nlos_count, features=4, seed=0):
    """Two overlapping classes with correlated features in different units; the best AUC is about 0.93."""
    rng = np.random.default_rng(seed)
    y = np.arange(los_count + nlos_count) >= los_count
    X = rng.normal(size=(len(y), features))
    X[y] = 1.3 * X[y] + 2.4 / np.sqrt(features)
    return X.cumsum(axis=1) * np.geomspace(0.1, 10.0, features) + 5.0, y

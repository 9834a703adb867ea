import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.calibration.kernels.network import BATCH, WEIGHT_COUNT, WIDTH, evaluate_network, train_network
from firstpath.calibration.network import fit_network
from firstpath.core.errors import InputError


def forward_and_gradient(weights, x, y):
    w1, b1, b2, w3, w2, b3 = np.split(weights, np.cumsum([WIDTH] * 4 + [WIDTH * WIDTH]))
    w2 = w2.reshape(WIDTH, WIDTH)
    first = np.maximum(np.outer(x, w1) + b1, 0)
    second = np.maximum(first @ w2 + b2, 0)
    output = second @ w3 + b3
    d3 = np.sign(output - y) / len(x)
    d2 = np.outer(d3, w3) * (second > 0)
    d1 = d2 @ w2.T * (first > 0)
    return output, np.hstack([x @ d1, d1.sum(0), d2.sum(0), d3 @ second, (first.T @ d2).ravel(), d3.sum()])


@given(st.integers(0, 2**32), st.integers(1, 100))
def test_training_is_adam_on_the_mean_absolute_error(seed, count):
    rng = np.random.default_rng(seed)
    weights, (x, y) = rng.normal(0, 0.3, WEIGHT_COUNT), rng.normal(size=(2, count))
    order = rng.permutation(count)
    expected, mean, square = weights.copy(), 0.0, 0.0
    for step, start in enumerate(range(0, count, BATCH), 1):
        rows = order[start : start + BATCH]
        gradient = forward_and_gradient(expected, x[rows], y[rows])[1]
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        expected -= 1e-3 * np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * mean / (np.sqrt(square) + 1e-8)
    train_network(weights[None], x, y, order)
    np.testing.assert_allclose(weights, expected, atol=1e-8)
    output = np.empty(count)
    evaluate_network(weights[None], x, output)
    np.testing.assert_allclose(output, forward_and_gradient(weights, x, y)[0], atol=1e-10)


def test_it_learns_the_median_so_outliers_do_not_move_it():
    x = np.linspace(0, 10, 300)
    truth = 0.1 * np.sin(x / 2)
    y = truth + (np.arange(300) % 10 == 0)
    assert np.abs(fit_network(x, y).predict(x) - truth).mean() < 0.01


def test_the_seed_settles_the_result():
    x = np.linspace(0, 1, 20)
    first, again, other = (fit_network(x, x**2, epochs=3, seed=seed).weights for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(("x", "y"), [([], []), ([1.0, 2.0], [1.0]), ([np.nan], [1.0])])
def test_bad_points_are_refused(x, y):
    with pytest.raises(InputError):
        fit_network(x, y)

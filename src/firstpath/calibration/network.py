"""A small seeded neural network from one number to another."""

from typing import NamedTuple

import numpy as np

from firstpath.calibration.kernels.network import (
    BATCH,
    FIRST_BIASES,
    OUTPUT_BIAS,
    OUTPUT_WEIGHTS,
    SECOND_BIASES,
    WEIGHT_COUNT,
    WIDTH,
    evaluate_network,
    train_network,
)
from firstpath.core.arrays import Floats, allocate_aligned_zeros, as_finite
from firstpath.core.errors import InputError

STEPS = 1000  # of Adam, unless the epochs are given: as much work for a dozen points as for thousands
KINK_HALF_WIDTH = 1.7  # the first layer's ReLU kinks start across this interval of standardized inputs


class Network(NamedTuple):
    """The weights act on inputs and outputs standardised by the (mean, std) pairs."""

    weights: Floats
    inputs: tuple[float, float]
    outputs: tuple[float, float]

    def predict(self, x: Floats) -> Floats:
        out = (as_finite(x, "x", None) - self.inputs[0]) / self.inputs[1]
        evaluate_network(self.weights[None], out, out)
        return self.outputs[0] + self.outputs[1] * out


def fit_network(x: Floats, y: Floats, *, epochs: int | None = None, seed: int = 0) -> Network:
    """Minimise the mean absolute error of y, from Glorot's uniform start."""
    x = as_finite(x, "x", None)
    y = as_finite(y, "y", len(x))
    if len(x) == 0:
        raise InputError("x must have at least one point; got none")
    rng = np.random.default_rng(seed)
    weights = allocate_aligned_zeros(WEIGHT_COUNT, float)
    weights[:] = rng.uniform(-1.0, 1.0, WEIGHT_COUNT) * np.sqrt(3.0 / WIDTH)
    kinks = rng.uniform(-KINK_HALF_WIDTH, KINK_HALF_WIDTH, WIDTH)
    weights[FIRST_BIASES:SECOND_BIASES] = -kinks * weights[:FIRST_BIASES]
    weights[SECOND_BIASES:OUTPUT_WEIGHTS] = weights[OUTPUT_BIAS] = 0.0
    if epochs is None:
        epochs = -(-STEPS * BATCH // len(x))
    order = rng.permuted(np.tile(np.arange(len(x)), (epochs, 1)), axis=1).ravel()
    (x_mean, x_std), (y_mean, y_std) = ((float(v.mean()), float(v.std()) or 1.0) for v in (x, y))
    train_network(weights[None], (x - x_mean) / x_std, (y - y_mean) / y_std, order)
    return Network(weights, (x_mean, x_std), (y_mean, float(y.std())))

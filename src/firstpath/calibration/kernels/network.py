"""The calibration paper's network: one input, two hidden layers of ReLUs, one output.

It is trained by Adam on the mean absolute error. The weights are one row, at the offsets below.
"""

import math

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.utils.jit.decorators import allocate_stack_array, jit_inline, jit_kernel
from firstpath.utils.jit.simd import LANE_COUNT, Lanes, load_lanes, select, store_lanes, sum_lanes

type Layer = tuple[Lanes, Lanes, Lanes, Lanes]  # a value for each unit, in registers

WIDTH = 4 * LANE_COUNT
BATCH = 32

FIRST_WEIGHTS = 0
FIRST_BIASES = WIDTH
SECOND_BIASES = 2 * WIDTH
OUTPUT_WEIGHTS = 3 * WIDTH
SECOND_WEIGHTS = 4 * WIDTH  # a row for each unit of the first layer
OUTPUT_BIAS = SECOND_WEIGHTS + WIDTH * WIDTH
WEIGHT_COUNT = OUTPUT_BIAS + 1

# Adam, as Kingma and Ba give it.
LEARNING_RATE = 1e-3
MEAN_DECAY = 0.9
SQUARE_DECAY = 0.999
EPSILON = 1e-8
NO_GRADIENT = 1e-100  # with zero, a dead unit's moments would decay into slow subnormal numbers


@jit_inline
def _load_layer(table: Floats, start: int) -> Layer:
    return (
        load_lanes(table, 0, start),
        load_lanes(table, 0, start + LANE_COUNT),
        load_lanes(table, 0, start + 2 * LANE_COUNT),
        load_lanes(table, 0, start + 3 * LANE_COUNT),
    )


@jit_inline
def _store_layer(table: Floats, start: int, layer: Layer) -> None:
    for block, lanes in enumerate(layer):
        store_lanes(table, 0, start + block * LANE_COUNT, lanes)


@jit_inline
def _add_scaled(a: Layer, b: Layer, scale: float) -> Layer:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2], a[3] + scale * b[3]


@jit_inline
def _mask_inactive(values: Layer, inputs: Layer) -> Layer:
    """Return `values` for the units whose `inputs` are positive, and 0 for the others."""
    return (
        select(inputs[0] > 0.0, values[0], 0.0),
        select(inputs[1] > 0.0, values[1], 0.0),
        select(inputs[2] > 0.0, values[2], 0.0),
        select(inputs[3] > 0.0, values[3], 0.0),
    )


@jit_inline
def _compute_dot(a: Layer, b: Layer) -> float:
    return float(sum_lanes((a[0] * b[0] + a[1] * b[1]) + (a[2] * b[2] + a[3] * b[3])))


@jit_inline
def _accumulate_layer(gradient: Floats, start: int, layer: Layer, scale: float) -> None:
    _store_layer(gradient, start, _add_scaled(_load_layer(gradient, start), layer, scale))


@jit_inline
def _compute_activations(weights: Floats, x: float, first: Floats, units: Ints) -> tuple[float, Layer, int]:
    """Return the output, the second layer's outputs, and the number of the first layer's active units.

    Fills `first` with that layer's inputs, and lists those units in `units`: a branch would be mispredicted.
    """
    _store_layer(
        first, 0, _add_scaled(_load_layer(weights, FIRST_BIASES), _load_layer(weights, FIRST_WEIGHTS), x)
    )
    count = 0
    for unit in range(WIDTH):
        units[count] = unit
        count += first[0, unit] > 0.0
    second = _load_layer(weights, SECOND_BIASES)
    for unit in units[:count]:
        second = _add_scaled(second, _load_layer(weights, SECOND_WEIGHTS + unit * WIDTH), first[0, unit])
    second = _mask_inactive(second, second)
    return weights[0, OUTPUT_BIAS] + _compute_dot(second, _load_layer(weights, OUTPUT_WEIGHTS)), second, count


@jit_kernel
def evaluate_network(weights: Floats, x: Floats, out: Floats) -> None:
    first, units = allocate_stack_array(np.float64, 1, WIDTH), allocate_stack_array(np.int64, WIDTH)
    for row in range(len(x)):
        out[row] = _compute_activations(weights, x[row], first, units)[0]


@jit_kernel
def train_network(weights: Floats, x: Floats, y: Floats, order: Ints) -> None:
    """Update `weights` once for each BATCH rows that `order` lists."""
    first, units = allocate_stack_array(np.float64, 1, WIDTH), allocate_stack_array(np.int64, WIDTH)
    gradient = allocate_stack_array(np.float64, 1, WEIGHT_COUNT)
    mean, square = (
        allocate_stack_array(np.float64, WEIGHT_COUNT),
        allocate_stack_array(np.float64, WEIGHT_COUNT),
    )
    for k in range(WEIGHT_COUNT):
        gradient[0, k] = mean[k] = square[k] = NO_GRADIENT
    mean_decay_power = square_decay_power = 1.0
    for start in range(0, len(order), BATCH):
        batch = order[start : start + BATCH]
        for row in batch:
            output, second, count = _compute_activations(weights, x[row], first, units)
            slope = math.copysign(1.0 / len(batch), output - y[row])
            sensitivity = _mask_inactive(_load_layer(weights, OUTPUT_WEIGHTS), second)  # to the second inputs
            gradient[0, OUTPUT_BIAS] += slope
            _accumulate_layer(gradient, OUTPUT_WEIGHTS, second, slope)
            _accumulate_layer(gradient, SECOND_BIASES, sensitivity, slope)
            for unit in units[:count]:
                offset = SECOND_WEIGHTS + unit * WIDTH
                _accumulate_layer(gradient, offset, sensitivity, slope * first[0, unit])
                backpropagated = slope * _compute_dot(sensitivity, _load_layer(weights, offset))
                gradient[0, FIRST_WEIGHTS + unit] += backpropagated * x[row]
                gradient[0, FIRST_BIASES + unit] += backpropagated
        mean_decay_power *= MEAN_DECAY
        square_decay_power *= SQUARE_DECAY
        rate = LEARNING_RATE * math.sqrt(1.0 - square_decay_power) / (1.0 - mean_decay_power)
        for k in range(WEIGHT_COUNT):
            mean[k] += (1.0 - MEAN_DECAY) * (gradient[0, k] - mean[k])
            square[k] += (1.0 - SQUARE_DECAY) * (gradient[0, k] * gradient[0, k] - square[k])
            weights[0, k] -= rate * mean[k] / (math.sqrt(square[k]) + EPSILON)
            gradient[0, k] = NO_GRADIENT

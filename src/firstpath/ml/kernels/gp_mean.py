"""The mean of a Gaussian process (eq. 21): a weighted sum of RBF kernels, with no Gram matrix stored.

The LS-SVM, SVDD and kernel MIBC predict by the same sum. ml/kernels/gram.py describes `frame` and `terms`.
"""

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.ml.kernels.gram import BLOCK, MAX_TERMS, TILE, fill_exponents, transform_query
from firstpath.utils.fast_exp import approximate_exp2
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_kernel


@jit_helper
def _sum_block(terms: Floats, weights: Floats, start: int, stop: int, query: Floats) -> float:
    """Over one block of points from `start` on, cut short at `stop`."""
    exponents, scales, total = allocate_stack_array(np.float64, BLOCK)[: stop - start], weights[start:], 0.0
    fill_exponents(terms, query, start, exponents)
    for j in range(len(exponents)):
        total += scales[j] * approximate_exp2(exponents[j])
    return total


@jit_helper
def sum_kernels(frame: Floats, terms: Floats, weights: Floats, start: int, stop: int, x: Floats) -> float:
    """The sum of weights[j] * k(x, point j) over the points from `start` to `stop`."""
    query, total = allocate_stack_array(np.float64, MAX_TERMS), 0.0
    transform_query(frame, x, query)
    for block_start in range(start, stop, BLOCK):
        total += _sum_block(terms, weights, block_start, stop, query)
    return total


@jit_kernel
def fill_means(
    frame: Floats,
    terms: Floats,
    weights: Floats,
    offset: float,
    queries: Floats,
    start: int,
    stop: int,
    out: Floats,
) -> None:
    """Entries `start` to `stop` of out: (queries,). queries: (queries, features)."""
    transformed = allocate_stack_array(np.float64, TILE, MAX_TERMS)
    for tile_start in range(start, stop, TILE):
        count = min(TILE, stop - tile_start)
        for k in range(count):
            transform_query(frame, queries[tile_start + k], transformed[k])
            out[tile_start + k] = offset
        for block_start in range(0, len(weights), BLOCK):
            for k in range(count):
                out[tile_start + k] += _sum_block(terms, weights, block_start, len(weights), transformed[k])

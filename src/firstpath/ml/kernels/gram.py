"""The Mahalanobis RBF kernel k(x, p) = exp(-|T (x - p)|^2 / 2), between queries x and fixed points p.

With u = T (x - centre) and v = T (p - centre), in units that make the base 2, the exponent is
u.v - |v|^2/2 - |u|^2/2: one multiply-add a feature.

frame: (features + 1, features), the rows of T and then the centre.
terms: (count_terms(features), points or more). A column holds -|v|^2/2, then v, then zeros. Points run along
    the rows so that the loops over them vectorise.
"""

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.utils.fast_exp import approximate_exp2
from firstpath.utils.jit.decorators import allocate_stack_array, jit_inline, jit_kernel

# Loads and stores bound the loops over terms, so each pass adds as many as the registers hold.
FIRST_GROUP, GROUP = 8, 4
BLOCK = 256  # points whose exponents are held at once
TILE = 16  # queries evaluated against a block of points while it is in the L1 cache
MAX_TERMS = 256


def count_terms(features: int) -> int:
    return max(FIRST_GROUP, GROUP * (features // GROUP + 1))


@jit_inline
def transform_query(frame: Floats, x: Floats, query: Floats) -> None:
    """Write -|u|^2/2, then u, then zeros, as in a column of `terms`."""
    features = frame.shape[1]
    for k in range(features + FIRST_GROUP):
        query[k] = 0.0
    square = 0.0
    for k in range(features):
        u = 0.0
        for j in range(features):
            u += frame[k, j] * (x[j] - frame[features, j])
        query[k + 1] = u
        square += u * u
    query[0] = -0.5 * square


@jit_inline
def fill_exponents(terms: Floats, query: Floats, start: int, out: Floats) -> None:
    """The exponents between one query and the `len(out)` points from `start` on."""
    norm, a, b, c = terms[0, start:], terms[1, start:], terms[2, start:], terms[3, start:]
    d, e, f, g = terms[4, start:], terms[5, start:], terms[6, start:], terms[7, start:]
    query_norm, qa, qb, qc = query[0], query[1], query[2], query[3]
    qd, qe, qf, qg = query[4], query[5], query[6], query[7]
    for j in range(len(out)):
        out[j] = (
            query_norm
            + norm[j]
            + qa * a[j]
            + qb * b[j]
            + qc * c[j]
            + qd * d[j]
            + qe * e[j]
            + qf * f[j]
            + qg * g[j]
        )
    for k in range(FIRST_GROUP, len(terms), GROUP):
        a, b, c, d = terms[k, start:], terms[k + 1, start:], terms[k + 2, start:], terms[k + 3, start:]
        qa, qb, qc, qd = query[k], query[k + 1], query[k + 2], query[k + 3]
        for j in range(len(out)):
            out[j] += qa * a[j] + qb * b[j] + qc * c[j] + qd * d[j]


@jit_kernel
def fill_gram(frame: Floats, terms: Floats, queries: Floats, start: int, stop: int, out: Floats) -> None:
    """Rows `start` to `stop` of out: (queries, points). queries: (queries, features)."""
    tile, exponents = (
        allocate_stack_array(np.float64, TILE, MAX_TERMS),
        allocate_stack_array(np.float64, BLOCK),
    )
    for tile_start in range(start, stop, TILE):
        count = min(TILE, stop - tile_start)
        for k in range(count):
            transform_query(frame, queries[tile_start + k], tile[k])
        for column in range(0, out.shape[1], BLOCK):
            for k in range(count):
                block = out[tile_start + k, column : column + BLOCK]
                fill_exponents(terms, tile[k], column, exponents[: len(block)])
                for j in range(len(block)):
                    block[j] = approximate_exp2(exponents[j])

"""Passes along each link's measurements."""

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.utils.jit.decorators import jit_inline, jit_kernel


@jit_kernel
def find_previous_rows(links: Ints, segments: Ints, latest_rows: Ints, previous_rows: Ints) -> None:
    """Write the preceding row of each row's link and segment, or -1. `latest_rows` starts as -1 per link."""
    for i in range(len(links)):
        previous = latest_rows[links[i]]
        previous_rows[i] = previous if previous >= 0 and segments[previous] == segments[i] else -1
        latest_rows[links[i]] = i


@jit_kernel
def sum_past_values(values: Array, previous_rows: Ints, decays: Floats, sums: Floats) -> None:
    """Write the exponentially weighted sum of the earlier `values` of each row's link."""
    for i in range(len(values)):
        previous = previous_rows[i]
        sums[i] = decays[i] * (sums[previous] + values[previous]) if previous >= 0 else 0.0


@jit_inline
def _propagate_sums(
    sums: Floats,
    source: int,
    target: int,
    column: int,
    decay: float,
    weight: float,
    posterior: float,
    prior: float,
) -> None:
    sums[target, column] = decay * (sums[source, column] + weight)
    sums[target, column + 1] = decay * (sums[source, column + 1] + weight * posterior)
    sums[target, column + 2] = decay * (sums[source, column + 2] + weight * prior)


@jit_kernel
def pool_los_evidence(
    model_priors: Array, posteriors: Array, discounts: Floats, previous_rows: Ints, decays: Floats,
    prior_count: float, sums: Floats, priors: Array,
) -> None:  # fmt: skip
    """Write each row's prior P(LOS), given the `posteriors` of the earlier and later rows of its link.

    The error model's odds are multiplied by the neighbours' posterior odds over their odds under the model.
    `sums`, shape (rows, 6), is zeroed scratch space.
    """
    for i in range(len(priors)):
        j = previous_rows[i]
        if j >= 0:
            _propagate_sums(sums, j, i, 0, decays[i], discounts[j], posteriors[j], model_priors[j])
    for i in range(len(priors) - 1, -1, -1):
        j = previous_rows[i]
        if j >= 0:
            _propagate_sums(sums, i, j, 3, decays[i], discounts[i], posteriors[i], model_priors[i])
        own = model_priors[i]
        total = sums[i, 0] + sums[i, 3] + prior_count
        observed = sums[i, 1] + sums[i, 4] + prior_count * own
        expected = sums[i, 2] + sums[i, 5] + prior_count * own
        los, nlos = own * observed * (total - expected), (1.0 - own) * (total - observed) * expected
        priors[i] = los / (los + nlos) if 0.0 < own < 1.0 else own

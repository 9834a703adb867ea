import numpy as np
import pytest

from firstpath.core.errors import InputError
from firstpath.positioning.configuration_checks import check_configuration, has_reversed_sign
from tests.positioning.synthetic_rounds import ANCHORS, make_rounds


@pytest.mark.parametrize(("nlos_fraction", "outlier_fraction"), [(0.8, 0.0), (0.3, 0.15)])
@pytest.mark.parametrize("count", [1, 12])
def test_nlos_and_outliers_are_not_mistaken_for_a_unit(nlos_fraction, outlier_fraction, count):
    rng = np.random.default_rng(0)
    for _ in range(100):
        size, site_m, margin = rng.integers(3, 9), rng.choice([2, 5, 30]), rng.choice([0, 0, 1, 5])
        positions = rng.uniform(-margin * site_m, (1 + margin) * site_m, (count, 2))
        errors_m = (rng.random(size) < nlos_fraction) * rng.exponential(1.5, size)
        errors_m = errors_m + rng.normal(0, 0.03, (count, size))
        errors_m += (rng.random((count, size)) < outlier_fraction) * rng.uniform(-50, 200, (count, size))
        assert (
            check_configuration(make_rounds(rng.uniform(0, site_m, (size, 2)), positions, errors_m)) is None
        )


def make_differences(rng, anchors, sign, nlos_fraction, extent=1.0):
    positions = rng.uniform(2, 3, 2) + extent * rng.uniform(-1.8, 1.8, (100, 2))
    errors_m = (rng.random(len(anchors)) < nlos_fraction) * rng.exponential(1.0, len(anchors))
    errors_m = errors_m + rng.normal(0, 0.05, (100, len(anchors)))
    rounds = make_rounds(anchors, positions, errors_m, "tdoa_m", np.zeros(len(anchors), int))
    rounds.measurements.numbers["tdoa_m"] *= sign
    return rounds


def test_reversed_sign_is_rejected():
    with pytest.raises(InputError, match="sign convention seems to be reversed"):
        check_configuration(make_differences(np.random.default_rng(0), ANCHORS, -1, 0.0))


def test_reversed_sign_is_likely_with_four_anchors_on_a_rectangle():
    assert has_reversed_sign(make_differences(np.random.default_rng(0), ANCHORS[:4], -1, 0.0), None)


@pytest.mark.parametrize("extent", [0.0, 0.2, 1.0])
def test_nlos_is_not_rejected_as_a_reversed_sign(extent):
    rng = np.random.default_rng(0)
    for _ in range(40):
        assert (
            check_configuration(make_differences(rng, ANCHORS[: rng.integers(4, 7)], 1, 0.3, extent)) is None
        )

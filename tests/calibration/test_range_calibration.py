import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.calibration.range_calibration import NO_CALIBRATION, Calibration
from firstpath.core.errors import InputError
from tests.calibration.burst_surveys import compute_bias, make_table

ARRAYS = {
    "curves": np.array([[1.0, 1.0, 0.1, 0.1], [1.0, 1.0, 0.2, 0.4]]),
    "offsets_m": np.array([0.05]),
    "lasting_odds": np.array([0.5]),
}


def make_calibration(kind="linear", **changes):
    return Calibration.from_arrays(kind, "direct", ["A"], ["T"], ARRAYS | changes)


@given(
    st.lists(st.floats(-1, 1), min_size=2, max_size=9),
    st.floats(-5, 5),
    st.floats(0.01, 50),
    st.floats(-99, 99),
)
def test_a_curve_is_interpolated_and_held_level_beyond_its_knots(biases, start, density, range_m):
    calibration = make_calibration(curves=np.array([[start, density, *biases]] * 2))
    expected = np.interp(range_m, start + np.arange(len(biases)) / density, biases)
    assert compute_bias(calibration, range_m) == pytest.approx(expected, abs=1e-9)


def test_ranges_that_are_not_finite_stay_so():
    ranges = np.array([np.nan, np.inf, -np.inf])
    np.testing.assert_array_equal(
        make_calibration().calibrate_ranges(make_table(range_m=ranges, anchor="A")), ranges
    )


def test_unknown_anchors_get_the_pooled_curve_and_unknown_tags_no_offset():
    actual = compute_bias(make_calibration(), 1.5, anchor=["A", "B", "A"], tag=["T", "T", "U"])
    assert actual == pytest.approx([0.35, 0.15, 0.3])


def test_no_calibration_changes_nothing():
    assert compute_bias(NO_CALIBRATION, [0.0, 7.0], anchor="A").tolist() == [0.0, 0.0]


def test_arrays_are_what_it_was_made_from():
    np.testing.assert_equal(make_calibration().to_arrays(), ARRAYS)


@pytest.mark.parametrize(
    "changes",
    [
        {"kind": "spline"},
        {"curves": ARRAYS["curves"][:1]},
        {"curves": ARRAYS["curves"][:, :3]},
        {"curves": ARRAYS["curves"] * np.nan},
        {"curves": -ARRAYS["curves"]},
        {"offsets_m": np.zeros(2)},
        {"lasting_odds": np.zeros(1)},
    ],
)
def test_unsound_arrays_are_refused(changes):
    with pytest.raises(InputError, match="calibration"):
        make_calibration(**changes)

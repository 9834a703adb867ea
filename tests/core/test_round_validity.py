import numpy as np

from firstpath.core.round_validity import remove_invalid_values
from tests.positioning.synthetic_rounds import ANCHORS, make_rounds

POSITIONS = np.column_stack([np.linspace(1, 5, 40), np.full(40, 1.5)])


def test_zero_and_stale_ranges_are_removed():
    rounds = make_rounds(ANCHORS, POSITIONS, 0.0)
    ranges_m = rounds.measurements.range_m.reshape(40, -1)
    ranges_m[3, 0], ranges_m[10:, 2] = 0, ranges_m[10, 2]
    is_removed = np.isnan(remove_invalid_values(rounds).measurements.range_m).reshape(40, -1)
    assert is_removed[3, 0]
    assert is_removed[18:, 2].all()
    assert is_removed.sum() == 1 + is_removed[11:, 2].sum()


def test_only_the_impossible_difference_is_removed():
    rounds = make_rounds(ANCHORS, POSITIONS, 0.0, "tdoa_m", np.zeros(6, int))
    rounds.measurements.numbers["tdoa_m"][[0, 1]] = 6.5, 0.0
    assert np.flatnonzero(np.isnan(remove_invalid_values(rounds).measurements.get_values())).tolist() == [0]

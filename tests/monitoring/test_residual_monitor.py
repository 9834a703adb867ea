import numpy as np
import pytest

from firstpath.core.round_batch import select_rounds
from firstpath.monitoring.residual_monitor import ResidualMonitor
from firstpath.positioning.locator import Locator
from tests.positioning.synthetic_rounds import ANCHORS, make_rounds


def monitor_rounds(rounds):
    monitor = ResidualMonitor()
    monitor.add_batch(rounds, Locator().estimate_positions(rounds))
    return monitor


def test_statistics_do_not_depend_on_batch_size_and_the_sample_is_bounded():
    rounds = make_rounds(ANCHORS, np.random.default_rng(0).uniform(1, 3, (700, 2)), [0, 0, 1.5, 0, 0, 0])
    fixes, whole, live = Locator().estimate_positions(rounds), monitor_rounds(rounds), ResidualMonitor()
    for k in range(700):
        live.add_batch(select_rounds(rounds, np.array([k])), fixes[k : k + 1])
    assert sum(part.round_count for part in live._sample) <= 200
    assert live.get_anchor_statistics() == whole.get_anchor_statistics()
    assert live.get_warnings() == whole.get_warnings() != []
    assert whole.get_anchor_statistics()["C"] == pytest.approx((700, 1.5, 1.0), abs=0.1)
    assert whole.get_anchor_statistics()["A"] == pytest.approx((700, 0.0, 0.0), abs=0.1)


@pytest.mark.parametrize(
    ("resolution_s", "expected"), [(0.001, None), (1.0, "steps of 1 s, and 9"), (99, "never advances")]
)
def test_coarse_clock_is_named(resolution_s, expected):
    rounds = make_rounds(ANCHORS, np.random.default_rng(0).uniform(1, 3, (50, 2)), 0.0)
    rounds.measurements.numbers["time_s"] = rounds.compute_round_indices() / 10 // resolution_s * resolution_s
    warnings = monitor_rounds(rounds).get_warnings()
    assert [expected in warning for warning in warnings] == [True] * (expected is not None)


@pytest.mark.parametrize(
    ("column", "references"),
    [("toa_m", None), ("tdoa_m", [0] * 6), ("tdoa_m", [2] * 6), ("tdoa_m", [5, 0, 1, 2, 3, 4])],
)
def test_time_differences_name_only_the_faulty_anchor(column, references):
    positions = np.random.default_rng(0).uniform(1, 3, (100, 2))
    rounds = make_rounds(ANCHORS, positions, [0, 0, 1.5, 0, 0, 0], column, np.array(references))
    (warning,) = monitor_rounds(rounds).get_warnings()
    assert "over 0.5 m: C (100%). They are blocked" in warning


def test_reversed_sign_is_named():
    rounds = make_rounds(ANCHORS, np.random.default_rng(0).uniform(0, 4, (100, 2)), 0.0, "toa_m")
    rounds.measurements.numbers["toa_m"] *= -1
    (warning,) = monitor_rounds(rounds).get_warnings()
    assert "sign convention seems to be reversed" in warning

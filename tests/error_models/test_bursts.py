import numpy as np
import pytest

from firstpath.core.errors import InputError
from firstpath.error_models.bursts import correct_bursts
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.error_models.range_likelihood import CORRECTED, P_NLOS, SIGMA
from firstpath.error_models.registry import METHODS
from firstpath.error_models.training import fit_model
from firstpath.io.tables.survey import read_survey
from tests.calibration.burst_surveys import make_survey, make_table

LINKS, REPEATS = 150, 30


def simulate_transient_nlos(seed):
    """Ranges alone. Three links in four are NLOS for most of their burst."""
    rng = np.random.default_rng(seed)
    is_nlos = (np.arange(LINKS) % 4 > 0)[:, None] & (np.arange(REPEATS) < 22)
    errors_m = rng.normal(0.2, 0.04, (LINKS, 1)) + is_nlos * rng.uniform(0.4, 0.9, is_nlos.shape)
    return make_survey(rng.uniform(2, 15, LINKS), errors_m, repeats=REPEATS, seed=seed)


def simulate_persistent_nlos(seed):
    """Every other link is NLOS throughout, with a weaker first path."""
    rng = np.random.default_rng(seed)
    is_nlos = np.arange(LINKS) % 2
    excess_m = is_nlos * rng.uniform(0.4, 1.2, LINKS)
    powers = {"rx_power_dbm": -80.0, "fp_power_dbm": rng.normal(-83, 0.5, LINKS) - 10 * excess_m}
    errors_m = excess_m + rng.normal(0, 0.04, LINKS)
    return make_survey(
        rng.uniform(2, 15, LINKS), errors_m, repeats=REPEATS, seed=seed, nlos=is_nlos, **powers
    )


def compute_burst_errors(model, rows):
    first_rows, columns = correct_bursts(model, rows)
    return columns["corrected_m"] - rows.numbers["true_range_m"][first_rows], columns


@pytest.mark.parametrize("method", METHODS)
def test_a_burst_that_found_the_direct_path_is_not_mitigated_again(method):
    errors_m, _ = compute_burst_errors(
        fit_model(simulate_transient_nlos(0), method=method, validate=False), simulate_transient_nlos(1)
    )
    assert abs(errors_m.mean()) < 0.02
    assert np.abs(errors_m).mean() < 0.045


def test_sigma_of_a_transient_nlos_burst_is_that_of_a_los_link():
    errors_m, columns = compute_burst_errors(
        fit_model(simulate_transient_nlos(0), validate=False), simulate_transient_nlos(1)
    )
    assert 0.4 < np.sqrt(np.mean((errors_m / columns["sigma_m"]) ** 2)) < 1.2
    assert columns["p_nlos"].max() < 0.1


def test_a_persistent_nlos_burst_still_gains_from_its_diagnostics():
    errors_m, columns = compute_burst_errors(
        fit_model(simulate_persistent_nlos(0), validate=False), simulate_persistent_nlos(1)
    )
    assert np.abs(errors_m[1::2]).mean() < 0.15
    assert np.abs(errors_m[::2]).mean() < 0.05
    assert columns["p_nlos"][::2].max() < 0.5 < columns["p_nlos"][1::2].min()
    assert np.mean(np.abs(errors_m) < 2 * columns["sigma_m"]) > 0.9


def test_a_burst_of_one_is_corrected_as_a_single_range():
    model, rows = (
        fit_model(simulate_transient_nlos(0), validate=False),
        make_table(range_m=[3.0, 9.0], link=["a", "b"]),
    )
    _, columns = correct_bursts(model, rows)
    actual = np.column_stack([columns[name] for name in ("p_nlos", "corrected_m", "sigma_m")])
    assert actual == pytest.approx(model.predict_likelihoods(rows)[:, [P_NLOS, CORRECTED, SIGMA]])


def test_links_keep_the_order_of_the_table_and_anchors_are_never_mixed():
    rows = make_table(
        range_m=[5.0, np.nan, 2.0, 5.02, 7.0, np.inf], link=list("bcabab"), anchor=list("AAAABA")
    )
    first_rows, columns = correct_bursts(DEFAULT_MODEL, rows)
    assert first_rows.tolist() == [0, 1, 2, 4]
    np.testing.assert_allclose(columns["range_m"], [5.01, np.nan, 2.0, 7.0])
    assert all(np.isnan(column).tolist() == [False, True, False, False] for column in columns.values())


@pytest.mark.parametrize("ranges_m", [[], [np.nan]])
def test_a_table_with_no_range(ranges_m):
    first_rows, columns = correct_bursts(DEFAULT_MODEL, make_table(range_m=ranges_m, link="a"))
    assert len(first_rows) == len(ranges_m)
    np.testing.assert_array_equal(columns["corrected_m"], ranges_m)


def test_impossible_ranges_are_removed_before_the_prefilter():
    rows = make_table(range_m=[-30.0] * 25 + [0.0] * 5 + [12.0, 12.02, 11.98] * 4, link="a")
    assert correct_bursts(DEFAULT_MODEL, rows)[1]["corrected_m"] == pytest.approx([12.0], abs=0.01)


def test_a_table_without_links_is_refused():
    with pytest.raises(InputError, match="link"):
        correct_bursts(DEFAULT_MODEL, make_table(range_m=[1.0]))


def test_the_room_is_within_41_mm_on_points_never_seen(data):
    room = read_survey(data / "room/ranges.csv.gz", keep=("point",))
    remainders = np.array(room.ids["point"].names).astype(int)[room.ids["point"].codes] % 3
    errors_m, _ = compute_burst_errors(
        fit_model(room.take(remainders == 1), validate=False), room.take(remainders == 2)
    )
    assert np.abs(errors_m).mean() < 0.041

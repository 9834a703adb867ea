import numpy as np
import polars as pl
import pytest

import firstpath as fp
from firstpath import calibrate_anchors
from firstpath.self_calibration.anchors.frames import align_layout
from tests.tracking.smoothing.simulated_logs import compute_distances, compute_rmse, make_path

HALL = np.array([[0, 0], [10, 0], [10, 8], [0, 8], [5, -1], [4, 9.5], [-2, 4], [12.5, 3.5]], float)


def make_ids(count):
    return [f"A{index}" for index in range(count)]


def simulate_pairs(anchors, max_range_m=np.inf, nlos_fraction=0.0, bias_m=0.0, seed=0):
    generator, ids = np.random.default_rng(seed), np.array(make_ids(len(anchors)))
    distances_m = compute_distances(anchors, anchors)
    first, second = np.nonzero(np.triu(distances_m < max_range_m, 1))
    excess_m = generator.exponential(1.5, len(first)) * (generator.random(len(first)) < nlos_fraction)
    ranges_m = distances_m[first, second] + bias_m + excess_m + generator.normal(0, 0.03, len(first))
    return pl.DataFrame({"tag": ids[first], "anchor": ids[second], "range_m": ranges_m})


def simulate_log(anchors, positions=None):
    time_s = np.arange(900) / 10
    positions = make_path(time_s) if positions is None else positions
    ranges_m = compute_distances(positions, anchors) + np.random.default_rng(1).normal(
        0, 0.04, (900, len(anchors))
    )
    columns = {"time_s": time_s.repeat(len(anchors)), "anchor": make_ids(len(anchors)) * 900}
    return pl.DataFrame(columns | {"range_m": ranges_m.ravel()})


def make_initial(positions, std_m=np.nan):
    columns = dict(zip("xyz", np.transpose(positions), strict=False))
    return {"anchor": make_ids(len(positions)), **columns, "std_m": np.broadcast_to(std_m, len(positions))}


def perturb_positions(anchors, std_m=0.5):
    return anchors + np.random.default_rng(2).normal(0, std_m, anchors.shape)


def compute_aligned_rmse(calibration, expected):
    estimated = calibration.positions[calibration.get_indices(make_ids(len(expected))), :2]
    return compute_rmse(align_layout(estimated, expected[:, :2], np.ones(len(expected))), expected[:, :2])


def make_grid(columns, rows):
    return perturb_positions(8.0 * np.indices((columns, rows)).reshape(2, -1).T, 1.5)


def test_frame_convention_without_initial_coordinates():
    calibration = calibrate_anchors(simulate_pairs(HALL, bias_m=0.25))
    assert calibration.ids == tuple(make_ids(8))
    assert calibration.positions == pytest.approx(HALL, abs=0.15)
    assert calibration.positions[0] == pytest.approx([0, 0], abs=1e-9)
    assert calibration.positions[1, 1] == pytest.approx(0, abs=1e-9)
    assert (
        "A0 is the origin, A1 is in the +x direction from it, and A2 is on the +y side" in calibration.report
    )
    assert calibration.moved == calibration.undetermined == calibration.ambiguous == ()


def test_four_anchors():
    assert compute_aligned_rmse(calibrate_anchors(simulate_pairs(HALL[:4])), HALL[:4]) < 0.08


@pytest.mark.parametrize("seed", range(4))
def test_sparse_graph_with_nlos_does_not_fold(seed):
    anchors = make_grid(7, 4)
    calibration = calibrate_anchors(simulate_pairs(anchors, 18.0, 0.15, seed=seed))
    assert compute_aligned_rmse(calibration, anchors) < 0.25


def test_z_is_kept_and_used():
    anchors = np.column_stack([HALL, [0.3, 5, 1, 4, 2, 6, 0.5, 3]])
    calibration = calibrate_anchors(simulate_pairs(anchors), make_initial(anchors * (np.nan, np.nan, 1)))
    assert calibration.positions[:, 2].tolist() == anchors[:, 2].tolist()
    assert compute_aligned_rmse(calibration, anchors) < 0.08


@pytest.mark.parametrize("fixed_count", [1, 2, 3])
def test_fixed_anchors_define_the_frame(fixed_count):
    angle = 0.7 * (fixed_count > 1)
    anchors = HALL @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]] + (5e5, 5e6)
    is_fixed = np.arange(8) < fixed_count
    calibration = calibrate_anchors(
        simulate_pairs(anchors), make_initial(np.where(is_fixed[:, None], anchors, np.nan), 0.0)
    )
    assert calibration.positions[is_fixed] == pytest.approx(anchors[is_fixed], abs=1e-9)
    assert calibration.positions == pytest.approx(anchors, abs=0.2)
    assert (calibration.std_m == 0).tolist() == is_fixed.tolist()
    assert ("By convention" in calibration.report) == (fixed_count < 3)


@pytest.mark.parametrize("is_known", [True, False])
def test_tag_log(is_known):
    calibration = calibrate_anchors(
        simulate_log(HALL), make_initial(perturb_positions(HALL), 0.5) if is_known else None
    )
    assert compute_aligned_rmse(calibration, HALL) < 0.08
    assert calibration.moved == calibration.undetermined == calibration.ambiguous == ()


def test_tdoa_log_improves_rough_coordinates():
    ranges_m = simulate_log(HALL)["range_m"].to_numpy().reshape(-1, 8)
    log = simulate_log(HALL).with_columns(
        reference_anchor=pl.lit("A0"), tdoa_m=(ranges_m - ranges_m[:, :1]).ravel()
    )
    calibration = calibrate_anchors(
        log.drop("range_m").filter(pl.col("anchor") != "A0"), make_initial(perturb_positions(HALL), 0.5)
    )
    assert compute_aligned_rmse(calibration, HALL) < 0.2


def test_tag_log_locates_an_anchor_without_pair_ranges():
    calibration = calibrate_anchors([simulate_pairs(HALL[:3]), simulate_log(HALL[:4])])
    assert calibration.positions == pytest.approx(HALL[:4], abs=0.15)


@pytest.mark.parametrize("std_m", [0.0, 0.03])
@pytest.mark.parametrize("simulate", [simulate_pairs, simulate_log])
def test_moved_anchor_is_named(simulate, std_m):
    actual = HALL.copy()
    actual[5] += (1.2, -0.9)
    calibration = calibrate_anchors(simulate(actual), make_initial(HALL, std_m))
    assert calibration.moved == ("A5",)
    assert calibration.positions == pytest.approx(actual if std_m else HALL, abs=0.15)
    assert "Moved: A5" in calibration.report


def test_weakly_connected_anchors_are_named():
    anchors = np.vstack([HALL, [[15, -4], [20, 12], [30, 30]]])
    pairs = simulate_pairs(anchors).filter(
        pl.col("anchor").is_in(make_ids(8))
        | (pl.col("anchor") == "A8") & pl.col("tag").is_in(["A1", "A7"])
        | (pl.col("anchor") == "A9") & (pl.col("tag") == "A2")
    )
    calibration = calibrate_anchors(pairs, make_initial(anchors * np.nan))
    assert calibration.ambiguous == ("A8",)
    assert set(calibration.undetermined) == {"A9", "A10"}
    assert calibration.ids == tuple(make_ids(9))
    assert calibration.std_m[8] > 2.0 > 0.1 > calibration.std_m[:8].max()


def test_part_on_a_hinge_is_mirror_ambiguous():
    anchors = np.vstack([HALL[:7], [[14, 1], [15, 6], [18, 3]]])
    is_inside = pl.col("tag").is_in(["A1", "A2", "A7", "A8"]) | pl.col("anchor").is_in(make_ids(7))
    assert set(calibrate_anchors(simulate_pairs(anchors).filter(is_inside)).ambiguous) == {"A7", "A8", "A9"}


def test_resting_tag_determines_nothing():
    rough = perturb_positions(HALL)
    calibration = calibrate_anchors(
        simulate_log(HALL, np.tile([4.0, 3.0], (900, 1))), make_initial(rough, 0.5)
    )
    assert len(calibration.undetermined) >= 7
    assert compute_rmse(calibration.positions, HALL) <= compute_rmse(rough, HALL)


def test_std_m_covers_the_error():
    anchors, normalized_squares = make_grid(4, 3), []
    for seed in range(12):
        pairs = simulate_pairs(anchors, nlos_fraction=0.1, seed=seed)
        biases_m = dict(zip(make_ids(12), np.random.default_rng(seed).normal(0, 0.07, 12), strict=True))
        errors_m = [
            biases_m[first] + biases_m[second] for first, second in pairs.select("tag", "anchor").rows()
        ]
        calibration = calibrate_anchors(
            pairs.with_columns(pl.col("range_m") * (1 + 0.007 * (-1) ** seed) + np.array(errors_m))
        )
        normalized_squares.append(
            compute_aligned_rmse(calibration, anchors) ** 2 / np.mean(2 * calibration.std_m**2)
        )
    assert 0.4 < np.mean(normalized_squares) < 1.6


def test_result_is_accepted_as_anchors():
    locator = fp.Locator(calibrate_anchors(simulate_pairs(HALL)))
    fix = locator.locate(dict(zip(make_ids(8), np.linalg.norm(HALL - (3, 2), axis=1), strict=True)))
    assert fix.position == pytest.approx([3, 2], abs=0.15)


@pytest.mark.parametrize(
    ("log", "arguments", "message"),
    [
        (simulate_pairs(HALL[:2]), {"anchors": make_initial(HALL * np.nan)}, "requires 3 anchors"),
        (simulate_pairs(HALL), {"height": 1.0}, "requires an anchors file with z"),
        (simulate_pairs(HALL).drop("anchor"), {}, "anchor"),
        (simulate_pairs(HALL), {"anchors": {"B": (0, 0), "C": (1, 0), "D": (0, 1)}}, "not among the anchors"),
        (simulate_log(HALL).with_columns(tag=pl.lit("A0")), {}, "rename the tag"),
        (simulate_pairs(HALL), {"anchors": make_initial(make_grid(43, 7))}, "at most 300 anchors"),
        ([], {}, "at least one table"),
    ],
)
def test_invalid_input(log, arguments, message):
    with pytest.raises(fp.InputError, match=message):
        calibrate_anchors(log, **arguments)

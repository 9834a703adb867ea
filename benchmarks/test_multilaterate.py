"""l1 and l2 fixes on simulated layouts in which half the ranges are NLOS.

Accuracy is the mean position error, and the fraction of rounds that end more than MAX_EXCESS_COST above the
least cost that any solver found.
"""

import numpy as np
import pytest

import firstpath as fp
from benchmarks.peers import solve_blocked_numpy, solve_gtsam, solve_leastsq

TABLE = "Least squares (l2) and l1, a fix"
MAX_EXCESS_COST = 0.01
BLOCKED_PEERS = {"l2": "blocked NumPy Gauss-Newton", "l1": "blocked NumPy IRLS"}


def make_layouts(round_count, anchor_count=5, dimensions=2, missing_fraction=0.0, is_surrounded=False):
    """Return anchors, ranges and tags. The anchors are uniform in a 20 m square, or surround the tag."""
    rng, size_m = np.random.default_rng(0), np.array([20, 20, 6])[:dimensions]
    shape = round_count, anchor_count
    anchors, tags = rng.random((*shape, dimensions)) * size_m, rng.random((round_count, dimensions)) * size_m
    if is_surrounded:
        angles = (np.arange(anchor_count) + rng.uniform(-0.3, 0.3, shape)) * 2 * np.pi / anchor_count
        anchors[..., :2] = 10 + 17 * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    errors_m = rng.normal(0, 0.1, shape) + (rng.random(shape) < 0.5) * rng.exponential(1.0, shape)
    ranges = np.linalg.norm(anchors - tags[:, None], axis=2) + errors_m
    optional = ranges[:, dimensions + 1 :]
    optional[rng.random(optional.shape) < missing_fraction] = np.nan
    return anchors, ranges, tags


def measure_accuracy(solvers, anchors, ranges, tags, norm):
    """Describe each solver on the rounds that all of them solve, and check that ours is global."""
    positions = {name: np.asarray(solve()) for name, solve in solvers.items()}
    count = min(map(len, positions.values()))
    costs = {}
    for name, estimates in positions.items():
        residuals_m = np.linalg.norm(anchors[:count] - estimates[:count, None], axis=2) - ranges[:count]
        costs[name] = np.nansum(np.abs(residuals_m) ** int(norm[1]), axis=1)
    min_costs = np.min(list(costs.values()), axis=0)
    assert np.mean(costs["firstpath"] > min_costs + MAX_EXCESS_COST) <= 0.001
    accuracy = {}
    for name, estimates in positions.items():
        accuracy[name] = f"{np.linalg.norm(estimates[:count] - tags[:count], axis=1).mean():.2f} m"
        if "Huber" not in name:  # it minimises another cost
            accuracy[name] += f", {np.mean(costs[name] > min_costs + MAX_EXCESS_COST):.1%} not optimal"
    return accuracy


@pytest.mark.parametrize("norm", ["l2", "l1"])
@pytest.mark.parametrize(
    ("round_count", "anchor_count", "dimensions", "missing_fraction"),
    [
        (100, 5, 2, 0),
        (10_000, 5, 2, 0),
        (100_000, 5, 2, 0),
        (5_000, 16, 2, 0.3),
        (2_000, 64, 2, 0),
        (5_000, 8, 3, 0),
    ],
)
def test_batch(compare_timings, norm, round_count, anchor_count, dimensions, missing_fraction):
    anchors, ranges, tags = make_layouts(round_count, anchor_count, dimensions, missing_fraction)
    peer_count = min(round_count, 100_000 if norm == "l2" else 10_000)
    solvers = {
        "firstpath": lambda: fp.multilaterate(anchors, ranges, norm),
        BLOCKED_PEERS[norm]: lambda: solve_blocked_numpy(anchors[:peer_count], ranges[:peer_count], norm),
    }
    work = f"{norm}, {anchor_count} anchors, {dimensions}D, batch of {round_count:,}"
    compare_timings(
        work + (f", {missing_fraction:.0%} missing" if missing_fraction else ""),
        solvers["firstpath"],
        {BLOCKED_PEERS[norm]: (solvers[BLOCKED_PEERS[norm]], peer_count)},
        table=TABLE,
        items=round_count,
        rounds=9,
        accuracy=measure_accuracy(solvers, anchors, ranges, tags, norm),
        publish=anchor_count in (5, 8),
    )


@pytest.mark.parametrize(
    ("norm", "peer_name", "solve"),
    [("l2", "SciPy leastsq", solve_leastsq), ("l1", "GTSAM, Huber loss", solve_gtsam)],
)
def test_single_fix(compare_timings, norm, peer_name, solve):
    anchors, ranges, tags = make_layouts(300)
    rounds = list(zip(anchors, ranges, strict=True))
    solvers = {
        "firstpath": lambda: [fp.multilaterate(*arguments, norm) for arguments in rounds],
        peer_name: lambda: [solve(*arguments) for arguments in rounds],
    }
    compare_timings(
        f"{norm}, 5 anchors, 2D, one call",
        solvers["firstpath"],
        {peer_name: (solvers[peer_name], len(rounds))},
        table=TABLE,
        items=len(rounds),
        accuracy=measure_accuracy(solvers, anchors, ranges, tags, norm),
    )


@pytest.mark.parametrize("norm", ["l2", "l1"])
@pytest.mark.parametrize("is_batch", [True, False])
@pytest.mark.parametrize("is_surrounded", [True, False])
def test_tdoa_against_ranging(compare_timings, norm, is_batch, is_surrounded):
    anchors, ranges, tags = make_layouts(10_000 if is_batch else 300, is_surrounded=is_surrounded)
    calls = [(anchors, ranges, ranges - ranges[:, :1])]
    calls = calls if is_batch else list(zip(*calls[0], strict=True))
    solvers = {
        "firstpath": lambda: [
            fp.multilaterate(a, norm=norm, tdoa_m=t, reference_anchor=0) for a, _, t in calls
        ],
        "firstpath on ranges": lambda: [fp.multilaterate(a, r, norm) for a, r, _ in calls],
    }
    errors_m = {name: np.linalg.norm(np.vstack(solve()) - tags, axis=1) for name, solve in solvers.items()}
    assert np.median(errors_m["firstpath"]) < 1.5
    layout = "around the tag" if is_surrounded else "at random"
    compare_timings(
        f"{norm} TDOA, 5 anchors {layout}, {'batch of 10,000' if is_batch else 'one call'}",
        solvers["firstpath"],
        {"firstpath on ranges": (solvers["firstpath on ranges"], len(tags))},
        table=TABLE,
        items=len(tags),
        rounds=9,
        accuracy={name: f"median {np.median(errors):.2f} m" for name, errors in errors_m.items()},
        publish=is_batch,
    )

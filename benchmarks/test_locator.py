"""Whole posterior fixes, from diagnostics to covariance, on simulated links that the model never saw."""

import subprocess
import sys

import lightgbm
import numpy as np
import pytest

import firstpath as fp
from benchmarks.peers import solve_gtsam, solve_leastsq
from firstpath.core.measurements import DIAGNOSTICS

TABLE = "The posterior fix"
PEER_ROUNDS = 200


@pytest.fixture(scope="module")
def simulation():
    return fp.simulate(seed=11, points=200, rounds=1_000, waveforms=True)


@pytest.fixture(scope="module")
def model(simulation):
    return fp.fit(simulation.survey.numbers | {"link": simulation.survey.ids["link"].codes})


def draw_rounds(simulation, round_count, anchor_count, dimensions=2, missing_fraction=0.0):
    """Rows of the walk, each from an anchor at its true distance from the origin, in a random direction."""
    rng, walk = np.random.default_rng(0), simulation.walk
    rows = rng.integers(len(walk), size=(round_count, anchor_count))
    directions = rng.normal(size=(round_count, anchor_count, dimensions))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    anchors = directions * walk.numbers["true_range_m"][rows, None]
    ranges = np.where(rng.random(rows.shape) < missing_fraction, np.nan, walk.range_m[rows])
    ranges[:, : dimensions + 1] = walk.range_m[rows[:, : dimensions + 1]]
    return rows, anchors, ranges, {name: walk.numbers[name][rows] for name in DIAGNOSTICS}


def make_peer(solve, anchors, ranges):
    rounds = zip(anchors[:PEER_ROUNDS], ranges[:PEER_ROUNDS], strict=True)
    problems = [(positions[row == row], row[row == row]) for positions, row in rounds]
    return lambda: [solve(*problem) for problem in problems]


def measure_accuracy(ours, peers):
    """The mean error on the peers' rounds, whose tags are at the origin."""
    functions = {"firstpath": ours} | {name: peer for name, (peer, _) in peers.items()}
    errors_m = {
        name: np.linalg.norm(np.array(function())[:PEER_ROUNDS, :2], axis=1).mean()
        for name, function in functions.items()
    }
    assert errors_m["firstpath"] == min(errors_m.values())
    return {name: f"mean error {error_m:.2f} m" for name, error_m in errors_m.items()}


@pytest.mark.parametrize("inputs", ["diagnostics", "waveforms", "ranges only"])
def test_one_fix(compare_timings, simulation, model, inputs):
    rows, anchors, ranges, diagnostics = draw_rounds(simulation, 1_000, 5)
    model = fp.fit(simulation.survey) if inputs == "waveforms" else model if inputs == "diagnostics" else None
    calls = []
    for k in range(len(ranges)):
        arguments = {} if model is None else {name: values[k] for name, values in diagnostics.items()}
        arguments |= {"cir": simulation.walk.cir[rows[k]]} if inputs == "waveforms" else {}
        calls.append((fp.Locator(anchors[k], model), ranges[k], arguments))

    def locate_each():
        positions = []
        for locator, round_ranges, arguments in calls:
            fix = locator.locate(round_ranges, **arguments)
            position, _ = fix.position, fix.covariance
            positions.append(position)
        return positions

    solvers = {"SciPy leastsq": solve_leastsq, "GTSAM, Huber loss": solve_gtsam}
    peers = {name: (make_peer(solve, anchors, ranges), PEER_ROUNDS) for name, solve in solvers.items()}
    compare_timings(
        f"One fix from Python, 5 anchors, {inputs}", locate_each, peers, table=TABLE, items=len(calls),
        accuracy=measure_accuracy(locate_each, peers), publish=inputs != "waveforms",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("round_count", "anchor_count", "dimensions", "missing_fraction"),
    [(200, 5, 2, 0), (5_000, 5, 2, 0), (50_000, 5, 2, 0), (5_000, 3, 2, 0), (5_000, 8, 3, 0),
     (2_000, 16, 2, 0.3), (1_000, 64, 2, 0)],
)  # fmt: skip
def test_batch(compare_timings, simulation, model, round_count, anchor_count, dimensions, missing_fraction):
    _, anchors, ranges, diagnostics = draw_rounds(
        simulation, round_count, anchor_count, dimensions, missing_fraction
    )
    locator = fp.Locator(model=model)

    def locate_batch():
        return locator.locate_many(ranges, anchors=anchors, **diagnostics).position

    is_headline = (round_count, anchor_count) in ((5_000, 5), (1_000, 64))
    work = f"Batch of {round_count:,}, {anchor_count} anchors, {dimensions}D"
    work += f", {missing_fraction:.0%} missing" if missing_fraction else ""
    peers = {"SciPy leastsq": (make_peer(solve_leastsq, anchors, ranges), PEER_ROUNDS)}
    compare_timings(
        work, locate_batch, peers, table=TABLE, items=round_count,
        accuracy=measure_accuracy(locate_batch, peers), publish=is_headline,
    )  # fmt: skip


@pytest.mark.parametrize("form", ["one fix", "one fix by id", "batch of 2,000"])
def test_tdoa_against_ranging(compare_timings, form):
    rng, ids = np.random.default_rng(0), "ABCDE"
    anchors, tags = (
        np.array([[0, 0], [10, 0], [10, 8], [0, 8], [5, -1]]),
        rng.uniform([1, 1], [9, 7], (2_000, 2)),
    )
    ranges = np.linalg.norm(tags[:, None] - anchors, axis=2) + rng.normal(0, 0.05, (2_000, 5))
    ranges += (rng.random(ranges.shape) < 0.3) * rng.exponential(0.5, ranges.shape)
    locator, tdoa_m, reference = fp.Locator(anchors, anchor_ids=ids), ranges - ranges[:, :1], "A"
    if form == "one fix by id":
        ranges = [dict(zip(ids, row, strict=True)) for row in ranges.tolist()]
        tdoa_m, reference = [{(ids[k], "A"): row[k] for k in range(1, 5)} for row in tdoa_m.tolist()], None

    def locate_ranges():
        return (
            locator.locate_many(ranges)
            if form.startswith("batch")
            else [locator.locate(row) for row in ranges]
        )

    def locate_differences():
        if form.startswith("batch"):
            return locator.locate_many(tdoa_m=tdoa_m, reference_anchor=reference)
        return [locator.locate(tdoa_m=row, reference_anchor=reference) for row in tdoa_m]

    peers = {"the same from ranges": (locate_ranges, len(tags))}
    fixes = compare_timings(
        f"TDOA, 5 anchors, {form}",
        locate_differences,
        peers,
        table=TABLE,
        items=len(tags),
        publish=form == "one fix",
    )
    assert np.median([np.linalg.norm(fix.position - tag) for fix, tag in zip(fixes, tags, strict=True)]) < 0.2


def test_against_lightgbm_then_leastsq(compare_timings, simulation, model):
    survey = simulation.survey.numbers
    features = np.column_stack([survey[name] for name in ("range_m", *DIAGNOSTICS)])
    booster = lightgbm.train(
        {"objective": "l1", "num_threads": 1, "verbose": -1},
        lightgbm.Dataset(features, survey["range_m"] - survey["true_range_m"]),
    )
    _, anchors, ranges, diagnostics = draw_rounds(simulation, 5_000, 5)
    locator = fp.Locator(model=model)

    def correct_and_solve():
        rows = np.stack([column[:PEER_ROUNDS] for column in (ranges, *diagnostics.values())], axis=2)
        corrections = booster.predict(rows.reshape(-1, rows.shape[2]), num_threads=1).reshape(PEER_ROUNDS, -1)
        return make_peer(solve_leastsq, anchors, ranges[:PEER_ROUNDS] - corrections)()

    def locate_batch():
        return locator.locate_many(ranges, anchors=anchors, **diagnostics).position

    peers = {"LightGBM, then SciPy leastsq": (correct_and_solve, PEER_ROUNDS)}
    compare_timings(
        "Batch of 5,000, against a learned correction", locate_batch, peers, table=TABLE, items=len(ranges),
        accuracy=measure_accuracy(locate_batch, peers), publish=False,
    )  # fmt: skip


def test_warm_start(compare_timings, model, tmp_path):
    model.save(tmp_path / "site.model")
    first_fix = (
        f"import firstpath as fp; model = fp.load({str(tmp_path / 'site.model')!r}); "
        "fp.Locator([[0, 0], [6, 0], [6, 4]], model)"
        ".locate([2.2, 4.1, 5.0], **{name: [1.0] * 3 for name in model.needs[1:]})"
    )

    def make_runner(code):
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    peers = {"import sklearn.gaussian_process": (make_runner("import sklearn.gaussian_process"), 1)}
    compare_timings(
        "Import, load a model, first fix",
        make_runner(first_fix),
        peers,
        table="Start-up",
        rounds=2,
        publish=False,
    )

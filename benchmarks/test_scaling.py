"""The public functions and the commands at a tenth of the usual size, the usual size, and ten times that.

The usual site has 6 anchors, a survey of 2,400 measurements, and a walk of 1,000 rounds.
"""

import functools
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import firstpath as fp
from benchmarks.conftest import time_call, time_warm_call
from benchmarks.tabulate import format_duration
from benchmarks.test_commands import make_command
from firstpath.simulation.mock_device import Walk
from tests.gateway.helpers import write_anchors

SEED = 2027  # of no other benchmark
SCALES = 0.1, 1, 10
POINTS, ROUNDS = 80, 1000
FEATURES = "range_m", "fp_amp2", "cir_power"


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return [make_site(scale, tmp_path_factory.mktemp("site")) for scale in SCALES]


def make_site(scale, directory):
    sizes = {"seed": SEED, "points": round(POINTS * scale), "rounds": round(ROUNDS * scale)}
    simulation, walk = fp.simulate(**sizes, unsurveyed=True), Walk("mauwb", seed=SEED)
    size_options = [text for name, value in sizes.items() for text in (f"--{name}", value)]
    make_command("simulate", "-o", directory, "--unsurveyed", "--no-waveforms", *size_options)()
    (directory / "capture").write_bytes(b"".join(map(walk.encode_cycle, range(sizes["rounds"]))))
    write_anchors(directory / "device_anchors.csv", walk.anchors)
    model, survey = fp.fit(directory / "survey.csv"), simulation.survey.numbers
    model.save(directory / "site.model")
    rows = slice(None, None, 5)  # one of each link's repeats
    features = np.column_stack([np.abs(survey[name][rows]) for name in FEATURES])
    errors_m = survey["range_m"] - survey["true_range_m"]
    return SimpleNamespace(
        sizes=sizes, size_options=size_options, directory=directory, simulation=simulation, walk=walk,
        site=(simulation.anchors, model, simulation.height_m, simulation.anchor_ids),
        ranges=simulation.ranges, diagnostics=simulation.diagnostics, times_s=np.arange(sizes["rounds"]) / 10,
        features=features, nlos=survey["nlos"][rows], errors_m=errors_m[rows],
    )  # fmt: skip


def iter_rounds(case):
    for index, (time_s, ranges) in enumerate(zip(case.times_s.tolist(), case.ranges, strict=True)):
        yield time_s, ranges, {name: values[index] for name, values in case.diagnostics.items()}


def locate_each(case):
    locator = fp.Locator(*case.site)
    return [locator.locate(ranges, **named).to_dict() for _, ranges, named in iter_rounds(case)]


def track_each(case):
    tracker = fp.Tracker(*case.site)
    return [tracker.update(time_s, ranges, **named) for time_s, ranges, named in iter_rounds(case)]


def track_each_range(case):
    tracker, ids = fp.Tracker(case.site[0], None, *case.site[2:]), case.site[3]
    for time_s, ranges in zip(case.times_s.tolist(), case.ranges.tolist(), strict=True):
        for anchor, range_m in zip(ids, ranges, strict=True):
            tracker.update_range(time_s, anchor, range_m)


def feed_each(case):
    gateway = fp.Gateway(None, "mauwb", anchors=case.walk.anchors, height=case.walk.height_m)
    lines = (case.directory / "capture").read_bytes().splitlines(keepends=True)
    return [gateway.feed(line, index / 10) for index, line in enumerate(lines)]


def fit_and_predict(estimator_type, target, case):
    return estimator_type().fit(case.features, getattr(case, target)).predict(case.features)


FUNCTIONS = {
    "simulate": lambda case: fp.simulate(**case.sizes),
    "fit, a survey": lambda case: fp.fit(case.simulation.survey),
    "fit, a log": lambda case: fp.fit(
        case.simulation.log, anchors=case.directory / "anchors.csv", height=case.site[2]
    ),
    "load and save": lambda case: fp.load(case.directory / "site.model").save(case.directory / "copy.model"),
    "calibrate_anchors": lambda case: fp.calibrate_anchors(
        case.simulation.log, case.directory / "rough_anchors.csv", case.site[2]
    ),
    "evaluate": lambda case: fp.evaluate(case.simulation.survey, folds=2),
    "sweep": lambda case: fp.sweep(case.simulation.survey, trials=case.sizes["rounds"], folds=2),
    "make_likelihoods": lambda case: fp.make_likelihoods(case.ranges.ravel(), case.ranges.ravel(), 0.1),
    "multilaterate": lambda case: fp.multilaterate(case.site[0], case.ranges, height=case.site[2]),
    "Locator.locate": locate_each,
    "Locator.locate_many": lambda case: (
        fp.Locator(*case.site).locate_many(case.ranges, **case.diagnostics).to_dict()
    ),
    "Tracker.update": track_each,
    "Tracker.update_range": track_each_range,
    "Smoother.smooth": lambda case: fp.Smoother(*case.site).smooth(
        case.times_s, case.ranges, **case.diagnostics
    ),
    "Gateway.feed": feed_each,
}
for name in "MIBC", "LSSVMClassifier", "SVDD", "FCE":
    FUNCTIONS[name] = functools.partial(fit_and_predict, getattr(fp, name), "nlos")
for name in "GPR", "FuzzyGPR", "LSSVMRegressor":
    FUNCTIONS[name] = functools.partial(fit_and_predict, getattr(fp, name), "errors_m")

SITE = "--anchors anchors.csv --height 1.2"
COMMANDS = {
    "simulate": "simulate {sizes} --no-waveforms -o {output}",
    "fit": "fit survey.csv -o {output}.model",
    "calibrate-anchors": "calibrate-anchors log.csv --anchors rough_anchors.csv --height 1.2 -o {output}.csv",
    "correct": "correct log.csv --model site.model -o {output}.csv",
    "locate": f"locate log.csv {SITE} -o {{output}}.csv",
    "locate --track": f"locate log.csv {SITE} --track -o {{output}}.csv",
    "locate --smooth": f"locate log.csv {SITE} --smooth -o {{output}}.csv",
    "locate --plot": f"locate log.csv {SITE} --truth truth.csv --plot {{output}}.png -o {{output}}.csv",
    "run": "run capture --device mauwb --anchors device_anchors.csv --height 1.2 --json",
    "evaluate": "evaluate survey.csv --folds 2 -o {output}",
    "sweep": "sweep survey.csv --folds 2 --trials {trials} -o {output}",
}


def record_scaling(compare_timings, work, calls):
    small, usual, large = calls
    figures = {}
    compare_timings(
        work, usual, table="Every function and command, at the usual size", figures=figures, rounds=3
    )
    figures["a tenth:"] = format_duration(time_warm_call(small))
    figures["ten times:"] = format_duration(time_call(large))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(compare_timings, sites, name):
    record_scaling(compare_timings, name, [functools.partial(FUNCTIONS[name], case) for case in sites])


@pytest.mark.parametrize("name", COMMANDS)
def test_command(compare_timings, sites, name, monkeypatch, tmp_path):
    """In this process: a command's own start takes about 0.6 s more."""
    output_numbers = count()

    def run_command(case):
        monkeypatch.chdir(case.directory)
        sizes, output = " ".join(map(str, case.size_options)), tmp_path / str(next(output_numbers))
        words = COMMANDS[name].format(sizes=sizes, trials=case.sizes["rounds"], output="{}").split()
        make_command(*(word.format(output) for word in words))()

    record_scaling(compare_timings, f"`firstpath {name}`", [functools.partial(run_command, c) for c in sites])

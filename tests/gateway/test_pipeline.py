"""The same measurements as a table, as a capture and live."""

import json
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import firstpath as fp
from firstpath.core.anchor_map import AnchorMap
from firstpath.core.fix_layout import FIX_SIZE, RANGES_USED
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.gateway.pipeline import Pipeline
from firstpath.io.devices.base import RangeMessage
from firstpath.io.devices.registry import make_decoder
from firstpath.io.rounds.geometry import ANCHOR_COLUMNS
from firstpath.io.tables.ranges import open_ranges
from firstpath.io.tables.rounds import TableRounds

ANCHORS = {"A": (0, 0, 2.5), "B": (8, 0, 2.4), "C": (8, 6, 2.6), "D": (0, 6, 2.5), "E": (4, -1, 0.5)}


def make_row(number, anchor, tag="T", error_m=0.0, anchors=ANCHORS):
    range_m = np.linalg.norm(np.subtract(anchors[anchor], (2 + number / 15, 2 + number / 30, 1))) + error_m
    return {"round": number, "time_s": number / 10, "tag": tag, "anchor": anchor, "range_m": float(range_m)}


def to_list_line(rows):
    return rows[0] | {
        name: [row[name] for row in rows] for name in rows[0].keys() - {"round", "time_s", "tag"}
    }


def locate_table(rows, track, anchors=ANCHORS, model=DEFAULT_MODEL):
    """Returns {tag: fix values}, like `locate_lines`, and the warnings."""
    anchor_map, estimator, by_tag = (
        anchors and AnchorMap.from_mapping(anchors),
        (fp.Tracker if track else fp.Locator)(model=model),
        {},
    )
    with open_ranges(pl.DataFrame(rows, infer_schema_length=None)) as table:
        reader = TableRounds(table, model, anchors=anchor_map, height_m=1.0)
        for rounds, _ in reader:
            tags = rounds.measurements.ids["tag"].take(rounds.starts[:-1]).to_strings()
            for tag, values in zip(tags, estimator.estimate_positions(rounds).values, strict=True):
                by_tag.setdefault(tag, []).append(values)
    return by_tag, reader.get_warnings()


def locate_lines(lines, track, live, anchors=ANCHORS, model=DEFAULT_MODEL):
    pipeline, decoder = (
        Pipeline(anchors=anchors, model=model, height=1.0, track=track, live=live),
        make_decoder("jsonl"),
    )
    records, by_tag = [], {}
    for line in lines:
        records += pipeline.process_messages(decoder.feed(json.dumps(line).encode() + b"\n"), 0.0)
    records += pipeline.flush()
    for _, _, tag, fix in records:
        by_tag.setdefault(tag, []).append(np.frombuffer(fix))
    assert [record[0] for record in records] == list(range(len(records)))
    drained = np.concatenate([fixes.values for _, fixes in pipeline.drain_rounds()])
    np.testing.assert_array_equal(drained, [np.frombuffer(record[3]) for record in records])
    return by_tag, pipeline.get_warnings()


def check_paths_agree(rows, lines=None, track=False, anchors=ANCHORS, model=DEFAULT_MODEL):
    """Returns the fix values of tag T."""
    expected, expected_warnings = locate_table(rows, track, anchors, model)
    for live in (False, True):
        by_tag, warnings = locate_lines(lines or rows, track, live, anchors, model)
        assert (by_tag.keys(), warnings) == (expected.keys(), expected_warnings)
        for tag, values in expected.items():
            np.testing.assert_allclose(by_tag[tag], values, rtol=1e-9, atol=1e-12)
    return np.array(expected["T"]).reshape(-1, FIX_SIZE)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    form=st.sampled_from(["counter", "time", "list", "list with counter", "halves"]),
    track=st.booleans(),
    burst_size=st.sampled_from([1, 3]),
)
def test_table_capture_and_live_give_equal_fixes(seed, form, track, burst_size):
    """Two tags, with dropouts, failure values, a stale anchor and bursts."""
    rng, rows, lines = np.random.default_rng(seed), [], []
    for number in range(45):
        for tag in "TU":
            dropped = rng.choice(list("BDE")) if number % 2 and number > 2 and rng.random() < 0.4 else None
            repeats = burst_size if form in ("counter", "time") else 1
            new = [
                make_row(number, a, tag, rng.normal(0, 0.03))
                for a in ANCHORS
                if a != dropped
                for _ in range(repeats)
            ]
            for row in new:
                if rng.random() < 0.03:
                    row["range_m"] = float(rng.choice([0, -30]))
                elif row["anchor"] == "C" and tag == "U" and number > 25:
                    row["range_m"] = 5.5
                if form in ("time", "list"):
                    del row["round"]
            rows += new
            if form == "halves":
                lines += [to_list_line(new[:2]), to_list_line(new[2:])]
            else:
                lines += [to_list_line(new)] if form.startswith("list") else new
    assert len(check_paths_agree(rows, lines, track)) == 45


@pytest.mark.parametrize("late_index", [3, 4, 6, 9])
def test_late_range_joins_its_round(late_index):
    rows = [make_row(number, anchor) for number in range(3) for anchor in ANCHORS]
    rows.insert(late_index + 3, rows.pop(late_index))
    assert check_paths_agree(rows)[:, RANGES_USED].tolist() == [5, 5, 5]


def test_round_height_is_the_mean_of_its_rows():
    rows = [make_row(0, a) | {"height_m": z} for a, z in zip(ANCHORS, (0.7, 1.0, 1.3, 1.5, 1.5), strict=True)]
    assert fp.Fix(check_paths_agree(rows)[0], 3).position[2] == pytest.approx(1.2)


def test_limit_of_anchors_applies_to_each_round_of_a_large_site():
    anchors = {str(k): (k % 12, k // 12, 2.5) for k in range(96)}
    rows = [make_row(0, name, anchors=anchors) for name in anchors]
    assert check_paths_agree(rows[:64], anchors=anchors)[0, RANGES_USED] == 64
    with pytest.raises(fp.InputError, match="65 anchors; the limit is 64"):
        locate_table(rows[:65], False, anchors)
    with pytest.raises(fp.InputError, match="65 anchors; the limit is 64"):
        locate_lines(rows[:65], False, False, anchors)
    by_tag, warnings = locate_lines(rows[:65], False, True, anchors)
    assert [values[RANGES_USED] for values in by_tag["T"]] == [0]
    assert warnings == ["1 round went unused, with more than the limit of 64 anchors."]


def test_invalid_ranges_are_removed_before_the_prefilter_and_counted_by_anchor():
    rows = [make_row(0, anchor) for anchor in "AAAAAAABCD"]
    for row, range_m in zip(rows, (-31.8, -7.3, -31.8, 0.0, 0.0), strict=False):
        row["range_m"] = range_m
    assert fp.Fix(check_paths_agree(rows)[0], 3).position == pytest.approx((2, 2, 1), abs=0.05)
    assert locate_table(rows, False)[1][:2] == [
        "2 ranges of exactly 0 counted as missing: A (2).",
        "3 ranges at or below -1 m counted as missing: A (3).",
    ]


@pytest.mark.parametrize("track", [False, True])
@pytest.mark.parametrize("form", ["pairs", "list", "toa_m", "mixed"])
def test_time_differences_give_equal_fixes_by_every_path(form, track):
    rng, rows, lines = np.random.default_rng(0), [], []
    for number in range(45):
        new = [make_row(number, anchor, error_m=rng.normal(0, 0.03)) for anchor in ANCHORS]
        ranges_m = {row["anchor"]: row["range_m"] for row in new}
        for row, reference in zip(new, "EABCD" if form == "pairs" else "EEEEA", strict=True):
            if form == "toa_m":
                row["toa_m"] = row.pop("range_m") + 3e7 * number
            elif form != "mixed" or row["anchor"] != "A":
                row |= {"reference_anchor": reference, "tdoa_m": row.pop("range_m") - ranges_m[reference]}
        if number == 40 and form != "toa_m":
            new[2]["tdoa_m"] = 50.0
        rows += new
        lines += [to_list_line(new)] if form == "list" else new
    last = fp.Fix(check_paths_agree(rows, lines, track)[-1], 3)
    assert last.position == pytest.approx((2 + 44 / 15, 2 + 44 / 30, 1), abs=0.15)


@given(
    seed=st.integers(0, 2**32),
    is_tdoa=st.booleans(),
    track=st.booleans(),
    reports_positions=st.booleans(),
    row_interval_s=st.sampled_from([0.0, 0.004, 0.019]),
)
def test_invalid_rows_of_a_round_in_parts_give_equal_fixes(
    seed, is_tdoa, track, reports_positions, row_interval_s
):
    """The rows have their own times, and the longest rounds span two of the tracker's epochs."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(45):
        new = [make_row(number, anchor, error_m=rng.normal(0, 0.03)) for anchor in ANCHORS]
        ranges_m = {row["anchor"]: row["range_m"] for row in new}
        for index, (row, reference) in enumerate(zip(new, "EABCD", strict=True)):
            row["time_s"] += index * row_interval_s
            if is_tdoa:
                row |= {"reference_anchor": reference, "tdoa_m": row.pop("range_m") - ranges_m[reference]}
            if number > 30 and (rng.random() < 0.3 or number == 40):
                row["tdoa_m" if is_tdoa else "range_m"] = -50.0
            if reports_positions:
                row |= dict(zip(ANCHOR_COLUMNS, map(float, ANCHORS[row["anchor"]]), strict=True))
        rows += new
    assert len(check_paths_agree(rows, None, track, None if reports_positions else ANCHORS)) == 45


@pytest.mark.parametrize("as_list", [False, True])
def test_fitted_model_and_reported_anchor_positions_give_equal_fixes_by_every_path(as_list):
    site = fp.simulate(points=12, repeats=3, rounds=45)
    model, rows, lines = fp.fit(site.survey), [], []
    assert len(model.needs) > 1
    for number, ranges_m in enumerate(site.ranges.tolist()):
        new = [
            {"round": number, "time_s": number / 10, "tag": "T", "anchor": anchor, "range_m": ranges_m[k]}
            | dict(
                zip(
                    ("anchor_x", "anchor_y", "anchor_z"),
                    (site.anchors[k] + (number > 40)).tolist(),
                    strict=True,
                )
            )
            | {name: float(values[number, k]) for name, values in site.diagnostics.items()}
            for k, anchor in enumerate(site.anchor_ids)
        ]
        rows += new
        lines += [to_list_line(new)] if as_list else new
    assert len(check_paths_agree(rows, lines, True, None, model)) == 45


def process_round(pipeline, number, anchors=ANCHORS):
    line = to_list_line([make_row(number, anchor, anchors=anchors) for anchor in anchors])
    del line["round"]
    ((_, _, _, fix),) = pipeline.process_messages(
        make_decoder("jsonl").feed(json.dumps(line).encode() + b"\n"), number / 10
    )
    return fp.Fix(np.frombuffer(fix), 3)


def test_reconfigure_keeps_tracks_and_rejects_other_dimensions():
    pipeline, moved = Pipeline(anchors=ANCHORS, height=1.0), ANCHORS | {"B": (9, -2, 2.4), "F": (9, 9, 2)}
    for number in range(40):
        process_round(pipeline, number)
    with pytest.raises(fp.InputError, match="the new anchors are 2D"):
        pipeline.replace_site({"A": (0, 0), "B": (1, 1)}, None)
    pipeline.replace_site(moved, None)
    for number in range(40, 43):
        fix = process_round(pipeline, number, moved)
        assert (fix.status, fix.ranges_used) == ("ok", 6)
        assert fix.velocity[:2] == pytest.approx((2 / 3, 1 / 3), abs=0.2)


def test_state_of_a_silent_tag_is_released_and_the_tag_can_return():
    pipeline = Pipeline(anchors=ANCHORS, height=1.0)
    for number in range(40):
        process_round(pipeline, number)
    pipeline.expire_rounds(100.0)
    assert not pipeline.assembler.links
    assert process_round(pipeline, 41).status == "ok"
    assert (list(pipeline.assembler.links), pipeline.assembler.links.link_count) == (["T"], len(ANCHORS))


def test_height_with_2d_anchors_does_not_end_a_running_service():
    anchors = {name: position[:2] for name, position in ANCHORS.items()}
    pipeline, ranges_m = Pipeline(anchors=anchors), [math.dist(anchor, (2, 2)) for anchor in anchors.values()]
    for number in range(40):
        numbers = {"range_m": ranges_m} | ({"height_m": [1.0] * 5} if number == 35 else {})
        assert (
            len(
                pipeline.process_messages(
                    [RangeMessage("T", tuple(anchors), numbers, number / 10)], number / 10
                )
            )
            == 1
        )
    assert pipeline.get_warnings() == ["height_m was ignored in 1 round: the anchors have no z."]

import numpy as np
import pandas as pd
import polars as pl
import pytest

from firstpath.core.errors import InputError
from firstpath.core.measurements import INFERRED_LINK
from firstpath.io.tables.survey import read_survey

FLAT = {"anchor": ["A", "B"], "x": [0, 6], "y": [0, 0]}
RAISED = FLAT | {"z": [13, 13]}
AT_3_4 = {"anchor": ["A"], "range_m": [5.1], "tag_x": [3], "tag_y": [4]}


def get_link_codes(survey):
    return survey.ids["link"].codes.tolist()


def test_truth_comes_from_positions_unless_it_is_given():
    assert read_survey(AT_3_4, anchors=FLAT).numbers["true_range_m"] == [5]
    assert read_survey(AT_3_4 | {"tag_z": [1]}, anchors=RAISED).numbers["true_range_m"] == [13]
    assert read_survey(AT_3_4 | {"height_m": [1]}, anchors=RAISED).numbers["true_range_m"] == [13]
    assert read_survey(AT_3_4 | {"true_range_m": [4.9]}, anchors=RAISED).numbers["true_range_m"] == [4.9]


def test_anchors_override_the_table_and_those_they_lack_are_named():
    notes = []
    table = {"anchor": ["A", "Z"], "range_m": [5, 5], "tag_x": [3, 3], "tag_y": [4, 4]}
    table |= {"anchor_x": [9, 9], "anchor_y": [9, 9], "anchor_z": [9, 9]}
    assert read_survey(table, anchors=FLAT, note=notes.append).numbers["true_range_m"].tolist() == [5]
    assert "lacks: Z" in notes[0]


@pytest.mark.parametrize(
    ("table", "anchors", "cause"),
    [
        ({"range_m": [1]}, None, "a survey needs ground truth"),
        ({"range_m": [1, None], "nlos": [None, 1]}, None, "no row has both"),
        ({"range_m": [1, 1], "true_range_m": [1, -1]}, None, "row 2: the true range is negative"),
        (AT_3_4, None, "give --anchors"),
        (AT_3_4, RAISED, "add tag_z"),
        (AT_3_4 | {"tag_z": [1]}, FLAT, "the anchors have none"),
        ({"range_m": [65, 165, 365], "true_range_m": [1, 2, 4]}, None, "ranges seem to be in centimetres"),
        ({"range_m": [3.3, 6.6, 13.2], "true_range_m": [1, 2, 4]}, None, "ranges seem to be in feet"),
        ({"range_m": [1, 2, 4], "true_range_m": [1e3, 2e3, 4e3]}, None, "true ranges .* millimetres"),
    ],
)
def test_refusals(table, anchors, cause):
    with pytest.raises(InputError, match=cause):
        read_survey(table, anchors=anchors)


def test_links_come_from_the_anchor_and_the_truth():
    survey = read_survey({"anchor": list("AABAA"), "range_m": [1] * 5, "true_range_m": [1, 1, 1, 2, 1]})
    assert get_link_codes(survey) == [0, 0, 1, 2, 0]
    assert INFERRED_LINK not in survey.numbers


def test_near_points_of_a_standing_survey_stay_apart():
    x = np.arange(1, 5, 0.5).repeat(10)
    survey = read_survey({"anchor": ["A"] * 80, "range_m": x, "tag_x": x, "tag_y": 0 * x}, anchors=FLAT)
    assert get_link_codes(survey) == np.arange(8).repeat(10).tolist()


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_moving_survey_is_linked_by_grid_cell(shuffled):
    x = np.concatenate([np.arange(0.51, 8.5, 0.04), np.arange(8.49, 0.5, -0.04)])
    x = np.random.default_rng(0).permutation(x) if shuffled else x
    survey = read_survey({"anchor": ["A"] * len(x), "range_m": x, "tag_x": x, "tag_y": 0 * x}, anchors=FLAT)
    assert (
        len(set(get_link_codes(survey))) == len(set(zip(get_link_codes(survey), x.round(), strict=True))) == 8
    )
    assert INFERRED_LINK not in survey.numbers


@pytest.mark.parametrize(
    "ground_truth", [{"nlos": np.arange(50) % 2}, {"true_range_m": np.linspace(2, 3, 50)}]
)
def test_links_that_cannot_be_identified_are_marked(ground_truth):
    assert INFERRED_LINK in read_survey({"range_m": np.linspace(2, 3, 50)} | ground_truth).numbers


def test_several_tables_are_joined_and_their_link_names_may_clash():
    first = {"link": [1, 2], "range_m": [1, 2], "true_range_m": [1, 2], "cir": np.ones((2, 4))}
    second = {"link": [1, 2, None], "range_m": [1, 7, 9], "true_range_m": [1, 7, 9], "nlos": [0, 1, 1]}
    survey = read_survey([first, second])
    assert survey.ids["link"].to_strings() == ["1", "2", "1", "2 (file 2)", "derived 1"]
    np.testing.assert_array_equal(survey.numbers["nlos"], [np.nan, np.nan, 0, 1, 1])
    assert survey.cir.sum(axis=1).tolist() == [4, 4, 0, 0, 0]


def test_a_further_column_can_be_kept():
    table = {"Room": ["hall", "lab"], "range_m": [1, 2], "nlos": [0, 1]}
    assert read_survey(table, keep=["room"]).ids["room"].to_strings() == ["hall", "lab"]
    with pytest.raises(InputError, match="no column 'floor'"):
        read_survey(table, keep=["floor"])


SURVEY = {"anchor": ["7", "8"], "range_m": [0.65, 1.65], "true_range_m": [1, 2]}


def test_anchors_may_be_a_mapping_of_positions():
    assert read_survey(AT_3_4, anchors={"A": (0, 0), "B": (6, 0)}).numbers["true_range_m"] == [5]


def test_a_row_of_totals_is_no_link_but_an_anchor_may_have_that_name():
    table = {name: [*column, "Total" if name == "anchor" else sum(column)] for name, column in SURVEY.items()}
    assert read_survey(table).ids["anchor"].names == ("7", "8")
    assert len(read_survey(SURVEY | {"anchor": ["Total", "Total"]})) == 2


def test_a_large_antenna_delay_is_not_taken_for_a_unit():
    assert len(read_survey({"range_m": [155.6, 156.6, 158.6], "true_range_m": [1, 2, 4]})) == 3
    with pytest.raises(InputError, match="survey a second distance"):
        read_survey({"range_m": [155.6], "true_range_m": [1]})


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(SURVEY).set_index("anchor"),
        SURVEY | {"anchor": np.array([b"7", b"8"])},
        SURVEY | {"anchor": [7.0, 8]},
    ],
    ids=["index", "bytes", "floats"],
)
def test_ids_from_python(table):
    assert read_survey(table).ids["anchor"].names == ("7", "8")


def test_a_masked_value_is_missing():
    assert read_survey(SURVEY | {"range_m": np.ma.array([0.65, 99], mask=[0, 1])}).range_m.tolist() == [0.65]


@pytest.mark.parametrize("table_type", [dict, pd.DataFrame, pl.DataFrame])
def test_a_column_may_hold_the_waveforms(table_type):
    assert read_survey(table_type(SURVEY | {"cir": [[1.0, 2.0], [3.0, 4.0]]})).cir.tolist() == [
        [1, 2],
        [3, 4],
    ]

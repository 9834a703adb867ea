import numpy as np
import polars as pl
import pytest

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.errors import InputError
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.io.tables.ranges import open_ranges
from firstpath.io.tables.rounds import TableRounds

ANCHORS = AnchorMap(tuple("ABCD"), np.arange(8.0).reshape(4, 2))


def read_batches(table, anchors=ANCHORS, **options):
    with open_ranges(table, anchors=anchors) as ranges:
        return [rounds for rounds, _ in TableRounds(ranges, DEFAULT_MODEL, anchors=anchors, **options)]


def read_round_ranges(table, **options):
    return [
        sorted(part.tolist())
        for rounds in read_batches(table, **options)
        for part in np.split(rounds.measurements.range_m, rounds.starts[1:-1])
    ]


def make_log(rounds=60, tags=2, period=1000):
    """Tags are interleaved row by row. A range encodes its keys: 8.12 is round 7, tag 1, anchor C."""
    number, anchor, tag = np.indices((rounds, 4, tags)).reshape(3, -1)
    return pl.DataFrame(
        {
            "round": number % period,
            "time_s": number / 5 + anchor / 100 + tag / 1000,
            "tag": tag,
            "anchor": np.array(list("ABCD"))[anchor],
            "range_m": 1 + number + tag / 10 + anchor / 100,
        }
    )


def get_expected_rounds(table):
    groups = table.group_by((pl.col("range_m") * 10 + 0.01).floor().alias("key")).agg(
        pl.col("range_m").sort()
    )
    return sorted(groups["range_m"].to_list())


def drop_rows(table):
    return table.filter(np.random.default_rng(0).random(len(table)) > 0.1)


def shuffle_rows(table):
    return table.sample(fraction=1, shuffle=True, seed=0)


def sort_by_anchor(table):
    return table.sort("anchor", maintain_order=True)


def delay_anchor(table):
    return table.sort(pl.col("time_s") + 0.3 * (pl.col("anchor") == "B"))


LOGS = {
    "as logged": make_log(),
    "by tag": make_log().sort("tag", maintain_order=True),
    "by anchor": sort_by_anchor(make_log()),
    "by anchor, two rounds": sort_by_anchor(make_log(2)),
    "by anchor, wrapping": sort_by_anchor(make_log(period=16)),
    "shuffled": shuffle_rows(make_log()),
    "shuffled, three rounds": shuffle_rows(make_log(3)),
    "newest first": make_log().reverse(),
    "wrapping": make_log(period=16),
    "wrapping at once": make_log(period=2),
    "restarted": pl.concat([make_log(20), make_log(20).with_columns(pl.col("range_m") + 20)]),
    "dropouts": drop_rows(make_log(period=16)),
    "dropouts, by anchor": sort_by_anchor(drop_rows(make_log())),
    "one anchor late": delay_anchor(make_log(period=16)),
}


@pytest.mark.parametrize("without", [[], ["round"], ["time_s"]], ids=["both", "times", "numbers"])
@pytest.mark.parametrize("name", LOGS)
def test_rounds_are_found_in_any_order(name, without):
    assert sorted(read_round_ranges(LOGS[name].drop(without))) == get_expected_rounds(LOGS[name])


@pytest.mark.parametrize("name", ["by anchor", "shuffled", "newest first", "by anchor, wrapping"])
def test_rounds_are_output_in_order_of_time(name):
    assert read_round_ranges(LOGS[name]) == get_expected_rounds(LOGS[name])


@pytest.mark.parametrize("without", [[], ["round"], ["time_s"]], ids=["both", "times", "numbers"])
@pytest.mark.parametrize("name", ["as logged", "by anchor", "shuffled", "dropouts", "restarted"])
def test_a_stream_of_blocks_gives_the_same_rounds(tmp_path, monkeypatch, name, without):
    LOGS[name].drop(without).write_csv(tmp_path / "log.csv")
    whole = read_round_ranges(tmp_path / "log.csv")
    monkeypatch.setattr("firstpath.io.tables.delimited.BLOCK_BYTES", 4000)
    monkeypatch.setattr("firstpath.io.tables.rounds.HORIZON_ROWS", 0)
    monkeypatch.setattr("firstpath.io.tables.rounds.MAX_SPOOL_MEMORY_BYTES", 5000)
    assert read_round_ranges(tmp_path / "log.csv") == whole
    assert (len(read_batches(tmp_path / "log.csv")) > 1) == (name not in ("by anchor", "shuffled"))


def test_time_separates_adjacent_rounds_with_one_number():
    table = make_log(period=16).sort("round", maintain_order=True)
    assert sorted(read_round_ranges(table)) == get_expected_rounds(table)


def test_a_counter_restart_under_other_anchors_merges_nothing():
    anchors = AnchorMap(tuple("ABCDEF"), np.arange(12.0).reshape(6, 2))
    table = {"round": [0] * 3 + [1] * 3 + [0] * 3, "anchor": list("ABCABCDEF"), "range_m": range(1, 10)}
    assert read_round_ranges(table, anchors=anchors) == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]


def test_a_shuffled_log_with_a_wrapping_counter_needs_times():
    table = shuffle_rows(make_log(period=16))
    assert read_round_ranges(table) == get_expected_rounds(table)
    with pytest.raises(InputError, match=r"row \d+: round \d+ comes up again"):
        read_batches(table.drop("time_s"))


def test_a_shuffled_log_is_not_rejected_on_its_first_block(tmp_path, monkeypatch):
    monkeypatch.setattr("firstpath.io.tables.delimited.BLOCK_BYTES", 1500)
    table = shuffle_rows(make_log(period=16))
    table.write_csv(tmp_path / "log.csv")
    assert sorted(read_round_ranges(tmp_path / "log.csv")) == get_expected_rounds(table)


def test_repeats_are_prefiltered_and_keep_the_nearest_diagnostics():
    table = {
        "round": [1] * 14,
        "anchor": list("AB") * 7,
        "range_m": np.column_stack([[3.0, 2.0, 2.0, None, 2.0, 2.0, 3.1], [5.0] * 7]).ravel(),
        "rx_power_dbm": np.column_stack([[-95, -80, -80, -99, -80, -80, -95], [-85] * 7]).ravel(),
    }
    (rounds,) = read_batches(table)
    ranges_by_anchor = dict(
        zip(rounds.measurements.ids["anchor"].to_strings(), rounds.measurements.range_m, strict=True)
    )
    assert ranges_by_anchor == pytest.approx({"A": 2.0, "B": 5.0})
    assert sorted(rounds.measurements.numbers["rx_power_dbm"]) == [-85, -80]


def test_a_round_with_nothing_usable_is_kept():
    table = {"round": [1, 1, 2, 2], "anchor": list("ABAZ"), "range_m": [1, 2, None, 3]}
    assert read_batches(table)[0].starts.tolist() == [0, 2, 3]


def test_without_rounds_or_times_a_round_ends_when_an_anchor_repeats():
    assert read_round_ranges({"anchor": list("ABCABC"), "range_m": range(1, 7)}) == [[1, 2, 3], [4, 5, 6]]


def test_the_window_can_be_widened():
    table = {"time_s": [0, 1, 2], "anchor": list("ABC"), "range_m": range(3)}
    assert (len(read_round_ranges(table)), len(read_round_ranges(table, window_s=3.0))) == (3, 1)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"round": [1, None], "anchor": list("AB"), "range_m": [1, 2]}, "row 2: the range has no round"),
        ({"anchor": ["A", None], "range_m": [1, 2]}, "row 2: the range has no anchor"),
        ({"anchor": ["a"], "range_m": [1]}, "the ranges are to a, but --anchors has A, B"),
        (make_log().drop("round").with_columns(pl.col("time_s") / 86_400 + 45_356), "seems to count days"),
    ],
)
def test_invalid_table_is_rejected(table, cause):
    with pytest.raises(InputError, match=cause):
        read_batches(table)


def test_the_limit_counts_only_rows_with_a_range():
    table = {"round": [1] * 65, "anchor_x": range(65), "anchor_y": [0] * 65}
    assert len(read_batches(table | {"range_m": [None] + [1] * 64}, anchors=None)[0].measurements) == 64
    with pytest.raises(InputError, match="65 anchors; the limit is 64"):
        read_batches(table | {"range_m": [1] * 65}, anchors=None)


@pytest.mark.parametrize("block_bytes", [2000, 1 << 20])
@pytest.mark.parametrize("without", [[], ["round"], ["time_s"]], ids=["both", "times", "numbers"])
def test_concatenated_loggers_are_merged_at_any_size(tmp_path, monkeypatch, block_bytes, without):
    anchors = AnchorMap(tuple("ABCDEFGH"), np.arange(16.0).reshape(8, 2))
    first = make_log(tags=1)
    second = first.with_columns(
        pl.col("anchor").replace(list("ABCD"), list("EFGH")), pl.col("range_m") + 0.04
    )
    table = pl.concat([first, second])
    table.drop(without).write_csv(tmp_path / "log.csv")
    monkeypatch.setattr("firstpath.io.tables.delimited.BLOCK_BYTES", block_bytes)
    assert read_round_ranges(tmp_path / "log.csv", anchors=anchors) == get_expected_rounds(table)


def test_tdoa_rows_get_reference_positions_and_impossible_ones_are_removed():
    table = {
        "round": [1] * 5,
        "anchor": list("ABCDA"),
        "reference_anchor": ["A", "A", "A", "B", None],
        "tdoa_m": [0.0, 0.0, -2.0, 9.0, None],
        "range_m": [None, None, None, None, 3.0],
    }
    with open_ranges(table) as ranges:
        reader = TableRounds(ranges, DEFAULT_MODEL, anchors=ANCHORS)
        ((rounds, _),) = reader
    assert rounds.measurements.get_values().tolist() == [0.0, -2.0, 3.0]
    np.testing.assert_array_equal(rounds.reference_anchors, [[0, 1], [0, 1], [np.nan, np.nan]])
    assert "larger than the distance between its anchors: D (1)." in reader.get_warnings()[-1]


def test_tdoa_without_reference_is_rejected():
    with pytest.raises(InputError, match="row 2: the tdoa_m has no reference_anchor"):
        read_batches({"anchor": list("BC"), "reference_anchor": ["A", None], "tdoa_m": [1, 1]})


def test_toa_is_relative_to_the_earliest_arrival_of_its_round():
    table = {"round": [1, 1, 2, 2], "anchor": list("ABAB"), "toa_m": [1e9 + 2, 1e9, -5, -4]}
    assert read_batches(table)[0].measurements.numbers["toa_m"].tolist() == [2, 0, 0, 1]

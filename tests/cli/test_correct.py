import numpy as np
import polars as pl
import pytest

import firstpath as fp
from tests.cli.helpers import run, run_expecting_error, run_expecting_success, save_table


def test_rows_and_the_users_own_cells_are_kept(tmp_path):
    rows = ['0010,2.50,"a, ""b""",1e3', "1E03,,007,", "10,1.0,NA,x"]
    log = save_table(tmp_path / "log.csv", "\n".join(["Anchor,Range (m),note,note", *rows, ""]))
    header, *lines = run("correct", log).stdout.splitlines()
    assert header == "Anchor,Range (m),note,note_4,p_nlos,corrected_m,sigma_m"
    assert [line.rsplit(",", 3)[0] for line in lines] == rows
    assert lines[1].endswith(",,,")
    assert float(lines[0].split(",")[-2]) == pytest.approx(2.5, abs=0.2)


def test_the_output_is_plain_csv_and_correcting_it_again_changes_nothing(tmp_path):
    log = save_table(tmp_path / "log.csv", "time_s;range_m;remark\n0,5;2,5;1,5 m up\n")
    run_expecting_success("correct", log, "-o", tmp_path / "once.csv")
    once = (tmp_path / "once.csv").read_text()
    assert once.splitlines()[1].startswith('0.5,2.5,"1,5 m up",')
    assert run("correct", tmp_path / "once.csv").stdout == once


def test_parquet_gets_numbers_and_keeps_types(tmp_path):
    run_expecting_success(
        "correct",
        save_table(tmp_path / "log.csv", "anchor,range_mm\n01,2500\n"),
        "-o",
        tmp_path / "a.parquet",
    )
    run_expecting_success("correct", tmp_path / "a.parquet", "-o", tmp_path / "b.parquet")
    assert pl.read_parquet(tmp_path / "b.parquet").row(0)[:2] == ("01", 2500.0)


def test_a_column_an_anchor_becomes_a_row_a_range(tmp_path):
    table, _ = run_expecting_success(
        "correct", save_table(tmp_path / "log.csv", "time_s,range_A,range_B\n1,2,3\n2,4,5\n")
    )
    assert table.select("time_s", "anchor", "range_m").rows() == [
        (1, "A", 2),
        (1, "B", 3),
        (2, "A", 4),
        (2, "B", 5),
    ]


@pytest.mark.parametrize("key", ["link", "anchor"])
def test_bursts_give_a_row_a_link(tmp_path, key):
    log = pl.DataFrame({key: ["x", "y"] * 20, "range_m": [2.0, 5.0] * 14 + [2.9, None] * 6})
    table, _ = run_expecting_success("correct", save_table(tmp_path / "log.csv", log), "--burst")
    assert table.select(key, "repeats", "range_m").rows() == [("x", 20, 2.0), ("y", 14, 5.0)]
    assert table["corrected_m"].to_list() == pytest.approx([2, 5], abs=0.15)


def test_waveforms_stream_beside_their_rows(tmp_path, monkeypatch):
    survey = fp.simulate(points=8, repeats=2, rounds=1, waveforms=True).survey
    table = {name: survey.numbers[name] for name in ("range_m", "true_range_m")}
    model = fp.fit(table, cir=survey.cir)
    model.save(tmp_path / "site.model")
    np.save(tmp_path / "cir.npy", survey.cir)
    arguments = (
        "correct",
        save_table(tmp_path / "log.csv", pl.DataFrame(table)),
        "--model",
        tmp_path / "site.model",
    )
    assert "log.csv: the model needs the waveform" in run_expecting_error(*arguments)
    whole, _ = run_expecting_success(*arguments, "--cir", tmp_path / "cir.npy")
    monkeypatch.setattr("firstpath.io.tables.delimited.BLOCK_BYTES", 1500)
    monkeypatch.setattr("firstpath.io.tables.ranges.BLOCK_BYTES", 10_000)
    assert run_expecting_success(*arguments, "--cir", tmp_path / "cir.npy")[0].equals(whole)
    assert whole["p_nlos"].n_unique() > 50


def test_copied_cells_stay_text_in_a_spreadsheet(tmp_path):
    cells = ["=1+1", "@SUM(A1)", " +cmd", "-2+3", "-80.5", "-", "+1e-3"]
    log = save_table(tmp_path / "log.csv", "range_m,=note\n" + "".join(f"2,{cell}\n" for cell in cells))
    run_expecting_success("correct", log, "-o", tmp_path / "out.csv")
    copied = pl.read_csv(tmp_path / "out.csv")["'=note"].to_list()
    assert copied == [*(f"'{cell}" for cell in cells[:4]), *cells[4:]]


def test_control_characters_never_reach_the_terminal(tmp_path):
    result = run("correct", save_table(tmp_path / "log.csv", "range_m,no\x1b[2Jte\u202e\n2,a\x07b\u2066\n"))
    assert "a\\x07b\\u2066" in result.stdout
    assert all(line.isprintable() for line in (result.stdout + result.stderr).splitlines())

import gzip
from datetime import UTC, datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_LINE_BYTES, MAX_TAPS
from firstpath.io.tables.ranges import open_ranges

PLAIN = "anchor,range_m,nlos,rx_power_dbm\n0010,2.236,0,-80.5\n1E03,14.5,1,-91\n"
NUMBERED_ANCHORS = AnchorMap(("0", "1", "2"), np.eye(3))
SEMICOLONS = PLAIN.replace(",", ";").replace(".", ",")


def read_table(table, **options):
    with open_ranges(table, **options) as ranges:
        rows = ranges.to_measurements(pl.concat(ranges.iter_frames()))
    return rows, ranges.get_warnings()


@pytest.fixture
def file(tmp_path):
    def write_log(content):
        (tmp_path / "log.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "log.csv"

    return write_log


def assert_plain(rows):
    assert rows.ids["anchor"].to_strings() == ["0010", "1E03"]
    numbers = {name: column.tolist() for name, column in rows.numbers.items()}
    assert numbers == {"range_m": [2.236, 14.5], "nlos": [0, 1], "rx_power_dbm": [-80.5, -91]}


FORMS = {
    "plain": PLAIN,
    "decimal commas": SEMICOLONS,
    "semicolons and points": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "tabs and decimal commas": SEMICOLONS.replace(";", "\t"),
    "aligned with spaces": "  " + PLAIN.replace(",", "   ").replace("\n", " \n "),
    "CR": PLAIN.replace("\n", "\r"),
    "BOM and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "title": 'Hall 2; "range_m, raw\n\nDate:,today,,\n' + PLAIN,
    "empty rows": PLAIN.replace("\n", "\n\n,,,\n  \n"),
    "names": PLAIN.replace("anchor,range_m,nlos,rx_power_dbm", " Anchor ,Range (m),NLOS,RX Power dBm"),
    "spaces": PLAIN.replace(",", " , "),
    "quotes": '"' + PLAIN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "trailing separators": PLAIN.replace("5\n", "5,\n"),
    "no last line end": PLAIN[:-1],
    "repeated header": PLAIN.replace("\n1E03", "\nanchor,range_m,nlos,rx_power_dbm\n1E03"),
    "true and false": PLAIN.replace(",0,", ",False,").replace(",1,", ",TRUE,"),
    "LOS and NLOS": PLAIN.replace(",0,", ",LOS,").replace(",1,", ",nlos,"),
    "millimetres": PLAIN.replace("_m,", "_mm,").replace("2.236", "2236").replace("14.5", "14500"),
    "centimetres": PLAIN.replace("_m,", "_cm,").replace("2.236", "223.6").replace("14.5", "1450"),
    "gzip": gzip.compress(SEMICOLONS.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(file, form):
    rows, _ = read_table(file(FORMS[form]))
    assert_plain(rows.with_numbers(range_m=rows.range_m.round(12)))


def test_typed_tables_read_the_same(tmp_path):
    columns = {
        "anchor": ["0010", "1E03"],
        "range_m": [2.236, 14.5],
        "nlos": [False, True],
        "rx_power_dbm": [-80.5, -91.0],
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "log[1].parquet")
    for table in columns, pl.DataFrame(columns), pd.DataFrame(columns), tmp_path / "log[1].parquet":
        assert_plain(read_table(table)[0])


def test_ids_that_a_data_frame_made_floats_are_whole_again():
    rows, _ = read_table(pd.DataFrame({"anchor": [1, None, 12], "range_m": [1, 2, pd.NA]}))
    assert rows.ids["anchor"].to_strings() == ["1", "", "12"]
    assert np.isnan(rows.range_m[2])


def test_columns_can_be_mapped_and_the_unknown_are_listed(file):
    path = file("Site log\nID,Dist,range_m,Note\nA,2236,7,hello\n")
    rows, warnings = read_table(path, columns={"anchor": "id", "range_mm": "Dist"})
    assert (rows.ids["anchor"].to_strings(), rows.range_m.tolist()) == (["A"], [2.236])
    assert warnings == [f"{path}: columns not used: range_m, Note."]


def test_missing_ranges_are_counted(file):
    rows, warnings = read_table(file("anchor,range_m\nA,\nB,NaN\nC,inf\nD,n/a\nE,2\n"))
    assert np.isnan(rows.range_m).tolist() == [True] * 4 + [False]
    assert "4 of 5 ranges are missing" in warnings[0]


@pytest.mark.parametrize("header", ["A,b", "range_A,range_B", "A (m),B_m"])
def test_wide_format(file, header):
    rows, _ = read_table(file(f"time_s,{header}\n0,1.5,2\n1,,4\n"), anchors=AnchorMap(("A", "B"), np.eye(2)))
    assert rows.ids["anchor"].to_strings() == list("ABAB")
    np.testing.assert_array_equal(rows.range_m, [1.5, 2, np.nan, 4])
    assert rows.numbers["time_s"].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31T14:05:09.25",
        "2024-01-31 14:05:09.250Z",
        "2024-01-31T16:05:09.25+02:00",
        "31.01.2024 14:05:09,25",
        "31/01/2024 14:05:09.25",
        "1/31/2024 2:05:09.25 PM",
        "31 Jan 2024 14:05:09.25",
    ],
)
def test_date_times(file, text):
    rows, _ = read_table(file(f"time_s;range_m\n{text};1\n"))
    assert rows.numbers["time_s"][0] == datetime(2024, 1, 31, 14, 5, 9, 250_000, UTC).timestamp()


def test_clock_times_and_typed_date_times(file):
    assert read_table(file("time_s,range_m\n01:00:02.5,1\n"))[0].numbers["time_s"][0] == 3602.5
    for zone in None, "UTC":
        table = pd.DataFrame({"time_s": [pd.Timestamp(90.5, unit="s", tz=zone)], "range_m": [1.0]})
        assert read_table(table)[0].numbers["time_s"][0] == 90.5


def test_waveforms_come_in_columns_or_beside_the_table(file, tmp_path):
    rows, _ = read_table(file("CIR10,range_m,CIR9,cir_power\n2,1,3,77\n,1,5,77\n"))
    assert rows.cir.dtype == np.float32
    assert rows.cir.tolist() == [[3, 2], [0, 0]]
    np.save(tmp_path / "cir.npy", np.array([[1 + 2j, 3], [4, 5]]))
    rows, _ = read_table(file(PLAIN), cir=tmp_path / "cir.npy")
    assert (rows.cir.dtype, rows.cir[0, 0], rows.cir.flags.writeable) == (np.complex64, 1 + 2j, True)


@pytest.mark.parametrize(
    ("cir", "cause"),
    [
        (np.ones((1, 4)), "1 rows, but the table has more"),
        (np.ones((3, 4)), "3 rows, but the table has 2"),
        (np.ones((2, 4, 2)), "ranges, taps"),
        (np.ones((2, MAX_TAPS + 1)), "limit"),
        (np.array([[{}], [{}]]), "not a whole array"),
    ],
)
def test_unfit_waveforms_are_refused(file, tmp_path, cir, cause):
    np.save(tmp_path / "cir.npy", cir)
    with pytest.raises(InputError, match=cause):
        read_table(file(PLAIN), cir=tmp_path / "cir.npy")


REFUSALS = {
    "the file is empty": "",
    "no ranges under the header": "anchor,range_m\n\n",
    "no column range_m .* only anchor, distance.*--column": "anchor,distance\nA,1\n",
    "both give range_m": "range_m,range_mm\n1,1000\n",
    "row 5: range_m 'far' is not a plain number": "Title\nanchor,range_m\nA,1\n\nB,far\n",
    "row 2: more cells than .* decimal commas": "anchor,range_m\nA,2,5\n",
    "row 2: range_mm '2,236' may or may not count thousands": 'anchor,range_mm\nA,"2,236"\n',
    "row 2: anchor_x '1.206' may or may not count": "anchor_x;range_m\n1.206;2,5\n",
    "row 2: nlos '2' is none of": "range_m,nlos\n1,2\n",
    "row 2: time_s .* the day or the month first": "range_m,time_s\n1,01/02/2024 10:00:00\n",
    "row 3: time_s 'noon' is not a date-time": "range_m,time_s\n1,2024-02-01 10:00:00\n1,noon\n",
    "row 3: a spreadsheet would run the id '=1\\+1'": "anchor,range_m\n-1,1\n=1+1,1\n",
    "row 2: .* control character": "tag,range_m\na\x1b[2Jb,1\n",
    "would run the id '@A'": "range_@A,range_B\n1,2\n",
    "row 3: a quotation mark is not closed": 'anchor,range_m\nA,1\n"B,2\nC,3\n',
    "row 2: range_mm '2.349' may or may not count thousands": "anchor;range_mm\nA;2.349\nC;3.62\nD;4.017\n",
    "the text changes its encoding": b"anchor,range_m\n" + b"A,1\n" * 300_000 + b"\xe9,2\n",
    "not a table, and no --device": "Ranging tool 2.1, by us\nRX OK (1), (2), (3)\nToF: 14.0 ns\n",
    "not a table.*--device arduino": "from: 1A2B\t Range: 2.24 m\t RX power: -71.30 dBm\n" * 3,
    "tdoa_m requires the columns anchor and reference_anchor": "anchor,tdoa_m\nA,1\n",
    "row 2: a row must hold only one of": "anchor,toa_m,range_m\nA,1,2\n",
    "workbook cannot be read": b"PK\x03\x04 and then nothing",
    "row 2: the row is longer than": "anchor,range_m\n" + "A" * (MAX_LINE_BYTES + 1),
    "gzip file is cut short": gzip.compress(PLAIN.encode())[:-9],
    "cannot be read": b"PAR1 and then nothing",
    "skip or repeat a number": "range_m,cir_0,cir_2\n1,2,3\n",
    "millimetres, name the column range_mm": "range_m\n2236\n4123\n",
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_the_file_the_row_and_the_cause(file, cause):
    with pytest.raises(InputError, match=f"log.csv.*{cause}"):
        read_table(file(REFUSALS[cause]))


@pytest.mark.parametrize("table", [7, {"range_m": [1, 2], "anchor": ["A"]}, {"range_m": np.ones((2, 2))}])
def test_what_is_no_table_is_refused(table):
    with pytest.raises(InputError, match="table"):
        read_table(table)


def test_blocks_end_between_rows_and_keep_their_numbers(file, monkeypatch):
    monkeypatch.setattr("firstpath.io.tables.delimited.BLOCK_BYTES", 37)
    text = "note,range_m\n" + "".join(f'"two\nlines, ""quoted""",{k}\n' for k in range(20))
    assert read_table(file(text))[0].range_m.tolist() == list(range(20))
    with pytest.raises(InputError, match="row 22: range_m 'x'"):
        read_table(file(text + ",x\n"))


@given(st.lists(st.sampled_from([*',;\t"\n\r .-=:', "1", "é", "nan", "\x00", "range_m", "2024-01-01 1:2:3"])))
def test_any_text_is_read_or_refused(tmp_path, pieces):
    (tmp_path / "log.csv").write_text("anchor,time_s,range_m\n" + "".join(pieces), encoding="utf-8")
    try:
        rows, _ = read_table(tmp_path / "log.csv")
    except InputError as error:
        assert "log.csv" in str(error)
    else:
        assert not np.isinf(rows.range_m).any()


def test_tdoa_and_toa_in_any_unit(file):
    text = "anchor,reference_anchor,range_m,tdoa_ns,toa_s\nA,B,,10,\nA,,2,,\nB,,,,4000\nC,,,,\n"
    rows, warnings = read_table(file(text))
    np.testing.assert_allclose(rows.numbers["tdoa_m"], [2.99792458, np.nan, np.nan, np.nan])
    np.testing.assert_allclose(rows.numbers["toa_m"], [np.nan, np.nan, 4000 * 299_792_458, np.nan])
    assert rows.ids["reference_anchor"].to_strings() == ["B", "", "", ""]
    assert "1 of 4 ranges are missing" in warnings[0]
    assert np.isnan(read_table(file("anchor,toa_m\nA,5\n"))[0].range_m).all()


@pytest.mark.parametrize("header", ["", "t,beacon,d\n", "Hall 2\n\nt,beacon,d\n"])
@pytest.mark.parametrize("separator", ",; ")
def test_columns_by_position_keep_every_data_row(file, header, separator):
    text = header + "".join(f"{k},{k % 3},{3 + k}\n" for k in range(9))
    columns = {"time_s": "#1", "anchor": "#2", "range_cm": "#3"}
    rows, _ = read_table(file(text.replace(",", separator)), columns=columns, anchors=NUMBERED_ANCHORS)
    np.testing.assert_allclose(rows.range_m, np.arange(3, 12) / 100)


@pytest.mark.parametrize("text", ["0,0,2.9\n0,1,4.3\n", "0,1,2915\n0,2,4301\n", "0.5 A 2.9\n0.6 B 4.3\n"])
def test_a_data_row_is_never_taken_for_a_header(file, text):
    with pytest.raises(InputError, match=r"no header.*'range_m=#3'"):
        read_table(file(text), anchors=NUMBERED_ANCHORS)


def test_a_header_of_numeric_anchor_ids_is_wide_format(file):
    rows, warnings = read_table(file("0,1,2,9\n3.5,4,5,6\n"), anchors=NUMBERED_ANCHORS)
    assert rows.range_m.tolist() == [3.5, 4, 5]
    assert "not used: 9" in warnings[0]


def test_wide_columns_are_mapped_with_units(file):
    columns = {"range_A": "d0", "range_B_mm": "d1", "range_cm_C": "#3"}
    rows, _ = read_table(file("d0,d1,d2\n1.5,2500,350\n"), columns=columns)
    assert (rows.ids["anchor"].to_strings(), rows.range_m.tolist()) == (list("ABC"), [1.5, 2.5, 3.5])


@pytest.mark.parametrize(
    ("header", "row", "cut"),
    [
        ("range_m,anchor", "3.768,West", 1),
        ("anchor,range_m", "West,3.768", 8),
        ("anchor,range_mm", "W,3768", 4),
    ],
)
def test_a_truncated_last_row_is_dropped_and_counted(file, header, row, cut):
    text = f"{header}\n" + f"{row}\n" * 10
    rows, warnings = read_table(file(text + row[:cut]))
    assert rows.range_m.tolist() == pytest.approx([3.768] * 10)
    assert "dropped 1 row: row 12" in warnings[0]
    assert len(read_table(file(text + row))[0]) == 11


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("row_count", [1, 150_000])
def test_text_encodings(file, encoding, row_count):
    rows, _ = read_table(file(("anchor\trange_m\n" + "Süd€\t2\n" * row_count).encode(encoding)))
    assert (rows.ids["anchor"].names, len(rows)) == (("Süd€",), row_count)


def test_a_workbook_reads_like_its_csv(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["A cover sheet"])
    for name in ("log", "copy"):
        sheet = workbook.create_sheet(name)
        for row in (["Hall 2"], [], PLAIN.split()[0].split(","), ["0010", 2.236, False, -80.5]):
            sheet.append(row)
        sheet.append(["1E03", 14.5, True, -91])
    workbook.save(tmp_path / "log.xlsx")
    rows, warnings = read_table(tmp_path / "log.xlsx")
    assert_plain(rows)
    assert "read the sheet log, and not copy" in warnings[0]


def test_label_codes_are_read_through_nlos_values(file):
    rows, _ = read_table(file("range_m,nlos\n1,2\n1,Wall\n1,1\n1,\n"), nlos_values=["2", "wall"])
    np.testing.assert_array_equal(rows.numbers["nlos"], [1, 1, 0, np.nan])


def test_the_limit_on_taps_is_reachable(file):
    header = ",".join(f"cir_{tap}" for tap in range(MAX_TAPS))
    rows, _ = read_table(file(f"range_m,{header}\n" + ("2" + ",1.5" * MAX_TAPS + "\n") * 3))
    assert rows.cir.shape == (3, MAX_TAPS)


def test_decomposed_accents_give_the_same_id(file):
    assert read_table(file("anchor,range_m\nSu\u0308d,1\nSüd,2\n"))[0].ids["anchor"].names == ("Süd",)

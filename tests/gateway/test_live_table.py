import io
import time
from types import SimpleNamespace

import pytest
from rich.console import Console

import firstpath as fp
from firstpath.gateway import live_table
from firstpath.gateway.live_table import LiveTable
from tests.io.devices.samples import AT_2_1, ROOM


@pytest.fixture
def make_table(tmp_path, monkeypatch):
    monkeypatch.setenv("LINES", "24")

    def make_table(tags, anchors, ranges_m=AT_2_1):
        line = '{{"tag": "{}", "time_s": {}, "anchor": [0, 1, 2, 3], "range_m": {}}}\n'
        (tmp_path / "capture").write_text(
            "".join(line.format(t, k / 5, list(ranges_m)) for k in range(9) for t in tags)
        )
        gateway = fp.Gateway(tmp_path / "capture", "jsonl", anchors=anchors)
        table = LiveTable(gateway, lambda: ["footer"])
        list(gateway.iter_records(table.add_rounds))
        return table

    return make_table


def render_rows(table):
    console = Console(file=io.StringIO(), width=80)
    console.print(table.render_screen())
    return {words[0]: words[1:] for line in console.file.getvalue().splitlines() if (words := line.split())}


def test_tags_rates_and_anchor_health(make_table):
    rows = render_rows(make_table(["[red]:smile:"], ROOM, [*AT_2_1[:3], 7.0]))
    x, y, *_, rate, _ = rows["[red]:smile:"]
    assert (float(x), float(y), rate) == (pytest.approx(2, abs=0.2), pytest.approx(1, abs=0.2), "5.0")
    assert (rows["0"][:2], rows["0"][-1]) == (["2.24", "9"], "ok")
    assert rows["3"][-4:] == ["100%", "NLOS", "or", "misplaced"]


def test_with_no_anchors_it_shows_the_ranges(make_table):
    rows = render_rows(make_table(["T"], None))
    assert (rows["T"][-2:], rows["2"][0]) == (["no", "anchors"], "5.00")


def test_many_tags_fit_the_screen(make_table):
    rows = render_rows(make_table([f"T{k}" for k in range(200)], ROOM))
    assert len(rows) < 24
    assert {"T0", "3", "footer", "+191"} <= rows.keys()


def test_a_silent_tag_loses_its_position_and_then_its_row(make_table, monkeypatch):
    table = make_table(["T"], ROOM)

    def render_after(seconds):
        monkeypatch.setattr(live_table, "time", SimpleNamespace(monotonic=lambda: received_s + seconds))
        return render_rows(table)

    received_s = time.monotonic()
    assert render_after(5)["T"][:7] == [*"------", "silent"]
    assert "T" not in render_after(60)
    assert "silent" in render_after(60)["0"]

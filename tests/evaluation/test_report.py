from html.parser import HTMLParser

import numpy as np
import pytest

from firstpath.evaluation.reports.html import Section, write_report
from firstpath.evaluation.results import build_metadata_table
from firstpath.utils.progress import ignore_progress

MARKUP = '<script src="x.js"></script>&amp;'
TABLE = {
    "name": np.array([MARKUP]),
    "mean": np.array([2.0]),
    "mean_low": np.array([1.0]),
    "mean_high": np.array([3.0]),
}
RESULTS = {"table": TABLE, "about": build_metadata_table({MARKUP: MARKUP})}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_page_is_self_contained_and_escapes_text(tmp_path):
    section = Section("figure", MARKUP, MARKUP, lambda figure: figure.subplots(), TABLE)
    page = Page(write_report(tmp_path, "page", MARKUP, RESULTS, [section], ignore_progress))
    assert "script" not in page.tags
    assert page.texts.count(MARKUP) == 7
    assert "1.000 to 3.000" in page.texts
    assert [source[:15] for source in page.sources] == ["data:image/png;"]
    assert {path.name for path in tmp_path.iterdir()} == {
        "page.html",
        "table.csv",
        "figure.png",
        "figure.pdf",
    }


def test_interrupted_report_keeps_existing_files(tmp_path):
    def raise_interrupt(figure):
        raise KeyboardInterrupt

    (tmp_path / "table.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_report(
            tmp_path, "page", "", RESULTS, [Section("figure", "", "", raise_interrupt)], ignore_progress
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]

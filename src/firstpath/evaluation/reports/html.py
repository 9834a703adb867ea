"""A study's report: tables as CSV, figures as PNG and PDF, and one self-contained HTML page."""

import base64
from collections.abc import Callable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from firstpath import __version__
from firstpath.evaluation.reports.style import render_figure
from firstpath.evaluation.results import INTERVAL_SUFFIXES, Results, Table, format_cell
from firstpath.io.tables.write import write_table
from firstpath.utils.atomic_write import write_atomically
from firstpath.utils.progress import Progress

MAX_EXPANDED_ROWS = 30  # a longer table is collapsed

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 66rem;
       margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1.2rem }
dt { color: #666 } dd { margin: 0; overflow-wrap: anywhere }
img { display: block; max-width: 100%; max-height: 25rem; margin: 1rem auto }
.table { overflow-x: auto } summary { cursor: pointer; color: #0072B2 }
table { border-collapse: collapse; margin: 1rem auto; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: right; white-space: nowrap; vertical-align: top }
th { border-bottom: 1px solid #888 } .text { text-align: left }
tbody tr:nth-child(even) { background: #f5f6f7 } small { display: block; color: #666 }
"""


class Section(NamedTuple):
    """A section of the page. Its figure, if `draw` is given, is also saved as `name`.pdf and `name`.png."""

    name: str
    title: str
    text: str
    draw: Callable[[Figure], object] | None = None
    table: Table | None = None


def write_report(
    output_directory: Path,
    name: str,
    title: str,
    results: Results,
    sections: Sequence[Section],
    progress: Progress,
) -> Path:
    """Write the report, and return the path of `name`.html. Figures are rendered before any write."""
    files: dict[str, bytes] = {}
    metadata = zip(results["about"]["fact"], results["about"]["value"], strict=True)
    body = [f"<h1>{escape(title)}</h1><dl>"]
    body += [f"<dt>{escape(key)}</dt><dd>{escape(value)}</dd>" for key, value in metadata]
    body.append(
        f"</dl><p>Made by firstpath {__version__}. Error bars and small print are 95% intervals that "
        "treat each link as one observation, since its ranges are strongly correlated.</p>"
    )
    for index, section in enumerate(sections):
        progress("Drawing", index / len(sections))
        body.append(f"<h2>{escape(section.title)}</h2><p>{escape(section.text)}</p>")
        if section.draw is not None:
            images = render_figure(section.draw, "png", "pdf")
            files |= {f"{section.name}.{kind}": image for kind, image in images.items()}
            source = base64.b64encode(images["png"]).decode()
            body.append(f'<img alt="{escape(section.title)}" src="data:image/png;base64,{source}">')
        if section.table is not None:
            body.append(_format_html_table(section.table))
    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>\n" + "\n".join(body) + "</html>\n"
    )
    files[f"{name}.html"] = page.encode(errors="replace")

    for table_name, table in results.items():
        if table_name != "about":
            write_table(table, output_directory / f"{table_name}.csv")
    for file_name, content in files.items():
        with write_atomically(output_directory / file_name) as file:
            file.write(content)
    return output_directory / f"{name}.html"


def _format_html_table(table: Table) -> str:
    columns = [list(_iter_html_cells(table, name)) for name in table if not name.endswith(INTERVAL_SUFFIXES)]
    head, *rows = (f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
    html = f'<div class="table"><table><thead>{head}</thead><tbody>{"".join(rows)}</tbody></table></div>'
    return (
        html
        if len(rows) <= MAX_EXPANDED_ROWS
        else f"<details><summary>{len(rows)} rows</summary>{html}</details>"
    )


def _iter_html_cells(table: Table, name: str) -> Iterator[str]:
    kind = ' class="text"' if table[name].dtype.kind in "UO" else ""
    yield f"<th{kind}>{escape(name)}</th>"
    bounds = [table[name + end] for end in INTERVAL_SUFFIXES if name + end in table]
    for row, value in enumerate(table[name].tolist()):
        bound_texts = [format_cell(bound[row]) for bound in bounds]
        interval = (
            f"<small>{' to '.join(bound_texts)}</small>" if bound_texts and "-" not in bound_texts else ""
        )
        yield f"<td{kind}>{escape(format_cell(value))}{interval}</td>"

"""Format pytest-benchmark's JSON as Markdown tables: `tabulate.py RESULTS.json [PAGE.md]`.

Every row is printed. If a page is given, the published rows also replace the text between its two markers.
"""

import json
import sys
from pathlib import Path

START_MARKER, END_MARKER = "<!-- measured -->", "<!-- end of measured -->"
HEADER = ["Work", "firstpath", "Accuracy", "Peer", "Peer's time", "Peer's accuracy", "Ratio", "Notes"]
TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))


def format_duration(seconds):
    seconds = float(f"{seconds:.3g}")
    unit, scale = next((entry for entry in TIME_UNITS if seconds >= entry[1]), TIME_UNITS[-1])
    return f"{seconds / scale:.3g} {unit}"


def format_ratio(ratio):
    return f"{ratio:,.{0 if ratio >= 20 else 1 if ratio >= 1 else 2}f}x"


def iter_rows(result):
    """Yield one row for each peer, fastest first."""
    accuracy = result["accuracy"]
    our_cells = [result["work"], format_duration(result["seconds"]), accuracy.get("firstpath", "")]
    notes = "; ".join(f"{name} {value}" for name, value in result["figures"].items())
    if not result["peers"]:
        yield [*our_cells, "", "", "", "", notes]
    for name, seconds in sorted(result["peers"].items(), key=lambda peer: peer[1]):
        ratio = format_ratio(seconds / result["seconds"])
        yield [*our_cells, name, format_duration(seconds), accuracy.get(name, ""), ratio, notes]
        our_cells, notes = ["", "", ""], ""


def format_tables(report, *, published_only):
    machine = report["machine_info"]
    flags = machine["cpu"].get("flags", ())
    instruction_set = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else machine["machine"]
    lines = [
        f"Measured on {machine['cpu']['brand_raw']} ({instruction_set}), Python {machine['python_version']}."
    ]
    tables = {}
    for benchmark in report["benchmarks"]:
        if benchmark["extra_info"]["publish"] or not published_only:
            tables.setdefault(benchmark["extra_info"]["table"], []).extend(iter_rows(benchmark["extra_info"]))
    for title, rows in tables.items():
        columns = [index for index in range(len(HEADER)) if any(row[index] for row in rows)]
        lines += ["", f"### {title}", ""]
        for row in (HEADER, ["---"] * len(HEADER), *rows):
            lines.append("| " + " | ".join(row[index] for index in columns) + " |")
    return "\n".join(lines)


def main():
    report = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    print(format_tables(report, published_only=False))
    if len(sys.argv) > 2:
        page = Path(sys.argv[2])
        before, remainder = page.read_text(encoding="utf-8").split(START_MARKER)
        tables, after = format_tables(report, published_only=True), remainder.split(END_MARKER)[1]
        page.write_text(f"{before}{START_MARKER}\n{tables}\n{END_MARKER}{after}", encoding="utf-8")


if __name__ == "__main__":
    main()

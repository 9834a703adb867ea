"""`firstpath correct`."""

from pathlib import Path

import click

from firstpath.cli import options
from firstpath.cli.console import open_progress_bar, print_message


@click.command()
@click.argument("ranges", type=options.TABLE)
@options.output
@options.model
@options.cir
@click.option("--burst", is_flag=True, help="Write one row per link, from all its repeats.")
@options.column
@click.option("--anchors", type=options.FILE, help="Names the anchors of a wide-format table.")
def command(
    ranges: Path,
    output: Path | None,
    model: Path | None,
    cir: Path | None,
    burst: bool,
    columns: dict[str, str],
    anchors: Path | None,
) -> None:
    """Add p_nlos, corrected_m and sigma_m to each range."""
    options.check_outputs([output], [ranges, model, cir, anchors])
    from firstpath.error_models.model import DEFAULT_MODEL, load
    from firstpath.io.tables.anchors import read_anchors
    from firstpath.io.tables.outputs import iter_corrected_blocks, make_burst_columns
    from firstpath.io.tables.ranges import open_ranges
    from firstpath.io.tables.write import is_parquet, write_blocks
    from firstpath.monitoring.residual_monitor import describe_uncalibrated_anchors
    from firstpath.utils.formatting import format_count

    fitted = DEFAULT_MODEL if model is None else load(model)
    anchor_map = None if anchors is None else read_anchors(anchors)
    anchor_ids: set[str] = set()
    with (
        open_ranges(ranges, cir=cir, columns=columns, anchors=anchor_map) as table,
        open_progress_bar(show=output is not None) as progress,
    ):
        table.require_model_columns(fitted)
        table.progress = progress
        if burst:
            write_blocks([make_burst_columns(table, fitted, anchor_ids)], output)
        else:
            write_blocks(iter_corrected_blocks(table, fitted, anchor_ids, typed=is_parquet(output)), output)
    print_message(f"Corrected {format_count(table.row_count - table.missing_count, 'range')}.")
    for message in (*table.get_warnings(), *describe_uncalibrated_anchors(fitted, sorted(anchor_ids))):
        print_message(message)

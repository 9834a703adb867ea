"""The ground-truth file of `locate --truth`: true tag positions by time, by round, or at rest."""

from collections.abc import Sequence

import polars as pl

from firstpath.core.units import METRES_PER, SECONDS_PER
from firstpath.io.tables.aliases import ColumnAliases, make_aliases, match_columns, normalize_name
from firstpath.io.tables.column_parser import ColumnParser
from firstpath.io.tables.opening import TableLike, open_source
from firstpath.io.tables.source import HeaderRule
from firstpath.utils.formatting import format_list

EXPECTED_HEADER = "time_s,x,y"


def _make_column_aliases() -> ColumnAliases:
    aliases = {"tag": ("tag", 1.0), "tagid": ("tag", 1.0), "round": ("round", 1.0)}
    for axis in "xyz":
        for stem in (axis, f"tag_{axis}", f"true_{axis}"):
            aliases |= make_aliases(axis, stem, METRES_PER | {"": 1.0})
    return aliases | make_aliases("time_s", "time", SECONDS_PER)


COLUMN_ALIASES = _make_column_aliases()


def read_truth(table: TableLike) -> pl.DataFrame:
    """Read true positions.

    Parameters
    ----------
    table : path, DataFrame or mapping of columns
        Has `x` and `y` (or `tag_x`, `true_x` and so on), and optionally `z`, `time_s`, `round` and `tag`.

    Returns
    -------
    DataFrame
        Those columns, in metres and seconds, with ids as text. Rows without x, y or time are dropped.

    Raises
    ------
    InputError
        If there is no position, or no `time_s` or `round` to distinguish several positions of one tag.
    """
    with open_source(table, HeaderRule(_is_header)) as source:
        columns = match_columns(source, COLUMN_ALIASES, {})
        if not {"x", "y"} <= columns.keys():
            cause = f"the truth requires columns such as {EXPECTED_HEADER}; got {format_list(source.header)}"
            raise source.make_header_error(cause, f"add {EXPECTED_HEADER} as its first row")
        blocks = []
        for block in source.iter_blocks({column.position: pl.String for column in columns.values()}):
            parser = ColumnParser(source, block)
            parsers = {"time_s": parser.parse_times, "tag": parser.parse_ids, "round": parser.parse_ids}
            parsed = {name: parsers.get(name, parser.parse_numbers)(c) for name, c in columns.items()}
            blocks.append(pl.DataFrame(parsed).drop_nulls(list(columns.keys() & {"x", "y", "time_s"})))
    if not any(map(len, blocks)):
        raise source.make_error("no row has a true position")
    truth = pl.concat(blocks)
    if "time_s" not in truth and "round" not in truth:
        truth = truth.unique(maintain_order=True)
        if len(truth) > (truth["tag"].n_unique() if "tag" in truth else 1):
            raise source.make_error(
                f"several positions of one tag require time_s or round; got {format_list(source.header)}"
            )
    return truth


def _is_header(row: Sequence[str]) -> bool:
    return sum(normalize_name(name) in COLUMN_ALIASES for name in row) >= 2

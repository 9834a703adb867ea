"""Text tables, parsed one block of whole rows at a time."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import chardet
import polars as pl

from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_LINE_BYTES
from firstpath.io.tables import dialect
from firstpath.io.tables.dialect import Content, Dialect
from firstpath.io.tables.source import BLOCK_BYTES, ROW, ColumnTypes, HeaderRule, Source

ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
SAMPLE_BYTES = 1 << 20
MAX_CELLS_PER_BYTE = 16  # a cell costs memory even where a short row omits it
SURPLUS = "surplus"  # receives a cell beyond the header's last


class DelimitedSource(Source):
    """A stream of text with a separator between cells."""

    def __init__(self, name: str, file: Any, rule: HeaderRule, get_fraction_read: Callable[[], float]):
        self.name = name
        self._get_fraction_read = get_fraction_read
        self._next_row = 1
        self.header = []
        buffer = io.BufferedReader(file, SAMPLE_BYTES)
        with self._convert_errors():
            self._sample = buffer.peek()
            self._text = io.TextIOWrapper(buffer, self._detect_encoding(), newline=None)
            lines, found = self._read_head(rule)
        self.separator, self.header, data_start, self.content = found
        self._next_row = data_start + 1
        self._pending = "".join(lines[data_start:]).encode()

    def iter_blocks(self, types: ColumnTypes) -> Iterator[pl.DataFrame]:
        previous_tail = b""
        while True:
            with self._convert_errors():
                text = self._text.read(BLOCK_BYTES)
            data = self._pending + text.encode()
            if not data:
                return
            self._check_size(data)
            is_last = len(text) < BLOCK_BYTES
            end = self._find_end_of_file(previous_tail, data) if is_last else self._find_end_of_rows(data)
            self._pending = b"" if is_last else data[end:]
            previous_tail = data[max(end - io.DEFAULT_BUFFER_SIZE, 0) : end]
            self.fraction_read = self._get_fraction_read()
            yield self._parse_rows(data[:end], types)

    def make_header_error(self, cause: str, no_header_advice: str) -> InputError:
        if self.content is not Content.TABLE and (device := self._detect_device()):
            return self._make_not_a_table_error(device)
        if self.content is Content.NOT_A_TABLE:
            return self._make_not_a_table_error(None)
        if self.content is Content.NO_HEADER:
            return self.make_error(f"the table has no header; {no_header_advice}")
        return self.make_error(cause)

    def _detect_encoding(self) -> str:
        encoding = chardet.detect(self._sample, max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS)[
            "encoding"
        ]
        if encoding is None:
            raise self._make_not_a_table_error(self._detect_device())
        return "utf-8" if encoding == "ascii" else encoding  # the sample may end before the first accent

    def _detect_device(self) -> str | None:
        from firstpath.io.devices.registry import detect_device

        return detect_device(self._sample[: io.DEFAULT_BUFFER_SIZE])

    def _read_head(self, rule: HeaderRule) -> tuple[list[str], Dialect]:
        """The lines up to the header, or up to the limit if there is none."""
        lines: list[str] = []
        while len(lines) < dialect.MAX_TITLE_ROWS and (line := self._text.readline(MAX_LINE_BYTES + 1)):
            self._check_size(line.encode())
            self._next_row += 1
            lines.append(line)
            if split := dialect.find_header(line, rule):
                return lines, Dialect(*split, len(lines))
        if not any(map(str.strip, lines)):
            raise self.make_error("the file is empty")
        return lines, dialect.infer_dialect(lines, rule)

    def _parse_rows(self, data: bytes, types: ColumnTypes) -> pl.DataFrame:
        if self.separator == dialect.WHITESPACE:
            data = dialect.normalize_whitespace(data)
        names = [*map(str, range(len(self.header))), SURPLUS]
        text = b"".join([self.separator.join(names).encode(), b"\n", data])

        def read_csv(hints: ColumnTypes) -> pl.DataFrame:
            return pl.read_csv(
                text,
                separator=self.separator,
                schema=dict.fromkeys(names, pl.String)
                | {str(position): hints[position] for position in hints},
                columns=[*map(str, sorted(types)), SURPLUS],
                truncate_ragged_lines=True,
            ).with_row_index(ROW, self._next_row)

        try:
            frame = read_csv(types)
        except pl.exceptions.PolarsError:  # some cell is no plain number: ColumnParser reads the text
            try:
                frame = read_csv({})
            except pl.exceptions.PolarsError:
                raise self._make_quoting_error(data) from None
        self._next_row += len(frame)
        self._check_widths(frame.drop_in_place(SURPLUS), frame[ROW])
        return self._drop_repeated_headers(frame)

    def _check_widths(self, surplus: pl.Series, rows: pl.Series) -> None:
        if surplus.null_count() < len(surplus):
            rows = rows.filter(surplus.str.strip_chars() != "")
            if len(rows):
                advice = "; decimal commas need semicolons between cells" if self.separator == "," else ""
                raise self.make_error(f"more cells than the header's {len(self.header)}{advice}", rows[0])

    def _drop_repeated_headers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Concatenated logs repeat their header."""
        keys = [key for key in frame.columns if key != ROW]
        if any(frame[key].dtype != pl.String for key in keys):
            return frame
        names = {key: self.header[int(key)] for key in keys[:4]}
        matches = (pl.col(key).str.ends_with(name).fill_null(not name) for key, name in names.items())
        return frame.filter(~pl.all_horizontal(matches))

    def _find_end_of_rows(self, data: bytes) -> int:
        """The offset after the last complete row. A line end between quotes is part of a cell."""
        end = data.rfind(b"\n") + 1
        quote_count = data.count(b'"', 0, end) if b'"' in data else 0
        while quote_count % 2:
            start = data.rfind(b"\n", 0, data.rfind(b'"', 0, end)) + 1
            quote_count -= data.count(b'"', start, end)
            end = start
        if len(data) - end > MAX_LINE_BYTES:
            raise self._make_quoting_error(data)
        return end

    def _find_end_of_file(self, previous_tail: bytes, data: bytes) -> int:
        """The length of the last block, without a final row that was cut off."""
        start = data.rfind(b"\n") + 1
        if not self.drops_truncated_row or start == len(data) or b'"' in data[start:]:
            return len(data)
        _, *lines = (b"\n" + previous_tail + data).rsplit(b"\n", dialect.TRUNCATION_CONTEXT_ROWS)
        *previous_lines, last_line = (line.decode(errors="replace") for line in lines)
        if not dialect.is_truncated(last_line, previous_lines, self.separator):
            return len(data)
        row = self._count_rows_before(data, start)
        self.warnings += (
            f"{self.name}: dropped 1 row: row {row}, the last, is truncated ({last_line[:60]!r}).",
        )
        return start

    def _check_size(self, data: bytes) -> None:
        start = 0
        while len(data) - start > MAX_LINE_BYTES:
            end = data.rfind(b"\n", start, start + MAX_LINE_BYTES)
            if end < 0:
                row = self._count_rows_before(data, start)
                raise self.make_error(f"the row is longer than {MAX_LINE_BYTES:,} bytes", row)
            start = end + 1
        width, max_cells = len(self.header), MAX_CELLS_PER_BYTE * max(len(data), MAX_LINE_BYTES)
        if width > MAX_CELLS_PER_BYTE and data.count(b"\n") * width > max_cells:
            raise self.make_error(f"most rows have far fewer cells than the header's {width}")

    def _count_rows_before(self, data: bytes, offset: int) -> int:
        return self._next_row + data.count(b"\n", 0, offset)

    def _make_quoting_error(self, data: bytes) -> InputError:
        lines = enumerate(data.split(b"\n"), self._next_row)
        row = next((row for row, line in lines if line.count(b'"') % 2), None)
        return self.make_error('a quotation mark is not closed; inside a quoted cell, write it as ""', row)

    def _make_not_a_table_error(self, device: str | None) -> InputError:
        if device is None:
            return self.make_error(
                "this is not a table, and no --device decodes it; save it as CSV with a header"
            )
        return self.make_error(
            f"this is not a table, but a device's output: read it with `firstpath locate --device {device}`, "
            f"or convert it with `firstpath run --device {device} --record FILE`"
        )

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise self.make_error(f"the gzip file is cut short or damaged ({error})") from None
        except UnicodeError as error:
            raise self.make_error(f"the text changes its encoding ({error}); save it as UTF-8") from None

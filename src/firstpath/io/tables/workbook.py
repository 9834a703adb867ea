"""Excel and OpenDocument workbooks. A sheet is read as CSV text, so title rows and blanks behave the same."""

import csv
import io
from typing import BinaryIO

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from firstpath.core.errors import InputError
from firstpath.io.tables.delimited import DelimitedSource
from firstpath.io.tables.dialect import Content
from firstpath.io.tables.in_memory import format_cell
from firstpath.io.tables.source import HeaderRule
from firstpath.utils.formatting import format_list


def open_workbook(name: str, file: BinaryIO, rule: HeaderRule) -> DelimitedSource:
    """The first visible sheet that has a header. A warning names any other that has one."""
    try:
        workbook = CalamineWorkbook.from_filelike(file)
        visible = [
            sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
        ]
        texts = {sheet: text for sheet in visible if (text := _convert_sheet(workbook, sheet)).strip()}
    except CalamineError as error:
        raise InputError(f"{name}: the workbook cannot be read ({error})") from None
    if not texts:
        raise InputError(f"{name}: the workbook is empty")
    sources = {sheet: DelimitedSource(name, io.BytesIO(texts[sheet]), rule, lambda: 1.0) for sheet in texts}
    tables = [sheet for sheet, source in sources.items() if source.content is Content.TABLE]
    chosen, *others = tables or sources
    if tables and others:
        sources[chosen].warnings += (f"{name}: read the sheet {chosen}, and not {format_list(others)}.",)
    return sources[chosen]


def _convert_sheet(workbook: CalamineWorkbook, sheet: str) -> bytes:
    rows = workbook.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
    text = io.StringIO()
    csv.writer(text).writerows(map(format_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig") if rows else b""

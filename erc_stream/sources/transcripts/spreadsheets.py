"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from erc_stream.errors import InputError, get_first_line
from erc_stream.sources.transcripts.rows import ReadContext, Row
from erc_stream.sources.transcripts.tables import (
    MAX_HEADER_LINE,
    convert_records,
    count_fields,
    create_header_error,
)

MAX_WORKBOOK_BYTES = 256_000_000
MAX_SHEET_CELLS = 20_000_000
_CELL_REFERENCE = re.compile(rb"""\br=["']([A-Z]{1,7})(\d{1,10})["']""")


def read_workbook(content: bytes, context: ReadContext) -> Iterator[Row]:
    """Yield the rows of each visible sheet that has a text column. `content` is the whole file."""
    context.is_document = True
    candidates: list[list[str]] = []
    sheets: list[tuple[CalamineSheet, int, list[str]]] = []
    for sheet in _load_sheets(content):
        top_rows = list(islice(_read_cells(sheet), MAX_HEADER_LINE))
        candidates += top_rows
        header = max(top_rows, key=lambda cells: count_fields(cells, context), default=[])
        if count_fields(header, context):
            sheets.append((sheet, top_rows.index(header) + 1, header))
        elif top_rows:
            context.add_notice(f'sheet "{sheet.name}" has no text column, and is skipped')
    if not sheets:
        raise create_header_error(candidates)
    for sheet, header_number, header in sheets:
        prefix = f'sheet "{sheet.name}", ' if len(sheets) > 1 else ""
        numbered = islice(enumerate(_read_cells(sheet), 1), header_number, None)
        records = ((f"{prefix}row {number}", cells, None) for number, cells in numbered)
        for row in convert_records(header, records, context):
            if len(sheets) > 1:
                row.fields.setdefault("conversation", sheet.name)
            yield row


def _load_sheets(content: bytes) -> list[CalamineSheet]:
    try:
        if content.startswith(b"PK"):
            _check_archive(content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        return [
            workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
    ) as error:
        raise InputError(
            f"is not a readable workbook ({get_first_line(error)[:80]}): "
            "save it again as .xlsx, with no password"
        ) from None


def _check_archive(content: bytes) -> None:
    """Enforce the limits first: calamine allocates a sheet's whole rectangle, up to 100 million cells."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = archive.namelist()
        if any(name.startswith("word/") for name in names):
            raise InputError("is a Word document: save it as plain text, or export the transcript as WebVTT")
        if "content.xml" not in names and not any(name.startswith("xl/") for name in names):
            raise InputError("is a ZIP archive: extract it, and name the directory")
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"has over {MAX_WORKBOOK_BYTES:,} bytes when uncompressed: save it as CSV")
        for name in (name for name in names if name.startswith("xl/worksheets/")):
            row_count, last_column = 0, (0, b"")
            for match in _CELL_REFERENCE.finditer(archive.read(name)):
                row_count = max(row_count, int(match[2]))
                last_column = max(last_column, (len(match[1]), match[1]))
            column_count = sum((letter - 64) * 26**power for power, letter in enumerate(last_column[1][::-1]))
            if row_count * column_count > MAX_SHEET_CELLS:
                raise InputError(f"has a sheet of over {MAX_SHEET_CELLS:,} cells: save it as CSV")


def _read_cells(sheet: CalamineSheet) -> Iterator[list[str]]:
    for cells in sheet.iter_rows() if sheet.height else ():
        yield [_format_cell(cell) for cell in cells]


def _format_cell(cell: object) -> str:
    match cell:
        case float() if cell.is_integer():
            return str(int(cell))
        case timedelta():
            return str(cell.total_seconds())
        case datetime():
            return cell.isoformat(" ")
    return str(cell).strip()

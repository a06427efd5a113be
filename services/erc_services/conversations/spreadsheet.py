"""CSV cells that a spreadsheet shows as they are."""

import re
from collections.abc import Iterable

from erc_services.conversations.text import strip_control_characters

# A spreadsheet that expects semicolons starts a cell at each one, even within quotation marks.
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])')
# Text that would lose zeros, digits or a letter as a number, or would be converted to a date.
_CONVERTIBLE_TEXT = re.compile(r"0\d+|\d{12,}|\d+[eE]\d+|\d{1,4}(?:[-/]\d{1,4}){1,2}")

Cell = str | float | None


def format_header(columns: Iterable[str]) -> str:
    """Return the first line. Without its byte order mark, Excel decodes the file in the local code page."""
    return "\ufeff" + ",".join(columns) + "\r\n"


def escape_cell(cell: Cell) -> Cell:
    """Return text on one line, with an apostrophe wherever a spreadsheet would compute or convert it."""
    if not isinstance(cell, str):
        return cell
    text = strip_control_characters(cell)
    return f"'{text}" if _CONVERTIBLE_TEXT.fullmatch(text) else _FORMULA_START.sub("'", text)

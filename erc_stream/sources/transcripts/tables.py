"""What delimited files and spreadsheets share: the header, and the conversion of cells to rows."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

import msgspec

from erc_stream.errors import InputError
from erc_stream.sources.transcripts.columns import map_columns, normalize_column_name
from erc_stream.sources.transcripts.rows import ReadContext, Row, normalize_fields

MAX_HEADER_LINE = 50
_COLUMN_NAME = re.compile(r"[^\W\d]{1,20}(?: [^\W\d]{1,20})?")
_MAX_COLUMNS_NAMED = 12
# pandas writes 88123 as 88123.0 in a column that has an empty cell.
_WHOLE_NUMBER_SUFFIX = re.compile(r"^(\d+)\.0$")

Record = tuple[str, list[str], str | None]
"""A row's location, cells and error."""


def count_fields(cells: Sequence[str], context: ReadContext) -> int:
    """Return how many fields `cells` name as a header, or 0 if `text` is not among them."""
    indexes = map_columns(cells, context.options.columns)
    return len(indexes) if "text" in indexes else 0


def create_header_error(candidates: Iterable[Sequence[str]], required: str = "text") -> InputError:
    """Return the error for a table in which none of the rows `candidates` has the `required` column."""
    # Only a probable header is quoted, so that no conversation content reaches a log.
    headers = ([cell for cell in cells if cell] for cells in candidates)
    header = next((cells for cells in headers if _resembles_header(cells)), [])
    found = f" (found: {', '.join(header[:_MAX_COLUMNS_NAMED])})" if header else ""
    remedy = ", or give --column text=NAME" if required == "text" else ""
    return InputError(f'no "{required}" column{found}: name it "{required}" in a header row{remedy}')


def convert_records(
    header: list[str], records: Iterable[Record], context: ReadContext, extra_fields: Set[str] = frozenset()
) -> Iterator[Row]:
    """Yield the `records` under `header` as rows. `extra_fields` are kept besides a transcript's own."""
    indexes = map_columns(header, context.options.columns, extra_fields)
    column_names = {name: header[index] for name, index in indexes.items()}
    _check_header(header, column_names, context)
    conversation = ""
    for location, cells, error in skip_filler_records(header, records):
        fields: dict[str, Any] = {name: cells[index] for name, index in indexes.items() if index < len(cells)}
        if fields.get("type", "").lower() in ("audio", "video"):  # a message with an attachment
            del fields["type"]
        if tags := fields.get("tags"):
            try:
                fields["tags"] = msgspec.json.decode(tags, type=dict[str, Any] | list[Any])
            except msgspec.DecodeError, UnicodeError, RecursionError:
                fields["tags"] = [tags]
        if "conversation" in fields and not error:  # merged cells name a conversation on its first row only
            conversation = fields["conversation"] = (
                _WHOLE_NUMBER_SUFFIX.sub(r"\1", fields["conversation"]) or conversation
            )
        yield normalize_fields(Row(location, fields, error), column_names)


def skip_filler_records(header: list[str], records: Iterable[Record]) -> Iterator[Record]:
    """Drop empty rows and repeats of `header`, and set the error of a row that has too many cells."""
    folded_header = [name.lower() for name in header]
    for location, cells, error in records:
        if any(cells[len(header) :]):
            error = error or f"{len(cells)} cells under {len(header)} columns: put quotes around the text"
        if error or (any(cells) and [cell.lower().lstrip("\ufeff") for cell in cells] != folded_header):
            yield location, cells, error


def _resembles_header(cells: list[str]) -> bool:
    has_known_name = bool(map_columns(cells, {})) or not any(" " in cell for cell in cells)
    return len(cells) > 1 and all(map(_COLUMN_NAME.fullmatch, cells)) and has_known_name


def _check_header(header: list[str], column_names: dict[str, str], context: ReadContext) -> None:
    normalized = [normalize_column_name(name) for name in header]
    for name in column_names.values():
        if normalized.count(normalize_column_name(name)) > 1:
            raise InputError(f'has two "{name.lower()}" columns: rename one')
    for field, name in context.options.columns.items():
        if normalize_column_name(name) not in normalized:
            found = ", ".join(filter(None, header[:_MAX_COLUMNS_NAMED]))
            raise InputError(f'no "{name}" column for --column {field} (found: {found})')
    ignored = [name for name in header if name and name not in column_names.values()]
    if ignored or any(field != name.lower() for field, name in column_names.items()):
        used = ", ".join(f'{field}="{name}"' for field, name in column_names.items())
        rest = f"; ignored: {', '.join(ignored[:_MAX_COLUMNS_NAMED])}" if ignored else ""
        context.add_notice(f"columns used: {used}{rest}")

"""CSV, TSV and other delimited text."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import chain, islice
from typing import TextIO

from erc_stream.sources.transcripts.rows import LINE_TOO_LONG, ReadContext, Row, read_lines
from erc_stream.sources.transcripts.tables import (
    MAX_HEADER_LINE,
    Record,
    convert_records,
    count_fields,
    create_header_error,
    skip_filler_records,
)

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"
_MAX_LINES_PER_ROW = 200
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2},\d{3}")

_Lines = Iterator[tuple[int, str | None]]


def read_table(
    text: TextIO, context: ReadContext | None = None, extra_fields: Set[str] = frozenset()
) -> Iterator[Row]:
    """Yield a transcript's rows. `extra_fields` names columns to keep besides a transcript's own."""
    context = context or ReadContext()
    separator, header, records = split_table(text, lambda cells: count_fields(cells, context), "text")
    for row in convert_records(header, records, context, extra_fields):
        for key in ("start", "end"):
            if separator == "," and _THOUSANDS_OR_DECIMALS.fullmatch(row.get_string(key) or ""):
                message = f'the comma in "{key}" may mark thousands or decimals: write 1250 or 1.250'
                row.error = row.error or message
        yield row


def read_cells(text: TextIO, column: str) -> Iterator[Row]:
    """Yield any table whose header has `column`. Each row's fields are its cells, by lower-case name."""
    _, header, records = split_table(text, lambda cells: column in map(str.lower, cells), column)
    names = [name.lower() for name in header]
    for location, cells, error in skip_filler_records(header, records):
        yield Row(location, dict(zip(names, cells, strict=False)), error)


def has_header(lines: Sequence[str], context: ReadContext) -> bool:
    """Return whether one of `lines` is the header of a transcript table."""
    return any(
        count_fields(cells, context) > 1 or [cell.lower() for cell in cells] == ["text"]
        for line in lines[:MAX_HEADER_LINE]
        for _, cells in _split_by_each_separator(line)
    )


def split_table(
    text: TextIO, score_header: Callable[[list[str]], int], required: str
) -> tuple[str, list[str], Iterator[Record]]:
    """Return a table's separator, header and records.

    Args:
        text: The table.
        score_header: Counts the known columns among some cells; 0 if they are not a header.
        required: The column to name in the error if there is no header.
    """
    lines: _Lines = enumerate(read_lines(text), 1)
    candidates: list[list[str]] = []
    fallback: tuple[str, list[str]] | None = None
    following: list[tuple[int, str | None]] = []
    for number, line in islice(lines, MAX_HEADER_LINE):
        splits = _split_by_each_separator(line or "")
        candidates += [cells for _, cells in splits]
        separator, header = max(splits, key=lambda split: score_header(split[1]), default=("", []))
        score = score_header(header)
        separator = separator if len(header) > 1 else _NO_SEPARATOR
        if score > 1 or (score and required in map(str.lower, header) and not fallback):
            return separator, header, _split_rows(lines, separator)
        if fallback:
            following.append((number, line))
        elif score:  # "Transcript" alone may be a title above the header
            fallback = separator, header
    if not fallback:
        raise create_header_error(candidates, required)
    return *fallback, _split_rows(chain(following, lines), fallback[0])


def _split_by_each_separator(line: str) -> list[tuple[str, list[str]]]:
    splits = ((separator, _split_leniently(line, separator)[0]) for separator in _SEPARATORS)
    return [(separator, [cell.strip() for cell in cells]) for separator, cells in splits]


def _split_rows(lines: _Lines, separator: str) -> Iterator[Record]:
    """Each row's first line number, cells and error. Lines after an unclosed quote are parsed again."""
    pending: deque[tuple[int, str | None]] = deque()
    consumed_lines: list[tuple[int, str | None]] = []

    def feed_lines() -> Iterator[str]:
        while len(consumed_lines) < _MAX_LINES_PER_ROW and (
            item := pending.popleft() if pending else next(lines, None)
        ):
            consumed_lines.append(item)
            if item[1] is None:
                raise csv.Error
            yield item[1]

    while True:
        consumed_lines.clear()
        error = None
        try:
            cells = next(csv.reader(feed_lines(), delimiter=separator, skipinitialspace=True, strict=True))
        except StopIteration:
            return
        except csv.Error:
            pending.extendleft(reversed(consumed_lines[1:]))
            cells, error = _split_leniently(consumed_lines[0][1], separator)
        yield f"row {consumed_lines[0][0]}", [cell.strip() for cell in cells], error


def _split_leniently(line: str | None, separator: str) -> tuple[list[str], str | None]:
    """Split a line that is not strict CSV. Paired quotes are text, as in `"Soon" is not a date`."""
    if line is None:
        return [], LINE_TOO_LONG
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [], "a cell is too long: split the turn"
    return cells, "a quote is never closed: close it, or double it" if line.count('"') % 2 else None

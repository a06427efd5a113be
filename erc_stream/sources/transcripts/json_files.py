"""Splitting JSON and JSON Lines text into values."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from erc_stream.errors import InputError
from erc_stream.sources.transcripts.json_messages import convert_value
from erc_stream.sources.transcripts.rows import LINE_TOO_LONG, ReadContext, Row, read_document, read_lines

MAX_DOCUMENT_LENGTH = 64_000_000
_INVALID_LINE = "not a complete JSON object: write one object a line"
_WHITESPACE = re.compile(r"[\s\ufeff]*")
# Unlike msgspec, this decoder accepts the NaN that Whisper and pandas write.
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)


def read_json(text: TextIO, context: ReadContext) -> Iterator[Row]:
    """Yield the rows of a JSON document, or of JSON Lines as each line arrives."""
    for location, value, error in read_json_values(text, context):
        if error:
            yield Row(location, error=error)
        else:
            yield from convert_value(value, location, context, {})


def read_json_values(text: TextIO, context: ReadContext) -> Iterator[tuple[str, object, str | None]]:
    """Yield the location, value and error of each line, or of each document if they span lines."""
    head = [text.readline(MAX_DOCUMENT_LENGTH + 1)]
    while head[-1].isspace() and len(head) < 1_000:
        head.append(text.readline(MAX_DOCUMENT_LENGTH + 1))
    first = head[-1].lstrip()
    if first.startswith(("{", "[")) and _decode_line(first)[1]:
        head.append(text.readline(MAX_DOCUMENT_LENGTH + 1))
        # JSON Lines whose first line is damaged still has an object on its second.
        if first.startswith("[") or not isinstance(_decode_line(head[-1])[0], dict):
            content = "".join(head)
            if len(content) > MAX_DOCUMENT_LENGTH:
                raise InputError(f"has over {MAX_DOCUMENT_LENGTH:,} characters: convert it to JSON Lines")
            yield from _decode_documents(content + read_document(text, context, MAX_DOCUMENT_LENGTH))
            return
    for number, line in enumerate(chain(head, read_lines(text)), 1):
        if line is None:
            yield f"row {number}", None, LINE_TOO_LONG
        elif line.strip():
            yield f"row {number}", *_decode_line(line)


def _decode_line(line: str) -> tuple[object, str | None]:
    try:
        # Files that were joined with `cat` keep each one's byte-order mark.
        return _DECODER.decode(line.removeprefix("\ufeff")), None
    except ValueError, RecursionError:
        return None, _INVALID_LINE


def _decode_documents(content: str) -> Iterator[tuple[str, object, None]]:
    """Several documents may follow each other, as `jq '.[]'` prints them."""
    index, number = 0, 0
    while (match := _WHITESPACE.match(content, index)) and match.end() < len(content):
        try:
            value, index = _DECODER.raw_decode(content, match.end())
        except json.JSONDecodeError as error:
            raise InputError(
                f"is truncated or not valid JSON, at line {error.lineno}, column {error.colno} "
                f"({error.msg.removesuffix(' at')}): export it again"
            ) from None
        except ValueError, RecursionError:
            raise InputError(
                "is JSON that is nested too deeply or has too long a number: simplify it"
            ) from None
        number += 1
        yield f"row {number}", value, None

"""Read events that `--json` saved."""

import re
from collections.abc import Iterable, Iterator
from typing import get_args

import msgspec

from erc_stream.errors import InputError
from erc_stream.records.events import SCHEMA_VERSION, Event, SummaryEvent
from erc_stream.sources.input_file import InputFile
from erc_stream.sources.transcripts.json_files import read_json_values
from erc_stream.sources.transcripts.rows import ReadContext

_EVENT_TYPES = [kind.__struct_config__.tag for kind in get_args(Event)]


def contains_events(input_file: InputFile) -> bool:
    """Return whether the file begins with `epoch` and `seq` fields, which no chunk has."""
    head = input_file.head.replace(b"\0", b"")  # UTF-16, as PowerShell redirects it
    # Within a string their quotes would be escaped.
    return all(re.search(rb'[{,]\s*"%b"\s*:[\s"]*\d' % name, head) for name in (b"epoch", b"seq"))


def read_events(input_file: InputFile) -> Iterator[Event]:
    """Yield the events. Types from a later release are skipped. Bad rows are too, and are reported last."""
    first_error, error_count = "", 0
    try:
        with input_file.open_text() as text:
            for location, value, error in read_json_values(text, ReadContext(input_file.label)):
                for fields in value if isinstance(value, list) else [value]:
                    result = error or _convert_event(location, fields)
                    if isinstance(result, str):
                        first_error, error_count = first_error or f"{location}: {result}", error_count + 1
                    elif result:
                        yield result
    except OSError as failure:
        raise input_file.create_error(
            f"cannot be read ({failure.strerror}): check that it is still there"
        ) from None
    except InputError as failure:
        raise input_file.create_error(str(failure)) from None
    if error_count:
        suffix = f"; and {error_count - 1:,} more" * (error_count > 1)
        raise InputError(f"{input_file.label}, {first_error}{suffix}")


def drop_duplicates(events: Iterable[Event]) -> Iterator[Event]:
    """Yield each of `events` once. Kafka delivers at least once, so what `tail` saved may repeat."""
    last_seqs: dict[tuple[str, int], int] = {}
    for event in events:
        key = event.conversation, event.epoch
        if event.seq > last_seqs.get(key, 0):
            last_seqs[key] = event.seq
            # Epoch 0 is a file's. It has no duplicates, and another run may use the same name.
            if isinstance(event, SummaryEvent) and not event.epoch:
                del last_seqs[key]
            yield event


def _convert_event(location: str, fields: object) -> Event | str | None:
    """Return the event, or an error message, or None for a type that this release does not know."""
    if not isinstance(fields, dict):
        return "not a complete JSON object: write one object a line"
    schema = fields.get("schema")
    if isinstance(schema, int) and schema > SCHEMA_VERSION:
        raise InputError(f"{location} has schema {schema}: upgrade erc-stream")
    if schema is not None and fields.get("type") not in _EVENT_TYPES:
        return None
    try:
        event: Event = msgspec.convert(fields, Event, strict=False)
        msgspec.json.encode(event)
    except msgspec.ValidationError as error:
        return f"not a valid event: {error}"
    except UnicodeError:
        return "not UTF-8 text: save the file as UTF-8"
    return event

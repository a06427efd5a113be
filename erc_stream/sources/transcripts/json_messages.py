"""JSON messages: one object, an array of them, or an object that holds such an array."""

import re
from collections.abc import Iterator

from erc_stream.errors import InputError
from erc_stream.sources.transcripts.columns import map_columns, normalize_column_name
from erc_stream.sources.transcripts.intercom import parse_intercom
from erc_stream.sources.transcripts.json_values import JsonObject, get_object, get_objects
from erc_stream.sources.transcripts.rows import CHUNK_TYPES, ReadContext, Row, normalize_fields
from erc_stream.sources.transcripts.speech_vendors import parse_speech_vendor
from erc_stream.sources.transcripts.zendesk import parse_zendesk

_CONTAINER_KEYS = {
    *("messages", "turns", "utterances", "transcript", "segments", "conversation", "dialogue", "dialog"),
    *("history", "conversations", "chats", "tickets", "data", "items", "results", "records", "rows"),
}
_MAX_CONTAINER_DEPTH = 6
_KEY = re.compile(r"[^\W\d]\w{0,29}")
_MAX_KEYS_NAMED = 12
_UNKNOWN_SHAPE = "valid JSON, but of no known transcript format"


def convert_value(
    value: object, location: str, context: ReadContext, inherited: JsonObject, depth: int = 0
) -> Iterator[Row]:
    """Yield the rows in one decoded JSON value.

    Args:
        value: A message, a vendor's document, or a container of either.
        location: Where `value` is, for errors.
        context: The file's options and notices.
        inherited: Default fields from the containers around `value`.
        depth: The number of those containers.
    """
    if depth > _MAX_CONTAINER_DEPTH:
        yield Row(location, error=f"nested over {_MAX_CONTAINER_DEPTH} levels deep: flatten it")
    elif isinstance(value, list):
        context.is_document = True
        prefix = "" if location == "row 1" else f"{location}, "
        for number, item in enumerate(value, 1):
            yield from convert_value(item, f"{prefix}item {number}", context, inherited, depth + 1)
    elif not isinstance(value, dict):
        error = (
            f"{_UNKNOWN_SHAPE}: write each message as an object" if depth else "not a complete JSON object"
        )
        yield Row(location, dict(inherited), error)
    elif (rows := _convert_vendor_document(value, location, context, inherited)) is not None:
        context.is_document = True
        yield from rows
    elif key := _find_container_key(value, context):
        fields = _convert_message({k: v for k, v in value.items() if k != key}, location, context).fields
        # Without an id, the conversations of one file are named by their position.
        conversation = fields.get("conversation") or fields.get("id") or _name_by_position(location, context)
        shared = {"conversation": conversation, "tags": fields.get("tags")}
        shared["started_at"] = fields.get("started_at") or fields.get("start")
        inherited = inherited | {name: field for name, field in shared.items() if field}
        yield from convert_value(value[key], location, context, inherited, depth + 1)
    else:
        row = _convert_message(value, location, context)
        row.fields = inherited | row.fields
        if "text" not in row.fields and row.get_type() == "text":
            keys = ", ".join([key for key in value if _KEY.fullmatch(key)][:_MAX_KEYS_NAMED])
            row.error = (
                f'{_UNKNOWN_SHAPE}: no "text" field (found: {keys or "none"}); '
                "name it with --column text=NAME"
            )
        yield row


def _convert_vendor_document(
    document: JsonObject, location: str, context: ReadContext, inherited: JsonObject
) -> list[Row] | None:
    if not any(isinstance(value, list | dict) for key, value in document.items() if key != "tags"):
        return None
    for parse in (parse_zendesk, parse_intercom, parse_speech_vendor):
        try:
            messages = parse(document)
        except InputError as error:
            return [Row(location, dict(inherited), str(error))]
        if messages is not None:
            default = inherited.get("conversation") or _name_by_position(location, context)
            rows = [Row(f"{location}, message {n}", fields) for n, fields in enumerate(messages, 1)]
            for row in rows:
                row.error = row.fields.pop("error", None)
                row.fields["conversation"] = row.fields.get("conversation") or default
            return [normalize_fields(row, {}) for row in rows]
    return None


def _name_by_position(location: str, context: ReadContext) -> str | None:
    """Return a name such as `chats-2`, or None for the first top-level value, which takes the file's name."""
    return None if location == "row 1" else "-".join([context.conversation, *re.findall(r"\d+", location)])


def _find_container_key(value: JsonObject, context: ReadContext) -> str | None:
    """Return the key under which `value` holds messages or conversations."""
    for key, item in value.items():
        if not isinstance(item, list | dict) or normalize_column_name(key) not in _CONTAINER_KEYS:
            continue
        if isinstance(item, dict):
            if any(get_objects(item, name) for name in _CONTAINER_KEYS) and not _has_text(value, context):
                return key
        # A message may have an array of its own, such as the items of an order.
        elif (items := get_objects(value, key)) and (
            _has_text(items[0], context) or not _has_text(value, context)
        ):
            return key
    return None


def _has_text(value: JsonObject, context: ReadContext) -> bool:
    index = map_columns(list(value), context.options.columns).get("text")
    return index is not None and isinstance(list(value.values())[index], str)


def _convert_message(message: JsonObject, location: str, context: ReadContext) -> Row:
    fields = {key.strip().lower(): value for key, value in message.items()}
    if str(fields.get("type")).lower() in CHUNK_TYPES[1:]:
        return Row(location, fields)
    keys = list(message)
    names = {field: keys[index] for field, index in map_columns(keys, context.options.columns).items()}
    fields |= {field: message[name] for field, name in names.items()}
    if author := get_object(fields, "speaker"):
        fields["speaker"] = author.get("name") or author.get("display_name") or author.get("id")
        fields["role"] = fields.get("role") or author.get("role") or author.get("type")
    if parts := get_objects(fields, "text") or list(filter(None, [get_object(fields, "text")])):
        texts = [text for part in parts if isinstance(text := part.get("text") or part.get("body"), str)]
        fields["text"] = " ".join(texts) if texts else fields["text"]
    is_reported = any(notice.startswith("fields used") for notice in context.notices)
    if (
        "text" in names
        and not is_reported
        and any(field != name.strip().lower() for field, name in names.items())
    ):
        context.add_notice("fields used: " + ", ".join(f'{field}="{name}"' for field, name in names.items()))
    return normalize_fields(Row(location, fields), names)

"""Intercom: a conversation as its REST API returns it."""

from erc_stream.sources.transcripts.json_values import JsonObject, get_object, get_objects


def parse_intercom(document: JsonObject) -> list[JsonObject] | None:
    """Return the fields of each message in `document`, or None if it is not Intercom's."""
    if "conversation_parts" not in document and not (
        document.get("type") == "conversation" and "source" in document
    ):
        return None
    container = get_object(document, "conversation_parts")
    parts = get_objects(container or document, "conversation_parts")
    # The opening message is not among the parts. API 1 calls it "conversation_message".
    opening = get_object(document, "source") or get_object(document, "conversation_message")
    messages = [
        {
            "conversation": document.get("id"),
            "speaker": get_object(part, "author").get("name"),
            "role": get_object(part, "author").get("type"),
            "start": part.get("created_at"),
            "text": part["body"],
        }
        for part in ({"created_at": document.get("created_at")} | opening, *parts)
        # A reply may be of any part type, such as "close" or "assignment". The customer never saw a note.
        if part.get("body") and not str(part.get("part_type")).startswith("note")
    ]
    total_count = container.get("total_count")
    if "conversation_parts" not in document:
        error = "only the opening message is there: retrieve each conversation by its id"
    elif isinstance(total_count, int) and total_count > len(parts):
        error = f"only {len(parts)} of the conversation's {total_count} parts are there"
    else:
        return messages
    return [*messages, {"conversation": document.get("id"), "error": error}]

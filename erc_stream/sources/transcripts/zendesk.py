"""Zendesk: chats from the Chat API, and tickets with their comments from the Support API."""

from collections.abc import Iterator
from typing import Any

from erc_stream.sources.transcripts.json_values import JsonObject, get_object, get_objects


def parse_zendesk(document: JsonObject) -> list[JsonObject] | None:
    """Return the fields of each message in `document`, or None if it is not Zendesk's."""
    if any(str(event.get("type")).startswith("chat.") for event in get_objects(document, "history")):
        return list(_parse_chat(document))
    if document.get("type") == "offline_msg":
        speaker = get_object(document, "visitor").get("name")
        message = {"speaker": speaker, "role": "customer", "text": document.get("message")}
        return [message | {"conversation": document.get("id"), "start": document.get("timestamp")}]
    if any("author_id" in comment for comment in get_objects(document, "comments")):
        return list(_parse_ticket(document))
    return None


def _parse_chat(chat: JsonObject) -> Iterator[JsonObject]:
    for event in get_objects(chat, "history"):
        if event.get("type") == "chat.msg":
            yield {
                "conversation": chat.get("id"),
                "queue": chat.get("department_name"),
                "speaker": event.get("name"),
                # A nick is "visitor:ID" or "agent:ID".
                "role": event.get("sender_type") or str(event.get("nick") or "").partition(":")[0],
                "start": event.get("timestamp"),
                "text": event.get("msg"),
            }


def _parse_ticket(document: JsonObject) -> Iterator[JsonObject]:
    ticket = get_object(document, "ticket") or document
    users = [*get_objects(document, "users"), *(get_object(ticket, key) for key in ("requester", "assignee"))]
    users_by_id = {str(user["id"]): user for user in users if "id" in user}
    roles: dict[str, Any] = {
        str(ticket.get(f"{key}_id") or get_object(ticket, key).get("id") or ""): role
        for key, role in (("requester", "customer"), ("assignee", "agent"))
    }
    for comment in get_objects(document, "comments"):
        if comment.get("public") is not False:  # the customer never saw an internal note
            author_id = str(comment.get("author_id"))
            user = users_by_id.get(author_id, {})
            yield {
                "conversation": ticket.get("id"),
                "speaker": user.get("name") or author_id,
                "role": user.get("role") or roles.get(author_id),
                "start": comment.get("created_at"),
                "text": comment.get("plain_body") or comment.get("body") or comment.get("html_body"),
            }

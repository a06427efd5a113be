"""Formatting of conversation data that the page, the CSV and the terminal share."""

import re

from erc_stream.records.fields import Role

# Control characters start escape sequences; the others reorder or break the line.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")


def strip_control_characters(text: str) -> str:
    """Return `text` on one line, with a space for each run of control or bidirectional characters."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, cut to `max_length` characters with an ellipsis if it is longer."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def format_speaker(speaker: str, role: Role) -> str:
    """Return the display name of `speaker`, with `role` where that adds information."""
    if role not in ("customer", "agent") or role == speaker.lower():
        return speaker
    return role if speaker in ("channel-1", "channel-2") else f"{speaker} ({role})"

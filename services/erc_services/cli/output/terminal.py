"""Formatting for the terminal. Text from users is printed without control characters."""

import sys

from erc_services.conversations.text import strip_control_characters, truncate_text

_MAX_QUOTE_LENGTH = 120


def format_quote(text: str) -> str:
    """Return `text` in quotation marks, truncated and without control characters."""
    return f"“{strip_control_characters(truncate_text(text, _MAX_QUOTE_LENGTH))}”"


def format_timestamp(seconds: float) -> str:
    """Return `seconds` as `1:05` or `2:01:05`."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def print_line(text: str) -> None:
    """Print `text` to standard output as one line, without control characters, and flush it."""
    print(strip_control_characters(text), flush=True)


def print_error(message: object) -> None:
    """Print `message` to standard error as one line, after the program's name."""
    print(f"erc-stream: {strip_control_characters(str(message))}", file=sys.stderr)

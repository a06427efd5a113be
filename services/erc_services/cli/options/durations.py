"""Options whose value is a duration, such as 90s, 10m, 6h or 7d. The parsed value is in seconds."""

import re
from typing import Annotated, Any

from typer import BadParameter, Option

_SECONDS_PER_UNIT = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}


def parse_duration(text: str) -> float | None:
    """Return the seconds in `text`, or None if it is not a duration."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([dhms]?)", text)
    return float(match[1]) * _SECONDS_PER_UNIT[match[2] or "s"] if match else None


def create_duration_option(envvar: str, help: str, min_seconds: float = 1.0) -> Any:
    """Return a Typer option that parses a duration. A number with no unit is in seconds.

    Args:
        envvar: The environment variable that also sets it.
        help: The help text.
        min_seconds: The smallest value accepted.
    """

    def parse_option(text: str | float) -> float:
        seconds = parse_duration(str(text))
        if seconds is None or seconds < min_seconds:
            raise BadParameter(f"give a time of {min_seconds:g} s or more, such as 90s, 10m, 6h or 7d")
        return seconds

    return Option(envvar=envvar, help=help, metavar="TIME", parser=parse_option)


def format_duration(seconds: float) -> str:
    """Return `seconds` as a duration option takes it, in the largest unit that divides it."""
    unit = next((unit for unit, length in _SECONDS_PER_UNIT.items() if seconds % length == 0), "s")
    return f"{seconds / _SECONDS_PER_UNIT[unit]:g}{unit}"


IdleTimeoutOption = Annotated[
    float, create_duration_option("ERC_IDLE_TIMEOUT", "End a conversation that sends no chunk for this long.")
]
DelayedAfterOption = Annotated[
    float,
    create_duration_option("ERC_DELAYED_AFTER", "Publish the `delayed` status when analysis lags this much."),
]

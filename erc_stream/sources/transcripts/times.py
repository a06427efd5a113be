"""Parsing one time value: an offset, a time of day or a wall-clock timestamp."""

import re
from datetime import UTC, datetime, timedelta, timezone

from dateutil import parser

from erc_stream.errors import InputError

_OFFSET = re.compile(
    r"(?:(?:(\d{1,6}):)?(\d{1,6}):(?=[0-5]?\d\b))?(\d{0,19}[.,]?\d{1,20}(?:e[+-]?\d\d?)?) ?s?", re.I | re.A
)
# Only beside a different decimal mark is a comma or point known to group thousands.
_THOUSANDS = re.compile(r"(?<=\d)(?:\s(?=\d{3}\b)|,(?=\d{3}\.\d)|\.(?=\d{3},\d))")
_NO_VALUE = {"", "-", "na", "n/a", "#n/a", "nan", "nat", "none", "null"}
_TWELVE_HOUR_TIME = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d{1,9})?))?\s?([ap])\.? ?m\.?", re.I | re.A
)
_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?![\d:])", re.A)
_DATE_INDICATOR = re.compile(r"\d[/.-]\d\d?[/.-]\d|^\d{8}T|[a-z]{3}.*\d|\d.*[a-z]{3}", re.I)
_SIGNED_ZONE = re.compile(r"\b(?:GMT|UTC) ?(?=[+-]\d)")
_MAX_TIMESTAMP_LENGTH = 64
_MIN_EPOCH_SECONDS = 1e8
_MAX_EPOCH_SECONDS = 1e10
_YEARS = range(1971, 2287)
_ZONE_OFFSET_HOURS = {
    "UTC": 0,
    "GMT": 0,
    "Z": 0,
    "BST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "BRT": -3,
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}


def parse_offset(key: str, text: str) -> float | None:
    """Parse seconds written as 75.5, 75,5, 1:15.5 or 00:01:15,500. `key` names the field in an error."""
    text = _THOUSANDS.sub("", text.strip())
    if text.lower() in _NO_VALUE:
        return None
    match = _OFFSET.fullmatch(text)
    if not match:
        raise _create_error(key)
    hours, minutes, seconds = match.groups("0")
    return int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))


def parse_twelve_hour_time(text: str) -> float | None:
    """Return the seconds since midnight of a time such as "2:05 PM", or None for any other text."""
    if not (match := _TWELVE_HOUR_TIME.fullmatch(text)):
        return None
    hours, minutes, seconds, meridiem = match.groups("0")
    return (int(hours) % 12 + 12 * (meridiem in "pP")) * 3600 + int(minutes) * 60 + float(seconds)


def find_date_order(text: str) -> str | None:
    """Return "dmy" or "mdy" if `text` allows only that order, "ambiguous" if both, or None if they agree."""
    if not (match := _NUMERIC_DATE.search(text[:_MAX_TIMESTAMP_LENGTH])):
        return None
    first, second = int(match[1]), int(match[3])
    if first == second or min(first, second) > 12:
        return None
    if second > 12:
        return "mdy"
    return "dmy" if first > 12 or match[2] == "." else "ambiguous"


def parse_timestamp(key: str, text: str, *, day_first: bool) -> datetime | None:
    """Parse a date and time, or Unix time in any unit from seconds to nanoseconds.

    Returns None if `text` has no date. The result is naive if `text` has no zone. `key` names the field in
    an error.
    """
    if len(text) > _MAX_TIMESTAMP_LENGTH:
        raise _create_error(key)
    if not _DATE_INDICATOR.search(text):
        seconds = None if parse_twelve_hour_time(text) is not None else parse_offset(key, text)
        if seconds is None or seconds < _MIN_EPOCH_SECONDS:
            return None
        while seconds >= _MAX_EPOCH_SECONDS:
            seconds /= 1000
        return datetime.fromtimestamp(seconds, UTC)
    try:
        # dateutil would apply `dayfirst` to 2027-01-07 too, and reads "GMT+1" as POSIX does: an hour behind.
        timestamp = _parse_iso_timestamp(text) or parser.parse(
            _SIGNED_ZONE.sub("", text),
            default=datetime.min,
            dayfirst=day_first and bool(_NUMERIC_DATE.search(text)),
            tzinfos=_get_zone,
        )
    except ValueError, ArithmeticError:
        raise _create_error(key) from None
    if timestamp.year not in _YEARS:
        raise _create_error(key)
    return timestamp


def _parse_iso_timestamp(text: str) -> datetime | None:
    """The usual case, at a fraction of dateutil's cost."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def _get_zone(name: str | None, offset_seconds: int | None) -> timezone | None:
    if offset_seconds is not None:
        return timezone(timedelta(seconds=offset_seconds))
    if name and name not in _ZONE_OFFSET_HOURS:
        raise ValueError(name)
    return timezone(timedelta(hours=_ZONE_OFFSET_HOURS[name])) if name else None


def _create_error(key: str) -> InputError:
    return InputError(f'"{key}" is not a time: write it as 75.5, 00:01:15.5 or 2027-01-07 14:00:05')

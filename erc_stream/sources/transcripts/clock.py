"""Converting a transcript's times to seconds since each conversation began."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from statistics import median
from zoneinfo import ZoneInfo

from erc_stream.errors import InputError
from erc_stream.sources.transcripts.rows import ReadContext, Row
from erc_stream.sources.transcripts.times import (
    find_date_order,
    parse_offset,
    parse_timestamp,
    parse_twelve_hour_time,
)

_DAY_SECONDS = 86_400
_MIN_MILLISECONDS_PER_WORD = 120
_CLOCK_TIME = re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(?:[.,]\d{1,9})?)?", re.A)
_HOURS_AND_MINUTES = re.compile(r"\d\d?:\d\d", re.A)
# A first turn at 1:00:00 or at 6:00 is far more often a time of day than so late an offset.
_MIN_HOUR_WITH_SECONDS = 1
_MIN_HOUR_WITHOUT_SECONDS = 6
# A spreadsheet's unformatted date is a count of days. These are the years 2000 to 2063.
_SERIAL_DATE = re.compile(r"(?:3[7-9]|[45]\d)\d{3}[.,]\d{4,}", re.A)
_SERIAL_DATE_ORIGIN = datetime(1899, 12, 30)


class TimeFormat:
    """Infers a file's time format: the date order, and if dateless values are offsets or times of day."""

    def __init__(self, context: ReadContext) -> None:
        self._context = context
        self._date_orders: set[str] = set()
        self._first_time_counts: Counter[str] = Counter()

    def observe_time(self, text: str, *, is_first: bool) -> None:
        """Take one time value as evidence. `is_first` marks the first one of its conversation."""
        if (order := find_date_order(text)) in ("dmy", "mdy"):
            self._date_orders.add(order)
        if is_first:
            match = _CLOCK_TIME.fullmatch(text)
            min_hour = _MIN_HOUR_WITH_SECONDS if match and match[2] else _MIN_HOUR_WITHOUT_SECONDS
            if parse_twelve_hour_time(text) is not None or (match and int(match[1]) >= min_hour):
                self._first_time_counts["time_of_day"] += 1
            else:
                self._first_time_counts["serial_date" if _SERIAL_DATE.fullmatch(text) else "offset"] += 1

    def get_kind(self) -> str:
        """Return what most conversations' dateless times are: "offset", "time_of_day" or "serial_date"."""
        return max(("offset", "time_of_day", "serial_date"), key=self._first_time_counts.__getitem__)

    def parse_timestamps(self, key: str, text: str) -> list[datetime]:
        """Return the aware datetimes of `text`: none without a date, two if the date order is ambiguous."""
        order = find_date_order(text)
        if order == "ambiguous":
            order = self._context.options.date_order or (
                next(iter(self._date_orders)) if len(self._date_orders) == 1 else order
            )
        if self.get_kind() == "serial_date" and re.fullmatch(r"\d{5}(?:[.,]\d+)?", text, re.A):
            seconds = round(float(text.replace(",", ".")) * _DAY_SECONDS)
            return [self._localize_timestamp(_SERIAL_DATE_ORIGIN + timedelta(seconds=seconds))]
        if order == "ambiguous" and not any("--date-order" in notice for notice in self._context.notices):
            self._context.add_notice(
                f'"{text}" may have the day or the month first, so started_at is not set: '
                "give --date-order dmy or --date-order mdy",
                logging.WARNING,
            )
        day_first_values = (False, True) if order == "ambiguous" else (order == "dmy",)
        candidates = [parse_timestamp(key, text, day_first=day_first) for day_first in day_first_values]
        return [self._localize_timestamp(candidate) for candidate in candidates if candidate]

    def _localize_timestamp(self, timestamp: datetime) -> datetime:
        if timestamp.tzinfo:
            return timestamp
        if zone := self._context.options.timezone:
            return timestamp.replace(tzinfo=ZoneInfo(zone))
        self._context.add_notice("times have no zone, so this system's is used: --timezone names another")
        return timestamp.astimezone()


class ConversationClock:
    """Rewrites one conversation's `start`, `end` and `started_at` fields as a chunk has them."""

    def __init__(self, time_format: TimeFormat, context: ReadContext) -> None:
        self._format, self._context = time_format, context
        self._origin_seconds: float | None = None
        self._started_at: datetime | None = None
        self._previous_candidates: list[datetime] = []
        self._previous_seconds: float | None = None
        self._is_ambiguous = False

    def convert_times(self, rows: Sequence[Row]) -> None:
        """Convert the conversation's next `rows` in place. A row with an invalid time gets an `error`."""
        absolute_rows = []
        for row in rows:
            try:
                if self._parse_row(row):
                    absolute_rows.append(row)
            except InputError as error:
                row.error = row.error or str(error)
                row.fields["start"] = None
        if not absolute_rows:
            self._convert_milliseconds(rows)
        if absolute_rows and self._origin_seconds is None:
            self._origin_seconds = min(row.fields["start"] for row in absolute_rows)
            if self._previous_candidates and not self._is_ambiguous:
                first = datetime.fromtimestamp(
                    self._origin_seconds, self._previous_candidates[0].tzinfo or UTC
                )
                self._started_at = self._started_at or first
                self._origin_seconds = min(self._origin_seconds, self._started_at.timestamp())
        for row in absolute_rows:
            for key in ("start", "end"):
                if row.fields.get(key) is not None:
                    row.fields[key] = round(max(row.fields[key] - (self._origin_seconds or 0.0), 0.0), 3)
        for row in rows:
            row.fields["started_at"] = self._started_at and self._started_at.isoformat()

    def _convert_milliseconds(self, rows: Sequence[Row]) -> None:
        """Whisper's TSV has whole milliseconds under `start` and `end`. The speech rate shows it."""
        timed = [row for row in rows if not row.error and row.fields.get("start") is not None]
        durations = [
            (row.fields["end"] - row.fields["start"]) / len(text.split())
            for row in timed
            if (text := row.get_string("text")) and row.fields.get("end") and not row.fields["end"] % 1
        ]
        if len(durations) > 1 and median(durations) >= _MIN_MILLISECONDS_PER_WORD:
            self._context.add_notice("times are read as milliseconds: as seconds, a word would last minutes")
            for row in timed:
                for key in ("start", "end"):
                    row.fields[key] = row.fields.get(key) and row.fields[key] / 1000

    def _parse_row(self, row: Row) -> bool:
        """Replace the row's times with seconds, and return whether they are absolute."""
        if not self._started_at and (text := row.get_string("started_at")):
            with suppress(InputError):  # an invalid `started_at` must not reject the turn
                candidates = self._format.parse_timestamps("started_at", text)
                self._started_at = candidates[0] if len(candidates) == 1 else None
        is_absolute = False
        for key in ("start", "end"):
            if text := row.get_string(key):
                row.fields[key], is_value_absolute = self._parse_seconds(key, text)
                if key == "start":
                    is_absolute = is_value_absolute
                elif row.fields[key] is not None and is_value_absolute != is_absolute:
                    row.fields[key] = None
            elif isinstance(row.fields.get(key), str):
                row.fields[key] = None
            elif row.fields.get(key) is not None:
                raise InputError(f'"{key}" must be a number or a string')
        return is_absolute

    def _parse_seconds(self, key: str, text: str) -> tuple[float | None, bool]:
        if candidates := self._format.parse_timestamps(key, text):
            return self._convert_timestamp(candidates), True
        seconds = parse_twelve_hour_time(text)
        if seconds is None:
            seconds = parse_offset(key, text)
            if seconds is None or self._format.get_kind() != "time_of_day" or ":" not in text:
                return seconds, False
            if _HOURS_AND_MINUTES.fullmatch(text):
                seconds *= 60
        self._context.add_notice("times are read as times of day, and counted from each conversation's first")
        if self._previous_candidates:  # earlier rows have a date, and so a zone
            seconds -= (self._previous_candidates[0].utcoffset() or timedelta()).total_seconds()
        if self._previous_seconds is not None:  # the nearest day, so that a conversation can pass midnight
            seconds += _DAY_SECONDS * round((self._previous_seconds - seconds) / _DAY_SECONDS)
        self._previous_seconds = seconds
        return seconds, True

    def _convert_timestamp(self, candidates: list[datetime]) -> float:
        """With an ambiguous date, the step from the previous row is the shorter of the two candidates'."""
        previous, self._previous_candidates = self._previous_candidates, candidates
        self._is_ambiguous |= len(candidates) > 1
        if self._is_ambiguous and previous and self._previous_seconds is not None:
            steps = (candidates[index].timestamp() - previous[index].timestamp() for index in (0, -1))
            self._previous_seconds += min(steps, key=abs)
        else:
            self._previous_seconds = candidates[0].timestamp()
        return self._previous_seconds

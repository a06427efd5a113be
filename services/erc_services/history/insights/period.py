"""Choosing the period where the user has not given both of its ends."""

import math
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from erc_services.history.calls import build_call_condition
from erc_services.history.database import History
from erc_services.history.filters import CallFilter
from erc_services.history.schema import calls
from erc_stream.errors import InputError

_HOUR_SECONDS = 3_600
_DAY_SECONDS = 86_400
_DEFAULT_DAY_COUNTS = (7, 28)
_MIN_DEFAULT_CALL_COUNT = 50
_MAX_PERIOD_DAYS = 3_660


class TimeRange(NamedTuple):
    """Unix times. `until` is exclusive."""

    since: float
    until: float

    @property
    def previous(self) -> TimeRange:
        """The range of the same length that ends where this one begins."""
        return TimeRange(self.since - (self.until - self.since), self.since)


def resolve_period(history: History, connection: Connection, call_filter: CallFilter) -> TimeRange:
    """Return the period of `call_filter`. Only calls that pass the filter influence it.

    Without `since`, it ends with the latest call, however old that is. It is the shortest of
    `_DEFAULT_DAY_COUNTS` that has `_MIN_DEFAULT_CALL_COUNT` calls, or else it has every call.

    Raises:
        InputError: `since` is not before `until`.
    """
    since, until, now = call_filter.since, call_filter.until, history.clock()

    def find_start(*, until: float | None, offset: int = 0) -> float | None:
        """Return the start of the call that is `offset` before the latest one before `until`."""
        condition = build_call_condition(history, connection, replace(call_filter, until=until))
        query = select(calls.c.started_at).where(condition).order_by(calls.c.started_at.desc())
        start: float | None = connection.scalar(query.offset(offset).limit(1))
        return start

    if until is None:
        # A call that is dated far ahead has a wrong clock, and must not move the period.
        latest = find_start(until=now + _DAY_SECONDS) or find_start(until=now + 366 * _DAY_SECONDS) or now
        until = _round_up_to_hour(latest if since is None else max(latest, now))
    if since is not None and since >= until:
        raise InputError("the period is empty: its start must be before its end, and not in the future")
    until = min(until, now + 367 * _DAY_SECONDS)
    if since is None:
        if (start := find_start(until=until, offset=_MIN_DEFAULT_CALL_COUNT - 1)) is not None:
            for day_count in _DEFAULT_DAY_COUNTS:
                if start >= until - day_count * _DAY_SECONDS:
                    return TimeRange(until - day_count * _DAY_SECONDS, until)
        condition = build_call_condition(history, connection, call_filter)
        earliest = connection.scalar(select(func.min(calls.c.started_at)).where(condition)) or until
        day_count = max(math.ceil((until - earliest) / _DAY_SECONDS), _DEFAULT_DAY_COUNTS[0])
        since = until - day_count * _DAY_SECONDS
    until = max(until, 0.0)
    return TimeRange(min(max(since, until - _MAX_PERIOD_DAYS * _DAY_SECONDS), until), until)


def _round_up_to_hour(time: float) -> float:
    return (time // _HOUR_SECONDS + 1) * _HOUR_SECONDS

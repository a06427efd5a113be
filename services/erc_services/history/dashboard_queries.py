"""Queries that only the dashboard needs."""

from sqlalchemy import select

from erc_services.history.calls import build_call_condition, read_events
from erc_services.history.database import History
from erc_services.history.filters import ALL_CALLS, CallFilter
from erc_services.history.keys import compute_epoch_key
from erc_services.history.schema import calls, epochs, turns
from erc_stream.records.events import AlertEvent, Event

_MAX_CALL_SECONDS = 86_400.0
_SAMPLED_CALL_COUNT = 500


def read_recent_events(history: History, since: float, max_call_count: int) -> list[tuple[Event, float]]:
    """Return the events of the latest live calls, each with an estimate of its Unix time. Files are omitted.

    Args:
        history: The database.
        since: A call that ended before this Unix time is omitted.
        max_call_count: The most calls to read.
    """
    end_time = calls.c.recorded_at + calls.c.duration
    with history.read() as connection:
        query = select(calls).where(
            calls.c.recorded_at >= since - _MAX_CALL_SECONDS,
            end_time >= since,
            build_call_condition(history, connection, ALL_CALLS),
        )
        rows = connection.execute(query.order_by(end_time.desc()).limit(max_call_count)).all()
        events_by_call = read_events(connection, [row.id for row in rows])
    return [
        (event, row.recorded_at + (event.time if isinstance(event, AlertEvent) else row.duration))
        for row in reversed(rows)
        if (events := events_by_call[row.id])
        and row.key == compute_epoch_key(row.conversation, events[0].epoch)
        for event in events
    ]


def get_turn_offset(history: History, key: str) -> int | None:
    """Return the number of turns that precede the epoch `key` in its call, or None if it is not stored."""
    with history.read() as connection:
        offset: int | None = connection.scalar(select(epochs.c.turn_offset).where(epochs.c.key == key))
        return offset


def list_emotions(history: History, call_filter: CallFilter) -> list[str]:
    """Return the sorted emotions of the latest and of the worst calls that pass `call_filter`."""
    with history.read() as connection:
        call_ids = select(calls.c.id).where(build_call_condition(history, connection, call_filter))
        emotions: set[str] = set()
        for order in calls.c.started_at.desc(), calls.c.risk.desc():
            is_sampled = turns.c.call_id.in_(call_ids.order_by(order).limit(_SAMPLED_CALL_COUNT))
            query = select(turns.c.emotion).where(is_sampled, turns.c.emotion.is_not(None)).distinct()
            emotions.update(connection.scalars(query))
        return sorted(emotions)

"""Reading calls. Every query restricts `calls` with `build_call_condition`."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, and_, exists, func, select

from erc_services.history.database import History
from erc_services.history.filters import CallFilter
from erc_services.history.schema import call_tags, calls, epochs, events, sanitize_text, turns
from erc_stream.records.events import Event, Outcome

MAX_LISTED_TAG_COUNT = 1_000
_EVENT_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event)


class Call(msgspec.Struct, frozen=True):
    """`key` is stable, for links. `started_at` is Unix time, and `outcome` is None until the call ends."""

    key: str
    conversation: str
    started_at: float
    outcome: Outcome | None
    risk: int
    tags: list[str]
    turn_count: int
    duration: float
    alert_count: int


class RecordedCall(msgspec.Struct, frozen=True):
    """`events` are in order, for a `ConversationView`."""

    call: Call
    events: list[Event]


def build_call_condition(
    history: History, connection: Connection, call_filter: CallFilter
) -> ColumnElement[bool]:
    """Return the condition that a row of `calls` passes `call_filter` and is within the retention.

    Args:
        history: Provides the time.
        connection: A transaction of `history`, from which the retention is read.
        call_filter: The user's filter and access limit.
    """
    cutoff = history.get_expiry_cutoff(connection)
    conditions = [calls.c.started_at >= max(cutoff, call_filter.since or cutoff)]
    conditions += [_has_any_tag([label]) for label in call_filter.tags]
    if call_filter.allowed_tags is not None:
        conditions.append(_has_any_tag(sorted(call_filter.allowed_tags)))
    if call_filter.until is not None:
        conditions.append(calls.c.started_at < call_filter.until)
    if call_filter.outcome is not None:
        conditions.append(calls.c.outcome == call_filter.outcome)
    if call_filter.emotion is not None:
        turn = turns.alias()
        conditions.append(exists().where(turn.c.call_id == calls.c.id, turn.c.emotion == call_filter.emotion))
    return and_(*conditions)


def load_call(history: History, key: str, call_filter: CallFilter) -> RecordedCall | None:
    """Return a call with its events, or None if it is not stored or does not pass `call_filter`.

    Args:
        history: The database.
        key: A `Call.key`, or `compute_epoch_key` of any of the call's epochs.
        call_filter: The user's access limit.
    """
    with history.read() as connection:
        condition = build_call_condition(history, connection, call_filter)
        query = select(calls).join(epochs).where(epochs.c.key == sanitize_text(key), condition)
        row = connection.execute(query).first()
        return RecordedCall(convert_call_row(row), read_events(connection, [row.id])[row.id]) if row else None


def find_latest_call(history: History, conversation: str, call_filter: CallFilter) -> Call | None:
    """Return the latest call with the id `conversation` that passes `call_filter`."""
    with history.read() as connection:
        condition = build_call_condition(history, connection, call_filter)
        query = select(calls).where(calls.c.conversation == conversation, condition)
        row = connection.execute(query.order_by(calls.c.id.desc()).limit(1)).first()
        return convert_call_row(row) if row else None


def list_tags(history: History, call_filter: CallFilter) -> list[str]:
    """Return the sorted labels of the latest calls that pass `call_filter`, up to `MAX_LISTED_TAG_COUNT`."""
    with history.read() as connection:
        latest_ids = select(calls.c.id).where(build_call_condition(history, connection, call_filter))
        latest_ids = latest_ids.order_by(calls.c.started_at.desc()).limit(10 * MAX_LISTED_TAG_COUNT)
        labels = call_tags.alias()
        query = select(labels.c.label).where(labels.c.call_id.in_(latest_ids)).group_by(labels.c.label)
        return sorted(connection.scalars(query.order_by(func.count().desc()).limit(MAX_LISTED_TAG_COUNT)))


def read_events(connection: Connection, call_ids: Sequence[int]) -> dict[int, list[Event]]:
    """Return the events of each of `call_ids`, in order. The caller has checked access."""
    query = select(events.c.call_id, events.c.body).where(events.c.call_id.in_(call_ids))
    events_by_call: dict[int, list[Event]] = {call_id: [] for call_id in call_ids}
    for call_id, body in connection.execute(query.order_by(*events.primary_key)).all():
        events_by_call[call_id].append(_EVENT_DECODER.decode(body))
    return events_by_call


def convert_call_row(row: Row[*tuple[Any, ...]]) -> Call:
    """Return the `Call` for a `row` that has the columns of `calls`."""
    fields = {name: getattr(row, name) for name in Call.__struct_fields__}
    return msgspec.convert(fields | {"tags": list(row.tags.values())}, Call)


def _has_any_tag(labels: Iterable[str]) -> ColumnElement[bool]:
    tag = call_tags.alias()
    return exists().where(tag.c.call_id == calls.c.id, tag.c.label.in_(labels))

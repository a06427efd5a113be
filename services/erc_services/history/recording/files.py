"""Recording the events of `analyze`. A file's call has epoch 0, so it is identified by its content."""

import re
import time
from collections.abc import Sequence

from msgspec.structs import replace
from sqlalchemy import Connection, select

from erc_services.history.calls import read_events
from erc_services.history.database import History
from erc_services.history.erasure import compact_if_due, delete_call_rows, expire_calls
from erc_services.history.keys import compute_key
from erc_services.history.recording.writer import MAX_BATCH_EVENT_COUNT, EventRun, EventWriter, ReceivedEvent
from erc_services.history.schema import calls, tombstones
from erc_stream.records.events import AlertEvent, Event, SummaryEvent, TurnEvent

_FLUSH_INTERVAL_SECONDS = 2.0
_REPEATED_NAME_SUFFIX = re.compile(r"~\d+$")


class FileRecorder:
    """A context manager. If its block fails, the calls that have ended are still stored.

    Attributes:
        expired_keys: The calls that were refused because they began before the retention.
        erased_keys: The calls that were refused because they have been erased.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._open_calls: dict[str, list[Event]] = {}
        self._ended_calls: list[list[Event]] = []
        self._live_events: list[ReceivedEvent] = []  # saved from Kafka or `serve`
        self._pending_count, self._last_flush_time = 0, time.monotonic()
        self.expired_keys: set[str] = set()
        self.erased_keys: set[str] = set()

    def __enter__(self) -> FileRecorder:
        expire_calls(self._history)
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_details: object) -> None:
        # An interrupted call is not stored: the complete one would have another key.
        if exception_type is None:
            self._ended_calls += self._open_calls.values()
        self._flush_calls()
        compact_if_due(self._history)

    def add_event(self, event: Event) -> None:
        """Queue `event`, and write the queue if it is long or old."""
        if event.epoch:
            self._live_events.append(ReceivedEvent(event, self._history.clock()))
        else:
            self._open_calls.setdefault(event.conversation, []).append(event)
            if isinstance(event, SummaryEvent):
                self._ended_calls.append(self._open_calls.pop(event.conversation))
        self._pending_count += 1
        is_old = time.monotonic() - self._last_flush_time >= _FLUSH_INTERVAL_SECONDS
        if is_old or self._pending_count >= MAX_BATCH_EVENT_COUNT:
            self._flush_calls()

    def _flush_calls(self) -> None:
        ended_calls, live_events = self._ended_calls, self._live_events
        self._ended_calls, self._live_events, self._pending_count = [], [], 0
        if ended_calls or live_events:
            with self._history.write() as connection:
                writer = EventWriter(self._history, connection)
                writer.write_events(live_events)
                runs = [
                    EventRun(_compute_content_key(call), call, self._history.clock()) for call in ended_calls
                ]
                for distinct_runs in _split_distinct_runs(runs):
                    writer.write_runs(self._resolve_runs(connection, distinct_runs), can_continue=False)
            self.expired_keys |= writer.result.expired_keys
            self.erased_keys |= writer.result.erased_keys
        self._last_flush_time = time.monotonic()

    def _resolve_runs(self, connection: Connection, runs: Sequence[EventRun]) -> list[EventRun]:
        """Return the runs to write, with their final keys. Outdated analyses of them are deleted.

        The same content with another start time is another call, whose key includes that time.
        """
        dated_keys = {run.key: compute_key([run.key, repr(run.started_at)]) for run in runs}
        query = select(calls).where(calls.c.key.in_([*dated_keys, *dated_keys.values()]))
        stored_calls = {row.key: row for row in connection.execute(query)}
        erased_keys = set(
            connection.scalars(select(tombstones.c.key).where(tombstones.c.key.in_(dated_keys.values())))
        )
        resolved_runs = []
        for run in runs:
            dated_key, same_key_call = dated_keys[run.key], stored_calls.get(run.key)
            is_other_date = (
                same_key_call
                and same_key_call.has_start_time
                and run.started_at not in (None, same_key_call.started_at)
            )
            if is_other_date or dated_key in stored_calls or dated_key in erased_keys:
                run.key = dated_key
            if stored := stored_calls.get(run.key):
                stored_events = read_events(connection, [stored.id])[stored.id]
                run.events = [_inherit_metadata(event, stored_events[-1]) for event in run.events]
                if run.events == stored_events:
                    continue
                run.received_at = stored.recorded_at
                delete_call_rows(self._history, connection, [stored.id])
            resolved_runs.append(run)
        return resolved_runs


def _compute_content_key(events: Sequence[Event]) -> str:
    """Roles, emotions and tags are left out, so that a new analysis of a file replaces the earlier one."""
    name = _REPEATED_NAME_SUFFIX.sub("", events[0].conversation)
    turns = (f"{event.start:.1f} {event.text}" for event in events if isinstance(event, TurnEvent))
    return compute_key(["file", name, *turns])


def _split_distinct_runs(runs: Sequence[EventRun]) -> list[list[EventRun]]:
    """Return `runs` in groups, none of which has a key twice."""
    groups: list[list[EventRun]] = []
    key_counts: dict[str, int] = {}
    for run in runs:
        index = key_counts[run.key] = key_counts.get(run.key, -1) + 1
        if index == len(groups):
            groups.append([])
        groups[index].append(run)
    return groups


def _inherit_metadata[E: Event](event: E, stored: Event) -> E:
    """Return `event` with the id of `stored`, and with its tags and start time where it has none."""
    name = stored.conversation

    def rename_id(event_id: str) -> str:
        return name + event_id.removeprefix(event.conversation)

    changes: dict[str, object] = {"conversation": name, "id": rename_id(event.id)}
    changes |= {"tags": event.tags or stored.tags, "started_at": event.started_at or stored.started_at}
    if isinstance(event, AlertEvent) and event.clears:
        changes["clears"] = rename_id(event.clears)
    elif isinstance(event, SummaryEvent):
        changes["open_alerts"] = tuple(_inherit_metadata(alert, stored) for alert in event.open_alerts)
    return replace(event, **changes)

"""Writing events: each is assigned to its call, and stored once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from itertools import batched, groupby, zip_longest
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, func, select

from erc_services.history.audit import AuditEntry
from erc_services.history.call_summary import build_view
from erc_services.history.calls import read_events
from erc_services.history.database import History
from erc_services.history.erasure import add_tombstones, erase_epochs
from erc_services.history.keys import compute_conversation_key, compute_epoch_key
from erc_services.history.recording.row_batch import CallRow, EpochRow, RowBatch
from erc_services.history.schema import calls, epochs, events, sanitize_text, tombstones
from erc_stream.records.events import Event, StatusEvent
from erc_stream.records.lifecycle import RETENTION_SECONDS

MAX_BATCH_EVENT_COUNT = 5_000
"""The events that a recorder collects for one transaction."""

_MAX_SEQ = 2**63 - 1
_RUN_BATCH_SIZE = 2_000
_CALL_FIELD_NAMES = [call_field.name for call_field in fields(CallRow)]


class ReceivedEvent(NamedTuple):
    """`received_at` is the Unix time at which `event` was published. A replay should give the same one."""

    event: Event
    received_at: float


@dataclass
class EventRun:
    """Consecutive events of one epoch, whose key is `key`. `received_at` is the first one's."""

    key: str
    events: list[Event]
    received_at: float

    @property
    def conversation(self) -> str:
        return self.events[0].conversation

    @property
    def started_at(self) -> float | None:
        return next((event.started_at.timestamp() for event in self.events if event.started_at), None)


@dataclass
class WriteResult:
    """The number of events that were stored, and the keys of the epochs that were refused."""

    event_count: int = 0
    expired_keys: set[str] = field(default_factory=set)
    erased_keys: set[str] = field(default_factory=set)
    has_erasure: bool = False
    """Whether an `erased` status deleted a call, so that `compact_if_due` should follow."""


def write_events(history: History, received_events: Iterable[ReceivedEvent]) -> WriteResult:
    """Store `received_events` in one transaction. Those that are stored, erased or expired are skipped."""
    with history.write() as connection:
        writer = EventWriter(history, connection)
        writer.write_events(received_events)
        return writer.result


class EventWriter:
    """Writes within `connection`, a write transaction of `history`."""

    def __init__(self, history: History, connection: Connection) -> None:
        self._history, self._connection = history, connection
        self._cutoff = history.get_expiry_cutoff(connection)
        self._last_call_id: int | None = None
        self.result = WriteResult()

    def write_events(self, received_events: Iterable[ReceivedEvent]) -> None:
        """Store events. Each round has one run of each conversation, so a run sees its predecessor's rows."""
        by_conversation: dict[str, list[ReceivedEvent]] = {}
        for received in received_events:
            by_conversation.setdefault(received.event.conversation, []).append(received)
        for runs in zip_longest(*map(_split_runs, by_conversation.values())):
            self.write_runs([run for run in runs if run], can_continue=True)

    def write_runs(self, runs: Sequence[EventRun], *, can_continue: bool) -> None:
        """Store `runs`, which are of distinct calls.

        Args:
            runs: The events.
            can_continue: Whether they are of live calls, where a new epoch may continue an earlier call.
        """
        for run_batch in batched(runs, _RUN_BATCH_SIZE, strict=False):
            batch, stored = RowBatch(self._history, self._connection), self._read_epochs(run_batch)
            new_runs = self._drop_refused_runs(
                [run for run in run_batch if run.key not in stored], can_continue
            )
            previous_calls = self._read_latest_calls(new_runs) if can_continue and new_runs else {}
            for run in run_batch:
                if run.key in stored and not self._apply_erasure(run, None):
                    self._add_to_epoch(batch, *stored[run.key], run)
            for run in new_runs:
                previous_call = previous_calls.get(sanitize_text(run.conversation))
                continued_call = (
                    previous_call if previous_call and self._is_continued(previous_call, run) else None
                )
                if not self._apply_erasure(run, continued_call):
                    self._add_epoch(batch, continued_call, run)
            batch.flush()

    def _read_epochs(self, runs: Sequence[EventRun]) -> dict[str, tuple[CallRow, EpochRow]]:
        query = select(
            calls, epochs.c.key.label("epoch_key"), *epochs.c["epoch_index", "turn_offset", "last_seq"]
        )
        query = query.join(epochs).where(epochs.c.key.in_([run.key for run in runs]))
        return {
            row.epoch_key: (
                _convert_call_row(row),
                EpochRow(row.epoch_key, row.id, row.epoch_index, row.turn_offset, row.last_seq),
            )
            for row in self._connection.execute(query)
        }

    def _read_latest_calls(self, runs: Sequence[EventRun]) -> dict[str, CallRow]:
        is_of_runs = calls.c.conversation.in_([run.conversation for run in runs])
        latest_ids = select(func.max(calls.c.id)).where(is_of_runs).group_by(calls.c.conversation)
        rows = self._connection.execute(select(calls).where(calls.c.id.in_(latest_ids)))
        return {row.conversation: _convert_call_row(row) for row in rows}

    def _drop_refused_runs(self, runs: Sequence[EventRun], is_live: bool) -> list[EventRun]:
        """Return those of `runs`, which begin epochs, that are neither erased nor expired."""
        if not runs:
            return []
        conversation_keys = {run.key: compute_conversation_key(run.conversation) for run in runs}
        query = select(tombstones).where(
            tombstones.c.key.in_([*conversation_keys, *conversation_keys.values()])
        )
        erasure_times = {row.key: row.erased_at for row in self._connection.execute(query)}
        accepted_runs = []
        for run in runs:
            began_at = min(run.started_at or run.received_at, run.received_at)
            erased_at = erasure_times.get(conversation_keys[run.key])
            if run.key in erasure_times:
                self.result.erased_keys |= {run.key}
            elif is_live and erased_at is not None and began_at <= erased_at:
                add_tombstones(self._connection, [run.key], erased_at)  # for the epoch's later events
                self.result.erased_keys |= {run.key}
            elif began_at < self._cutoff:
                self.result.expired_keys |= {run.key}
            else:
                accepted_runs.append(run)
        return accepted_runs

    def _apply_erasure(self, run: EventRun, continued_call: CallRow | None) -> bool:
        """If `run` has an `erased` status, erase its call and `continued_call`, and return true."""
        if not any(isinstance(event, StatusEvent) and event.code == "erased" for event in run.events):
            return False
        entry = AuditEntry(
            created_at=self._history.clock(),
            user_name="erc-stream",
            action="erase",
            conversation=run.conversation,
            detail="an `erased` status",
        )
        keys = [run.key, continued_call.key] if continued_call else [run.key]
        erase_epochs(self._history, self._connection, keys, entry)
        self.result.has_erasure = True
        return True

    def _add_to_epoch(self, batch: RowBatch, call: CallRow, epoch: EpochRow, run: EventRun) -> None:
        if epoch.epoch_index + 1 < call.epoch_count:  # a later epoch's turns are numbered after this one's
            return
        # Nothing follows a summary. Saved events that were renumbered under other rules may seem to.
        stored_seqs = {event.seq for event in run.events if call.outcome and event.seq > epoch.last_seq}
        if (first_seq := min(event.seq for event in run.events)) <= epoch.last_seq:
            in_epoch = events.c.call_id == call.id, events.c.epoch_index == epoch.epoch_index
            query = select(events.c.seq).where(*in_epoch, events.c.seq >= first_seq)
            stored_seqs.update(self._connection.scalars(query))
        if new_events := _get_new_events(run, stored_seqs):
            batch.add_events(call, epoch, new_events, is_new_call=False)
            self.result.event_count += len(new_events)

    def _add_epoch(self, batch: RowBatch, continued_call: CallRow | None, run: EventRun) -> None:
        new_events = _get_new_events(run, set())
        call = continued_call or self._create_call(run)
        epoch = EpochRow(run.key, call.id, call.epoch_count, call.turn_count)
        call.epoch_count, call.outcome = call.epoch_count + 1, None
        batch.add_events(call, epoch, new_events, is_new_call=continued_call is None)
        self.result.event_count += len(new_events)

    def _is_continued(self, call: CallRow, run: EventRun) -> bool:
        """The engine forgets a conversation after `RETENTION_SECONDS` without input."""
        if run.received_at > call.recorded_at + call.duration + RETENTION_SECONDS:
            return False
        view = build_view(read_events(self._connection, [call.id])[call.id])
        return 0 < view.epochs[-1] < run.events[0].epoch and view.is_continued_by(run.events[0])

    def _create_call(self, run: EventRun) -> CallRow:
        if self._last_call_id is None:
            self._last_call_id = self._connection.scalar(select(func.max(calls.c.id))) or 0
        self._last_call_id += 1
        return CallRow(self._last_call_id, run.key, run.conversation, run.received_at, run.received_at)


def _split_runs(received_events: Sequence[ReceivedEvent]) -> list[EventRun]:
    runs = []
    storable = (received for received in received_events if received.event.seq <= _MAX_SEQ)
    for epoch, group in groupby(storable, lambda received: received.event.epoch):
        first, *others = group
        run_events = [first.event, *(received.event for received in others)]
        runs.append(
            EventRun(compute_epoch_key(first.event.conversation, epoch), run_events, first.received_at)
        )
    return runs


def _get_new_events(run: EventRun, stored_seqs: set[int]) -> list[Event]:
    events_by_seq = {event.seq: event for event in reversed(run.events) if event.seq not in stored_seqs}
    return [events_by_seq[seq] for seq in sorted(events_by_seq)]


def _convert_call_row(row: Row[*tuple[Any, ...]]) -> CallRow:
    return CallRow(*(getattr(row, name) for name in _CALL_FIELD_NAMES))

"""The embedded backend's record of each conversation, written through to the state directory."""

import logging
import time
from collections.abc import Callable
from copy import deepcopy
from math import inf

import msgspec

from erc_services.errors import BusyError
from erc_services.runtime.state_directory import StateStore, StateWriteError
from erc_stream.pipeline.embedded.conversation_record import ConversationRecord
from erc_stream.records.chunks import AudioChunk, Chunk, PauseChunk
from erc_stream.records.events import AlertEvent, Event, StatusEvent, SummaryEvent

_REFRESH_SECONDS = 60.0  # the maximum age of a stored arrival time, and the expiry scan interval
_log = logging.getLogger(__name__)


class ConversationRegistry:
    """Tracks lifecycles as chunks are accepted, ahead of the analysis.

    A record stays on disk until the summary that follows its `end` is published, or until it expires.

    Args:
        store: Holds the records. Those of an earlier process are loaded into `restored`.
        clock: Returns the Unix time.
    """

    def __init__(self, store: StateStore, clock: Callable[[], float] = time.time) -> None:
        self._store, self._clock = store, clock
        self._records = {
            name: self._decode_record(name, encoded) for name, encoded in store.load_conversations().items()
        }
        self._save_times = dict.fromkeys(self._records, -inf)  # has a key for each record that is on disk
        self._next_expiry_time = 0.0
        self._delete_expired(clock())
        self.restored = self.copy_stored_records()
        for record in self.restored:
            if record.phase != "timed_out":
                details = {"conversation": record.conversation, "paused": record.paused}
                _log.info("conversation restored without its history", extra=details)

    def __contains__(self, conversation: str) -> bool:
        return conversation in self._records

    def copy_stored_records(self, is_selected: Callable[[str], bool] = bool) -> list[ConversationRecord]:
        """Return what a new process would restore now, of the conversations for which `is_selected`."""
        return [deepcopy(self._records[name]) for name in self._save_times if is_selected(name)]

    def get_open_conversations(self) -> list[str]:
        """The conversations that have neither ended nor timed out."""
        return [name for name, record in self._records.items() if not record.ended]

    def get_unfinished_conversations(self) -> list[str]:
        """The conversations that are open, or whose `end` has not been analysed yet."""
        return [name for name in self._save_times if self._records[name].phase != "timed_out"]

    def apply_chunk(self, chunk: Chunk) -> None:
        """Record an accepted `chunk`. A pause is on disk when this returns, or `BusyError` is raised."""
        name, now = chunk.conversation, self._clock()
        self._delete_expired(now)
        record = self._records.get(name)
        is_saved = now - self._save_times.get(name, -inf) < _REFRESH_SECONDS
        if record and is_saved and not record.ended and isinstance(chunk, AudioChunk):  # no transition
            record.last_arrival_time = now
            return
        if record is None or record.classify_chunk(chunk, now) == "restart":
            record = ConversationRecord(conversation=name, tags=chunk.tags, started_at=chunk.started_at)
            self._records[name], self._save_times[name] = record, -inf
            is_saved = False
        previous_phase = record.phase
        if record.apply_chunk(chunk, now) in ("ignore", "late"):
            return
        if (previous_phase, record.phase) == ("timed_out", "ended"):  # no further summary follows
            self._delete_record(name)
        elif isinstance(chunk, PauseChunk):
            if not self._save_record(record, durable=True):
                raise BusyError("the pause holds, but cannot be stored: check the server's state directory")
        elif record.phase != previous_phase or not is_saved:
            self._save_record(record)

    def apply_event(self, event: Event) -> None:
        """Record a published `event`."""
        if event.conversation not in self._save_times:
            return
        record = self._records[event.conversation]
        if event.tags and event.tags != record.tags:
            record.tags = event.tags
            self._save_record(record)
        match event:
            case AlertEvent():
                record.open_alerts = [rule for rule in record.open_alerts if rule != event.rule]
                record.open_alerts += [event.rule] if event.state == "raised" else []
                self._save_record(record)
            case StatusEvent(code="timed_out") if record.apply_timeout(self._clock(), 0.0):
                self._save_record(record)
            case SummaryEvent() if record.phase == "ended":
                self._delete_record(event.conversation)

    def _decode_record(self, conversation: str, encoded: bytes) -> ConversationRecord:
        try:
            return msgspec.json.decode(encoded, type=ConversationRecord)
        except msgspec.DecodeError:
            _log.info("stored record is unreadable: paused", extra={"conversation": conversation})
            return ConversationRecord(conversation=conversation, paused=True, last_arrival_time=self._clock())

    def _save_record(self, record: ConversationRecord, *, durable: bool = False) -> bool:
        self._save_times[record.conversation] = self._clock()
        try:
            self._store.save_conversation(record.conversation, msgspec.json.encode(record), durable=durable)
        except StateWriteError as error:
            _log.warning("%s", error, extra={"conversation": record.conversation})
            return False
        return True

    def _delete_record(self, conversation: str) -> None:
        try:
            self._store.delete_conversation(conversation)
        except StateWriteError as error:
            _log.warning("%s", error, extra={"conversation": conversation})
        else:
            self._save_times.pop(conversation, None)

    def _delete_expired(self, now: float) -> None:
        if now < self._next_expiry_time:
            return
        self._next_expiry_time = now + _REFRESH_SECONDS
        for name in [name for name, record in self._records.items() if now >= record.expiry_time]:
            del self._records[name]
            if self._save_times.pop(name, None) is not None:
                self._delete_record(name)

"""A worker's memory of its open conversations: stored copies, timers, and progress that is not yet saved.

Most audio chunks produce no output. Their effect stays in memory until the conversation has an output, or
for `MAX_UNSAVED_SECONDS`. Their offsets are not acknowledged meanwhile, so after a crash Kafka replays them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import msgspec

from erc_services.kafka.serialization import InputRecord
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.state.conversation_hash import StoredConversation
from erc_services.workers.stage_adapter import DecodedRecord
from erc_stream.pipeline.scheduling.ticks import TickSource

MAX_UNSAVED_SECONDS = 2.0
_MAX_UNSAVED_BYTES = 256_000


@dataclass
class UnsavedProgress[State, Input]:
    """The `records` that follow a conversation's stored copy.

    Attributes:
        save_time: The wall-clock time at which to save, even without an output.
        result: The state and checkpoint after `records`. None if they must be applied again.
    """

    save_time: float
    records: list[DecodedRecord[Input]] = field(default_factory=list)
    size_bytes: int = 0
    result: tuple[State, ConversationCheckpoint] | None = None


class ConversationCache[State, Input]:
    """The open conversations of one assignment.

    Attributes:
        stored: The stored copy of each conversation that has a timer, so that its audio is not reloaded.
        unsaved: The progress since, by conversation.
        ticks: The timers.
        open_conversations: The names of those that have not ended.
        delayed: The conversations that are marked as delayed, each with its partition.
    """

    def __init__(self) -> None:
        self.stored: dict[str, StoredConversation] = {}
        self.unsaved: dict[str, UnsavedProgress[State, Input]] = {}
        self.ticks = TickSource()
        self.open_conversations: set[str] = set()
        self.delayed: dict[str, int] = {}

    def remove_conversation(self, name: str) -> None:
        self.stored.pop(name, None)
        self.unsaved.pop(name, None)
        self.ticks.set_due_time(name, None)
        self.open_conversations.discard(name)
        self.delayed.pop(name, None)

    def record_saved(self, name: str, stored: StoredConversation, due_time: float | None) -> None:
        """Replace all that is known of the open conversation `name`. `due_time` is its next tick's."""
        self.remove_conversation(name)
        self.open_conversations.add(name)
        if stored.checkpoint.delayed:
            self.delayed[name] = stored.partition
        if due_time is not None:
            self.stored[name] = replace(stored, outbox={})
            self.ticks.set_due_time(name, due_time)

    def record_unsaved(
        self,
        name: str,
        records: list[DecodedRecord[Input]],
        result: tuple[State, ConversationCheckpoint],
        due_time: float | None,
        now: float,
    ) -> None:
        """Add `records` to the progress of `name`, with their `result` and its `due_time`, at `now`."""
        if (progress := self.unsaved.get(name)) is None:
            progress = self.unsaved[name] = UnsavedProgress(now + MAX_UNSAVED_SECONDS)
        progress.records += records
        progress.size_bytes += sum(len(decoded.record.value) for decoded in records)
        progress.result = result
        if progress.size_bytes > _MAX_UNSAVED_BYTES:
            progress.save_time = now
        self.ticks.set_due_time(name, due_time)

    def record_postponed(self, name: str, records: list[DecodedRecord[Input]], retry_time: float) -> None:
        """Keep the unsaved `records` of `name`, whose home has moved, to apply them at `retry_time`."""
        self.unsaved[name] = UnsavedProgress(retry_time, records)

    def mark_missing_as_lost(self, loaded: Mapping[str, StoredConversation]) -> dict[str, StoredConversation]:
        """Mark as lost each of `loaded` that was erased or has expired while it was cached."""
        restored = dict(loaded)
        for name in loaded.keys() & self.stored.keys():
            stored, cached = loaded[name], self.stored[name]
            if not (stored.state or stored.checkpoint.lost or stored.unreadable_fields):
                checkpoint = msgspec.structs.replace(cached.checkpoint, lost=True, delayed=False)
                restored[name] = replace(
                    stored, partition=cached.partition, checkpoint=checkpoint, paused=cached.paused
                )
        return restored

    def is_unsaved(self, record: InputRecord) -> bool:
        """Whether `record` has been applied only in memory."""
        progress = self.unsaved.get((record.key or b"").decode(errors="replace"))
        if progress is None:
            return False
        first, last = progress.records[0].record, progress.records[-1].record
        return record.partition == first.partition and first.offset <= record.offset <= last.offset

    def get_oldest_unsaved(self) -> dict[int, InputRecord]:
        """By partition, the first record that has been applied only in memory."""
        first_records = (progress.records[0].record for progress in self.unsaved.values())
        return {record.partition: record for record in sorted(first_records, key=lambda item: -item.offset)}

"""The records that a worker has read ahead of its commits, queued by conversation. No I/O or clock.

Reading ahead lets the scheduler serve a live call before a file that precedes it in the same partition.
Kafka stays the only durable copy: a partition's offset is acknowledged only up to its oldest queued record,
and values beyond the memory limit are dropped and read again by offset.
"""

import heapq
from collections import OrderedDict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any

from erc_services.kafka.serialization import InputRecord
from erc_services.workers.batch import QueueStatus
from erc_services.workers.stage_adapter import DecodedRecord
from erc_stream.pipeline.scheduling.costs import RECORD_OVERHEAD_BYTES
from erc_stream.pipeline.scheduling.overload import get_delay_threshold, has_queue_space
from erc_stream.pipeline.scheduling.scheduler import FairScheduler, QueueEntry, SchedulingPolicy

POSTPONE_SECONDS = 0.1
_MAX_DECODED_BYTES = 4 << 20  # records that are queued behind more than this are decoded a second time
_DELAY_SCAN_SECONDS = 0.25
_MAX_DELAY_CHECKS = 16  # for each scan: a check rewrites the conversation's state
_MIN_RECHECK_SECONDS = 2.0
_RECHECK_DELAY_FRACTION = 0.1


@dataclass(frozen=True)
class BacklogLimits:
    """Limits of one stage's backlog.

    Attributes:
        delayed_after: The delay in seconds above which a conversation is marked as delayed.
        hold_seconds: The longest time for which a record waits for the other partitions to be read.
        value_bytes: The memory for records' values.
        record_count: The number of queued records at which reading stops.
    """

    delayed_after: float
    hold_seconds: float = 0.0
    value_bytes: int = 64 << 20
    record_count: int = 250_000


@dataclass(slots=True, eq=False)
class QueuedRecord:
    """A record's position. `record` is None while its value is not in memory, and then so is `decoded`."""

    conversation: str
    partition: int
    offset: int
    timestamp: float
    ingest_timestamp: float
    cost: float
    record: InputRecord | None = None
    decoded: DecodedRecord[Any] | None = None


@dataclass(slots=True)
class _ConversationQueue:
    name: str
    queue: deque[QueuedRecord] = field(default_factory=deque)  # not in the running batch
    record_count: int = 0  # including the running batch
    value_bytes: int = 0


class Backlog:
    """One assignment's queued records. One batch runs at a time: `take_batch`, then `complete_batch`.

    Args:
        topic: The name of the input topic.
        start_offsets: For each partition, the offset at which reading begins.
        policy: The batch sizes of the scheduler.
        limits: The memory and time limits.
    """

    def __init__(
        self, topic: str, start_offsets: Mapping[int, int], policy: SchedulingPolicy, limits: BacklogLimits
    ) -> None:
        self._topic, self._policy, self._limits = topic, policy, limits
        self._scheduler = FairScheduler[QueuedRecord](policy)
        self._read_offsets = dict(start_offsets)
        self.applied_ends = dict(start_offsets)
        self._partitions = {partition: OrderedDict[int, QueuedRecord]() for partition in start_offsets}
        self._conversations: dict[str, _ConversationQueue] = {}
        self._held: list[tuple[float, int, int, float, QueuedRecord]] = []  # a heap, by time and position
        self._sort_times = dict.fromkeys(start_offsets, 0.0)
        self._postponed: dict[tuple[str, int], deque[QueuedRecord]] = {}
        self._scheduled: dict[str, list[QueueEntry[QueuedRecord]]] = {}
        self._running: dict[tuple[int, int], QueuedRecord] = {}
        self._next_retry_time = self._next_scan_time = 0.0
        self._next_check_times: dict[str, float] = {}
        self._oldest_unsaved: Mapping[int, InputRecord] = {}
        self.record_count = self.value_bytes = 0
        self.held_seconds = 0.0  # summed over the records, from `add_record` until they are scheduled

    @property
    def is_full(self) -> bool:
        return self.record_count >= self._limits.record_count

    @property
    def has_scheduled_records(self) -> bool:
        """Whether a record is queued that waits neither for a watermark nor for a retry."""
        return bool(self._scheduler)

    def add_record(
        self,
        record: InputRecord,
        conversation: str,
        cost: float,
        now: float,
        decoded: DecodedRecord[Any] | None = None,
    ) -> None:
        """Queue the next record of its partition.

        Args:
            record: The record.
            conversation: Its conversation, or empty if it is invalid.
            cost: The estimated work on it.
            now: The wall-clock time.
            decoded: Its decoded form, which is kept only while the backlog is small.
        """
        partition = record.partition
        conversation_queue = self._conversations.get(conversation)
        if conversation_queue is None:
            conversation_queue = self._conversations[conversation] = _ConversationQueue(conversation)
        queued = QueuedRecord(
            conversation_queue.name, partition, record.offset, record.timestamp, record.ingest_timestamp, cost
        )
        self._partitions[partition][record.offset] = queued
        self._read_offsets[partition] = record.offset + 1
        # Memory goes to the front of a queue.
        if not conversation_queue.queue or conversation_queue.queue[-1].record:
            self.restore_value(record)
        if queued.record and self.value_bytes <= _MAX_DECODED_BYTES:
            queued.decoded = decoded
        conversation_queue.queue.append(queued)
        conversation_queue.record_count += 1
        self.record_count += 1
        # Monotonic within a partition, so that a producer's clock cannot reorder its offsets.
        sort_time = self._sort_times[partition] = max(self._sort_times[partition], min(record.timestamp, now))
        heapq.heappush(self._held, (sort_time, partition, record.offset, now, queued))

    def restore_value(self, record: InputRecord) -> None:
        """Keep `record` in memory if it is queued, and either there is space or the batch needs it."""
        queued = self._partitions[record.partition].get(record.offset)
        if queued is None or queued.record:
            return
        conversation_queue = self._conversations[queued.conversation]
        if (record.partition, record.offset) in self._running or has_queue_space(
            conversation_queue.value_bytes, self.value_bytes, self._limits.value_bytes
        ):
            queued.record = record
            conversation_queue.value_bytes += _get_record_size(record)
            self.value_bytes += _get_record_size(record)

    def take_batch(
        self, now: float, read_watermark: float = inf, writable_seconds: float = inf
    ) -> list[QueuedRecord]:
        """Select the next records. The caller reads again those whose `record` is None.

        Args:
            now: The wall-clock time.
            read_watermark: Every partition has been read up to this timestamp. Later records are held,
                because a `pause` that precedes them may be unread.
            writable_seconds: The time since the last Redis outage. Only this counts towards `hold_seconds`.
        """
        while self._held and (
            self._held[0][0] < read_watermark
            or min(now - self._held[0][3], writable_seconds) >= self._limits.hold_seconds
        ):
            _, _, _, read_time, queued = heapq.heappop(self._held)
            self.held_seconds += now - read_time
            self._scheduler.put(
                queued.conversation, QueueEntry(queued, min(queued.ingest_timestamp, now), queued.cost, 0)
            )
        self._scheduled = self._scheduler.take_batch(now)
        batch: list[QueuedRecord] = []
        for queued in (entry.item for entries in self._scheduled.values() for entry in entries):
            self._postponed.get((queued.conversation, queued.partition), batch).append(queued)
        if now >= self._next_retry_time:
            self._next_retry_time = now + POSTPONE_SECONDS
            for postponed in self._postponed.values():
                batch += [
                    postponed.popleft() for _ in range(min(len(postponed), self._policy.max_batch_size))
                ]
            self._postponed = {key: postponed for key, postponed in self._postponed.items() if postponed}
        for queued in batch:
            self._conversations[queued.conversation].queue.remove(queued)
        self._running = {(queued.partition, queued.offset): queued for queued in batch}
        return batch

    def complete_batch(
        self,
        postponed: Collection[InputRecord],
        stage_seconds: float,
        oldest_unsaved: Mapping[int, InputRecord],
    ) -> dict[int, int]:
        """Remove the batch's records except `postponed`, and return the offsets to acknowledge.

        Args:
            postponed: The records to queue again.
            stage_seconds: The time that the stage took.
            oldest_unsaved: By partition, a completed record that must not be acknowledged yet.
        """
        self._scheduler.record_batch(self._scheduled, stage_seconds)
        partitions = {partition for partition, _ in self._running} | self._oldest_unsaved.keys()
        self._oldest_unsaved = oldest_unsaved
        for record in sorted(postponed, key=lambda record: -record.offset):
            queued = self._running.pop((record.partition, record.offset))
            self._postponed.setdefault((queued.conversation, queued.partition), deque()).appendleft(queued)
            self._conversations[queued.conversation].queue.appendleft(queued)
        for (partition, offset), queued in self._running.items():
            del self._partitions[partition][offset]
            self.applied_ends[partition] = max(self.applied_ends[partition], offset + 1)
            conversation_queue, size = (
                self._conversations[queued.conversation],
                _get_record_size(queued.record),
            )
            conversation_queue.value_bytes -= size
            self.value_bytes -= size
            conversation_queue.record_count -= 1
            self.record_count -= 1
            if not conversation_queue.record_count:
                del self._conversations[queued.conversation]
        self._running, self._scheduled = {}, {}
        offsets = {
            index: next(iter(self._partitions[index]), self._read_offsets[index]) for index in partitions
        }
        for index in partitions & oldest_unsaved.keys():
            offsets[index] = min(offsets[index], oldest_unsaved[index].offset)
        return offsets

    def is_queued(self, record: InputRecord) -> bool:
        """Whether `record` has been read and is not yet committed."""
        return record.offset in self._partitions.get(record.partition, ())

    def get_oldest_timestamp(self, partition: int) -> float:
        """The timestamp of the partition's first queued or unsaved record, or infinity."""
        timestamp = next((queued.timestamp for queued in self._partitions[partition].values()), inf)
        unsaved = self._oldest_unsaved.get(partition)
        return min(timestamp, unsaved.timestamp) if unsaved else timestamp

    def get_queue_status(self, conversation: str) -> QueueStatus:
        """Describe the records of `conversation` that are queued outside the running batch."""
        conversation_queue = self._conversations.get(conversation)
        next_record = (
            self.build_placeholder(conversation_queue.queue[0])
            if conversation_queue and conversation_queue.queue
            else None
        )
        return QueueStatus(next_record, self._get_delay_threshold(conversation))

    def build_placeholder(self, queued: QueuedRecord) -> InputRecord:
        """The record without its value."""
        key, headers = queued.conversation.encode(), (("origin", b"%.3f" % queued.ingest_timestamp),)
        return InputRecord(self._topic, queued.partition, queued.offset, queued.timestamp, key, b"", headers)

    def take_delay_checks(self, now: float, delayed: Mapping[str, int]) -> dict[str, int]:
        """The conversations whose delay is due to be reported or cleared, each with its partition.

        Args:
            now: The wall-clock time.
            delayed: The conversations that are marked as delayed, each with its partition.
        """
        if now < self._next_scan_time:
            return {}
        self._next_scan_time = now + _DELAY_SCAN_SECONDS
        candidates = {name: (partition, 0.0) for name, partition in delayed.items()}
        for name, conversation_queue in self._conversations.items():
            if name and conversation_queue.queue:
                delay = now - conversation_queue.queue[0].ingest_timestamp
                if delay > self._get_delay_threshold(name):
                    candidates[name] = conversation_queue.queue[0].partition, delay
                else:
                    candidates.pop(name, None)
        times = self._next_check_times = {name: self._next_check_times.get(name, 0.0) for name in candidates}
        # The most recent go first: under a large backlog those are the live calls.
        due = heapq.nsmallest(
            _MAX_DELAY_CHECKS,
            (
                (check_time, candidates[index][1], index)
                for index, check_time in times.items()
                if check_time <= now
            ),
        )
        for _, delay, name in due:
            times[name] = now + max(_MIN_RECHECK_SECONDS, _RECHECK_DELAY_FRACTION * delay)
        return {name: candidates[name][0] for _, _, name in due}

    def _get_delay_threshold(self, conversation: str) -> float:
        return get_delay_threshold(self._scheduler.get_backlog(conversation), self._limits.delayed_after)


def _get_record_size(record: InputRecord | None) -> int:
    if record is None:
        return 0
    header_bytes = (
        sum(len(name) + len(value or b"") for name, value in record.headers) if record.headers else 0
    )
    return RECORD_OVERHEAD_BYTES + len(record.key or b"") + len(record.value) + header_bytes

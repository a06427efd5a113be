"""The queue in front of the segment stage for live input."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from threading import Condition, Lock
from time import monotonic

import msgspec

from erc_stream.pipeline.scheduling.costs import estimate_chunk_cost, estimate_size_bytes
from erc_stream.pipeline.scheduling.scheduler import (
    Backlog,
    Batch,
    FairScheduler,
    QueueEntry,
    SchedulingPolicy,
)
from erc_stream.pipeline.segment.inputs import Arrival
from erc_stream.records.chunks import Chunk

_POLICY = SchedulingPolicy(batch_seconds=0.02, max_batch_size=512)


def set_default_started_at(chunk: Chunk) -> Chunk:
    """`chunk`, with the current time as `started_at` if it has none. The first one of a call is kept."""
    return chunk if chunk.started_at else msgspec.structs.replace(chunk, started_at=datetime.now(UTC))


class ChunkQueue:
    """Thread-safe. Chunks are timed on arrival, so that a backlog never looks like silence.

    Fill it either with `put_chunk`, or with `put_timed_chunks`.

    Args:
        is_blocked: True for a conversation whose chunks must wait, since the next queue is full.
        clock: A monotonic clock, in seconds.
    """

    def __init__(self, is_blocked: Callable[[str], bool], clock: Callable[[], float] = monotonic) -> None:
        self._is_blocked, self.clock = is_blocked, clock
        self.incomplete_reason: str | None = None
        self.is_aborted = self._is_closed = False
        self._scheduler = FairScheduler[Arrival](_POLICY)
        self._suspended_seconds = 0.0
        self._watermark: float | None = None  # while it is set, timers follow it and not the clock
        self._lock = Lock()
        self._changed, self._space_freed = Condition(self._lock), Condition(self._lock)

    @property
    def size_bytes(self) -> int:
        return self._scheduler.size_bytes

    def put_chunk(self, chunk: Chunk) -> None:
        """Queue `chunk`, which arrives now, without waiting."""
        with self._lock:
            self._put_entry(chunk, self.clock(), estimate_size_bytes(chunk))
            self._changed.notify()

    def put_timed_chunks(self, chunks: Iterable[tuple[Chunk, float, int]], watermark: float) -> None:
        """Queue chunks that arrived in another thread or process, whose clock is the same.

        Args:
            chunks: Each with its arrival time and its size in bytes.
            watermark: The time up to which all chunks have now been put. No timer runs ahead of it.
        """
        with self._lock:
            for chunk, arrival_time, size_bytes in chunks:
                self._put_entry(chunk, arrival_time, size_bytes)
            self._watermark = watermark
            self._changed.notify()

    def wait_for_space(self, limit_bytes: int) -> None:
        """Block while `limit_bytes` are queued. Timers stop meanwhile, because the source is not read."""
        with self._lock:
            if self.size_bytes >= limit_bytes:
                self._watermark = start_time = self.clock()
                self._space_freed.wait_for(lambda: self.size_bytes < limit_bytes or self.is_aborted)
                self._suspended_seconds += self.clock() - start_time
                self._watermark = None

    def close(self, incomplete_reason: str | None = None) -> None:
        """End the input. `incomplete_reason` marks the conversations that are still open."""
        with self._lock:
            self._is_closed, self.incomplete_reason = True, incomplete_reason
            self._changed.notify()

    def abort(self) -> None:
        """Stop the producer and the consumer, even if chunks are queued."""
        with self._lock:
            self.is_aborted = True
            self._changed.notify()
            self._space_freed.notify()

    def take_batch(self, timeout: float) -> Batch[Arrival] | None:
        """Return the next batch: empty after `timeout` seconds without one, and None after the last."""
        with self._lock:
            if self.is_aborted or (self._is_closed and not self._scheduler):
                return None
            batch = self._scheduler.take_batch(self.clock(), self._is_blocked) if self._scheduler else {}
            if not batch:
                self._changed.wait(timeout)
                batch = self._scheduler.take_batch(self.clock(), self._is_blocked)
            self._space_freed.notify()
            return batch

    def record_batch(self, batch: Batch[Arrival], seconds: float) -> None:
        """Report that the segment stage took `seconds` for `batch`."""
        with self._lock:
            self._scheduler.record_batch(batch, seconds)

    def get_timer_time(self) -> float:
        """The time for the segment stage's timers. No later arrival has an earlier time."""
        with self._lock:
            return (self.clock() if self._watermark is None else self._watermark) - self._suspended_seconds

    def has_chunks(self, conversation: str) -> bool:
        """Whether `conversation` has chunks queued."""
        with self._lock:
            return conversation in self._scheduler

    def get_backlogs(self) -> dict[str, Backlog]:
        """The backlog of every conversation that has one."""
        with self._lock:
            return self._scheduler.get_backlogs()

    def _put_entry(self, chunk: Chunk, arrival_time: float, size_bytes: int) -> None:
        arrival = Arrival(chunk, arrival_time - self._suspended_seconds)
        entry = QueueEntry(arrival, arrival_time, estimate_chunk_cost(chunk), size_bytes)
        self._scheduler.put(chunk.conversation, entry)

"""The queue in front of the analyse stage for live input."""

from collections.abc import Callable, Container, Iterable
from threading import Event, Lock
from time import monotonic

from erc_stream.inference.thread_pool import get_worker_count
from erc_stream.pipeline.scheduling.costs import estimate_segment_cost, estimate_size_bytes
from erc_stream.pipeline.scheduling.overload import QueueLimits, build_skipped_status
from erc_stream.pipeline.scheduling.scheduler import (
    Backlog,
    Batch,
    FairScheduler,
    QueueEntry,
    SchedulingPolicy,
)
from erc_stream.records.segments import EndSegment, Segment, UtteranceSegment

type TimedSegment = tuple[Segment, float]
"""A segment, and the arrival time of the input that produced it."""


class SegmentQueue:
    """Thread-safe, for any number of producers and one consumer.

    Args:
        limits: The memory bounds, which the producers enforce through `is_blocked`.
        concurrency: The number of batches that the consumer runs at once.
        clock: A monotonic clock, in seconds.

    Attributes:
        changed: Is set when the consumer may have work. The consumer clears it.
    """

    def __init__(
        self, limits: QueueLimits, concurrency: int = 1, clock: Callable[[], float] = monotonic
    ) -> None:
        self._limits, self.concurrency, self.clock = limits, concurrency, clock
        self.is_aborted = self._is_closed = False
        min_batch_size = get_worker_count() if concurrency == 1 else 1  # so that every core has work
        policy = SchedulingPolicy(min_batch_size=min_batch_size, concurrency=concurrency)
        self._scheduler = FairScheduler[Segment](policy)
        self._speculative: dict[str, UtteranceSegment] = {}
        self._lock, self.changed = Lock(), Event()

    @property
    def is_drained(self) -> bool:
        """Whether it is closed and empty."""
        with self._lock:
            return self._is_closed and not self._scheduler

    def put_segments(
        self, segments: Iterable[TimedSegment], speculative: Iterable[UtteranceSegment] = ()
    ) -> None:
        """Queue `segments`. `speculative` utterances will probably follow them: see `take_speculative`."""
        with self._lock:
            for segment, arrival_time in segments:
                self._scheduler.put(segment.conversation, _build_entry(segment, arrival_time))
                if _supersedes_speculation(segment, self._speculative.get(segment.conversation)):
                    del self._speculative[segment.conversation]
                self.changed.set()
            for utterance in speculative:
                self._speculative[utterance.conversation] = utterance
                self.changed.set()

    def close(self) -> None:
        """Report that the segment stage has finished."""
        self._is_closed = True
        self.changed.set()

    def abort(self) -> None:
        """Stop the consumer, even if segments are queued."""
        self.is_aborted = True
        self.changed.set()

    def take_batch(self, running: Container[str], *, hold_utterances: bool = False) -> Batch[Segment]:
        """Return the next batch, which may be empty, without waiting.

        Args:
            running: The conversations that are in another batch, and so cannot be in this one.
            hold_utterances: Serve each conversation only up to its first utterance.
        """

        def can_process(segment: Segment) -> bool:
            return not (hold_utterances and isinstance(segment, UtteranceSegment))

        with self._lock:
            return self._scheduler.take_batch(self.clock(), running.__contains__, can_process)

    def take_speculative(self, running: Container[str]) -> UtteranceSegment | None:
        """Return a speculative utterance of a conversation that is neither queued nor in `running`."""
        with self._lock:
            for conversation in self._speculative:
                if conversation not in running and conversation not in self._scheduler:
                    return self._speculative.pop(conversation)
        return None

    def record_batch(self, batch: Batch[Segment], seconds: float) -> None:
        """Report that the analyse stage took `seconds` for `batch`."""
        with self._lock:
            self._scheduler.record_batch(batch, seconds)

    def get_backlogs(self) -> dict[str, Backlog]:
        """The backlog of every conversation that has one."""
        with self._lock:
            return self._scheduler.get_backlogs()

    def is_blocked(self, conversation: str) -> bool:
        """Whether `conversation` must wait as chunks."""
        with self._lock:
            backlog = self._scheduler.get_backlog(conversation)
            return backlog is not None and self._is_over_limit(backlog)

    def get_blocked_conversations(self) -> frozenset[str]:
        """All conversations for which `is_blocked` is true."""
        with self._lock:
            backlogs = self._scheduler.get_backlogs(deferred_only=True)
            return frozenset(name for name, backlog in backlogs.items() if self._is_over_limit(backlog))

    def skip_excess_utterances(self) -> list[str]:
        """While the queue is full, replace utterances by `analysis_skipped`. Return their conversations."""
        conversations = []
        with self._lock:
            while self._scheduler.size_bytes >= self._limits.segment_bytes:
                if (conversation := self._scheduler.skip_oldest(_build_skipped_entry)) is None:
                    break
                conversations.append(conversation)
        return conversations

    def _is_over_limit(self, backlog: Backlog) -> bool:
        if backlog.bulk and backlog.size_bytes >= self._limits.bulk_segment_bytes:
            return True
        return backlog.deferred and self._scheduler.size_bytes >= self._limits.segment_bytes


def _supersedes_speculation(segment: Segment, speculative: UtteranceSegment | None) -> bool:
    return speculative is not None and (
        isinstance(segment, EndSegment)
        or (isinstance(segment, UtteranceSegment) and segment.speaker == speculative.speaker)
    )


def _build_entry(segment: Segment, arrival_time: float) -> QueueEntry[Segment]:
    return QueueEntry(segment, arrival_time, estimate_segment_cost(segment), estimate_size_bytes(segment))


def _build_skipped_entry(entry: QueueEntry[Segment]) -> QueueEntry[Segment] | None:
    status = build_skipped_status(entry.item)
    return _build_entry(status, entry.arrival_time) if status else None

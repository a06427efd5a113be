"""Fair scheduling between conversations, and the overload policy. No I/O, clock or lock.

1. On-time conversations are served first, in arrival order. Under overload that order leans to priority.
2. A conversation is deferred when it sends faster than a live call can (a bulk sender, such as a file),
   or when its work does not fit in `deadline_seconds` behind that of higher priority. Priority is the
   order in which conversations became on time, so under overload the same ones stay on time.
3. Deferred conversations are served when no on-time work is queued, smallest backlog first. One whose
   queue empties is on time again, with the lowest priority.
4. Nothing is dropped unless the runner calls `skip_oldest`, which never touches a bulk sender.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from math import inf

from msgspec import Struct

_IDLE_EXPIRY_SECONDS = 120.0
_STALE_DEADLINE_FACTOR = 3  # work older than this many deadlines is deferred, as after an outage
_THROUGHPUT_SMOOTHING = 0.2
_RANK_OFFSET_SECONDS = 0.03  # strict priority would starve the last on-time calls


@dataclass(frozen=True)
class SchedulingPolicy:
    """Costs are in the unit of `erc_stream.pipeline.scheduling.costs`: about one second of audio.

    Attributes:
        deadline_seconds: The most on-time work that may be queued, as estimated processing time.
        live_cost_per_second: The sustained rate above which a conversation is a bulk sender.
        live_burst_cost: The cost by which it may run ahead of that rate.
        batch_seconds: The target duration of a batch. A batch is not preempted, so this bounds the time
            for which one conversation blocks another.
        min_batch_size: The item count that an on-time batch may reach at any cost, to use every core.
        max_batch_size: The largest item count of a batch.
        concurrency: The number of batches that run at once.
    """

    deadline_seconds: float = 1.25
    live_cost_per_second: float = 3.0
    live_burst_cost: float = 40.0
    batch_seconds: float = 0.25
    min_batch_size: int = 1
    max_batch_size: int = 96
    concurrency: int = 1


class QueueEntry[T](Struct, frozen=True):
    """A queued item. `arrival_time` is when its input reached the system, in seconds on any one clock."""

    item: T
    arrival_time: float
    cost: float
    size_bytes: int


class Backlog(Struct, frozen=True):
    """What one conversation has queued.

    Attributes:
        oldest_arrival_time: The arrival time of its next item.
        size_bytes: The sum of its entries' sizes.
        deferred: It is served only when no on-time work is queued.
        bulk: It has exceeded the live rate since its queue was last empty.
        preempted: It is deferred, and a batch has been run without it.
    """

    oldest_arrival_time: float
    size_bytes: int
    deferred: bool
    bulk: bool
    preempted: bool


type Batch[T] = dict[str, list[QueueEntry[T]]]


@dataclass(slots=True)
class _ConversationQueue[T]:
    priority: int  # lower is served first
    tokens: float
    last_arrival_time: float
    entries: deque[QueueEntry[T]] = field(default_factory=deque)
    cost: float = 0.0
    size_bytes: int = 0
    skip_index: int = 0  # `skip_oldest` has already visited the entries before this index
    deferred: bool = False
    bulk: bool = False
    preempted: bool = False


class FairScheduler[T]:
    """One FIFO queue for each conversation, in front of one stage. `size_bytes` sums all entries."""

    def __init__(self, policy: SchedulingPolicy | None = None) -> None:
        self._policy = policy or SchedulingPolicy()
        self.size_bytes = 0
        self._queues: dict[str, _ConversationQueue[T]] = {}
        self._nonempty_queues: dict[str, _ConversationQueue[T]] = {}
        self._priorities = count()
        self._recent_cost = self._recent_seconds = 0.0
        self._next_expiry_time = 0.0

    def __bool__(self) -> bool:
        return bool(self._nonempty_queues)

    def __contains__(self, conversation: str) -> bool:
        return conversation in self._nonempty_queues

    def put(self, conversation: str, entry: QueueEntry[T]) -> None:
        """Append `entry` to the queue of `conversation`. The caller bounds `size_bytes`."""
        policy, queue = self._policy, self._queues.get(conversation)
        if queue is None:
            queue = _ConversationQueue(next(self._priorities), policy.live_burst_cost, entry.arrival_time)
            self._queues[conversation] = queue
        elapsed = max(entry.arrival_time - queue.last_arrival_time, 0.0)
        tokens = min(queue.tokens + elapsed * policy.live_cost_per_second, policy.live_burst_cost)
        if entry.cost > tokens:
            queue.bulk = queue.deferred = True
        queue.tokens = max(tokens - entry.cost, 0.0)
        queue.last_arrival_time += elapsed
        queue.entries.append(entry)
        self._nonempty_queues[conversation] = queue
        self._update_totals(queue, entry, 1)

    def take_batch(
        self,
        now: float,
        is_blocked: Callable[[str], bool] | None = None,
        can_process: Callable[[T], bool] = lambda item: True,
    ) -> Batch[T]:
        """Remove and return the next batch, by conversation. It is empty if nothing can be served.

        Args:
            now: The current time, on the clock of the arrival times.
            is_blocked: True for a conversation that must not be served now, as for backpressure.
            can_process: False for an item that must wait, with the later items of its conversation.
        """
        self._expire_idle_queues(now)
        self._defer_excess(now)
        ready = [
            (conversation, queue)
            for conversation, queue in self._nonempty_queues.items()
            if can_process(queue.entries[0].item) and not (is_blocked and is_blocked(conversation))
        ]
        on_time = [pair for pair in ready if not pair[1].deferred]
        offsets = self._compute_rank_offsets() if len(on_time) < len(ready) else {}
        on_time.sort(key=lambda pair: pair[1].entries[0].arrival_time + offsets.get(pair[0], 0.0))
        if on_time:
            batch = self._fill_batch(on_time, self._policy.min_batch_size, can_process)
        else:  # as short as possible, since on-time work that arrives must wait for it
            batch = self._fill_batch(sorted(ready, key=lambda pair: pair[1].cost), 1, can_process)
        if batch:
            for conversation, queue in self._nonempty_queues.items():
                queue.preempted |= queue.deferred and conversation not in batch
        return batch

    def record_batch(self, batch: Batch[T], seconds: float) -> None:
        """Report that `batch` took `seconds`. The measured throughput sizes later batches."""
        if cost := sum(entry.cost for entries in batch.values() for entry in entries):
            self._recent_cost += _THROUGHPUT_SMOOTHING * (cost - self._recent_cost)
            self._recent_seconds += _THROUGHPUT_SMOOTHING * (seconds - self._recent_seconds)

    def get_backlog(self, conversation: str) -> Backlog | None:
        """What `conversation` has queued, or None if nothing."""
        queue = self._nonempty_queues.get(conversation)
        return _build_backlog(queue) if queue else None

    def get_backlogs(self, *, deferred_only: bool = False) -> dict[str, Backlog]:
        """The backlog of every conversation that has one, or with `deferred_only` of the deferred ones."""
        return {
            conversation: _build_backlog(queue)
            for conversation, queue in self._nonempty_queues.items()
            if queue.deferred or not deferred_only
        }

    def skip_oldest(self, replace: Callable[[QueueEntry[T]], QueueEntry[T] | None]) -> str | None:
        """Free memory: replace the oldest replaceable entry of the largest deferred live conversation.

        Args:
            replace: Returns a small placeholder for an entry, or None if the entry must be kept.

        Returns:
            The conversation that lost an entry, or None if nothing can be replaced.
        """
        candidates = [pair for pair in self._nonempty_queues.items() if pair[1].deferred and not pair[1].bulk]
        for conversation, queue in sorted(candidates, key=lambda pair: -pair[1].size_bytes):
            for index in range(queue.skip_index, len(queue.entries)):
                queue.skip_index = index + 1
                if placeholder := replace(queue.entries[index]):
                    self._update_totals(queue, queue.entries[index], -1)
                    self._update_totals(queue, placeholder, 1)
                    queue.entries[index] = placeholder
                    return conversation
        return None

    def _get_throughput(self) -> float:
        """Cost units per second within one batch, or 0 before the first measurement."""
        return self._recent_cost / self._recent_seconds if self._recent_seconds > 0 else 0.0

    def _compute_rank_offsets(self) -> dict[str, float]:
        """The seconds to add to each conversation's arrival times under overload, by its rank in priority."""
        ranked = sorted(self._queues, key=lambda conversation: self._queues[conversation].priority)
        return {conversation: rank * _RANK_OFFSET_SECONDS for rank, conversation in enumerate(ranked)}

    def _defer_excess(self, now: float) -> None:
        policy = self._policy
        remaining_cost = self._get_throughput() * policy.concurrency * policy.deadline_seconds or inf
        min_on_time_count = policy.min_batch_size * policy.concurrency
        on_time = [queue for queue in self._nonempty_queues.values() if not queue.deferred]
        for index, queue in enumerate(sorted(on_time, key=lambda queue: queue.priority)):
            remaining_cost -= queue.cost
            is_stale = now - queue.entries[0].arrival_time > _STALE_DEADLINE_FACTOR * policy.deadline_seconds
            queue.deferred = is_stale or (remaining_cost < 0 and index >= min_on_time_count)
            if queue.deferred:
                remaining_cost += queue.cost

    def _fill_batch(
        self,
        queues: list[tuple[str, _ConversationQueue[T]]],
        min_batch_size: int,
        can_process: Callable[[T], bool],
    ) -> Batch[T]:
        policy = self._policy
        remaining_cost, item_count = self._get_throughput() * policy.batch_seconds, 0
        batch: Batch[T] = {}
        for conversation, queue in queues:
            while queue.entries and can_process(queue.entries[0].item):
                cost = queue.entries[0].cost
                over_budget = cost > 0 and cost > remaining_cost and item_count >= min_batch_size
                if over_budget or item_count >= policy.max_batch_size:
                    return batch
                batch.setdefault(conversation, []).append(self._pop_entry(conversation, queue))
                remaining_cost, item_count = remaining_cost - cost, item_count + 1
        return batch

    def _pop_entry(self, conversation: str, queue: _ConversationQueue[T]) -> QueueEntry[T]:
        entry = queue.entries.popleft()
        self._update_totals(queue, entry, -1)
        queue.skip_index = max(queue.skip_index - 1, 0)
        if not queue.entries:
            del self._nonempty_queues[conversation]
            if queue.deferred:
                queue.priority = next(self._priorities)
            queue.cost, queue.deferred, queue.bulk, queue.preempted = 0.0, False, False, False
        return entry

    def _update_totals(self, queue: _ConversationQueue[T], entry: QueueEntry[T], sign: int) -> None:
        queue.cost += sign * entry.cost
        queue.size_bytes += sign * entry.size_bytes
        self.size_bytes += sign * entry.size_bytes

    def _expire_idle_queues(self, now: float) -> None:
        if now >= self._next_expiry_time:
            self._next_expiry_time = now + _IDLE_EXPIRY_SECONDS
            self._queues = {
                conversation: queue
                for conversation, queue in self._queues.items()
                if queue.entries or now - queue.last_arrival_time < _IDLE_EXPIRY_SECONDS
            }


def _build_backlog[T](queue: _ConversationQueue[T]) -> Backlog:
    return Backlog(
        queue.entries[0].arrival_time, queue.size_bytes, queue.deferred, queue.bulk, queue.preempted
    )

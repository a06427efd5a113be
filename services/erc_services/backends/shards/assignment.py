"""Which segment worker, and so which shard, has each conversation."""

from collections import Counter
from collections.abc import Callable
from time import monotonic

from erc_services.backends.registry import ConversationRegistry

_RECOUNT_INTERVAL_SECONDS = 1.0
_EXPIRY_INTERVAL_SECONDS = 60.0

type WorkerIndex = tuple[int, int]
"""The index of a shard, and that of a segment worker within it."""


class ConversationAssignments:
    """A new conversation goes to the worker with the fewest open ones, which a hash would not achieve.

    It stays there while `registry` has its record, since that worker holds its pause and its late window.

    Args:
        shard_count: The number of shards.
        feed_count: The number of segment workers in each.
        registry: Tells which conversations are open.
        clock: A monotonic clock, in seconds.
    """

    def __init__(
        self,
        shard_count: int,
        feed_count: int,
        registry: ConversationRegistry,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self._registry, self._clock = registry, clock
        self._indices = [(shard, feed) for feed in range(feed_count) for shard in range(shard_count)]
        self._assigned: dict[str, WorkerIndex] = {}
        self._open_counts: Counter[WorkerIndex] = Counter()
        self._next_recount_time = self._next_expiry_time = 0.0

    def assign_conversation(self, conversation: str) -> WorkerIndex:
        """Return the worker of `conversation`, and choose one if it has none."""
        if (index := self._assigned.get(conversation)) is None:
            self._update_counts()
            index = self._assigned[conversation] = min(self._indices, key=self._open_counts.__getitem__)
            self._open_counts[index] += 1
        return index

    def _update_counts(self) -> None:
        now = self._clock()
        if now >= self._next_expiry_time:
            self._next_expiry_time = now + _EXPIRY_INTERVAL_SECONDS
            self._assigned = {name: index for name, index in self._assigned.items() if name in self._registry}
        if now >= self._next_recount_time:
            self._next_recount_time = now + _RECOUNT_INTERVAL_SECONDS
            names = self._registry.get_open_conversations()
            self._open_counts = Counter(self._assigned[name] for name in names if name in self._assigned)

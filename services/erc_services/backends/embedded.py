"""The embedded backend: the stages run in threads or child processes of this server."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from time import monotonic

from prometheus_client import Counter, Gauge

from erc_services.backends.backend import MissedEvents, require_queue_space
from erc_services.backends.broadcast import EventBroadcaster
from erc_services.backends.registry import ConversationRegistry
from erc_services.backends.shards.analyse_worker import LoaderFactory
from erc_services.backends.shards.assignment import ConversationAssignments
from erc_services.backends.shards.messages import Events, Heartbeat, Loss
from erc_services.backends.shards.shard import Shard, ShardConfig
from erc_services.errors import ServerError
from erc_services.runtime.state_directory import StateStore, open_memory_store
from erc_stream.pipeline.embedded.chunk_queue import set_default_started_at
from erc_stream.pipeline.embedded.conversation_record import ConversationRecord
from erc_stream.pipeline.scheduling.costs import estimate_size_bytes
from erc_stream.records.chunks import Chunk
from erc_stream.records.events import Event, StatusEvent, SummaryEvent

_STOP_REASON = "the server stopped before the conversation ended"

_OPEN_CONVERSATIONS = Gauge(
    "erc_serve_open_conversations", "Conversations that have neither ended nor timed out"
)
_DELAYED_CONVERSATIONS = Gauge(
    "erc_serve_delayed_conversations", "Conversations whose `delayed` status is in force"
)
_MAX_DELAY_SECONDS = Gauge("erc_serve_max_delay_seconds", "The age of the oldest queued input")
_BACKLOG_BYTES = Gauge("erc_serve_backlog_bytes", "The size of the queued chunks and segments")
_SKIPPED_UTTERANCES = Counter(
    "erc_serve_skipped_utterances", "Utterances that were dropped at the memory bound"
)
_REJECTS = Counter("erc_serve_rejects", "Chunks and segments that a stage rejected")
_EVENTS = Counter("erc_serve_events", "Published events", ["type"])

_log = logging.getLogger(__name__)


@asynccontextmanager
async def open_embedded_backend(
    create_loader: LoaderFactory,
    config: ShardConfig | None = None,
    *,
    store: StateStore | None = None,
    drain_timeout_seconds: float | None = None,
) -> AsyncIterator[EmbeddedBackend]:
    """Open the backend at once, while the models load. If a shard fails, the block is cancelled.

    Args:
        create_loader: Provides a shard's models.
        config: By default, one shard in threads of this process.
        store: Keeps pauses and open conversations for the next process. Without it nothing is kept.
        drain_timeout_seconds: The seconds that `drain` waits for the backlog to be analysed.

    Raises:
        ServerError: After the block, if `drain_timeout_seconds` expired.
    """
    with ExitStack() as stack:
        registry = ConversationRegistry(store or stack.enter_context(open_memory_store()))
        async with asyncio.TaskGroup() as tasks:
            backend = EmbeddedBackend(create_loader, config or ShardConfig(), registry, drain_timeout_seconds)
            stack.callback(backend.stop_shards)
            backend.start_shards(tasks)
            yield backend
            await backend.drain()
    if backend.drain_timed_out:
        raise ServerError(
            f"the backlog was not analysed within {drain_timeout_seconds:g} s: the log names each call"
        )


class EmbeddedBackend:
    """See `erc_services.backends.backend.Backend`, and `open_embedded_backend` for the arguments."""

    def __init__(
        self,
        create_loader: LoaderFactory,
        config: ShardConfig,
        registry: ConversationRegistry,
        drain_timeout_seconds: float | None,
    ) -> None:
        self._limits, self._registry = config.limits, registry
        self._drain_timeout_seconds, self._broadcaster = drain_timeout_seconds, EventBroadcaster()
        self._shards = [Shard(index, config, create_loader, self) for index in range(config.shard_count)]
        self._assignments = ConversationAssignments(config.shard_count, config.feed_count, registry)
        self._tasks: list[asyncio.Task[None]] = []
        self._chunk_bytes = 0  # of all feeds
        self._has_input = self._is_draining = self._is_stopped = self.drain_timed_out = False
        self._delayed: dict[str, int] = {}  # the epoch in which each conversation is delayed
        self._skipping: set[str] = set()
        _OPEN_CONVERSATIONS.set_function(lambda: len(registry.get_open_conversations()))
        _DELAYED_CONVERSATIONS.set_function(lambda: len(self._delayed))
        _MAX_DELAY_SECONDS.set_function(self._get_max_delay)
        _BACKLOG_BYTES.set_function(lambda: sum(shard.queued_bytes for shard in self._shards))

    @property
    def ready(self) -> bool:
        return not self._is_draining and all(shard.is_ready for shard in self._shards)

    @property
    def restored_pauses(self) -> dict[str, bool]:
        """Whether each conversation that an earlier process left unfinished is paused."""
        records = self._registry.restored
        return {record.conversation: record.paused for record in records if record.phase != "ended"}

    def start_shards(self, tasks: asyncio.TaskGroup) -> None:
        """Start the workers, and supervise them in `tasks`."""
        for record in self._registry.restored:
            self._assignments.assign_conversation(record.conversation)
        for shard in self._shards:
            shard.start_workers()
            self._tasks.append(tasks.create_task(shard.supervise_workers()))

    def stop_shards(self) -> None:
        """Stop the workers at once, and log the conversations that they have not finished."""
        if not self._is_stopped:
            self._is_stopped = self._is_draining = True
            for shard in self._shards:
                shard.stop_workers()
            self._log_unfinished_conversations()

    async def send(self, chunk: Chunk) -> None:
        shard_index, feed_index = self._assignments.assign_conversation(chunk.conversation)
        feed = self._shards[shard_index].feeds[feed_index]
        require_queue_space(
            chunk,
            self._chunk_bytes,
            self._limits.chunk_bytes,
            draining=self._is_draining,
            conversation_bytes=feed.get_queued_bytes(chunk.conversation),
        )
        self._has_input, chunk = True, set_default_started_at(chunk)
        size_bytes = estimate_size_bytes(chunk)
        feed.put_chunk(chunk, size_bytes)
        self._chunk_bytes += size_bytes
        self._registry.apply_chunk(chunk)

    def subscribe_events(self) -> AsyncIterator[Event | MissedEvents]:
        return self._broadcaster.subscribe()

    async def drain(self) -> None:
        if not self._is_draining:
            self._is_draining = True
            for shard in self._shards:
                shard.close(_STOP_REASON)
            # Otherwise there is no reason to wait for the models.
            if self._has_input or any(shard.was_ready for shard in self._shards):
                _, pending = await asyncio.wait(self._tasks, timeout=self._drain_timeout_seconds)
                self.drain_timed_out = bool(pending)
            self.stop_shards()
            for task in self._tasks:
                task.cancel()
        await asyncio.wait(self._tasks)
        self._broadcaster.close()

    def get_records(self, shard_index: int, feed_index: int) -> list[ConversationRecord]:
        """See `ShardOwner`."""
        return self._registry.copy_stored_records(
            lambda name: self._assignments.assign_conversation(name) == (shard_index, feed_index)
        )

    def allows_skipping(self) -> bool:
        """See `ShardOwner`."""
        return self._limits.allows_skipping(self._chunk_bytes)

    def handle_report(self, report: Heartbeat | Events | Loss) -> None:
        """See `ShardOwner`."""
        match report:
            case Heartbeat():
                self._chunk_bytes = sum(feed.queued_bytes for shard in self._shards for feed in shard.feeds)
            case Events(events=events):
                for event in events:
                    self._publish_event(event)
            case Loss(kind="skip", detail=conversation):
                self._record_skip(conversation)
            case Loss(kind="reject", detail=reason):
                _REJECTS.inc()
                _log.warning("chunk rejected", extra={"reason": reason})

    def _publish_event(self, event: Event) -> None:
        self._registry.apply_event(event)
        self._broadcaster.publish(event)
        _EVENTS.labels(event.__struct_config__.tag).inc()
        name = event.conversation
        if self._delayed.get(name, event.epoch) != event.epoch:  # its shard has restarted
            del self._delayed[name]
        match event:
            case StatusEvent(code="delayed") if name not in self._delayed:
                self._delayed[name] = event.epoch
                _log.warning(
                    "over capacity: a conversation is delayed",
                    extra={"conversation": name, "delayed_conversations": len(self._delayed)},
                )
            case StatusEvent(code="caught_up") | SummaryEvent():
                self._delayed.pop(name, None)
                self._skipping.discard(name)

    def _record_skip(self, conversation: str) -> None:
        _SKIPPED_UTTERANCES.inc()
        if conversation not in self._skipping:
            self._skipping.add(conversation)
            # Repeated warnings are suppressed, and the log must name each conversation.
            _log.info("the backlog is full: utterances are skipped", extra={"conversation": conversation})

    def _get_max_delay(self) -> float:
        now = monotonic()
        backlogs = (backlog for shard in self._shards for backlog in shard.get_backlogs())
        return max((now - backlog.oldest_arrival_time for backlog in backlogs), default=0)

    def _log_unfinished_conversations(self) -> None:
        for name in self._registry.get_unfinished_conversations():
            shard_index, feed_index = self._assignments.assign_conversation(name)
            lost_bytes = self._shards[shard_index].get_queued_bytes(feed_index, name)
            details = {"conversation": name, "lost_bytes": lost_bytes}
            _log.info("stopped before the conversation was finished", extra=details)

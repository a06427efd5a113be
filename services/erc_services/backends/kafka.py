"""The Kafka backend: chunks are produced for the workers, and their events are consumed."""

import asyncio
import logging
import secrets
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

import msgspec

from erc_services.backends.backend import MAX_BACKLOG_BYTES, Backend, MissedEvents, require_queue_space
from erc_services.backends.broadcast import EventBroadcaster
from erc_services.errors import NewerFormatError, ServerError
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.publisher import KafkaPublisher
from erc_services.kafka.serialization import MAX_VALUE_BYTES, OutputMessage, decode_event
from erc_services.kafka.subscription import EventDeduplicator, tail_topic
from erc_services.kafka.topics import TopicNames, describe_topics
from erc_services.kafka.watermarks import WatermarkTracker
from erc_stream.errors import InputError
from erc_stream.pipeline.scheduling.costs import RECORD_OVERHEAD_BYTES
from erc_stream.records.chunks import Chunk, TextChunk
from erc_stream.records.events import Event

_ROUND_CHUNK_COUNT = 8  # per conversation, so that a replayed file does not block live calls
_DRAIN_TIMEOUT_SECONDS = 15.0  # ends before the process's own limit, so that the loss is logged
_CLOSE_TIMEOUT_SECONDS = 2.0
_READINESS_POLL_SECONDS = 1.0
_MIN_ROUND_SECONDS = 0.04  # a produce request costs the broker and this process more than its chunks do
_log = logging.getLogger(__name__)


@asynccontextmanager
async def open_kafka_backend(
    cluster: KafkaCluster,
    topics: TopicNames,
    *,
    since_seconds: float = 0.0,
    max_backlog_bytes: int = MAX_BACKLOG_BYTES,
    drain_timeout_seconds: float = _DRAIN_TIMEOUT_SECONDS,
) -> AsyncIterator[Backend]:
    """Open a backend that produces to the chunks topic and, once subscribed to, consumes the events topic.

    Args:
        cluster: The cluster.
        topics: The topic names.
        since_seconds: How long before now the events start.
        max_backlog_bytes: The capacity of the queue of unacknowledged chunks.
        drain_timeout_seconds: How long `drain` waits for the broker.

    Raises:
        ServerError: After the block, if the broker has not acknowledged every chunk.
    """
    await describe_topics(cluster, topics.chunks)
    publisher = KafkaPublisher(cluster)
    async with cluster.open_client(cluster.create_consumer()) as offsets_consumer:
        try:
            async with asyncio.TaskGroup() as tasks:
                tracker = WatermarkTracker(topics.chunks)
                tracker.reset_positions({0: 0})
                poll_task = tasks.create_task(
                    tracker.poll_end_offsets(
                        offsets_consumer, partial(asyncio.sleep, _READINESS_POLL_SECONDS)
                    )
                )
                backend = _KafkaBackend(
                    tasks,
                    cluster,
                    topics,
                    publisher,
                    tracker,
                    since_seconds,
                    max_backlog_bytes,
                    drain_timeout_seconds,
                )
                yield backend
                await backend.drain()
                poll_task.cancel()
        finally:
            with suppress(TimeoutError):  # closing flushes, which blocks during an outage
                await asyncio.wait_for(publisher.close(), _CLOSE_TIMEOUT_SECONDS)
    if backend.queued_bytes:
        raise ServerError(
            f"Kafka did not acknowledge the chunks of {len(backend.queued_bytes)} conversations"
        )


class _KafkaBackend:
    def __init__(
        self,
        tasks: asyncio.TaskGroup,
        cluster: KafkaCluster,
        topics: TopicNames,
        publisher: KafkaPublisher,
        tracker: WatermarkTracker,
        since_seconds: float,
        max_backlog_bytes: int,
        drain_timeout_seconds: float,
    ) -> None:
        self._tasks, self._cluster, self._topics, self._tracker = tasks, cluster, topics, tracker
        self._start_time, self._max_backlog_bytes = time.time() - since_seconds, max_backlog_bytes
        self._queues: dict[str, deque[OutputMessage]] = {}
        self._backlog_bytes, self._is_draining, self._drain_timeout_seconds = 0, False, drain_timeout_seconds
        self.queued_bytes = Counter[str]()  # by conversation, until the broker has acknowledged them
        self._changed, self._broadcaster = asyncio.Event(), EventBroadcaster()
        self._publish_task = tasks.create_task(self._publish_chunks(publisher))
        self._consume_task: asyncio.Task[None] | None = None

    @property
    def ready(self) -> bool:
        return self._tracker.is_broker_responsive and not self._is_draining

    async def send(self, chunk: Chunk) -> None:
        conversation_bytes = self.queued_bytes[chunk.conversation]
        require_queue_space(
            chunk,
            self._backlog_bytes,
            self._max_backlog_bytes,
            draining=self._is_draining,
            conversation_bytes=conversation_bytes,
        )
        if isinstance(chunk, TextChunk) and chunk.id is None:  # a retry may produce it twice
            chunk = msgspec.structs.replace(chunk, id=secrets.token_hex(8))
        message = OutputMessage(self._topics.chunks, chunk.conversation, msgspec.json.encode(chunk))
        if len(message.value) > MAX_VALUE_BYTES:
            raise InputError(f"a chunk may have {MAX_VALUE_BYTES:,} bytes of JSON at most: send shorter ones")
        self._queues.setdefault(chunk.conversation, deque()).append(message)
        self._backlog_bytes += _get_message_size(message)
        self.queued_bytes[chunk.conversation] += _get_message_size(message)
        self._changed.set()

    def subscribe_events(self) -> AsyncIterator[Event | MissedEvents]:
        if not (self._consume_task or self._is_draining):
            self._consume_task = self._tasks.create_task(self._consume_events())
        return self._broadcaster.subscribe()

    async def drain(self) -> None:
        self._is_draining = True
        self._changed.set()
        if not self._publish_task.done():
            try:
                await asyncio.wait([self._publish_task], timeout=self._drain_timeout_seconds)
            finally:
                if self._publish_task.cancel() and self.queued_bytes:
                    _log.error(
                        "chunks were not sent to Kafka", extra={"conversations": sorted(self.queued_bytes)}
                    )
            await asyncio.wait([self._publish_task])
        if self._consume_task:
            self._consume_task.cancel()
        self._broadcaster.close()

    async def _publish_chunks(self, publisher: KafkaPublisher) -> None:
        while self._queues or not self._is_draining:
            if not self._queues:
                await self._changed.wait()
                self._changed.clear()
            next_round_time = time.monotonic() + _MIN_ROUND_SECONDS
            outboxes = {
                name: [queue.popleft() for _ in range(min(len(queue), _ROUND_CHUNK_COUNT))]
                for name, queue in self._queues.items()
            }
            self._queues = {name: queue for name, queue in self._queues.items() if queue}
            has_backlog = bool(self._queues)
            await publisher.publish(outboxes.values())
            sent_bytes = Counter(
                {name: sum(map(_get_message_size, outbox)) for name, outbox in outboxes.items()}
            )
            self._backlog_bytes -= sent_bytes.total()
            self.queued_bytes -= sent_bytes
            if not has_backlog:
                await asyncio.sleep(next_round_time - time.monotonic())

    async def _consume_events(self) -> None:
        deduplicator = EventDeduplicator()
        async with aclosing(tail_topic(self._cluster, self._topics.events, self._start_time)) as values:
            async for value in values:
                try:
                    event = decode_event(value)
                except (InputError, NewerFormatError) as error:
                    _log.warning("event skipped", extra={"reason": str(error)})
                    continue
                if not deduplicator.check_and_record_id(event.id):
                    self._broadcaster.publish(event)
                    await asyncio.sleep(0)  # yield to the subscribers during catch-up


def _get_message_size(message: OutputMessage) -> int:
    return len(message.value) + RECORD_OVERHEAD_BYTES

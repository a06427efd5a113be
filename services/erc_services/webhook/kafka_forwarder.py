"""The webhook on Kafka. The events topic is its queue: no offset is committed past an undelivered alert."""

import asyncio
import logging
import time
from collections.abc import Collection

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.partition_reader import convert_consumer_record
from erc_services.kafka.serialization import InputRecord, build_dead_letter_message, decode_envelope
from erc_services.kafka.subscription import EventDeduplicator, find_offsets_for_time
from erc_services.kafka.topics import TopicNames, describe_topics
from erc_services.webhook.dispatcher import Delivery, WebhookDispatcher, WebhookLimits, open_dispatcher
from erc_services.webhook.endpoint import WebhookEndpoint
from erc_stream.errors import InputError

_COMMIT_INTERVAL_SECONDS = 1.0
_log = logging.getLogger(__name__)


class KafkaAlertForwarder(ConsumerRebalanceListener):  # type: ignore[misc]
    """A member of `group_id`. A partition with no committed offset starts at the Unix time `start_time`."""

    _consumer: AIOKafkaConsumer
    _dispatcher: WebhookDispatcher

    def __init__(self, cluster: KafkaCluster, topics: TopicNames, group_id: str, start_time: float) -> None:
        self._cluster, self._topics, self._group_id, self._start_time = cluster, topics, group_id, start_time
        self._is_assigned = False
        self._deduplicator = EventDeduplicator()
        self._uncommitted: dict[Delivery, InputRecord] = {}  # in the order read
        self._read_offsets: dict[TopicPartition, int] = {}
        self._committed_offsets: dict[TopicPartition, int] = {}

    @property
    def ready(self) -> bool:
        """Partitions are assigned, and the receiver has not answered 410."""
        return self._is_assigned and not self._dispatcher.is_gone

    async def run(self, endpoint: WebhookEndpoint, limits: WebhookLimits, stop_event: asyncio.Event) -> None:
        """Post alerts to `endpoint` within `limits` until `stop_event` is set, then flush and commit."""
        cluster = self._cluster
        await describe_topics(cluster, self._topics.events, self._topics.rejects)
        consumer = cluster.create_consumer(
            group_id=self._group_id, session_timeout_ms=8_000, heartbeat_interval_ms=1_000
        )
        async with (
            cluster.open_client(cluster.create_producer()) as self._producer,
            cluster.open_client(consumer) as self._consumer,
            open_dispatcher(endpoint, limits) as self._dispatcher,
        ):
            consumer.subscribe([self._topics.events], listener=self)
            next_commit_time = 0.0
            while not stop_event.is_set():
                await self._poll_records(limits.max_pending_count - len(self._uncommitted))
                if time.monotonic() >= next_commit_time:
                    next_commit_time = time.monotonic() + _COMMIT_INTERVAL_SECONDS
                    await self._commit_offsets()
            self._is_assigned = False
            await self._dispatcher.flush()
            await self._commit_offsets()

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        uncommitted_partitions = [
            partition for partition in assigned if await self._consumer.committed(partition) is None
        ]
        self._read_offsets = (
            await find_offsets_for_time(self._consumer, uncommitted_partitions, self._start_time)
            if uncommitted_partitions
            else {}
        )
        for partition, offset in self._read_offsets.items():
            self._consumer.seek(partition, offset)
        self._is_assigned = True

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """All are revoked at once. Their next owner reads the undelivered alerts again."""
        self._is_assigned = False
        await self._commit_offsets()
        for delivery in self._uncommitted:
            self._dispatcher.cancel_delivery(delivery)
        self._uncommitted = {}
        self._read_offsets = {}
        self._committed_offsets = {}
        self._deduplicator = EventDeduplicator()

    async def _poll_records(self, free_count: int) -> None:
        consumer = self._consumer
        # It polls while paused too, or it would exceed `max_poll_interval_ms` and leave the group.
        (consumer.resume if free_count > 0 else consumer.pause)(*consumer.assignment())
        fetched = await consumer.getmany(timeout_ms=200, max_records=max(free_count, 1))
        for partition, records in fetched.items():
            for record in records:
                self._send_if_alert(convert_consumer_record(record))
            self._read_offsets[partition] = records[-1].offset + 1

    def _send_if_alert(self, record: InputRecord) -> None:
        """Post `record` if it is a new alert. Its value is unchanged, which keeps newer fields."""
        try:
            event = decode_envelope(record.value)
        except InputError as error:
            _log.warning("%s", error, extra={"partition": record.partition, "offset": record.offset})
            return
        if event.type == "alert" and not self._deduplicator.check_and_record_id(event.id):
            self._uncommitted[self._dispatcher.send(event.conversation, event.id, record.value)] = record

    async def _commit_offsets(self) -> None:
        try:
            for delivery, record in list(self._uncommitted.items()):
                if delivery.done() and not delivery.cancelled():
                    if failure_reason := delivery.result():
                        conversation = decode_envelope(record.value).conversation
                        dead_letter = build_dead_letter_message(
                            self._topics.rejects, record, failure_reason, conversation
                        )
                        await self._producer.send_and_wait(dead_letter.topic, dead_letter.value, record.key)
                    self._uncommitted.pop(delivery, None)
            pending_offsets = {
                TopicPartition(record.topic, record.partition): record.offset
                for record in reversed(self._uncommitted.values())
            }
            offsets = self._read_offsets | pending_offsets
            if offsets != self._committed_offsets:
                await self._consumer.commit(offsets)
                self._committed_offsets = offsets
        except KafkaError as error:
            _log.warning("cannot commit offsets yet, so some alerts may be sent twice: %s", error)

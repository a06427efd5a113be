"""The events topic, as the dashboard's event log."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator

import msgspec
from aiokafka import TopicPartition

from erc_services.errors import NewerFormatError, ServerError
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.serialization import decode_event
from erc_services.kafka.subscription import seek_to_time
from erc_services.kafka.topics import describe_topics
from erc_stream.errors import InputError
from erc_stream.records.events import Event

REPLAY_OVERLAP_SECONDS = 60.0
"""How far back the live reader starts, to cover a difference between the broker's clock and ours."""
_PUBLISH_TIMEOUT_SECONDS = 10.0
_BATCH_RECORD_COUNT = 500
_log = logging.getLogger(__name__)


class KafkaEventLog:
    """See `erc_services.dashboard.event_reader.EventLog`. A replay starts `since_seconds` before now."""

    def __init__(self, cluster: KafkaCluster, topic: str, since_seconds: float) -> None:
        self._cluster, self._topic = cluster, topic
        self._start_time = time.time() - since_seconds

    async def replay_events(self) -> AsyncIterator[tuple[Event, float]]:
        (topic,) = await describe_topics(self._cluster, self._topic)
        partitions = [TopicPartition(self._topic, index) for index in range(topic.partition_count)]
        async with self._cluster.open_client(self._cluster.create_consumer()) as consumer:
            await seek_to_time(consumer, partitions, self._start_time)
            end_offsets = await consumer.end_offsets(partitions)
            while any([await consumer.position(partition) < end for partition, end in end_offsets.items()]):
                batches = await consumer.getmany(timeout_ms=200, max_records=_BATCH_RECORD_COUNT)
                for record in (record for batch in batches.values() for record in batch):
                    try:
                        yield decode_event(record.value or b""), record.timestamp / 1000
                    except (InputError, NewerFormatError) as error:
                        _log.warning("event skipped", extra={"reason": str(error)})
                await asyncio.sleep(0)  # prefetched batches would otherwise starve the server

    async def publish_event(self, event: Event) -> None:
        """The key puts `event` on its conversation's partition, after that conversation's other events."""
        value, key = msgspec.json.encode(event), event.conversation.encode()
        try:
            async with (
                asyncio.timeout(_PUBLISH_TIMEOUT_SECONDS),
                self._cluster.open_client(self._cluster.create_producer()) as producer,
            ):
                await producer.send_and_wait(self._topic, value, key)
        except TimeoutError:
            raise ServerError(
                f"Kafka did not acknowledge the event within {_PUBLISH_TIMEOUT_SECONDS:g} s"
            ) from None

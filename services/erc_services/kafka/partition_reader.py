"""Random access to a topic's records by offset, outside any consumer group."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.serialization import InputRecord

_POLL_MILLISECONDS = 20
_FETCH_TIMEOUT_SECONDS = 1.0


@asynccontextmanager
async def open_partition_reader(cluster: KafkaCluster, topic: str) -> AsyncIterator[PartitionReader]:
    """Open a reader of `topic` with a dedicated consumer."""
    async with cluster.open_client(cluster.create_consumer(fetch_max_wait_ms=_POLL_MILLISECONDS)) as consumer:
        yield PartitionReader(consumer, topic)


class PartitionReader:
    """Tasks may share one reader: fetches are serialised."""

    def __init__(self, consumer: AIOKafkaConsumer, topic: str) -> None:
        self._consumer, self._topic = consumer, topic
        self._lock = asyncio.Lock()

    async def fetch(self, partition: int, offset: int) -> tuple[list[InputRecord], int]:
        """Return the records of one fetch from `offset`, and the offset after them.

        The offset also advances over transaction markers, aborted records and records that retention has
        deleted. It is unchanged if nothing is readable within a second, as in an outage.
        """
        consumer, topic_partition = self._consumer, TopicPartition(self._topic, partition)
        async with self._lock:
            if consumer.assignment() != {topic_partition}:
                consumer.assign([topic_partition])
            consumer.seek(topic_partition, offset)
            consumer.resume(topic_partition)
            deadline = time.monotonic() + _FETCH_TIMEOUT_SECONDS
            fetched: list[ConsumerRecord[bytes, bytes]] = []
            position = offset
            while position == offset and time.monotonic() < deadline:
                fetched = (await consumer.getmany(timeout_ms=_POLL_MILLISECONDS)).get(topic_partition, [])
                position = await consumer.position(topic_partition)
            consumer.pause(topic_partition)  # an unpaused consumer keeps polling the broker
        return [convert_consumer_record(record) for record in fetched], position

    async def read_range(self, partition: int, start: int, end: int) -> AsyncIterator[InputRecord]:
        """Yield the records with `start <= offset < end`. Waits through a broker outage."""
        while start < end:
            records, start = await self.fetch(partition, start)
            for record in records:
                if record.offset < end:
                    yield record


def convert_consumer_record(record: ConsumerRecord[bytes, bytes]) -> InputRecord:
    """Convert aiokafka's `record`. A null value becomes empty bytes."""
    timestamp, headers = record.timestamp / 1000, tuple(record.headers)
    return InputRecord(
        record.topic, record.partition, record.offset, timestamp, record.key, record.value or b"", headers
    )

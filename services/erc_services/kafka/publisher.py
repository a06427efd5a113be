"""Publishing outboxes to Kafka, at least once and in order."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable, Sequence

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from erc_services.kafka.cluster import KafkaCluster, retry_kafka_operation
from erc_services.kafka.serialization import OutputMessage, get_default_partition


class KafkaPublisher:
    """Every method retries for as long as Kafka is unavailable. `is_failing` is true meanwhile."""

    def __init__(self, cluster: KafkaCluster) -> None:
        self._cluster = cluster
        self._producer: AIOKafkaProducer | None = None
        self.is_failing = False

    async def publish(self, outboxes: Iterable[Sequence[OutputMessage]]) -> None:
        """Return once the broker has every message. A partition's arrive in order, perhaps repeated."""

        async def send_outboxes(producer: AIOKafkaProducer) -> None:
            groups = await _group_by_partition(producer, messages)
            send_operations = (_send_in_order(producer, *key, group) for key, group in groups.items())
            for error in await asyncio.gather(*send_operations, return_exceptions=True):
                if error:
                    raise error

        if messages := [message for outbox in outboxes for message in outbox]:
            await self._run_with_producer(send_outboxes)

    async def get_partition_count(self, topic: str) -> int:
        """Return the partition count of `topic`, from the producer's cached metadata."""
        return len(await self._run_with_producer(lambda producer: producer.partitions_for(topic)))

    async def close(self) -> None:
        """Flush and stop the producer. The next call creates a new one."""
        producer, self._producer = self._producer, None
        if producer:
            await producer.stop()

    async def _run_with_producer[T](self, operation: Callable[[AIOKafkaProducer], Awaitable[T]]) -> T:
        async def run_attempt() -> T:
            try:
                if self._producer is None:
                    self._producer = self._cluster.create_producer()
                    await self._producer.start()
                return await operation(self._producer)
            except KafkaError:
                self.is_failing = True
                await self.close()
                raise

        result = await retry_kafka_operation(run_attempt)
        self.is_failing = False
        return result


async def _group_by_partition(
    producer: AIOKafkaProducer, messages: list[OutputMessage]
) -> dict[tuple[str, int], list[OutputMessage]]:
    partition_counts = {
        topic: len(await producer.partitions_for(topic)) for topic in {m.topic for m in messages}
    }
    groups: dict[tuple[str, int], list[OutputMessage]] = {}
    for message in messages:
        key, partition, count = message.key, message.partition, partition_counts[message.topic]
        if partition is None or partition >= count:  # the topic may have been recreated with fewer
            partition = random.randrange(count) if key is None else get_default_partition(key, count)
        groups.setdefault((message.topic, partition), []).append(message)
    return groups


async def _send_in_order(
    producer: AIOKafkaProducer, topic: str, partition: int, messages: list[OutputMessage]
) -> None:
    # One batch at a time: the producer continues after a failed one, and consumers drop a reordered segment.
    batch = producer.create_batch()
    for message in messages:
        key, headers = None if message.key is None else message.key.encode(), list(message.headers.items())
        while batch.append(timestamp=None, key=key, value=message.value, headers=headers) is None:
            await (await producer.send_batch(batch, topic, partition=partition))
            batch = producer.create_batch()
    await (await producer.send_batch(batch, topic, partition=partition))

"""Consuming a topic from a timestamp, outside any consumer group, and deduplicating events."""

import time
from collections import OrderedDict
from collections.abc import AsyncGenerator

from aiokafka import AIOKafkaConsumer, TopicPartition

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.topics import describe_topics

_MAX_RECORDED_ID_COUNT = 200_000


async def find_offsets_for_time(
    consumer: AIOKafkaConsumer, partitions: list[TopicPartition], start_time: float
) -> dict[TopicPartition, int]:
    """Return each partition's first offset at or after the Unix time `start_time`, or its end offset."""
    # End offsets are requested first, so that a record written between the two requests is not skipped.
    end_offsets_by_partition = await consumer.end_offsets(partitions)
    first_records = await consumer.offsets_for_times(
        dict.fromkeys(partitions, max(0, int(start_time * 1000)))
    )
    return {
        partition: first.offset if first else end_offsets_by_partition[partition]
        for partition, first in first_records.items()
    }


async def seek_to_time(
    consumer: AIOKafkaConsumer, partitions: list[TopicPartition], start_time: float
) -> None:
    """Read `partitions` from their first record at or after `start_time`."""
    consumer.assign(partitions)
    _seek_partitions(consumer, await find_offsets_for_time(consumer, partitions, start_time))


async def tail_topic(
    cluster: KafkaCluster, topic: str, start_time: float, idle_timeout_seconds: float | None = None
) -> AsyncGenerator[bytes]:
    """Yield the values of `topic` from the Unix time `start_time`, until idle for `idle_timeout_seconds`.

    Partitions that are added meanwhile are read too.
    """
    (description,) = await describe_topics(cluster, topic)
    async with cluster.open_client(cluster.create_consumer()) as consumer:
        partitions = [TopicPartition(topic, index) for index in range(description.partition_count)]
        await seek_to_time(consumer, partitions, start_time)
        last_record_time = time.monotonic()
        while idle_timeout_seconds is None or time.monotonic() - last_record_time < idle_timeout_seconds:
            for records in (await consumer.getmany(timeout_ms=200)).values():
                for record in records:
                    yield record.value or b""
                last_record_time = time.monotonic()
            if (count := len(consumer.partitions_for_topic(topic) or ())) > len(partitions):
                offsets = {partition: await consumer.position(partition) for partition in partitions}
                partitions = [TopicPartition(topic, index) for index in range(count)]
                consumer.assign(partitions)  # resets every position; the new ones go to the earliest offset
                _seek_partitions(consumer, offsets)


def _seek_partitions(consumer: AIOKafkaConsumer, offsets: dict[TopicPartition, int]) -> None:
    for partition, offset in offsets.items():
        consumer.seek(partition, offset)


class EventDeduplicator:
    """Holds the latest ids. A duplicate is a republished outbox entry, so its original is recent."""

    def __init__(self) -> None:
        self._ids: OrderedDict[str, None] = OrderedDict()

    def check_and_record_id(self, event_id: str) -> bool:
        """Return whether `event_id` is a duplicate, and record it if it is not."""
        if event_id in self._ids:
            return True
        self._ids[event_id] = None
        if len(self._ids) > _MAX_RECORDED_ID_COUNT:
            self._ids.popitem(last=False)
        return False

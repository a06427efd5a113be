"""Reading every partition of a topic once, from a timestamp to its current end."""

from collections.abc import AsyncIterator

from aiokafka import AIOKafkaConsumer, TopicPartition

from erc_services.kafka.partition_reader import PartitionReader
from erc_services.kafka.serialization import InputRecord
from erc_services.kafka.subscription import find_offsets_for_time


async def scan_topic(consumer: AIOKafkaConsumer, topic: str, start_time: float) -> AsyncIterator[InputRecord]:
    """Yield the records of `topic`, one partition after another, each in offset order.

    Args:
        consumer: A started consumer with no group. Its assignment is replaced.
        topic: The name of an existing topic.
        start_time: The Unix time of the oldest record to read.
    """
    consumer.assign([TopicPartition(topic, 0)])
    await consumer.end_offsets(list(consumer.assignment()))  # waits for the topic's metadata
    partitions = [TopicPartition(topic, index) for index in consumer.partitions_for_topic(topic)]
    start_offsets = await find_offsets_for_time(consumer, partitions, start_time)
    end_offsets = await consumer.end_offsets(partitions)
    reader = PartitionReader(consumer, topic)
    for partition in partitions:
        async for record in reader.read_range(
            partition.partition, start_offsets[partition], end_offsets[partition]
        ):
            yield record

"""The read position, lag and watermark of each partition."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import NoReturn

from aiokafka import AIOKafkaConsumer, TopicPartition

from erc_services.kafka.cluster import retry_kafka_operation
from erc_services.kafka.partition_reader import PartitionReader
from erc_services.kafka.serialization import InputRecord

_MARKER_CHECK_SECONDS = 0.2
_BROKER_TIMEOUT_SECONDS = 5.0


class WatermarkTracker:
    """A partition's watermark follows its record timestamps, and the wall clock once its lag is 0."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._positions: dict[int, int] = {}
        self._watermarks: dict[int, float] = {}
        self._end_offsets: dict[int, int] = {}
        self._poll_time = 0.0
        self.partition_count = 0

    @property
    def is_broker_responsive(self) -> bool:
        """Whether the broker has answered a poll within `_BROKER_TIMEOUT_SECONDS`."""
        return time.time() - self._poll_time < _BROKER_TIMEOUT_SECONDS

    def reset_positions(self, start_offsets: Mapping[int, int]) -> None:
        """Track only the partitions of `start_offsets`, from those offsets."""
        self._positions, self._watermarks = dict(start_offsets), dict.fromkeys(start_offsets, 0.0)
        self.partition_count = max(self.partition_count, max(start_offsets, default=-1) + 1)

    def advance_positions(self, records: list[InputRecord]) -> None:
        """Move the positions and watermarks past `records`, which have just been read."""
        now = time.time()
        for record in records:
            self._positions[record.partition] = record.offset + 1
            self._watermarks[record.partition] = max(
                self._watermarks[record.partition], min(record.timestamp, now)
            )

    def get_read_watermarks(self) -> dict[int, float]:
        """For each partition, a time before which all of its records have been read."""
        for partition, position in self._positions.items():
            if partition in self._end_offsets and position >= self._end_offsets[partition]:
                self._watermarks[partition] = max(self._watermarks[partition], self._poll_time)
        return dict(self._watermarks)

    def get_unread_count(self) -> int:
        """Return the consumer lag in records, summed over the partitions."""
        return sum(
            max(0, self._end_offsets.get(partition, 0) - position)
            for partition, position in self._positions.items()
        )

    async def poll_end_offsets(
        self, consumer: AIOKafkaConsumer, finish_poll: Callable[[], Awaitable[None]]
    ) -> NoReturn:
        """Poll the partitions' end offsets. Without an answer, as in an outage, watermarks stop.

        Args:
            consumer: Must be `read_uncommitted`, so that an open transaction counts as unread.
            finish_poll: Called after each poll. The next one starts when it returns.
        """

        async def fetch_end_offsets() -> None:
            poll_time = time.time()
            end_offsets = await consumer.end_offsets(
                [TopicPartition(self._topic, index) for index in self._positions]
            )
            # Credit the previous poll, whose end offsets may have been reached since.
            self.get_read_watermarks()
            self._end_offsets = {
                topic_partition.partition: end for topic_partition, end in end_offsets.items()
            }
            self._poll_time = poll_time
            known_count = len(consumer.partitions_for_topic(self._topic) or ())
            self.partition_count = max(self.partition_count, known_count)

        # An assignment limits the periodic metadata requests to this topic.
        consumer.assign([TopicPartition(self._topic, 0)])
        consumer.pause(*consumer.assignment())
        while True:
            await retry_kafka_operation(fetch_end_offsets)
            await finish_poll()

    async def skip_transaction_markers(self, reader: PartitionReader) -> NoReturn:
        """Advance each stalled position over markers and aborted records, which no consumer is given."""
        previous_positions: dict[int, int] = {}
        while True:
            await asyncio.sleep(_MARKER_CHECK_SECONDS)
            lagging_positions = {
                index: position
                for index, position in self._positions.items()
                if position < self._end_offsets.get(index, 0)
            }
            for partition, position in lagging_positions.items() & previous_positions.items():
                records, next_offset = await reader.fetch(partition, position)
                if not records and self._positions.get(partition) == position:
                    self._positions[partition] = next_offset
            previous_positions = lagging_positions

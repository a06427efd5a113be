"""Recording Kafka's events. The topic is the queue: an offset is committed only after its write."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRecord
from aiokafka.errors import KafkaError

from erc_services.history.database import History
from erc_services.history.recording.recorder import EVENT_OUTCOMES, Recorder
from erc_services.history.recording.writer import MAX_BATCH_EVENT_COUNT, ReceivedEvent
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.partition_reader import convert_consumer_record
from erc_services.kafka.serialization import decode_event
from erc_services.kafka.topics import describe_topics
from erc_stream.errors import InputError

_SMALL_BATCH_EVENT_COUNT = 200
_LINGER_SECONDS = 0.2
_SHUTDOWN_TIMEOUT_SECONDS = 5.0
_log = logging.getLogger(__name__)


class KafkaRecorder:
    """Writes `topic` to `history`, as a member of `group_id`. A new group starts at the earliest offset."""

    def __init__(self, history: History, cluster: KafkaCluster, topic: str, group_id: str) -> None:
        self._cluster, self._topic, self._group_id = cluster, topic, group_id
        self._recorder = Recorder(history)
        self._is_consuming = False

    @property
    def ready(self) -> bool:
        """The topic is being polled, and the last write succeeded."""
        return self._is_consuming and self._recorder.is_available

    async def run(self, stop_event: asyncio.Event, session_timeout_seconds: float) -> None:
        """Record until `stop_event` is set. A batch that cannot be written by then stays on Kafka."""
        await self._recorder.check_history()
        await describe_topics(self._cluster, self._topic)
        session_timeout_ms = int(session_timeout_seconds * 1000)
        consumer = self._cluster.create_consumer(
            group_id=self._group_id,
            session_timeout_ms=session_timeout_ms,
            heartbeat_interval_ms=session_timeout_ms // 6,
        )
        async with self._cluster.open_client(consumer), asyncio.TaskGroup() as tasks:
            consumer.subscribe([self._topic])
            maintenance_task = tasks.create_task(self._recorder.maintain_history())
            consumer_task = tasks.create_task(self._record_batches(consumer, stop_event))
            await stop_event.wait()
            await asyncio.wait([consumer_task], timeout=_SHUTDOWN_TIMEOUT_SECONDS)
            consumer_task.cancel()
            maintenance_task.cancel()

    async def _record_batches(self, consumer: AIOKafkaConsumer, stop_event: asyncio.Event) -> None:
        """For each batch: (1) poll, (2) write in one transaction, (3) commit the offsets.

        After a crash or a rebalance between 2 and 3 the batch is read again, and its events are skipped.
        """
        while not stop_event.is_set():
            fetched = await consumer.getmany(timeout_ms=200, max_records=MAX_BATCH_EVENT_COUNT)  # 1
            self._is_consuming = True
            if not fetched:
                continue
            events = list(_decode_records(record for records in fetched.values() for record in records))
            await self._recorder.write_events(events)  # 2
            offsets = {partition: records[-1].offset + 1 for partition, records in fetched.items()}
            try:
                await consumer.commit(offsets)  # 3
            except KafkaError as error:
                _log.info("offsets are not committed yet", extra={"reason": type(error).__name__})
            if len(events) < _SMALL_BATCH_EVENT_COUNT:
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop_event.wait(), _LINGER_SECONDS)


def _decode_records(records: Iterable[ConsumerRecord]) -> Iterator[ReceivedEvent]:
    """An event of a newer schema raises `NewerFormatError`, and so stays on Kafka for an upgrade."""
    for record in map(convert_consumer_record, records):
        try:
            yield ReceivedEvent(decode_event(record.value), record.timestamp)
        except InputError as error:
            EVENT_OUTCOMES.labels("rejected").inc()
            _log.warning("%s", error, extra={"partition": record.partition, "offset": record.offset})

"""The consumer-group member for one stage's input topic, built on a Faust app."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, cast

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.errors import IllegalStateError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types import Message as FaustMessage

from erc_services.errors import ServerError
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.partition_reader import PartitionReader, convert_consumer_record
from erc_services.kafka.serialization import InputRecord

_MAX_INT32 = 2**31 - 1
_LEAVE_TIMEOUT_SECONDS = 10.0
_MAX_FETCH_RECORD_COUNT = 2_000  # bounds the time for which one poll blocks the event loop
_FETCH_MIN_BYTES = 1_000_000


class Assignment:
    """This member's partitions in one generation of the group, and the start offset of each."""

    def __init__(self, start_offsets: dict[int, int]) -> None:
        self.start_offsets = start_offsets
        self.next_offsets = dict(start_offsets)
        self.acknowledged_offsets = dict(start_offsets)


class _Fetch(NamedTuple):
    assignment: Assignment | None
    records: Mapping[TP, Sequence[ConsumerRecord[bytes, bytes]]]


class PartitionConsumer:
    """Delivers each partition's records in order, and commits only what has been acknowledged.

    Faust's own acknowledgements are off: it acknowledges records that it skips during a rebalance, and would
    make the group wait for a stalled model. A batch may therefore outlive its partition, which the store's
    lease makes harmless. Records skip Faust's streams too, which cost more than segmenting them.

    Args:
        cluster: The cluster.
        topic: The input topic.
        group_id: The consumer group.
        fetch_max_wait_seconds: How long the broker may wait to fill a fetch. With 0 it answers at once.
        session_timeout_seconds: The time without a heartbeat after which the group removes this member.
    """

    def __init__(
        self,
        cluster: KafkaCluster,
        topic: str,
        group_id: str,
        fetch_max_wait_seconds: float,
        session_timeout_seconds: float,
    ) -> None:
        self.cluster = cluster
        self.topic = topic
        self.group_id = group_id
        self.session_timeout_seconds = session_timeout_seconds
        self.fetch_max_wait_seconds = fetch_max_wait_seconds
        self.assignment: Assignment | None = None
        self.acknowledged: dict[int, int] = {}
        self.fetches: asyncio.Queue[_Fetch] = asyncio.Queue(1)

    @asynccontextmanager
    async def join_group(self) -> AsyncIterator[None]:
        """Join the group for the block. Leaving commits the offsets, and triggers a rebalance at once."""
        with tempfile.TemporaryDirectory() as data_directory:
            self._app = app = self._create_app(data_directory)
            start_task = asyncio.create_task(app.start())
            start_task.add_done_callback(self._handle_start_result)
            try:
                yield
            finally:
                await asyncio.wait([asyncio.create_task(app.stop())], timeout=_LEAVE_TIMEOUT_SECONDS)
                start_task.cancel()

    async def poll(
        self, timeout_seconds: float, reader: PartitionReader
    ) -> tuple[Assignment | None, list[InputRecord]]:
        """Return the current assignment and its new records, waiting up to `timeout_seconds` for one.

        `reader` checks each gap between offsets.
        """
        if self._app.crashed:
            raise ServerError(f"the consumer of {self.topic} failed") from self._app.crash_reason
        fetch = None
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                fetch = await self.fetches.get()
        assignment = self.assignment
        if assignment is None or fetch is None or fetch.assignment is not assignment:
            return assignment, []
        records, next_offsets = [], assignment.next_offsets
        for (_, partition), fetched in fetch.records.items():
            for record in fetched if partition in next_offsets else ():
                if record.offset > next_offsets[partition]:
                    await self._verify_gap(reader, partition, next_offsets[partition], record.offset)
                if record.offset >= next_offsets[partition]:
                    next_offsets[partition] = record.offset + 1
                    records.append(convert_consumer_record(record))
        return assignment, records

    def acknowledge(self, offsets: Mapping[int, int]) -> None:
        """`offsets` has, by partition, the offset before which every record has been committed."""
        self.acknowledged |= offsets
        if self.assignment:
            self.assignment.acknowledged_offsets |= offsets

    async def confirm_assignment(self, assignment: Assignment) -> bool:
        """Whether `assignment` is still current. It repeats a commit, which the broker refuses otherwise."""
        if assignment is not self.assignment:
            return False
        partition = min(assignment.start_offsets)
        offsets = {TP(self.topic, partition): assignment.acknowledged_offsets[partition]}
        return (
            await cast(_Consumer, self._app.consumer).commit_offsets(offsets)
            and assignment is self.assignment
        )

    async def _verify_gap(self, reader: PartitionReader, partition: int, expected: int, actual: int) -> None:
        """Retention and transactions leave gaps. Any other would be a loss, as stored offsets only rise."""
        async for record in reader.read_range(partition, expected, actual):
            raise ServerError(
                f"the consumer skipped {self.topic}, partition {partition}, offset {record.offset}"
            )

    def _create_app(self, data_directory: str) -> faust.App:
        app = faust.App(
            self.group_id,
            broker=f"kafka://{self.cluster.servers.split(',')[0]}",
            loop=asyncio.get_running_loop(),
            datadir=data_directory,
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            key_serializer="raw",
            value_serializer="raw",
            broker_commit_interval=1.0,
            stream_recovery_delay=0.0,
        )
        app.boot_strategy.enable_kafka_producer = False
        app.transport = _Transport(self, app)

        async def hold_subscription(stream: faust.StreamT[bytes]) -> None:
            async for _ in stream:  # `_Consumer.getmany` yields nothing
                pass

        app.agent(app.topic(self.topic, acks=False))(hold_subscription)
        return app

    def _handle_start_result(self, start_task: asyncio.Task[None]) -> None:
        if not start_task.cancelled() and (error := start_task.exception()):
            self._app._crash(error)


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    logger = driver.logger

    def _create_worker_consumer(self, transport: driver.Transport) -> AIOKafkaConsumer:
        owner = cast(_Transport, transport).owner
        session_ms = round(owner.session_timeout_seconds * 1000)
        fetch_options = {
            "fetch_min_bytes": _FETCH_MIN_BYTES,
            "fetch_max_wait_ms": round(owner.fetch_max_wait_seconds * 1000),
        }
        return owner.cluster.create_consumer(
            **(fetch_options if owner.fetch_max_wait_seconds else {}),
            group_id=owner.group_id,
            max_poll_records=_MAX_FETCH_RECORD_COUNT,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            request_timeout_ms=session_ms + 30_000,
            # A consumer that has left for being idle rejoins on its next fetch, and Faust fetches only once
            # it has rejoined. So it never leaves, and a stalled worker exits instead.
            max_poll_interval_ms=_MAX_INT32,
        )


class _Consumer(driver.Consumer):
    logger = driver.logger

    @property
    def _owner(self) -> PartitionConsumer:
        return cast(_Transport, self.transport).owner

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, FaustMessage]]:
        """Hand each fetch to the owner whole, where the base method yields its records one by one."""
        records, _ = await self._wait_next_records(timeout)
        if records is None or self.should_stop:
            return
        if not self.flow_active:
            with suppress(Exception):  # as in the base method: the rebalance seeks again
                await self.perform_seek()
        elif records:
            fetch = _Fetch(self._owner.assignment, records)
            await self.wait_first(self._owner.fetches.put(fetch), self.suspend_flow.wait())
        return
        yield

    async def commit_offsets(self, offsets: Mapping[TP, int]) -> bool:
        """Commit `offsets` now. False if the group has rebalanced."""
        return await self._commit(offsets)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self._owner.assignment = None
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        # When rebalances overlap, the end of the first restarts the flow that the second has stopped.
        self.stop_flow()
        self.app.flow_control.suspend()
        if not assigned:
            self._owner.assignment = Assignment({})
        await super().on_partitions_assigned(assigned, generation_id)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """Faust drops what it has fetched around a rebalance, and calls this to fetch it again.

        The base method does not rewind a partition that has no committed offset.
        """
        generation = self.app.consumer_generation_id
        committed = await super().seek_to_committed()
        earliest_offsets_by_partition = await self.earliest_offsets(*committed)
        start_offsets = {
            tp: max(offset or 0, earliest_offsets_by_partition[tp]) for tp, offset in committed.items()
        }
        await self.seek_wait({cast(TP, TopicPartition(*tp)): start for tp, start in start_offsets.items()})
        if generation != self.app.consumer_generation_id:
            raise IllegalStateError("the group has rebalanced again")  # Faust then starts over
        self._owner.assignment = Assignment({tp.partition: start for tp, start in start_offsets.items()})
        return committed

    async def force_commit(self, *_: Any, **__: Any) -> bool:
        """Faust calls this every second, before a rebalance and when it stops."""
        owner = self._owner
        acknowledged, owner.acknowledged = owner.acknowledged, {}
        assigned = self.assignment()
        offsets = {tp: acknowledged[tp.partition] for tp in assigned if tp.partition in acknowledged}
        return bool(offsets) and await self.commit_offsets(offsets)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Disabled: Faust's watchdog reports an idle partition as a fault."""


class _Transport(driver.Transport):
    Consumer = _Consumer

    def __init__(self, owner: PartitionConsumer, app: faust.App) -> None:
        super().__init__(app.conf.broker_consumer, app)
        self.owner = owner

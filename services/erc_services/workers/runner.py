"""One stage's loops: read ahead into the backlog; take a batch, commit it, acknowledge it."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, NoReturn

from erc_services.errors import LeaseError, LeaseRevokedError
from erc_services.kafka.partition_reader import PartitionReader, open_partition_reader
from erc_services.kafka.publisher import KafkaPublisher
from erc_services.kafka.serialization import InputRecord, build_delay_probe, is_delay_probe
from erc_services.kafka.watermarks import WatermarkTracker
from erc_services.state.coordination import WatermarkCoordinator
from erc_services.state.store import RedisStateStore
from erc_services.state.watermark_store import Watermarks
from erc_services.workers import metrics
from erc_services.workers.backlog import Backlog, BacklogLimits, QueuedRecord
from erc_services.workers.batch import Batch
from erc_services.workers.commit import BatchCommitter, CommitConfig
from erc_services.workers.consumer import Assignment, PartitionConsumer
from erc_services.workers.recovery import recover_partitions
from erc_services.workers.stage_adapter import StageAdapter
from erc_stream.pipeline.scheduling.ticks import TICK_INTERVAL_SECONDS

_BUSY_POLL_SECONDS = 0.06  # just over a fetch's wait, since each fetch with records causes a poll
_IDLE_POLL_SECONDS = 0.25
_RECLAIM_DELAY_SECONDS = 1.0
_log = logging.getLogger(__name__)


@dataclass
class _Generation:
    """The partitions of one assignment. A batch that outlives it finishes against its own backlog.

    Attributes:
        is_assigned: The committer's cache is for this assignment.
        is_initialized: Its partitions are claimed and recovered.
        batch: The batch that has been taken from `backlog` and is not yet committed.
    """

    assignment: Assignment | None
    backlog: Backlog
    is_assigned: bool = False
    is_initialized: bool = False
    batch: Batch | None = None


class StageRunner:
    """Runs one stage on the partitions that are assigned to this worker.

    Args:
        adapter: The stage.
        consumer: Reads the stage's input topic.
        store: Holds the stage's state.
        publisher: Produces the outputs and the rejects.
        rejects_topic: The name of the dead-letter topic.
        commit_config: The state's lifetime and the stall timeout.
        backlog_limits: The limits on reading ahead.
    """

    def __init__(
        self,
        adapter: StageAdapter[Any, Any, Any],
        consumer: PartitionConsumer,
        store: RedisStateStore,
        publisher: KafkaPublisher,
        rejects_topic: str,
        commit_config: CommitConfig,
        backlog_limits: BacklogLimits,
    ) -> None:
        self._adapter, self._consumer, self._store, self._publisher = adapter, consumer, store, publisher
        self._commit_config, self._backlog_limits = commit_config, backlog_limits
        self._committer = BatchCommitter(adapter, store, publisher, rejects_topic, commit_config)
        self._coordinator = WatermarkCoordinator(store, commit_config.state_ttl_seconds, adapter.has_controls)
        self._tracker = WatermarkTracker(consumer.topic)
        self._generation = self._start_generation(None)
        self._work_available = asyncio.Event()
        self._poll_requested, self._poll_finished = asyncio.Event(), asyncio.Event()
        self._synchronize_lock = asyncio.Lock()
        self._held_seconds = metrics.HELD_SECONDS.labels(adapter.name)
        metrics.LAG_RECORDS.labels(adapter.name).set_function(
            lambda: self._tracker.get_unread_count() + self._generation.backlog.record_count
        )
        metrics.PARTITIONS.labels(adapter.name).set_function(
            lambda: len(self._generation.backlog.applied_ends) * self._generation.is_initialized
        )

    @property
    def ready(self) -> bool:
        """Whether this is a group member, and able to commit to both Kafka and Redis."""
        is_member = self._generation.assignment is not None and self._generation.is_initialized
        is_kafka_available = self._tracker.is_broker_responsive and not self._publisher.is_failing
        return is_member and is_kafka_available and self._coordinator.is_writable

    async def run(self, stop_event: asyncio.Event) -> None:
        """Run until `stop_event` is set and the running batch has been committed."""
        cluster, topic = self._consumer.cluster, self._consumer.topic
        async with (
            cluster.open_client(
                cluster.create_consumer(isolation_level="read_uncommitted")
            ) as offsets_consumer,
            open_partition_reader(cluster, topic) as reader,
            open_partition_reader(cluster, topic) as marker_reader,
            self._consumer.join_group(),
            asyncio.TaskGroup() as tasks,
        ):
            background_tasks = [
                tasks.create_task(self._tracker.poll_end_offsets(offsets_consumer, self._finish_poll)),
                tasks.create_task(self._tracker.skip_transaction_markers(marker_reader)),
                tasks.create_task(self._read_ahead(reader)),
                tasks.create_task(self._synchronize_periodically()),
            ]
            while not stop_event.is_set():
                await self._run_step(self._generation, reader)
            for task in background_tasks:
                task.cancel()

    async def _run_step(self, generation: _Generation, reader: PartitionReader) -> None:
        try:
            if not generation.is_initialized:
                await self._initialize_generation(generation)
            elif not await self._commit_batch(generation, reader):
                await _wait_for_event(self._work_available, _IDLE_POLL_SECONDS)
        except LeaseError as error:
            generation.is_initialized = False
            _log.warning("lease ended", extra={"stage": self._adapter.name, "reason": str(error)})
            if isinstance(error, LeaseRevokedError):
                metrics.STALE_WRITES.labels(self._adapter.name).inc()
                deadline = time.monotonic() + _RECLAIM_DELAY_SECONDS
                while generation is self._generation and time.monotonic() < deadline:
                    await asyncio.sleep(TICK_INTERVAL_SECONDS)  # a rebalance usually follows

    def _start_generation(self, assignment: Assignment | None) -> _Generation:
        start_offsets = assignment.start_offsets if assignment else {}
        self._tracker.reset_positions(start_offsets)
        backlog = Backlog(self._consumer.topic, start_offsets, self._adapter.policy, self._backlog_limits)
        return _Generation(assignment, backlog)

    async def _read_ahead(self, reader: PartitionReader) -> NoReturn:
        while True:
            generation = self._generation
            if generation.backlog.is_full and generation.assignment is self._consumer.assignment:
                await asyncio.sleep(TICK_INTERVAL_SECONDS)
                continue
            assignment, records = await self._consumer.poll(_IDLE_POLL_SECONDS, reader)
            if assignment is not generation.assignment:
                self._generation = generation = self._start_generation(assignment)
                self._work_available.set()
            now = time.time()
            for record in records:
                decoded = self._adapter.parse_record(record)
                if decoded.control:
                    self._coordinator.add_control(decoded.control)
                if decoded.conversation and decoded.item is not None:
                    cost = self._adapter.estimate_cost(decoded.item)
                    generation.backlog.add_record(record, decoded.conversation, cost, now, decoded)
                else:
                    generation.backlog.add_record(record, "", 0.0, now, decoded)
            self._tracker.advance_positions(records)
            if records:  # with controls, a record waits for the watermarks of the other partitions
                (self._poll_requested if self._adapter.has_controls else self._work_available).set()

    async def _finish_poll(self) -> None:
        """Wait until newer end offsets are needed: by a record, a timer or another worker."""
        self._poll_finished.set()
        backlog = self._generation.backlog
        is_shared = 0 < len(backlog.applied_ends) < self._tracker.partition_count
        is_urgent = self._adapter.has_controls and (
            is_shared or backlog.record_count or self._committer.cache.stored
        )
        await _wait_for_event(self._poll_requested, _BUSY_POLL_SECONDS if is_urgent else _IDLE_POLL_SECONDS)
        self._poll_requested.clear()

    async def _synchronize_periodically(self) -> NoReturn:
        while True:
            await _wait_for_event(self._poll_finished, 2 * _IDLE_POLL_SECONDS)
            self._poll_finished.clear()
            await self._synchronize_watermarks()
            self._work_available.set()

    async def _synchronize_watermarks(self, force: bool = False) -> None:
        async with self._synchronize_lock:
            if partition_count := self._tracker.partition_count:
                local_watermarks = self._get_watermarks() if self._generation.is_initialized else {}
                await self._coordinator.synchronize_watermarks(local_watermarks, partition_count, force)

    def _get_watermarks(self) -> dict[int, Watermarks]:
        backlog = self._generation.backlog
        return {
            partition: Watermarks(clock, min(clock, backlog.get_oldest_timestamp(partition)))
            for partition, clock in self._tracker.get_read_watermarks().items()
        }

    async def _initialize_generation(self, generation: _Generation) -> None:
        assignment, partitions = generation.assignment, set(generation.backlog.applied_ends)
        if not generation.is_assigned:
            self._committer.assign_partitions(partitions)
            generation.is_assigned = True
        is_assigned = partial(self._consumer.confirm_assignment, assignment) if assignment else None
        start_times = await self._store.leases.claim_partitions(partitions, is_assigned)
        await self._synchronize_watermarks(force=True)
        await self._recover_partitions(generation.backlog, start_times)
        await self._committer.resume_conversations()
        generation.is_initialized = True
        self._poll_requested.set()
        if assignment:
            context = {"stage": self._adapter.name, "partitions": sorted(partitions)}
            _log.info("partitions assigned", extra=context)

    async def _recover_partitions(self, backlog: Backlog, start_times: dict[int, float]) -> None:
        adapter, state_ttl_seconds = self._adapter, self._commit_config.state_ttl_seconds

        def is_uncommitted(record: InputRecord) -> bool:
            return backlog.is_queued(record) or self._committer.cache.is_unsaved(record)

        async def report_delays() -> None:
            names = backlog.take_delay_checks(time.time(), {})
            next_records = {name: backlog.get_queue_status(name).next_record for name in names}
            await self._publisher.publish(
                [build_delay_probe(adapter.sink_topic, name, next_record.ingest_timestamp)]
                for name, next_record in next_records.items()
                if next_record
            )

        await recover_partitions(
            adapter,
            self._store,
            start_times,
            backlog.applied_ends,
            is_uncommitted,
            state_ttl_seconds,
            report_delays,
        )

    async def _commit_batch(self, generation: _Generation, reader: PartitionReader) -> bool:
        """Return whether another batch may be ready."""
        self._work_available.clear()
        backlog, start_time = generation.backlog, time.time()
        generation.batch = batch = generation.batch or await self._take_batch(generation, reader, start_time)
        result = await self._committer.commit(batch)
        generation.batch = None
        offsets = backlog.complete_batch(result.postponed, result.stage_seconds, result.oldest_unsaved)
        self._consumer.acknowledge(offsets)
        committed = [
            record for record in batch.records if not (backlog.is_queued(record) or is_delay_probe(record))
        ]
        self._record_metrics(committed, start_time)
        return (
            len(batch.records) + len(batch.expired) > len(result.postponed) and backlog.has_scheduled_records
        )

    async def _take_batch(self, generation: _Generation, reader: PartitionReader, now: float) -> Batch:
        backlog, coordinator = generation.backlog, self._coordinator
        read_watermarks = self._tracker.get_read_watermarks()
        topic = coordinator.get_topic_status(self._get_watermarks(), self._tracker.partition_count)
        hold_watermark = coordinator.read_watermark if self._adapter.has_controls else inf
        queued = backlog.take_batch(now, hold_watermark, coordinator.writable_seconds)
        self._held_seconds.inc(max(backlog.held_seconds, 0.0))
        backlog.held_seconds = 0.0
        await _restore_values(backlog, queued, reader)
        return Batch(
            records=[item.record for item in queued if item.record],
            read_watermarks=read_watermarks,
            get_queue_status=backlog.get_queue_status,
            topic=topic,
            expired=[backlog.build_placeholder(item) for item in queued if not item.record],
            delay_checks=backlog.take_delay_checks(now, self._committer.cache.delayed),
            notified=coordinator.take_notified(),
            decoded={(item.partition, item.offset): item.decoded for item in queued if item.decoded},
        )

    def _record_metrics(self, records: list[InputRecord], start_time: float) -> None:
        if not records:
            return
        name, now = self._adapter.name, time.time()
        metrics.BATCH_SIZE.labels(name).observe(len(records))
        metrics.BATCH_SECONDS.labels(name).observe(now - start_time)
        delays = metrics.DELAY_SECONDS.labels(name)
        for record in records:
            delays.observe(max(0.0, now - record.timestamp))


async def _wait_for_event(event: asyncio.Event, timeout_seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await event.wait()


async def _restore_values(backlog: Backlog, batch: list[QueuedRecord], reader: PartitionReader) -> None:
    """Read the values of `batch` that are not in memory. One that retention has deleted stays missing."""
    for queued in sorted(
        (item for item in batch if not item.record), key=lambda item: (item.partition, item.offset)
    ):
        offset = queued.offset
        while queued.record is None and offset <= queued.offset:
            records, offset = await reader.fetch(queued.partition, offset)
            for record in records:
                backlog.restore_value(record)

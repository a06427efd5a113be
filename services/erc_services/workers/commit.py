"""The commit function of both stages: state update by compare-and-set, then a transactional outbox."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from erc_services.kafka.publisher import KafkaPublisher
from erc_services.kafka.serialization import InputRecord, OutputMessage, build_dead_letter_message
from erc_services.state.conversation_hash import StoredConversation
from erc_services.state.coordination import TopicStatus
from erc_services.state.store import RedisStateStore
from erc_services.workers import metrics
from erc_services.workers.backlog import POSTPONE_SECONDS
from erc_services.workers.batch import Batch
from erc_services.workers.conversation_cache import ConversationCache
from erc_services.workers.stage_adapter import DecodedRecord, StageAdapter, StageState
from erc_services.workers.stage_step import ConversationWork, StageOutcome, StageStep
from erc_stream.errors import ModelError

_WRONG_PARTITION_REASON = (
    "wrong partition: the conversation began in another; give every producer the murmur2 partitioner"
)
_EXPIRED_REASON = "expired: the topic's retention deleted it while it was queued"
_CONTROL_RETRY_SECONDS = 0.25
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CommitConfig:
    """`--state-ttl`, the lifetime of an idle conversation's state, and `--stall-timeout`, a batch's limit."""

    state_ttl_seconds: float
    stall_timeout_seconds: float


@dataclass
class CommitResult:
    """What the caller must not acknowledge.

    Attributes:
        postponed: The batch's records that were not applied, and must be retried before their successors.
        oldest_unsaved: By partition, the first record of any batch that has been applied only in memory.
    """

    postponed: list[InputRecord] = field(default_factory=list)
    oldest_unsaved: dict[int, InputRecord] = field(default_factory=dict)
    stage_seconds: float = 0.0


class BatchCommitter[State: StageState, Input, Output]:
    """Commits batches.

    Args:
        adapter: The stage.
        store: Holds the stage's state, and this worker's lease.
        publisher: Produces the outputs and the rejects.
        rejects_topic: The name of the dead-letter topic.
        config: The state's lifetime and the stall timeout.
        clock: Returns the wall-clock time in seconds.

    Attributes:
        cache: The open conversations of the assigned partitions.
    """

    def __init__(
        self,
        adapter: StageAdapter[State, Input, Output],
        store: RedisStateStore,
        publisher: KafkaPublisher,
        rejects_topic: str,
        config: CommitConfig,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._adapter, self._store, self._publisher = adapter, store, publisher
        self._rejects_topic, self._config, self._clock = rejects_topic, config, clock
        self._step = StageStep(adapter, rejects_topic, clock)
        self._partitions: set[int] = set()
        self._open_gauge = metrics.OPEN_CONVERSATIONS.labels(adapter.name)
        self.cache = ConversationCache[State, Input]()

    def assign_partitions(self, partitions: set[int]) -> None:
        """Discard the cache, with its unsaved progress. Call `resume_conversations` next."""
        self._partitions, self.cache = partitions, ConversationCache()
        self._open_gauge.set(0)

    async def resume_conversations(self) -> None:
        """Under a new lease, reload the open conversations, drain their outboxes and resume their ticks."""
        for partition in sorted(self._partitions):
            names = await self._store.get_open_conversations(partition)
            names += [name for name, stored in self.cache.stored.items() if stored.partition == partition]
            work = {name: ConversationWork[State, Input](partition, is_newly_assigned=True) for name in names}
            await self._commit_work(work, TopicStatus(), use_cache=False)

    async def commit(self, batch: Batch) -> CommitResult:
        """Apply a batch and the ticks that are due. The caller acknowledges it afterwards.

        Raises:
            LeaseError: Claim and recover the partitions, resume their conversations, and repeat the batch.
            ModelError: A model is broken or has stalled. Stop without acknowledging the batch.
        """
        self._store.leases.require_lease()
        records = [
            batch.decoded.get((record.partition, record.offset)) or self._adapter.parse_record(record)
            for record in batch.records
        ]
        work = self._collect_work(batch, records)
        controls = [decoded.control for decoded in records if decoded.control]
        await self._store.register_controls(controls, self._config.state_ttl_seconds)
        result = await self._commit_work(work, batch.topic)
        rejects = [(item.record, item.error, item.conversation) for item in records if item.error]
        rejects += [
            (record, _EXPIRED_REASON, record.key.decode() if record.key else None) for record in batch.expired
        ]
        await self._publish_rejects(rejects)
        result.oldest_unsaved = self.cache.get_oldest_unsaved()
        return result

    def _collect_work(
        self, batch: Batch, records: list[DecodedRecord[Input]]
    ) -> dict[str, ConversationWork[State, Input]]:
        work: dict[str, ConversationWork[State, Input]] = {}
        cache, now = self.cache, self._clock()
        for decoded in records:
            if (name := decoded.conversation) and decoded.item is not None:
                if name not in work:
                    work[name] = ConversationWork(decoded.record.partition)
                work[name].records.append(decoded)
        for name, partition in batch.delay_checks.items():
            work.setdefault(name, ConversationWork(partition)).check_delay = True
        for name, progress in cache.unsaved.items():
            if progress.save_time <= now:
                partition = progress.records[0].record.partition
                work.setdefault(name, ConversationWork(partition)).must_save = True

        def has_backlog(name: str) -> bool:
            return batch.get_queue_status(name).next_record is not None

        due_names = cache.ticks.get_due_conversations(
            lambda name: batch.read_watermarks.get(cache.stored[name].partition, 0.0), has_backlog
        )
        tick_partitions = {name: cache.stored[name].partition for name in due_names}
        tick_partitions |= {name: index for name, index in batch.notified.items() if not has_backlog(name)}
        for name, partition in tick_partitions.items():
            item = work.setdefault(name, ConversationWork(partition))
            item.partition, item.tick = partition, batch.read_watermarks.get(partition)
        for name, item in work.items():
            item.queue = queue = batch.get_queue_status(name)
            read_lag = now - batch.read_watermarks.get(item.partition, 0.0)
            item.caught_up = queue.next_record is None and read_lag < queue.delay_threshold / 2
        return work

    async def _commit_work(
        self, work: dict[str, ConversationWork[State, Input]], topic: TopicStatus, use_cache: bool = True
    ) -> CommitResult:
        """For each conversation:

        1. Load its state and token.
        2. Drop the records that it has already applied, and run the stage on the others. Without an
           output it may stop here: see `conversation_cache`.
        3. Write the new state and offsets and append the outputs to its outbox, in one compare-and-set. If
           the token is stale, another worker has written: discard the results, and return to 1.
        4. Publish the whole outbox and await the broker, even if every record was a replay.
        5. Delete the entries that were published.

        Nothing is published before it is stored, so an id never has two bodies. Nothing is
        acknowledged before it is published, so the replay repairs a crash at any point.
        """
        result = CommitResult()
        while work:
            current = await self._load_conversations(work, use_cache)  # 1
            outcomes, stage_seconds = await self._run_stage_in_thread(work, current, topic)  # 2
            changes = {name: outcome.change for name, outcome in outcomes.items() if outcome.change}
            saved = await self._store.save_conversations(changes, self._config.state_ttl_seconds)  # 3
            stale = changes.keys() - saved.keys()
            committed = {
                name: stored
                for name, stored in (current | saved).items()
                if name not in stale and not outcomes[name].unsaved
            }
            await self._publisher.publish([_get_outbox(stored) for stored in committed.values()])  # 4
            closed = [
                (name, partition)
                for name, stored in committed.items()
                for partition in {work[name].partition, current[name].partition, stored.partition}
                & self._partitions
                if not self._is_indexed(stored, outcomes[name].state, partition)
            ]
            await self._store.clear_published(committed, closed)  # 5

            for name, outcome in outcomes.items():
                if outcome.unsaved and outcome.state is not None:
                    records, checkpoint = outcome.unsaved
                    due_time = self._adapter.get_due_time(outcome.state)
                    self.cache.record_unsaved(
                        name, records, (outcome.state, checkpoint), due_time, self._clock()
                    )
            for name, stored in committed.items():
                self._update_cache(name, stored, outcomes[name].state, work[name].tick)
                result.postponed += self._retain_unsaved_records(name, work[name], outcomes[name].postponed)
                for record, reason in outcomes[name].rejects:
                    self._log_reject(record, reason, name)
            await self._publish_rejects(
                [
                    (record, _WRONG_PARTITION_REASON, name)
                    for name in committed
                    for record in outcomes[name].wrong_partition_records
                ]
            )
            result.stage_seconds += stage_seconds
            if stale:
                metrics.STALE_WRITES.labels(self._adapter.name).inc(len(stale))
            work, use_cache = {name: item for name, item in work.items() if name in stale}, False
        self._open_gauge.set(len(self.cache.open_conversations))
        return result

    def _retain_unsaved_records(
        self, name: str, work: ConversationWork[State, Input], postponed: list[InputRecord]
    ) -> list[InputRecord]:
        """Cache those of `postponed` that have left the backlog in earlier batches, and return the others."""
        if not (postponed and work.unsaved_records):
            return postponed
        remaining = {(record.partition, record.offset): record for record in postponed}
        if retained := [
            item
            for item in work.unsaved_records
            if remaining.pop((item.record.partition, item.record.offset), None)
        ]:
            self.cache.record_postponed(name, retained, self._clock() + POSTPONE_SECONDS)
        return list(remaining.values())

    async def _load_conversations(
        self, work: Mapping[str, ConversationWork[State, Input]], use_cache: bool
    ) -> dict[str, StoredConversation]:
        """Also hands each conversation's unsaved progress to its item of `work`."""
        current = {}
        for name, item in work.items():
            stored, progress = self.cache.stored.get(name), self.cache.unsaved.get(name)
            item.unsaved_result = None
            # A record from another partition may cause no write, so no token would check the cached copy.
            if (
                stored
                and use_cache
                and all(other.record.partition == stored.partition for other in item.records)
            ):
                current[name] = stored
                item.unsaved_result = progress.result if progress else None
            item.must_save |= name not in current or bool(progress and not item.unsaved_result)
            if progress:
                item.unsaved_records, progress.result = progress.records, None  # the stage mutates it
        loaded = await self._store.load_conversations([name for name in work if name not in current])
        return current | self.cache.mark_missing_as_lost(loaded)

    async def _run_stage_in_thread(
        self,
        work: Mapping[str, ConversationWork[State, Input]],
        current: Mapping[str, StoredConversation],
        topic: TopicStatus,
    ) -> tuple[dict[str, StageOutcome[State, Input]], float]:
        """Use a thread, so that consuming, the other stage and the probes are not blocked."""
        sink_partition_count = await self._publisher.get_partition_count(self._adapter.sink_topic)
        start_time = time.monotonic()
        stage_task = asyncio.ensure_future(
            asyncio.to_thread(self._step.run_stage, work, current, topic, sink_partition_count)
        )
        if not (await asyncio.wait([stage_task], timeout=self._config.stall_timeout_seconds))[0]:
            raise ModelError(
                f"the {self._adapter.name} stage has spent {self._config.stall_timeout_seconds:g} s "
                "on one batch (--stall-timeout): leaving its conversations to another worker"
            )
        return stage_task.result(), time.monotonic() - start_time

    async def _publish_rejects(self, rejects: list[tuple[InputRecord, str, str | None]]) -> None:
        """Publish `rejects` that change no state, without an outbox. A replay repeats them."""
        for reject in rejects:
            self._log_reject(*reject)
        await self._publisher.publish(
            [[build_dead_letter_message(self._rejects_topic, *reject)] for reject in rejects]
        )

    def _log_reject(self, record: InputRecord, reason: str, conversation: str | None) -> None:
        metrics.REJECTS.labels(self._adapter.name).inc()
        position = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
        _log.warning("record rejected", extra=position | {"reason": reason, "conversation": conversation})

    def _update_cache(
        self, name: str, stored: StoredConversation, state: State | None, tick: float | None
    ) -> None:
        if state is None or not self._adapter.is_open(state) or stored.partition not in self._partitions:
            self.cache.remove_conversation(name)
            return
        due_time = self._adapter.get_due_time(state)
        due_times = [] if due_time is None else [due_time]
        if stored.controls:
            due_times.append(max(stored.controls[0].timestamp, (tick or 0.0) + _CONTROL_RETRY_SECONDS))
        self.cache.record_saved(name, stored, min(due_times, default=None))

    def _is_indexed(self, stored: StoredConversation, state: State | None, partition: int) -> bool:
        """Whether the next owner of `partition` needs to load the conversation."""
        is_open = stored.checkpoint.lost if state is None else self._adapter.is_open(state)
        return is_open and partition == stored.partition


def _get_outbox(stored: StoredConversation) -> list[OutputMessage]:
    return [message for entry in stored.outbox.values() for message in entry]

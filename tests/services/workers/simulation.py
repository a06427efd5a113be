"""A seeded simulation of the commit: `Backlog`, `BatchCommitter` and `RedisStateStore` on a real Redis.

Kafka is a list. Each worker stops before and after every Redis round trip and every published message, and
only one runs at a time, so a seed fixes the whole interleaving.
"""

import asyncio
import random
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count

import msgspec
from redis.exceptions import ConnectionError as RedisConnectionError

from erc_services.errors import LeaseError
from erc_services.kafka.serialization import InputRecord, OutputMessage
from erc_services.state.store import RedisStateStore
from erc_services.workers.backlog import Backlog, BacklogLimits
from erc_services.workers.batch import Batch
from erc_services.workers.commit import BatchCommitter, CommitConfig
from erc_services.workers.stage_adapter import StageAdapter
from erc_stream.pipeline.scheduling.scheduler import SchedulingPolicy
from tests.services.state.topologies import dump_keys, promote_server, restore_keys

PARTITIONS = (0, 1)
FAULTS = ("kill", "zombie", "rebalance", "redis error")
FAILOVER_FAULTS = ("replicate", "failover", "failover without a loss")
_FAULT_PROBABILITY = 0.05
_WAKE_PROBABILITY = 0.015
_TTL_SECONDS = 600


class CounterState(msgspec.Struct):
    version: int
    conversation: str
    epoch: int
    seq: int = 0
    ended: bool = False
    lost: bool = False
    fragments: list[str] = []


class CounterAdapter(StageAdapter):
    """Numbers each turn. Like a model's score, `nonce` differs when a turn is computed again.

    Like a chunk of audio, a fragment has no output until the next turn.
    """

    name, state_version, state_type = "counter", 1, CounterState
    policy = SchedulingPolicy(min_batch_size=3, max_batch_size=3)

    def __init__(self):
        super().__init__(None, "inputs", "outputs")
        self._nonces = count()

    def decode(self, record):
        return record.key.decode(), record.value.decode()

    def estimate_cost(self, item):
        return 0.0

    def create_state(self, conversation, epoch, *, lost, paused):
        return CounterState(1, conversation, epoch, lost=lost)

    def run(self, jobs, now):
        return [[event for text in job.items for event in self._apply_text(job.state, text)] for job in jobs]

    def encode(self, output, ingest_timestamp):
        return OutputMessage(self.sink_topic, output["id"][0], msgspec.json.encode(output))

    def get_due_time(self, state):
        return float("inf") if state.seq % 2 else None  # exercises the committer with and without its cache

    def _apply_text(self, state, text):
        state.fragments.append(text)
        if text.endswith("fragment"):
            return []
        if state.ended:
            state.epoch, state.seq = state.epoch + 1, 0
        state.seq, state.ended = state.seq + 1, text.endswith("end")
        event = {
            "id": (state.conversation, state.epoch, state.seq),
            "texts": state.fragments,
            "lost": state.lost,
        }
        state.fragments, state.lost = [], False
        return [event | {"nonce": next(self._nonces)}]


class SimulatedWorker:
    """Also the committer's publisher. Subclasses remove one step of the commit."""

    store_type = RedisStateStore

    def __init__(self, simulation):
        self.simulation, self.step = simulation, "start"
        self.assignment, self.frozen = {}, False
        self._resumed = None
        self.store = self.store_type(
            simulation.redis, simulation.prefix, "counter", self._call_redis, self._sleep
        )
        limits = CommitConfig(_TTL_SECONDS, 60)
        self.committer = BatchCommitter(
            simulation.adapter, self.store, self, "rejects", limits, simulation.get_time
        )
        self.task = asyncio.create_task(self._run_worker())

    def resume(self, error=None):
        self._resumed.set_result(error)

    async def get_partition_count(self, topic):
        return 1

    async def publish(self, outboxes):
        for message in (message for outbox in outboxes for message in outbox):
            await self._suspend_worker("before publish")
            self.simulation.published.append(message.value)
            await self._suspend_worker("after publish")

    async def commit(self, batch, backlog):
        result = await self.committer.commit(batch)
        await self._suspend_worker("before acknowledge")
        self.acknowledge(backlog.complete_batch(result.postponed, 0.0, result.oldest_unsaved))

    async def claim_partitions(self, assignment):
        async def is_assigned():
            return assignment is self.assignment and all(
                self.simulation.owners[n] is self for n in assignment
            )

        await self.store.leases.claim_partitions(assignment, is_assigned)

    def acknowledge(self, offsets):
        """The broker refuses a worker's offsets for partitions that it has lost."""
        for partition, offset in offsets.items():
            if self.simulation.owners[partition] is self:
                self.simulation.acknowledged[partition] = offset

    async def _run_worker(self):
        simulation = self.simulation
        try:
            await self._suspend_worker("start")
            while True:
                assignment, positions = self.assignment, dict(self.assignment)
                backlog = Backlog(
                    "inputs", assignment, simulation.adapter.policy, BacklogLimits(float("inf"))
                )
                self.committer.assign_partitions(set(assignment))
                batch, has_lease = None, False
                while assignment is self.assignment:
                    await self._suspend_worker("poll")
                    for partition in assignment:
                        for record in simulation.topic[partition][positions[partition] :]:
                            backlog.add_record(record, record.key.decode(), 0.0, simulation.get_time())
                            positions[partition] += 1
                    try:
                        if not has_lease:
                            await self.claim_partitions(assignment)
                            await self.committer.resume_conversations()
                            has_lease = True
                        if batch is None:
                            records = [queued.record for queued in backlog.take_batch(simulation.get_time())]
                            batch = Batch(records, {}, backlog.get_queue_status)
                        await self.commit(batch, backlog)
                        batch = None
                    except LeaseError:
                        has_lease = False
        finally:
            simulation.suspended.set()

    async def _sleep(self, seconds):
        await self._suspend_worker("sleep")

    async def _call_redis(self, operation, is_retriable, server_name):
        """An error before the call loses the request, and one after it loses the reply."""
        while True:
            if (error := await self._suspend_worker("before redis")) is None:
                reply = await operation()
                if (error := await self._suspend_worker("after redis")) is None:
                    return reply
            assert is_retriable(error)

    async def _suspend_worker(self, step):
        self.step, self._resumed = step, asyncio.get_running_loop().create_future()
        self.simulation.suspended.set()
        return await self._resumed


class Simulation:
    def __init__(self, redis, seed, worker_type=SimulatedWorker, fault_kinds=FAULTS):
        self._fault_kinds, self._replica = fault_kinds, {}
        self.redis, self.prefix = redis, f"simulation-{worker_type.__name__}-{seed}"
        self.adapter, self.suspended = CounterAdapter(), asyncio.Event()
        self.topic = {partition: [] for partition in PARTITIONS}
        self.acknowledged, self.owners = dict.fromkeys(PARTITIONS, 0), {}
        self.published, self.sent, self.faults = [], defaultdict(list), Counter()
        self._random, self._worker_type = random.Random(seed), worker_type
        self._workers, self._step_count, self._conversation_indexes = [], 0, [0, 1, 2, 3]

    def get_time(self):
        return 1_000 + self._step_count / 50

    async def run(self, fault_count):
        """Inject `fault_count` faults while turns arrive, then let the workers finish."""
        try:
            await self._add_worker()
            self._rebalance_partitions()
            while self.faults.total() < fault_count:
                if self._count_unacknowledged() < 8:
                    slot = self._random.randrange(len(self._conversation_indexes))
                    self._produce_turn(slot, self._random.choice([" end", "", "", " fragment", " fragment"]))
                await self._run_step(inject_faults=True)
            for slot in range(len(self._conversation_indexes)):
                self._produce_turn(slot, "")  # follows the last fragments
            for worker in self._workers:
                worker.frozen = False
            self._rebalance_partitions()
            for _ in range(5_000):
                if not self._count_unacknowledged():
                    break
                await self._run_step(inject_faults=False)
        finally:
            for worker in list(self._workers):
                await self._kill_worker(worker)

    def find_violations(self):
        violations, bodies, turns = set(), {}, defaultdict(list)
        for value in self.published:
            event = msgspec.json.decode(value)
            if (event_id := tuple(event["id"])) not in bodies:
                turns[event_id[0]] += event["texts"]
            if bodies.setdefault(event_id, value) != value:
                violations.add("id with two bodies")
        for conversation, expected in self.sent.items():
            if set(expected) - set(turns[conversation]):
                violations.add("lost turn")
            elif turns[conversation] != expected:
                violations.add("repeated or reordered turn")
        return violations

    def _count_unacknowledged(self):
        return sum(len(self.topic[partition]) - self.acknowledged[partition] for partition in PARTITIONS)

    def _produce_turn(self, slot, suffix):
        name, partition = f"call-{self._conversation_indexes[slot]}", slot % len(PARTITIONS)
        text = f"turn {len(self.sent[name])}{suffix}"
        if suffix == " end" and self._random.random() < 0.7:  # otherwise the id is reused
            self._conversation_indexes[slot] += len(self._conversation_indexes)
        self.sent[name].append(text)
        offset = len(self.topic[partition])
        self.topic[partition].append(
            InputRecord("inputs", partition, offset, self.get_time(), name.encode(), text.encode())
        )

    async def _run_step(self, inject_faults):
        self._step_count += 1
        for worker in self._workers:
            worker.frozen &= self._random.random() > _WAKE_PROBABILITY
        worker = self._random.choice(
            [worker for worker in self._workers if worker.assignment and not worker.frozen]
        )
        fault = (
            self._random.choice(self._fault_kinds)
            if inject_faults and self._random.random() < _FAULT_PROBABILITY
            else None
        )
        if fault == "redis error" and not worker.step.endswith("redis"):
            fault = None
        if fault:
            self.faults[fault, worker.step] += 1
        match fault:
            case "kill" | "zombie":
                worker.frozen = True  # a zombie keeps its assignment, and later goes on with it
                if fault == "kill":
                    await self._kill_worker(worker)
                if sum(not worker.frozen for worker in self._workers) < len(PARTITIONS):
                    await self._add_worker()
                self._rebalance_partitions()
            case "rebalance":
                self._rebalance_partitions()
            case "replicate":
                self._replica = await dump_keys(self.redis, self.prefix)
            case "failover" | "failover without a loss":
                await self._fail_over(has_loss=fault == "failover")
            case _:
                self.suspended.clear()
                worker.resume(RedisConnectionError() if fault else None)
                await self.suspended.wait()
                if worker.task.done():
                    worker.task.result()

    async def _fail_over(self, has_loss):
        """Restore the last replicated keys, and promote the server, which gives it a new replication id."""
        if has_loss and self._replica:
            await restore_keys(self.redis, self.prefix, self._replica)
        await promote_server(self.redis)

    async def _add_worker(self):
        self.suspended.clear()
        self._workers.append(self._worker_type(self))
        await self.suspended.wait()

    async def _kill_worker(self, worker):
        self._workers.remove(worker)
        worker.task.cancel()
        await asyncio.wait([worker.task])

    def _rebalance_partitions(self):
        members = [worker for worker in self._workers if not worker.frozen]
        self.owners = {partition: self._random.choice(members) for partition in PARTITIONS}
        for worker in members:  # one that gets no partition stays suspended until it gets one
            worker.assignment = {n: self.acknowledged[n] for n in PARTITIONS if self.owners[n] is worker}


class WithoutOffsetCheck(SimulatedWorker):
    """Step 2: replayed records are not dropped."""

    class store_type(RedisStateStore):
        async def load_conversations(self, conversations):
            loaded = await super().load_conversations(conversations)
            for stored in loaded.values():
                stored.checkpoint.applied = {}
            return loaded


class WithoutLease(SimulatedWorker):
    """No rollback is detected, and a zombie is stopped only by the compare-and-set."""

    async def claim_partitions(self, assignment):
        pass


class WithoutCompareAndSet(WithoutLease):
    """Step 3: a write replaces whatever is there."""

    class store_type(RedisStateStore):
        async def save_conversations(self, changes, ttl_seconds):
            current = await self.load_conversations(list(changes))
            rebased = {name: replace(change, base=current[name]) for name, change in changes.items()}
            return await super().save_conversations(rebased, ttl_seconds)


class WithoutStoredOutbox(SimulatedWorker):
    """Step 3: the outputs are not stored with the state."""

    class store_type(RedisStateStore):
        async def save_conversations(self, changes, ttl_seconds):
            bare = {name: replace(change, messages=[]) for name, change in changes.items()}
            saved = await super().save_conversations(bare, ttl_seconds)
            return {
                name: replace(stored, outbox={"0": changes[name].messages}) for name, stored in saved.items()
            }


class PublishingBeforeSaving(SimulatedWorker):
    """Steps 3 and 4 are swapped."""

    def __init__(self, simulation):
        super().__init__(simulation)
        save = self.store.save_conversations

        async def publish_and_save(changes, ttl_seconds):
            await self.publish([change.messages for change in changes.values()])
            return await save(changes, ttl_seconds)

        self.store.save_conversations = publish_and_save


class ClearingBeforePublishing(SimulatedWorker):
    """Steps 4 and 5 are swapped."""

    class store_type(RedisStateStore):
        async def save_conversations(self, changes, ttl_seconds):
            saved = await super().save_conversations(changes, ttl_seconds)
            await self.clear_published(saved, [])
            return saved


class AcknowledgingBeforeCommitting(SimulatedWorker):
    async def commit(self, batch, backlog):
        self.acknowledge({record.partition: record.offset + 1 for record in batch.records})
        await super().commit(batch, backlog)


class AcknowledgingUnsavedRecords(SimulatedWorker):
    async def commit(self, batch, backlog):
        result = await self.committer.commit(batch)
        self.acknowledge(backlog.complete_batch(result.postponed, 0.0, {}))


class AcknowledgingPastDeferredRecords(SimulatedWorker):
    """The offset follows the batch, and not the partition's oldest queued record."""

    async def commit(self, batch, backlog):
        await super().commit(batch, backlog)
        self.acknowledge({record.partition: record.offset + 1 for record in batch.records})

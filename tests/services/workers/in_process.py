"""The real committer and Redis, with a list for Kafka and an injected clock."""

import json
import secrets
from collections import Counter

import msgspec

from erc_services.kafka.serialization import InputRecord
from erc_services.state.coordination import TopicStatus
from erc_services.state.store import RedisStateStore
from erc_services.workers.batch import Batch, QueueStatus
from erc_services.workers.commit import BatchCommitter, CommitConfig

TTL_SECONDS = 600


class InProcessStage:
    """One stage's topic, store and outputs. `add_worker` returns a committer with its own cache and lease."""

    def __init__(self, redis, adapter):
        self.redis, self.adapter, self.prefix = redis, adapter, secrets.token_hex(4)
        self.store = RedisStateStore(redis, self.prefix, adapter.name)
        self.now, self.messages, self._next_offsets = 1_000.0, [], Counter()
        self.sink_partition_count, self.worker_stores = 2, {}

    async def add_worker(self, *partitions):
        store = RedisStateStore(self.redis, self.prefix, self.adapter.name)
        await store.leases.claim_partitions(partitions)
        await store.leases.finish_recovery()
        committer = BatchCommitter(
            self.adapter, store, self, "rejects", CommitConfig(TTL_SECONDS, 60), lambda: self.now
        )
        self.worker_stores[committer] = store
        committer.assign_partitions(set(partitions))
        await committer.resume_conversations()
        return committer

    def build_record(self, value, partition=0, key="call", headers=()):
        """The next record of `partition`, 10 ms after the previous one."""
        self.now += 0.01
        self._next_offsets[partition] += 1
        offset = self._next_offsets[partition] - 1
        return InputRecord("topic", partition, offset, self.now, key and key.encode(), value, headers)

    def build_chunk(self, chunk, partition=0, conversation="call"):
        """`chunk` is a dict of fields, or the text of a turn."""
        fields = {"type": "text", "text": chunk} if isinstance(chunk, str) else chunk
        return self.build_record(
            json.dumps(fields | {"conversation": conversation}).encode(), partition, conversation
        )

    def take_records(self, previous_stage):
        """Remove the outputs of `previous_stage`, and return them as this stage's records."""
        self.now, messages, previous_stage.messages = previous_stage.now, previous_stage.messages, []
        return [self.build_record(item.value, headers=tuple(item.headers.items())) for item in messages]

    async def commit(self, worker, *records, applied_times=None, resized=False, next_record=None, **fields):
        """By default, every partition has been read and applied up to now."""
        read_watermarks = dict.fromkeys(range(3), self.now + 0.001)
        topic = TopicStatus(read_watermarks | (applied_times or {}), resized)
        return await worker.commit(
            Batch(list(records), read_watermarks, lambda _: QueueStatus(next_record, 5), topic, **fields)
        )

    async def overwrite_field(self, field, value, conversation="call"):
        key = f"{self.prefix}:{self.adapter.name}:{{{conversation}}}"
        await (self.redis.hdel(key, field) if value is None else self.redis.hset(key, field, value))

    def get_outputs(self, conversation="call"):
        decode = msgspec.msgpack.decode if self.adapter.name == "segment" else json.loads
        return [decode(m.value) for m in self.messages if m.topic != "rejects" and m.key == conversation]

    def summarize_outputs(self, conversation="call"):
        return [
            item.get("code") or item.get("text") or item["type"] for item in self.get_outputs(conversation)
        ]

    def get_rejects(self):
        return [json.loads(message.value) for message in self.messages if message.topic == "rejects"]

    async def publish(self, outboxes):
        self.messages += [message for outbox in outboxes for message in outbox]

    async def get_partition_count(self, topic):
        return self.sink_partition_count

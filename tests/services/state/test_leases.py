"""Two workers' leases on one real server, whose keys are saved and restored to stand for a stale replica."""

import asyncio
import secrets

import msgspec
import pytest

from erc_services.errors import LeaseRevokedError, StateLostError
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.state.conversation_hash import StateChange
from erc_services.state.redis_client import open_redis
from erc_services.state.store import RedisStateStore
from tests.services.state.topologies import dump_keys, promote_server, restore_keys

pytestmark = pytest.mark.anyio


class Installation:
    def __init__(self, redis):
        self.redis, self.prefix = redis, secrets.token_hex(4)

    def create_store(self, sleep=None):
        return RedisStateStore(self.redis, self.prefix, "stage", sleep=sleep or (lambda _: asyncio.sleep(0)))

    async def start_worker(self, partition, is_assigned=None, sleep=None):
        store = self.create_store(sleep)
        await store.leases.claim_partitions([partition], is_assigned)
        await store.leases.finish_recovery()
        return store

    async def is_rolled_back(self):
        return (await self.create_store().load_conversations(["call"]))["call"].is_rolled_back


@pytest.fixture
async def installation(start_redis):
    async with open_redis(start_redis({"appendonly": "no"}).url) as client:
        yield Installation(client)


async def write_call(store):
    base = (await store.load_conversations(["call"]))["call"]
    assert await store.save_conversations(
        {"call": StateChange(base, 0, ConversationCheckpoint(), b"state", {}, [])}, 60
    )


async def test_after_a_failover_nobody_writes_until_every_lease_is_verified(installation):
    write_counts = []

    async def verify_second_lease_at_third_poll(seconds):
        write_counts.append(await count_writes())
        if len(write_counts) == 3:
            await second.leases.renew_lease()

    async def count_writes():
        return int(
            (await installation.create_store().load_conversations(["call"]))["call"].version_token[:12]
        )

    first = await installation.start_worker(0, sleep=verify_second_lease_at_third_poll)
    second = await installation.start_worker(1)
    await write_call(first)
    await promote_server(installation.redis)
    await write_call(first)

    assert [*write_counts, await count_writes()] == [1, 1, 1, 2]
    assert not await installation.is_rolled_back()


async def test_another_workers_lost_write_ends_every_lease(installation):
    first, second = await installation.start_worker(0), await installation.start_worker(1)
    first.leases.committed_time, second.leases.committed_time = 500.0, 400.0
    await write_call(first)
    await second.leases.renew_lease()
    replica = await dump_keys(installation.redis, installation.prefix)
    await write_call(second)
    await restore_keys(installation.redis, installation.prefix, replica)
    await promote_server(installation.redis)
    results = await asyncio.gather(write_call(first), write_call(second), return_exceptions=True)

    assert [type(result) for result in results] == [StateLostError] * 2
    assert await installation.is_rolled_back()
    assert await first.leases.claim_partitions([0]) == {0: 400.0}


@pytest.mark.parametrize("has_successor", [False, True])
async def test_a_lease_whose_worker_died_in_the_failover_means_a_rollback(installation, has_successor):
    first, second = await installation.start_worker(0), await installation.start_worker(1)
    await write_call(second)
    await promote_server(installation.redis)
    if has_successor:
        await installation.start_worker(1)

    with pytest.raises(StateLostError):
        await write_call(first)
    assert await installation.is_rolled_back()


async def test_a_restored_backup_is_detected_by_a_running_worker(installation):
    worker = await installation.start_worker(0)
    await write_call(worker)
    backup = await dump_keys(installation.redis, installation.prefix)
    await write_call(worker)
    await restore_keys(installation.redis, installation.prefix, backup)

    with pytest.raises(StateLostError):
        await write_call(worker)


async def test_a_zombie_cannot_verify_a_lease_whose_revocation_was_lost(installation):
    answers = [False, True]

    async def is_assigned():
        return answers.pop()

    zombie = await installation.start_worker(0, is_assigned)
    replica = await dump_keys(installation.redis, installation.prefix)
    await write_call(await installation.start_worker(0))
    await restore_keys(installation.redis, installation.prefix, replica)
    await promote_server(installation.redis)

    with pytest.raises(LeaseRevokedError):
        await write_call(zombie)


async def test_a_restart_of_a_server_without_replicas_is_no_rollback(start_redis):
    server = start_redis({})
    async with open_redis(server.url) as client:
        installation = Installation(client)
        await write_call(await installation.start_worker(0))
        server.stop(kill=True)
        server.start()

        assert await installation.create_store().leases.claim_partitions([0]) == {}
        assert not await installation.is_rolled_back()


async def test_a_partition_that_an_earlier_release_recovered_needs_no_recovery(installation):
    await installation.redis.mset(
        {f"{installation.prefix}:stage:known:{index}": 1 - index for index in (0, 1)}
    )

    assert await installation.create_store().leases.claim_partitions([0, 1, 2]) == {1: 0.0, 2: 0.0}


async def test_a_lease_table_of_format_3_is_read(installation):
    table = {
        "replication_id": "",
        "is_replicated": False,
        "lease_count": 5,
        "rollback_count": 2,
        "partitions": {0: {"lease_id": "old", "committed_time": 300.0}, 1: {"scan_start_time": 200.0}},
        "unverified_ids": [],
    }
    fields = {"table": msgspec.msgpack.encode(table), "rollbacks": 2, "count:old": 9, "time:old": 400.0}
    key = f"{installation.prefix}:stage:leases"
    await installation.redis.hset(key, mapping=fields)

    assert await installation.create_store().leases.claim_partitions([0, 1]) == {1: 200.0}
    updated = msgspec.msgpack.decode(await installation.redis.hget(key, "table"))
    assert (updated["lease_count"], updated["rollback_count"]) == (6, 2)
    assert updated["partitions"][0]["committed_time"] == 400.0

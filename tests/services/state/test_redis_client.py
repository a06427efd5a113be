import asyncio
from contextlib import closing, suppress

import pytest

from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.state.conversation_hash import StateChange, StoredConversation
from erc_services.state.persistence import rewrite_aof_periodically, rewrite_append_only_file
from erc_services.state.redis_client import open_redis
from erc_services.state.store import RedisStateStore

pytestmark = pytest.mark.anyio


async def poll_until(condition):
    async with asyncio.timeout(120):
        while not await condition():
            await asyncio.sleep(0.05)


async def copy_stream(reader, writer):
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(65_536):
            writer.write(data)


async def save_state(store, base, buffers):
    return (
        await store.save_conversations(
            {"call": StateChange(base, 0, ConversationCheckpoint(), b"state", buffers, [])}, 600
        )
    )["call"]


async def test_after_a_failover_behind_one_endpoint_the_store_reaches_the_new_primary(start_redis):
    first = start_redis({"repl-diskless-sync-delay": 0})
    second, primary = start_redis({"replicaof": f"127.0.0.1 {first.port}"}), first

    async def proxy_connection(reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", primary.port)
        await asyncio.gather(copy_stream(reader, upstream_writer), copy_stream(upstream_reader, writer))

    async def has_online_replica():
        return (await admin.info("replication")).get("slave0", {}).get("state") == "online"

    async def is_demoted():
        info = await admin.info("replication")
        return (info["role"], info["master_failover_state"]) == ("slave", "no-failover")

    async with (
        await asyncio.start_server(proxy_connection, "127.0.0.1") as endpoint,
        open_redis(f"redis://127.0.0.1:{endpoint.sockets[0].getsockname()[1]}") as client,
        open_redis(first.url) as admin,
    ):
        store = RedisStateStore(client, "erc", "segment")
        await store.leases.claim_partitions([0])
        stored = await save_state(store, StoredConversation(), {})
        await poll_until(has_online_replica)
        await admin.execute_command("FAILOVER")
        await poll_until(is_demoted)
        primary = second
        stored = await asyncio.wait_for(save_state(store, stored, {"audio": b"x"}), 120)

        assert (await store.load_conversations(["call"]))["call"] == stored


async def test_deleted_audio_leaves_the_append_only_file(start_redis):
    server, audio = start_redis({}), b"raw audio of a call"

    async def is_erased():
        with suppress(FileNotFoundError):
            return not any(audio in path.read_bytes() for path in server.directory.rglob("*.aof"))

    async with open_redis(server.url) as client:
        store = RedisStateStore(client, "erc", "segment")
        await save_state(store, await save_state(store, StoredConversation(), {"audio": audio}), {})
        assert not await is_erased()
        rewriting = asyncio.create_task(rewrite_aof_periodically(client, "erc", 1))
        await poll_until(is_erased)
        rewriting.cancel()


async def test_a_rewrite_that_began_before_a_deletion_does_not_count(start_redis):
    async with open_redis(start_redis({}).url) as client:
        await client.set("call", "audio")
        await client.config_set("rdb-key-save-delay", 100_000_000)  # in microseconds
        await client.bgrewriteaof()
        await client.delete("call")
        is_rewritten = await rewrite_append_only_file(client, timeout_seconds=0.3)
        await client.config_set("appendonly", "no")  # stops the child process

    assert not is_rewritten

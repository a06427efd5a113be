import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erc_services.kafka.serialization import OutputMessage
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.state.conversation_hash import StateChange, StoredConversation
from erc_services.state.redis_client import open_redis
from erc_services.state.store import RedisStateStore


@pytest.fixture(scope="module")
def run_with_store(redis):
    def run_scenario(scenario):
        async def main():
            async with open_redis(redis.url) as client:
                store = RedisStateStore(client, "store-test", "stage")
                await store.erase_conversation("call")
                await scenario(store, client)

        asyncio.run(main())

    return run_scenario


async def save_conversation(store, base, *values, buffers=None):
    messages = [OutputMessage("topic", "call", value) for value in values]
    saved = await store.save_conversations(
        {"call": StateChange(base, 0, ConversationCheckpoint(), b"state", buffers or {}, messages)}, 60
    )
    return saved.get("call")


async def load_conversation(store):
    return (await store.load_conversations(["call"]))["call"]


@settings(max_examples=40)
@given(st.lists(st.dictionaries(st.sampled_from(["a", "a:0", "é"]), st.text("xy", max_size=3)), max_size=8))
def test_buffers_round_trip_when_appended_truncated_or_deleted(run_with_store, versions):
    async def run_commands(store, client):
        stored = StoredConversation()
        for version in versions:
            buffers = {name: text.encode() for name, text in version.items()}
            stored = await save_conversation(store, stored, buffers=buffers)
            assert await load_conversation(store) == stored
            assert stored.buffers == buffers

    run_with_store(run_commands)


def test_a_buffer_that_grows_is_not_sent_again(run_with_store):
    async def run_commands(store, client):
        stored = await save_conversation(store, StoredConversation(), buffers={"audio": b"x" * 100_000})
        before = (await client.info("stats"))["total_net_input_bytes"]
        await save_conversation(store, stored, buffers={"audio": b"x" * 101_000})
        assert (await client.info("stats"))["total_net_input_bytes"] - before < 5_000

    run_with_store(run_commands)


def test_a_stale_writer_is_refused_and_deletes_only_what_it_has_published(run_with_store):
    async def run_commands(store, client):
        first = await save_conversation(store, StoredConversation(), b"one")
        await save_conversation(store, first, b"two")
        assert await save_conversation(store, first, b"other") is None
        assert await save_conversation(store, StoredConversation(), b"other") is None
        await store.clear_published({"call": first}, [])
        assert [entry[0].value for entry in (await load_conversation(store)).outbox.values()] == [b"two"]
        assert 0 < await client.ttl("store-test:stage:{call}") <= 60

    run_with_store(run_commands)


def test_a_retried_write_is_idempotent(run_with_store):
    async def run_twice(operation, is_retriable, server_name):
        await operation()
        return await operation()

    async def run_commands(_, client):
        store = RedisStateStore(client, "store-test", "stage", retry=run_twice)
        stored = await save_conversation(store, StoredConversation(), b"one", buffers={"audio": b"x"})
        assert await load_conversation(store) == stored

    run_with_store(run_commands)

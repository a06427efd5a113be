"""Connecting to Sentinel and Cluster. tests/services/workers/test_failover.py has their failovers."""

import asyncio
from collections import Counter

import pytest
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from erc_services.errors import ServerError
from erc_services.state.checkpoint import ConversationCheckpoint
from erc_services.state.conversation_hash import StateChange, StoredConversation
from erc_services.state.keys import KeySpace
from erc_services.state.persistence import require_durability, rewrite_append_only_file
from erc_services.state.redis_client import open_redis
from erc_services.state.redis_url import parse_replicated_url
from erc_services.state.store import RedisStateStore
from tests.services.state.topologies import SENTINEL_PASSWORD, ClusterTopology, SentinelTopology
from tests.support.waiting import TIMEOUT_SECONDS

pytestmark = pytest.mark.anyio


def run_topology(topology_type, tmp_path_factory, certificates):
    servers = topology_type(tmp_path_factory.mktemp("topology"), certificates)
    try:
        servers.start(replica_count=1)
        yield servers
    finally:
        servers.stop()


@pytest.fixture(scope="module")
def sentinel(tmp_path_factory, certificates):
    yield from run_topology(SentinelTopology, tmp_path_factory, certificates)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, certificates):
    yield from run_topology(ClusterTopology, tmp_path_factory, certificates)


@pytest.fixture(params=["sentinel", "cluster"])
def topology(request):
    return request.getfixturevalue(request.param)


def build_change(base, state):
    return StateChange(base, 0, ConversationCheckpoint(), state, {}, [])


def count_rewrite_requests(topology, node):
    return topology.get_client(node).info("commandstats").get("cmdstat_bgrewriteaof", {}).get("calls", 0)


async def get_connection_error(url):
    with pytest.raises(ServerError) as raised:
        async with open_redis(url):
            pass
    return str(raised.value)


def test_a_sentinel_url_gives_the_nodes_and_the_sentinels_their_own_logins():
    url = parse_replicated_url(
        "rediss+sentinel://erc:a%40b@one,[::1]:5/calls/2?sentinel_password=c&ssl_ca_certs=d"
    )

    assert (url.addresses, url.service_name) == ([("one", 26379), ("::1", 5)], "calls")
    assert url.options == {"username": "erc", "password": "a@b", "db": 2, "ssl": True, "ssl_ca_certs": "d"}
    assert url.sentinel_options == {"username": None, "password": "c", "ssl": True, "ssl_ca_certs": "d"}


@pytest.mark.parametrize(
    "url",
    [
        "redis+sentinel://:swordfish@127.0.0.1",
        "redis+sentinel://:swordfish@/calls",
        "redis+cluster://:swordfish@127.0.0.1:port",
        "redis+cluster://:sword/fish@127.0.0.1",
        "redis+cluster://:swordfish@127.0.0.1?unknown=1",
        "redis+other://:swordfish@127.0.0.1",
    ],
)
async def test_an_invalid_url_is_explained_without_the_password(url):
    message = await get_connection_error(url)

    assert message.startswith("--redis must be")
    assert "sword" not in message


@pytest.mark.parametrize(
    ("fixture_name", "old", "new", "expected"),
    [
        ("sentinel", "open%2Fsesame", "swordfish", "password"),
        ("sentinel", SENTINEL_PASSWORD, "swordfish", "sentinel_password"),
        ("sentinel", "/calls", "/other", "name in --redis"),
        ("sentinel", "ssl_ca_certs=", "client_name=", "TLS"),
        ("cluster", "open%2Fsesame", "swordfish", "password"),
        ("cluster", "ssl_ca_certs=", "client_name=", "certificate"),
        ("cluster", "?", "/1?", "must be 0"),
    ],
)
async def test_a_refused_login_is_explained_without_the_password(request, fixture_name, old, new, expected):
    message = await get_connection_error(request.getfixturevalue(fixture_name).url.replace(old, new))

    assert expected in message
    assert "swordfish" not in message
    assert "sesame" not in message


async def test_a_plain_url_of_a_cluster_node_reaches_the_whole_cluster(cluster):
    url = cluster.url.replace("+cluster", "").replace(f"127.0.0.1:{cluster.primary.port},", "")
    names = [f"{{call}} {index}}}" for index in range(40)]  # braces in an id are no hash tag
    async with open_redis(url) as client:
        store = RedisStateStore(client, "plain", "stage")
        saved = await store.save_conversations(
            {name: build_change(StoredConversation(), b"state") for name in names}, 60
        )

        assert await store.load_conversations(names) == saved
        assert await store.get_open_conversations(0) == sorted(names)
    assert all(
        cluster.get_client(node).keys("plain:*") for node in [cluster.primary, *cluster.other_primaries]
    )


def test_the_shards_are_spread_evenly_and_never_renamed():
    namespaces = KeySpace("erc", "segment", is_cluster=True).namespaces
    node_indexes = [key_slot(name.encode()) * 4 // REDIS_CLUSTER_HASH_SLOTS for name in namespaces]

    assert Counter(node_indexes) == dict.fromkeys(range(4), 4)
    assert (
        KeySpace("erc", "segment", is_cluster=True).get_conversation_key("call")
        == "erc:segment:{14.23}:{call}"
    )


async def test_a_shard_that_moves_to_another_node_keeps_its_state_and_lease(cluster):
    async with open_redis(cluster.url) as client:
        store = RedisStateStore(client, "moving", "stage")
        await store.leases.claim_partitions([0])
        stored = (await store.save_conversations({"call": build_change(StoredConversation(), b"one")}, 60))[
            "call"
        ]
        key = KeySpace("moving", "stage", is_cluster=True).get_conversation_key("call")
        slot, nodes = key_slot(key.encode()), [cluster.primary, *cluster.other_primaries]
        source_index = slot * 3 // REDIS_CLUSTER_HASH_SLOTS
        source, target = nodes[source_index], nodes[source_index - 1]
        on_source, on_target = (cluster.get_client(node).execute_command for node in (source, target))
        on_target("CLUSTER", "SETSLOT", slot, "IMPORTING", cluster.get_node_id(source))
        on_source("CLUSTER", "SETSLOT", slot, "MIGRATING", cluster.get_node_id(target))
        migrate = "MIGRATE", "127.0.0.1", target.port, "", 0, 10_000, "AUTH", "admin", "KEYS"
        on_source(*migrate, key)
        save_task = asyncio.create_task(store.save_conversations({"call": build_change(stored, b"two")}, 60))
        assert not (await asyncio.wait([save_task], timeout=0.2))[0]
        on_source(*migrate, *on_source("CLUSTER", "GETKEYSINSLOT", slot, 1_000))
        for command in on_target, on_source:
            command("CLUSTER", "SETSLOT", slot, "NODE", cluster.get_node_id(target))

        assert await save_task == await store.load_conversations(["call"])


async def test_a_replica_that_can_lose_state_is_refused(topology):
    replica = topology.get_client(topology.replicas[0])
    async with open_redis(topology.url) as client:
        await require_durability(client)
        replica.config_set("appendfsync", "no")
        with pytest.raises(ServerError, match="`appendfsync always`"):
            await require_durability(client)
    replica.config_set("appendfsync", "always")


async def test_a_user_who_may_not_run_info_is_refused(sentinel):
    command = sentinel.get_client(sentinel.primary).execute_command
    command("ACL", "SETUSER", "restricted", "on", ">open/sesame", "~*", "+@all", "-info")
    async with open_redis(sentinel.url.replace("erc:", "restricted:")) as client:
        with pytest.raises(ServerError, match=r"\+info"):
            await require_durability(client)


async def test_the_append_only_file_is_rewritten_on_replicas_too(topology):
    request_count = count_rewrite_requests(topology, topology.replicas[0])
    async with open_redis(topology.url) as client:
        assert await rewrite_append_only_file(client)

    assert count_rewrite_requests(topology, topology.replicas[0]) == request_count + 1


async def test_a_rewrite_succeeds_only_once_the_replicas_have_the_deletion(topology):
    async with open_redis(topology.url) as client:
        await client.set("{b}", "audio")  # in a cluster, this slot is the first primary's
        topology.wait_for_replicas()
        topology.interrupt_replication()
        try:
            await client.delete("{b}")
            assert not await rewrite_append_only_file(client, timeout_seconds=0.3)
        finally:
            topology.resume_replication()
        assert await rewrite_append_only_file(client, timeout_seconds=TIMEOUT_SECONDS)

    assert topology.get_client(topology.replicas[0]).info("replication")["master_link_status"] == "up"


async def test_a_planned_cluster_failover_keeps_the_lease_and_the_state(cluster):
    names = [f"call-{index}" for index in range(40)]
    async with open_redis(cluster.url) as client:
        store = RedisStateStore(client, "planned", "stage")
        await store.leases.claim_partitions([0])
        saved = await store.save_conversations(
            {name: build_change(StoredConversation(), b"one") for name in names}, 60
        )
        cluster.switch_primary()
        saved = await store.save_conversations(
            {name: build_change(saved[name], b"two") for name in names}, 60
        )

        assert await store.load_conversations(names) == saved
        assert saved.keys() == set(names)


async def test_a_replica_that_joins_the_cluster_later_is_rewritten_too(cluster):
    async with open_redis(cluster.url) as client:
        cluster.add_replicas(1)
        assert await rewrite_append_only_file(client)

    assert count_rewrite_requests(cluster, cluster.replicas[-1]) == 1

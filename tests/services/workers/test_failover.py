"""A worker on Sentinel and on Cluster. Reading events checks that an id has one body."""

import pytest
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from erc_services.state.keys import KeySpace
from tests.services.state.topologies import ClusterTopology, SentinelTopology
from tests.services.workers.deployment import wait_until


@pytest.fixture(params=[SentinelTopology, ClusterTopology])
def topology(request, tmp_path, certificates):
    servers = request.param(tmp_path, certificates)
    try:
        servers.start(replica_count=2)
        yield servers
    finally:
        servers.stop()


def find_name(stem, is_on_first_primary):
    """A conversation id that a cluster of three stores on its first primary, or on another."""
    keys = KeySpace("any", "any", is_cluster=True)
    return next(
        name
        for name in (f"{stem}-{index}" for index in range(100))
        if (key_slot(keys.get_conversation_key(name).encode()) < REDIS_CLUSTER_HASH_SLOTS // 3)
        == is_on_first_primary
    )


def test_a_failover_starts_new_epochs_only_if_it_loses_writes(deployment, topology):
    call, quiet, paused, ended, new = (
        find_name(stem, True) for stem in ("call", "quiet", "paused", "end", "new")
    )
    elsewhere = find_name("elsewhere", False)
    # A rebalance during a failover would cause a rollback.
    worker = deployment.start_worker(f"--redis={topology.url}", "--session-timeout=60")
    deployment.send_text_and_wait([call, quiet, paused, ended, elsewhere], "Hello.")

    topology.kill_primary()
    deployment.send_text_and_wait([call], "It is broken.")
    assert [event["turn"] for event in deployment.get_events(call, "turn")] == [1, 2]
    assert deployment.get_status_codes(call) == []

    topology.wait_for_replicas()
    topology.interrupt_replication()
    deployment.send(paused, {"type": "pause"})
    deployment.send_text_and_wait([call, new], "I am waiting.")
    deployment.end_conversations(ended)
    wait_until(lambda: deployment.get_status_codes(paused))
    topology.kill_primary()
    deployment.send(paused, "Secret.", {"type": "resume"})
    deployment.send_text_and_wait([call, paused, new, elsewhere], "Goodbye.")
    wait_until(lambda: deployment.get_status_codes(quiet))

    for name in call, paused, new:
        *earlier_turns, last_turn = deployment.get_events(name, "turn")
        first_event = next(
            event for event in deployment.get_events(name) if event["epoch"] == last_turn["epoch"]
        )
        assert (first_event["code"], last_turn["turn"]) == ("state_reset", 1)
        assert last_turn["epoch"] > earlier_turns[-1]["epoch"]
    assert deployment.get_turn_texts(call) == ["Hello.", "It is broken.", "I am waiting.", "Goodbye."]
    assert deployment.get_turn_texts(paused) == ["Hello.", "Goodbye."]
    assert deployment.get_status_codes(quiet) == ["state_reset"]
    assert deployment.get_events(ended)[-1]["type"] == "summary"
    is_cluster = isinstance(topology, ClusterTopology)
    assert deployment.get_status_codes(elsewhere) == ([] if is_cluster else ["state_reset"])

    worker.wait_until_ready()
    output = deployment.run_command("forget", call, elsewhere, "absent", f"--redis={topology.url}").stdout
    assert output.splitlines() == [f"{call}: erased", f"{elsewhere}: erased", "absent: nothing was stored"]
    assert "sesame" not in worker.log_path.read_text()

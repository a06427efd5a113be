import asyncio
import json
import signal
import time
from functools import partial

import pytest

from erc_services.backends.kafka_pauses import load_restored_pauses
from erc_services.errors import ServerError
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.topic_scan import scan_topic
from erc_services.kafka.topics import TopicNames
from erc_stream.records.lifecycle import RETENTION_SECONDS
from tests.services.workers.deployment import wait_until

pytestmark = pytest.mark.anyio

# Each event is (epoch, seq, status code or event type).
PAUSED_HISTORIES = {
    "paused": [(1, 1, "turn"), (1, 2, "paused")],
    "paused~2": [(1, 1, "paused")],
    "timed-out": [(1, 1, "paused"), (1, 2, "timed_out"), (1, 3, "summary")],
    "state-lost": [(1, 1, "paused"), (2, 1, "state_reset")],
    "duplicate-resume": [(1, 1, "paused"), (1, 2, "resumed"), (1, 3, "paused"), (1, 2, "resumed")],
    "duplicate-summary": [(1, 1, "paused"), (1, 2, "summary"), (2, 1, "paused"), (1, 2, "summary")],
}
UNPAUSED_HISTORIES = {
    "never-paused": [(1, 1, "turn")],
    "resumed": [(1, 1, "paused"), (1, 2, "resumed")],
    "ended": [(1, 1, "paused"), (1, 2, "summary")],
    "duplicate-pause": [(1, 1, "paused"), (1, 2, "resumed"), (1, 1, "paused")],
    "ended-after-timeout": [(1, 1, "paused"), (1, 2, "timed_out"), (1, 3, "summary"), (2, 1, "summary")],
}


async def test_only_pauses_that_are_in_force_are_restored(deployment, kafka):
    cluster, topics = KafkaCluster.parse(kafka.url), TopicNames(deployment.prefix)
    assert await load_restored_pauses(cluster, topics) == {}

    deployment.produce("paused", b"\xff is not an event", "events")
    for conversation, history in (PAUSED_HISTORIES | UNPAUSED_HISTORIES).items():
        for epoch, seq, name in history:
            fields = {"type": name} if name in ("turn", "summary") else {"type": "status", "code": name}
            envelope = {"schema": 99, "conversation": conversation, "epoch": epoch, "seq": seq}
            deployment.produce(conversation, json.dumps(envelope | fields), "events")
    deployment.flush()

    assert await load_restored_pauses(cluster, topics) == dict.fromkeys(PAUSED_HISTORIES, True)
    assert await load_restored_pauses(cluster, topics, lambda: time.time() + RETENTION_SECONDS + 1) == {}


async def test_a_missing_events_topic_is_an_error(kafka):
    with pytest.raises(ServerError, match=r"no topic absent\.events"):
        await load_restored_pauses(KafkaCluster.parse(kafka.url), TopicNames("absent"))


async def send_pcm_stream(client):
    """Send 0.5 s of audio for `call`, and close the socket with no end message."""
    async with client.ws_connect("/pcm") as socket:
        await socket.send_json({"call_id": "call", "sample_rate": 8_000, "role": "customer"})
        await socket.send_bytes(bytes(8_000))


async def test_after_a_restart_the_gateway_forwards_no_audio_of_a_paused_call(deployment, kafka):
    deployment.start_worker()
    async with deployment.run_gateway(signal.SIGKILL) as client:
        assert (await client.post("/conversations/call/pause")).status == 202
        await asyncio.to_thread(wait_until, lambda: deployment.get_status_codes("call") == ["paused"])
    async with deployment.run_gateway(signal.SIGKILL) as client:
        for published_id in "call", "call~2":  # the gateway ends each when its socket closes
            await send_pcm_stream(client)
            await asyncio.to_thread(wait_until, partial(deployment.get_events, published_id, "summary"))

    cluster = KafkaCluster.parse(kafka.url)
    async with cluster.open_client(cluster.create_consumer()) as consumer:
        records = scan_topic(consumer, TopicNames(deployment.prefix).chunks, 0)
        assert {json.loads(record.value)["type"] async for record in records} == {"pause", "end"}
    assert deployment.get_status_codes("call~2") == ["paused"]

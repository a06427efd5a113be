"""The dashboard on a real broker: its replay, erasure, and the detection of stalled workers."""

from contextlib import asynccontextmanager

import aiohttp
import msgspec
import pytest
from confluent_kafka import Consumer, TopicPartition

from erc_services.backends.kafka import open_kafka_backend
from erc_services.dashboard import add_dashboard
from erc_services.dashboard.kafka_log import REPLAY_OVERLAP_SECONDS, KafkaEventLog
from erc_services.dashboard.kafka_stalls import STALL_SECONDS, StallDetector
from erc_services.dashboard.routes import STORE
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.topics import TopicNames
from erc_services.web.config import ServerConfig
from erc_services.web.server import create_app, listen
from tests.support.event_builder import EventBuilder
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def open_dashboard(deployment):
    """Yield a client and the store, once the replay has ended."""
    cluster, topics = (
        KafkaCluster.parse(deployment.environment["ERC_KAFKA"]),
        TopicNames(deployment.prefix),
    )
    async with open_kafka_backend(cluster, topics, since_seconds=REPLAY_OVERLAP_SECONDS) as backend:
        app = create_app(ServerConfig(), backend)
        add_dashboard(app, backend, event_log=KafkaEventLog(cluster, topics.events, 3_600))
        async with listen(app) as url, aiohttp.ClientSession(url) as client:
            async with client.ws_connect("/dashboard/feed") as socket:
                while not (await socket.receive_json())["is_snapshot"]:
                    await socket.send_json({"type": "ack"})
            yield client, app[STORE]


async def test_an_erased_call_leaves_other_dashboards_and_stays_erased_after_a_restart(deployment):
    def publish_event(event):
        deployment.produce(event.conversation, msgspec.json.encode(event), "events")
        deployment.flush()

    EventBuilder("erased", publish_event).add_escalation().add_summary()
    live_call = EventBuilder("live", publish_event).add_escalation()
    async with open_dashboard(deployment) as (client, _), open_dashboard(deployment) as (_, other_store):
        assert other_store.names == ["live", "erased"]
        assert (await client.delete("/dashboard/calls?conversation=erased")).status == 200
        await wait_until(lambda: other_store.names == ["live"])
        raised_at = other_store.get_card("live").alert_raised_at
    async with open_dashboard(deployment) as (_, store):
        live_call.add_agent_turn("After the restart.")
        await wait_until(lambda: store.get_card("live").turn_count == 4)
        card = store.get_card("live")
        assert (store.names, card.state, card.incomplete) == (["live"], "alert", None)
        assert card.alert_raised_at == raised_at
    assert deployment.get_status_codes("erased") == ["erased"]


async def test_a_stage_is_stalled_while_records_wait_and_it_commits_nothing(deployment):
    cluster, topics = KafkaCluster.parse(deployment.environment["ERC_KAFKA"]), TopicNames(deployment.prefix)
    member = Consumer(
        {"bootstrap.servers": deployment.environment["ERC_KAFKA"], "group.id": topics.get_group_id("segment")}
    )
    for _ in range(4):
        deployment.produce("c", b"{}", partition=0)
    deployment.flush()
    now, results = 0.0, []
    detector = StallDetector(topics, lambda: now)
    async with (
        cluster.open_client(cluster.create_admin_client()) as admin,
        cluster.open_client(cluster.create_consumer()) as consumer,
    ):
        for offset in 0, 0, 1, 1, 4, 4:
            member.commit(offsets=[TopicPartition(topics.chunks, 0, offset)], asynchronous=False)
            now += STALL_SECONDS
            await detector.poll_groups(admin, consumer)
            results.append(detector.is_stalled)
    member.close()
    assert results == [False, True, False, True, False, False]

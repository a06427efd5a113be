import asyncio
import json
import os
import subprocess

from confluent_kafka import Consumer, TopicPartition

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.topics import TopicNames
from erc_services.webhook import WebhookEndpoint
from erc_services.webhook.dispatcher import WebhookLimits
from erc_services.webhook.kafka_forwarder import KafkaAlertForwarder
from tests.services.webhook.receivers import SECRET, start_receiver
from tests.services.workers.deployment import ERC_STREAM_EXECUTABLE, TIMEOUT_SECONDS, wait_until


def publish_event(deployment, seq, event_type="alert"):
    event = {
        "schema": 1,
        "id": f"call:1:{seq}",
        "conversation": "call",
        "epoch": 1,
        "seq": seq,
        "type": event_type,
    }
    deployment.produce("call", json.dumps(event | {"later": True}), "events", partition=0)
    deployment.flush()


def test_an_offset_is_committed_only_after_delivery_or_permanent_failure(deployment, kafka):
    group = Consumer({"bootstrap.servers": kafka.url, "group.id": f"{deployment.prefix}.webhook"})

    def get_committed_offset():
        return group.committed([TopicPartition(f"{deployment.prefix}.events", 0)], TIMEOUT_SECONDS)[0].offset

    def get_accepted_seqs():
        return [alert["seq"] for alert in server.accepted]

    with start_receiver(lambda alert: 204 if alert["seq"] == 2 else 503) as server:
        for seq, event_type in (
            (1, "turn"),
            (2, "alert"),
            (2, "alert"),
            (3, "alert"),
            (4, "turn"),
            (5, "alert"),
        ):
            publish_event(deployment, seq, event_type)
        deployment.ignored_values.add(b"junk")
        deployment.produce("call", b"junk", "events", partition=0)
        environment = (
            os.environ
            | deployment.environment
            | {"ERC_WEBHOOK_URL": server.url, "ERC_WEBHOOK_SECRET": SECRET}
        )
        with subprocess.Popen([ERC_STREAM_EXECUTABLE, "webhook"], env=environment) as first:
            try:
                wait_until(lambda: get_committed_offset() == 3 and len(server.attempts) >= 3)
                first.terminate()
                assert first.wait(TIMEOUT_SECONDS) == 0
            finally:
                first.kill()
        assert (get_accepted_seqs(), get_committed_offset()) == ([2], 3)

        server.get_status = lambda alert: 422 if alert["seq"] == 5 else 204
        publish_event(deployment, 6)

        async def run_second_member():
            """Allow one pending alert, so that the others stay on the topic."""
            stop_event = asyncio.Event()
            forwarder = KafkaAlertForwarder(
                KafkaCluster.parse(kafka.url),
                TopicNames(deployment.prefix),
                f"{deployment.prefix}.webhook",
                start_time=1e10,
            )
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(
                    forwarder.run(
                        WebhookEndpoint.parse(server.url, SECRET),
                        WebhookLimits(max_pending_count=1),
                        stop_event,
                    )
                )
                await asyncio.to_thread(wait_until, lambda: 6 in get_accepted_seqs())
                stop_event.set()

        asyncio.run(run_second_member())
    assert (get_accepted_seqs(), get_committed_offset()) == ([2, 3, 6], 8)
    assert server.accepted[0]["later"] is True
    [reject] = wait_until(deployment.get_rejects)
    assert (reject["offset"], reject["reason"]) == (5, "the receiver answered 422")
    group.close()

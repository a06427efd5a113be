"""Pauses, timers and open calls across partitions and wipes, with real workers."""

import asyncio
import json
import signal
import time
from contextlib import aclosing

import pytest
from confluent_kafka.admin import AdminClient, NewPartitions

from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.subscription import tail_topic
from tests.services.workers.deployment import wait_until

PAUSE, RESUME = {"type": "pause"}, {"type": "resume"}


def test_a_pause_survives_a_wipe_after_its_call_timed_out_and_transactions_stop_no_timer(deployment):
    deployment.start_worker("--stage=analyse")
    first = deployment.start_worker("--stage=segment", "--idle-timeout=2").wait_until_ready()
    producer = deployment.make_producer(**{"transactional.id": deployment.prefix})
    producer.init_transactions()
    for text, finish in ("Committed.", producer.commit_transaction), ("Aborted.", producer.abort_transaction):
        producer.begin_transaction()
        chunk = {"type": "text", "conversation": "transactional", "text": text}
        producer.produce(f"{deployment.prefix}.chunks", json.dumps(chunk), "transactional")
        producer.flush()
        finish()
    wait_until(lambda: deployment.get_events("transactional", "summary"))
    assert (deployment.get_turn_texts("transactional"), deployment.get_status_codes("transactional")) == (
        ["Committed."],
        ["timed_out"],
    )

    calls = ["under-a-worker", "with-no-worker"]
    for call in calls:
        deployment.send(call, "Before.", PAUSE)
    wait_until(lambda: all(deployment.get_events(call, "summary") for call in calls))
    deployment.redis.flushall()
    deployment.send(calls[0], "Secret.", RESUME, "After.")
    deployment.wait_for_text(calls[:1], "After.")
    first.signal(signal.SIGTERM)
    assert first.wait_for_exit() == 0
    deployment.redis.flushall()
    deployment.send(calls[1], "Secret.", RESUME, "After.")
    deployment.start_worker("--stage=segment", "--idle-timeout=2")
    deployment.wait_for_text(calls[1:], "After.")

    for call in calls:
        assert deployment.get_turn_texts(call) == ["Before.", "After."]
        assert deployment.get_status_codes(call)[2:5] == ["state_reset", "paused", "resumed"]


@pytest.mark.anyio
async def test_two_workers_honour_stray_pauses_and_follow_calls_to_added_partitions(deployment, kafka):
    deployment.start_worker("--stage=analyse")
    workers = [deployment.start_worker("--stage=segment") for _ in range(2)]
    wait_until(lambda: all(w.is_ready() and w.get_metric("erc_partitions", "segment") == 1 for w in workers))
    deployment.send("open", "Before.", partition=0)
    deployment.wait_for_text(["open"], "Before.")
    for call in "open", "new":
        for chunk, partition in (PAUSE, 1), ("Secret.", 0), (RESUME, 1), ("After.", 0):
            deployment.send(call, chunk, partition=partition)
            deployment.flush()
            time.sleep(0.002)  # broker timestamps have a resolution of 1 ms
    deployment.wait_for_text(["open", "new"], "After.")
    assert (deployment.get_turn_texts("open"), deployment.get_turn_texts("new")) == (
        ["Before.", "After."],
        ["After."],
    )

    async with aclosing(
        tail_topic(KafkaCluster.parse(kafka.url), f"{deployment.prefix}.events", 0)
    ) as values:
        await anext(values)
        admin = AdminClient({"bootstrap.servers": kafka.url})
        requests = [
            NewPartitions(f"{deployment.prefix}.{topic}", 4) for topic in ("chunks", "segments", "events")
        ]
        for future in admin.create_partitions(requests).values():
            future.result()
        deployment.producer = deployment.make_producer()
        for topic in "chunks", "events":
            name = f"{deployment.prefix}.{topic}"
            wait_until(
                lambda name=name: len(deployment.producer.list_topics(name).topics[name].partitions) == 4
            )
        deployment.produce("call", "On a new partition.", topic="events", partition=3)
        deployment.send("open", "Moved.", partition=3)
        deployment.send("newer", "Hello.", partition=2)
        async with asyncio.timeout(120):
            while await anext(values) != b"On a new partition.":
                pass
    wait_until(lambda: "Moved." in deployment.get_turn_texts("open") and deployment.get_turn_texts("newer"))

    assert [event["turn"] for event in deployment.get_events("open", "turn")] == [1, 2, 3]
    assert deployment.get_status_codes("open") == ["paused", "resumed"]

import asyncio
import json

import pytest

from erc_services.backends.kafka import open_kafka_backend
from erc_services.errors import BusyError, ServerError
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.subscription import tail_topic
from erc_services.kafka.topics import TopicNames
from erc_stream import InputError, TextChunk, VideoChunk
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


def encode_status_event(seq, schema=1):
    envelope = {"schema": schema, "id": f"call:1:{seq}", "conversation": "call", "epoch": 1, "seq": seq}
    return json.dumps(envelope | {"type": "status", "code": "paused", "message": ""})


async def test_past_events_are_replayed_and_chunks_are_produced_in_order(deployment, kafka):
    cluster, topics = KafkaCluster.parse(kafka.url), TopicNames(deployment.prefix)
    for value in (
        encode_status_event(1),
        "not an event",
        encode_status_event(1),
        encode_status_event(9, schema=99),
        encode_status_event(2),
    ):
        deployment.produce("call", value, topic="events")
    deployment.flush()
    async with open_kafka_backend(cluster, topics, since_seconds=600, max_backlog_bytes=30_000) as backend:
        events = backend.subscribe_events()
        assert [(await anext(events)).seq for _ in range(2)] == [1, 2]
        await wait_until(lambda: backend.ready)
        with pytest.raises(InputError, match="send shorter ones"):
            await backend.send(VideoChunk(conversation="call", speaker="a", start=0, data=bytes(1 << 20)))
        sent_count = 0
        with pytest.raises(BusyError):
            while True:
                await backend.send(TextChunk(conversation="call", text=str(sent_count)))
                sent_count += 1
    assert [event async for event in events] == []

    chunks, values = [], tail_topic(cluster, topics.chunks, 0)
    async with asyncio.timeout(60):
        while len(chunks) < sent_count:
            chunks.append(json.loads(await anext(values)))
    await values.aclose()
    assert sent_count > 30
    assert [chunk["text"] for chunk in chunks] == list(map(str, range(sent_count)))
    assert len({chunk["id"] for chunk in chunks}) == sent_count


async def test_stopping_during_an_outage_names_the_conversations_that_lose_chunks(deployment, kafka, caplog):
    broker = kafka.get_process()
    try:
        with pytest.raises(ServerError, match="2 conversations"):
            async with open_kafka_backend(
                KafkaCluster.parse(kafka.url), TopicNames(deployment.prefix), drain_timeout_seconds=0.5
            ) as backend:
                broker.suspend()
                for name in "first", "second":
                    await backend.send(TextChunk(conversation=name, text="Hello."))
    finally:
        broker.resume()

    assert [record.conversations for record in caplog.records if hasattr(record, "conversations")] == [
        ["first", "second"]
    ]

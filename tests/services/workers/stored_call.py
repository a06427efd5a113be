"""A fixture of an open call, as this release stores it.

Run this module with a NAME to save it in stored/. Save one whenever a format changes, and never replace
or delete an earlier one.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import msgspec

from deploy.local.servers import RedisServer, find_free_port
from erc_services.kafka.cluster import KafkaCluster
from erc_services.kafka.serialization import InputRecord, OutputMessage
from erc_services.kafka.topics import TopicNames
from erc_services.state.conversation_hash import StateChange
from erc_services.state.redis_client import open_redis
from erc_services.state.store import RedisStateStore
from erc_services.workers.analyse_adapter import AnalyseAdapter
from erc_services.workers.segment_adapter import SegmentAdapter
from erc_services.workers.stage_adapter import ConversationJob, DecodedRecord
from erc_stream import TextChunk
from erc_stream.config import AnalyseConfig
from erc_stream.pipeline.analyse.loading import AnalyseStageLoader
from tests.support.audio import create_audio_chunks, load_speech

FIXTURE_DIRECTORY = Path(__file__).with_name("stored")
PREFIX = "stored"
TEXTS = ["We lost your payment, and that is your problem.", "That is outrageous! How dare you!"]


class StoredCall(msgspec.Struct):
    """Redis's hashes, with their outboxes, and the records of the topics."""

    hashes: dict[str, dict[bytes, bytes]]
    segments: list[OutputMessage]
    events: list[OutputMessage]


def create_adapters(analyse_stage):
    topics = TopicNames(PREFIX)
    return SegmentAdapter(KafkaCluster.parse("unused"), topics, 1e9), AnalyseAdapter(analyse_stage, topics)


async def apply_stage(redis, adapter, messages):
    """Run one stage on the call as Redis has it, and return its outputs, which stay in its outbox."""
    store = RedisStateStore(redis, PREFIX, adapter.name)
    base = (await store.load_conversations(["call"]))["call"]
    state = (
        adapter.deserialize_state(base.state, base.buffers)
        if base.version_token
        else adapter.stage.create_state("call", 7)
    )
    records = [InputRecord(m.topic, 0, 0, 1.0, b"call", m.value, tuple(m.headers.items())) for m in messages]
    inputs = [DecodedRecord(record, "call", adapter.decode(record)[1]) for record in records]
    job = ConversationJob("call", state, base.checkpoint, inputs)
    outputs = [adapter.encode(output, 1.0) for output in adapter.run([job], 1.0)[0]]
    await store.save_conversations(
        {"call": StateChange(base, 0, job.checkpoint, *adapter.serialize_state(job.state), outputs)}, 60
    )
    return outputs


def encode_chunks(*input_chunks):
    return [OutputMessage("chunks", "call", msgspec.json.encode(chunk)) for chunk in input_chunks]


async def record_call(url):
    """Two typed turns, and an utterance that is still open."""
    segment, analyse = create_adapters(AnalyseStageLoader(AnalyseConfig(device="cpu")).load_stage())
    text_chunks = [
        TextChunk(conversation="call", speaker=speaker, role=role, text=text)
        for speaker, role, text in zip(("desk", "caller"), ("agent", "customer"), TEXTS, strict=True)
    ]
    async with open_redis(url) as redis:
        segments = await apply_stage(
            redis, segment, encode_chunks(*text_chunks, *create_audio_chunks(load_speech("thank-you")))
        )
        events = await apply_stage(redis, analyse, segments)
        hashes = {key.decode(): await redis.hgetall(key) for key in await redis.keys("*{call}")}
    return StoredCall(hashes, segments, events)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        server = RedisServer(Path(temporary_directory), find_free_port())
        server.start()
        try:
            call = asyncio.run(record_call(server.url))
        finally:
            server.stop(kill=True)
    FIXTURE_DIRECTORY.mkdir(exist_ok=True)
    (FIXTURE_DIRECTORY / f"{sys.argv[1]}.msgpack").write_bytes(msgspec.msgpack.encode(call))

import asyncio

import msgspec
import pytest

from erc_services.errors import NewerFormatError
from erc_services.kafka.serialization import InputRecord, decode_event, decode_segment
from erc_services.state.redis_client import open_redis
from erc_services.state.store import RedisStateStore
from erc_stream import EndChunk, SummaryEvent, TurnEvent
from tests.services.workers.stored_call import (
    FIXTURE_DIRECTORY,
    PREFIX,
    TEXTS,
    StoredCall,
    apply_stage,
    create_adapters,
    encode_chunks,
)
from tests.support.output_filters import normalize_words


@pytest.fixture(params=sorted(FIXTURE_DIRECTORY.glob("*.msgpack")), ids=lambda path: path.stem)
def call(request):
    return msgspec.msgpack.decode(request.param.read_bytes(), type=StoredCall)


def run_on_restored_state(redis, call, scenario):
    async def main():
        async with open_redis(redis.url) as client:
            for key, fields in call.hashes.items():
                await client.delete(key)
                await client.hset(key, mapping=fields)
            return await scenario(client)

    return asyncio.run(main())


def test_the_records_of_each_release_are_read(call):
    records = [
        InputRecord(m.topic, 0, 0, 1.0, b"call", m.value, tuple(m.headers.items())) for m in call.segments
    ]
    events = [decode_event(message.value) for message in call.events]

    assert [decode_segment(record).text for record in records] == TEXTS
    assert [event.text for event in events if isinstance(event, TurnEvent)] == TEXTS


def test_a_call_stored_by_each_release_is_continued(call, redis, stage_loader):
    segment, analyse = create_adapters(stage_loader.load_stage())

    async def finish_call(client):
        stored = (await RedisStateStore(client, PREFIX, "analyse").load_conversations(["call"]))["call"]
        assert list(stored.outbox.values()) == [call.events]
        segments = await apply_stage(client, segment, encode_chunks(EndChunk(conversation="call")))
        return [decode_event(message.value) for message in await apply_stage(client, analyse, segments)]

    turn, *_, summary = run_on_restored_state(redis, call, finish_call)

    assert (turn.id, turn.turn, normalize_words(turn.text)) == (
        f"call:7:{len(call.events) + 1}",
        3,
        normalize_words("Thank you"),
    )
    assert isinstance(summary, SummaryEvent)
    assert sum(summary.emotion_counts["caller"].values()) == 2


def test_a_newer_state_format_is_refused(call, redis):
    call.hashes[f"{PREFIX}:segment:{{call}}"][b"format"] = b"999"

    with pytest.raises(NewerFormatError):
        run_on_restored_state(
            redis,
            call,
            lambda client: RedisStateStore(client, PREFIX, "segment").load_conversations(["call"]),
        )


@pytest.mark.anyio
async def test_a_call_stored_without_a_lease_continues_in_its_epoch(segment_stage):
    """Format 2 has `known:PARTITION` in place of `leases`, and no `rollbacks` field."""
    namespace = f"{segment_stage.prefix}:segment"
    await segment_stage.commit(await segment_stage.add_worker(0), segment_stage.build_chunk("Before."))
    await segment_stage.overwrite_field("format", 2)
    await segment_stage.overwrite_field("rollbacks", None)
    await segment_stage.redis.delete(f"{namespace}:leases")
    await segment_stage.redis.set(f"{namespace}:known:0", 1)
    await segment_stage.commit(await segment_stage.add_worker(0), segment_stage.build_chunk("After."))

    assert [(item["text"], item["number"]) for item in segment_stage.get_outputs()] == [
        ("Before.", 1),
        ("After.", 2),
    ]

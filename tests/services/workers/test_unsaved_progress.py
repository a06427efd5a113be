"""Chunks without an output are applied in memory, and are not acknowledged until they are saved."""

import msgspec
import pytest

from erc_services.workers.conversation_cache import MAX_UNSAVED_SECONDS
from tests.support.audio import concatenate_audio, create_audio_chunks, create_silence, load_speech

pytestmark = pytest.mark.anyio


@pytest.fixture
def records(segment_stage):
    """A second of silence, a short utterance, and its endpoint."""
    audio = concatenate_audio(create_silence(1), load_speech("thank-you"), create_silence(1))
    return [segment_stage.build_chunk(msgspec.to_builtins(chunk)) for chunk in create_audio_chunks(audio)]


async def get_saved_offset(stage):
    return (await stage.store.load_conversations(["call"]))["call"].checkpoint.applied[0][0]


async def commit_each(stage, worker, records):
    return [await stage.commit(worker, record) for record in records][-1]


async def test_audio_is_saved_at_an_output_or_after_a_time_limit(segment_stage, records):
    worker = await segment_stage.add_worker(0)
    result = await commit_each(segment_stage, worker, records[:5])
    assert (await get_saved_offset(segment_stage), result.oldest_unsaved) == (0, {0: records[1]})

    segment_stage.now += MAX_UNSAVED_SECONDS
    result = await segment_stage.commit(worker, next_record=records[5])
    assert (await get_saved_offset(segment_stage), result.oldest_unsaved) == (4, {})

    for record in records[5:]:
        result = await segment_stage.commit(worker, record, next_record=record)
        if segment_stage.messages:
            break
    assert segment_stage.summarize_outputs() == ["utterance"]
    assert (await get_saved_offset(segment_stage), result.oldest_unsaved) == (record.offset, {})


async def test_unsaved_audio_is_applied_again_after_a_stale_write(segment_stage, records):
    worker = await segment_stage.add_worker(0)
    await commit_each(segment_stage, worker, records[:15])
    await segment_stage.overwrite_field("token", "000000000009-other")
    await commit_each(segment_stage, worker, records[15:])

    assert segment_stage.summarize_outputs() == ["utterance"]
    assert segment_stage.get_outputs()[0]["start"] < 1.3


async def test_unsaved_audio_after_a_pause_on_another_partition_is_dropped(segment_stage, records):
    worker, peer_worker = await segment_stage.add_worker(0), await segment_stage.add_worker(1)
    await commit_each(segment_stage, worker, records[:5])
    pause = msgspec.structs.replace(
        segment_stage.build_chunk({"type": "pause"}, 1), timestamp=records[5].timestamp
    )
    await segment_stage.commit(peer_worker, pause)
    await commit_each(segment_stage, worker, records[5:])

    assert segment_stage.summarize_outputs() == ["paused"]


async def test_unsaved_audio_waits_in_memory_if_the_call_has_moved_to_another_partition(
    segment_stage, records
):
    worker, peer_worker = await segment_stage.add_worker(0), await segment_stage.add_worker(1)
    await commit_each(segment_stage, worker, records[:5])
    moved = msgspec.structs.replace(segment_stage.build_chunk("Moved.", 1), timestamp=records[0].timestamp)
    await segment_stage.commit(peer_worker, moved, resized=True)

    segment_stage.now += MAX_UNSAVED_SECONDS
    result = await segment_stage.commit(worker, records[5], resized=True, applied_times={1: moved.timestamp})
    assert (result.postponed, result.oldest_unsaved) == ([records[5]], {0: records[1]})

    segment_stage.now += MAX_UNSAVED_SECONDS
    result = await segment_stage.commit(worker, resized=True, next_record=records[5])
    assert (await get_saved_offset(segment_stage), result.oldest_unsaved) == (4, {})

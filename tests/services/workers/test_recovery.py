"""The stages after a rollback, with a list for the chunks topic."""

import pytest

from erc_services.errors import StateLostError
from erc_services.kafka.topics import TopicNames
from erc_services.workers.analyse_adapter import AnalyseAdapter
from erc_services.workers.lifecycle_replay import LifecycleReplay
from erc_services.workers.recovery import recover_partitions
from erc_stream.pipeline.analyse.features import FeatureExtractor
from erc_stream.pipeline.analyse.stage import AnalyseStage
from tests.services.state.topologies import dump_keys, restore_keys
from tests.services.workers.in_process import TTL_SECONDS, InProcessStage

pytestmark = pytest.mark.anyio
PAUSE, RESUME, END = {"type": "pause"}, {"type": "resume"}, {"type": "end"}


async def roll_back(stage, replicated_chunks, lost_chunks):
    """Commit both lists of (chunk, partition), lose the second, and return a worker that has recovered."""
    worker, records = await stage.add_worker(0, 1), []
    for chunks in replicated_chunks, lost_chunks:
        replica, records = await dump_keys(stage.redis, stage.prefix), []
        for chunk, partition in chunks:
            records.append(stage.build_chunk(chunk, partition))
            await stage.commit(worker, records[-1])
    await restore_keys(stage.redis, stage.prefix, replica)
    with pytest.raises(StateLostError):
        await stage.commit(worker, stage.build_chunk("Unused.", conversation="other"))

    async def scan_lost_records(positions, is_queued, start_time):
        replay = LifecycleReplay(positions, is_queued)
        for record in records:
            replay.add_record(record)
        return replay.build_recovery(600, stage.now)

    stage.adapter.plan_recovery, stage.messages, store = scan_lost_records, [], stage.worker_stores[worker]
    start_times = await store.leases.claim_partitions([0, 1])
    await recover_partitions(
        stage.adapter, store, start_times, {0: 99, 1: 99}, lambda _: False, TTL_SECONDS, None
    )
    await worker.resume_conversations()
    return worker


@pytest.mark.parametrize(
    ("replicated_chunks", "lost_chunks", "is_paused"),
    [
        ([], [("Lost.", 0)], False),
        ([], [(PAUSE, 0)], True),
        ([], [(PAUSE, 1)], True),
        ([], [(PAUSE, 1), ("Secret.", 0)], True),
        ([(PAUSE, 0)], [("Secret.", 0)], True),
        ([(PAUSE, 1)], [("Secret.", 0)], True),
        ([(PAUSE, 0)], [(RESUME, 0)], False),
        ([(PAUSE, 0)], [(RESUME, 0), (PAUSE, 0)], True),
    ],
)
async def test_a_call_continues_in_a_new_epoch_with_its_pause(
    segment_stage, replicated_chunks, lost_chunks, is_paused
):
    worker = await roll_back(segment_stage, [("First.", 0), *replicated_chunks], lost_chunks)
    await segment_stage.commit(worker, segment_stage.build_chunk("Last."))

    assert segment_stage.summarize_outputs() == ["state_reset", "paused" if is_paused else "Last."]
    assert [item["number"] for item in segment_stage.get_outputs()] == [1, 2]


async def test_a_call_whose_end_was_lost_is_not_opened_again(segment_stage):
    await roll_back(segment_stage, [("First.", 0)], [(END, 0)])

    assert segment_stage.summarize_outputs() == []
    assert await segment_stage.store.get_open_conversations(0) == []


@pytest.mark.parametrize(("lost_chunk", "is_open"), [(END, False), (RESUME, True)])
async def test_after_a_rollback_the_analyse_stage_opens_a_call_only_at_its_next_segment(
    segment_stage, lost_chunk, is_open
):
    adapter = AnalyseAdapter(AnalyseStage(None, FeatureExtractor(None)), TopicNames("erc"))
    stage = InProcessStage(segment_stage.redis, adapter)
    segment_worker, worker = await segment_stage.add_worker(0), await stage.add_worker(0)

    async def commit_chunk(chunk):
        await segment_stage.commit(segment_worker, segment_stage.build_chunk(chunk))
        await stage.commit(worker, *stage.take_records(segment_stage))

    await commit_chunk(PAUSE)
    replica = await dump_keys(stage.redis, stage.prefix)
    await commit_chunk(lost_chunk)
    await restore_keys(stage.redis, stage.prefix, replica)
    await stage.worker_stores[worker].leases.claim_partitions([0])
    await worker.resume_conversations()
    assert (worker.cache.open_conversations, await stage.store.get_open_conversations(0)) == (set(), [])

    stage.messages = []
    await commit_chunk(PAUSE)
    assert stage.summarize_outputs() == ["state_reset", "paused"] * is_open
    assert await stage.store.get_open_conversations(0) == ["call"] * is_open

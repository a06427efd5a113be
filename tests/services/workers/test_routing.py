"""`owner_worker` reads the call's partition, 0, and `peer_worker` reads partition 1."""

from datetime import UTC, datetime

import pytest

from erc_services.errors import StateLostError
from erc_services.state.coordination import WatermarkCoordinator
from erc_services.state.store import RedisStateStore
from erc_services.state.watermark_store import Watermarks
from erc_services.workers.backlog import Backlog, BacklogLimits
from erc_services.workers.routing import REROUTE_TIMEOUT_SECONDS
from tests.services.workers.in_process import TTL_SECONDS

pytestmark = pytest.mark.anyio
PAUSE, RESUME, END = {"type": "pause"}, {"type": "resume"}, {"type": "end"}


@pytest.fixture
def stage(segment_stage):
    return segment_stage


@pytest.fixture
async def owner_worker(stage):
    return await stage.add_worker(0)


@pytest.fixture
async def peer_worker(stage):
    return await stage.add_worker(1)


@pytest.mark.parametrize("is_owner_lagging", [False, True])
async def test_controls_from_another_partition_apply_in_timestamp_order(
    stage, owner_worker, peer_worker, is_owner_lagging
):
    await stage.commit(
        owner_worker, stage.build_chunk("First.")
    )  # `owner_worker` now holds the call in memory
    script = [("Before.", 0), (PAUSE, 1), ("Secret.", 0), (RESUME, 1), ("After.", 0)]
    records = [stage.build_chunk(chunk, partition) for chunk, partition in script]
    for record in sorted(records, key=lambda record: -record.partition) if is_owner_lagging else records:
        await stage.commit((owner_worker, peer_worker)[record.partition], record, next_record=record)
    await stage.commit(peer_worker, records[1])  # a replay

    await stage.commit(owner_worker, stage.build_chunk("Last."))
    assert stage.summarize_outputs() == ["First.", "Before.", "paused", "resumed", "After.", "Last."]


async def test_a_stray_pause_holds_when_it_precedes_the_first_chunk(stage, owner_worker, peer_worker):
    await stage.commit(peer_worker, stage.build_chunk(PAUSE, 1))
    await stage.commit(owner_worker, *map(stage.build_chunk, ["Secret.", RESUME, "After."]))

    assert stage.summarize_outputs() == ["paused", "resumed", "After."]
    assert stage.get_rejects() == []


async def test_a_stray_pause_waits_for_first_chunks_that_another_worker_has_queued(
    stage, owner_worker, peer_worker
):
    before, pause, secret = (
        stage.build_chunk("Before."),
        stage.build_chunk(PAUSE, 1),
        stage.build_chunk("Secret."),
    )
    result = await stage.commit(peer_worker, pause, applied_times={0: before.timestamp})
    await stage.commit(owner_worker, before, secret)
    await stage.commit(peer_worker, *result.postponed)

    assert stage.summarize_outputs() == ["Before.", "paused"]


async def test_a_resume_applied_early_does_not_admit_chunks_from_the_pause(stage, owner_worker, peer_worker):
    pause, secret, resume = (
        stage.build_chunk(PAUSE, 1),
        stage.build_chunk("Secret."),
        stage.build_chunk(RESUME, 1),
    )
    await stage.commit(peer_worker, pause, resume)
    await stage.commit(owner_worker, secret, stage.build_chunk("After."))

    assert stage.summarize_outputs() == ["paused", "resumed", "After."]
    assert [reject["offset"] for reject in stage.get_rejects()] == [secret.offset]


async def test_a_stray_pause_is_announced_in_a_call_that_sends_nothing(stage, owner_worker, peer_worker):
    await stage.commit(owner_worker, stage.build_chunk("Hello."))
    await stage.commit(peer_worker, stage.build_chunk(PAUSE, 1))
    exchange = await stage.store.watermarks.exchange_watermarks({0: Watermarks()}, 2)
    await stage.commit(owner_worker, notified=exchange.notified)

    assert stage.summarize_outputs() == ["Hello.", "paused"]


@pytest.mark.parametrize("partition", [0, 1])
@pytest.mark.parametrize("key", [None, "wrong"])
async def test_a_pause_with_a_wrong_key_is_rejected_and_still_pauses(
    stage, owner_worker, peer_worker, partition, key
):
    await stage.commit(owner_worker, stage.build_chunk("Hello."))
    value = b'{"type":"pause","conversation":"call"}'
    await stage.commit((owner_worker, peer_worker)[partition], stage.build_record(value, partition, key))
    await stage.commit(owner_worker, stage.build_chunk("Secret."))

    assert stage.summarize_outputs() == ["Hello.", "paused"]
    assert [reject["conversation"] for reject in stage.get_rejects()] == ["call"]


async def test_the_read_watermark_passes_a_pause_only_after_it_is_registered(stage, owner_worker):
    first, second = (WatermarkCoordinator(stage.store, TTL_SECONDS, has_controls=True) for _ in range(2))
    await stage.commit(owner_worker, stage.build_chunk("Hello."))
    pause, secret = stage.build_chunk(PAUSE, 1), stage.build_chunk("Secret.")
    read_to_end = Watermarks(read=stage.now + 1)
    await first.synchronize_watermarks({0: read_to_end}, 2)
    assert first.read_watermark < secret.timestamp

    second.add_control(stage.adapter.parse_record(pause).control)
    await second.synchronize_watermarks({1: read_to_end}, 2)
    await first.synchronize_watermarks({0: read_to_end}, 2)
    assert first.read_watermark > secret.timestamp
    await stage.commit(owner_worker, secret)
    assert stage.summarize_outputs() == ["Hello.", "paused"]


async def test_a_redis_outage_does_not_count_towards_the_wait_for_another_workers_pause(stage):
    coordinator = WatermarkCoordinator(stage.store, TTL_SECONDS, has_controls=True, clock=lambda: stage.now)
    backlog = Backlog("topic", {0: 0}, stage.adapter.policy, BacklogLimits(5, hold_seconds=9.5))
    await coordinator.synchronize_watermarks({0: Watermarks(read=stage.now)}, 2)
    backlog.add_record(stage.build_chunk("Secret."), "call", 0.0, stage.now)
    stage.now += 30  # without a heartbeat
    held_seconds = 0
    while not backlog.take_batch(stage.now, coordinator.read_watermark, coordinator.writable_seconds):
        await coordinator.synchronize_watermarks({0: Watermarks(read=stage.now)}, 2)
        stage.now, held_seconds = stage.now + 1, held_seconds + 1

    assert held_seconds == 10


async def test_after_a_resize_a_call_moves_once_its_old_partition_is_committed(
    stage, owner_worker, peer_worker
):
    await stage.commit(owner_worker, stage.build_chunk("One."))
    stage.sink_partition_count = 7
    second, third = stage.build_chunk("Two."), stage.build_chunk("Three.", 1)
    assert (await stage.commit(peer_worker, third)).postponed == [third]  # the resize is not known yet
    result = await stage.commit(peer_worker, third, resized=True, applied_times={0: second.timestamp})
    await stage.commit(owner_worker, second, resized=True)
    await stage.commit(peer_worker, *result.postponed, resized=True)
    await stage.commit(owner_worker, second, resized=True)  # a replay

    assert stage.summarize_outputs() == ["One.", "Two.", "Three."]
    assert len({message.partition for message in stage.messages}) == 1


async def test_without_a_resize_other_chunks_from_another_partition_are_rejected(
    stage, owner_worker, peer_worker
):
    await stage.commit(owner_worker, stage.build_chunk("One."))
    wrong_partition_records = stage.build_chunk("Stray.", 1), stage.build_chunk(END, 1)
    stage.now += REROUTE_TIMEOUT_SECONDS + 1
    await stage.commit(peer_worker, *wrong_partition_records)

    assert stage.summarize_outputs() == ["One."]
    assert [reject["reason"][:15] for reject in stage.get_rejects()] == ["wrong partition"] * 2


async def test_a_wipe_is_noticed_before_an_unknown_conversation_is_opened(stage, owner_worker):
    await stage.redis.flushall()

    with pytest.raises(StateLostError):
        await stage.commit(owner_worker, stage.build_chunk("Secret."))
    assert stage.messages == []


async def test_an_erased_conversation_is_not_restored_by_a_replay_and_stays_paused(stage, owner_worker):
    records = [stage.build_chunk(chunk) for chunk in ("Hello.", PAUSE)]
    await stage.commit(owner_worker, *records)
    await stage.store.erase_conversation("call")
    successor = await stage.add_worker(0)
    await stage.commit(successor, *records)
    assert (await stage.store.load_conversations(["call"]))["call"].state == b""

    await stage.commit(successor, stage.build_chunk("Secret."))
    assert stage.summarize_outputs() == ["Hello.", "paused", "paused"]


async def test_erasing_a_conversation_keeps_a_pause_that_its_worker_has_not_seen(
    stage, owner_worker, peer_worker
):
    await stage.commit(owner_worker, stage.build_chunk("Hello."))
    await stage.commit(peer_worker, stage.build_chunk(PAUSE, 1))
    await stage.store.erase_conversation("call")
    assert (await stage.store.load_conversations(["call"]))["call"].state == b""
    await stage.commit(owner_worker, stage.build_chunk("Secret."))

    assert stage.summarize_outputs() == ["Hello.", "state_reset", "paused"]


async def test_a_pause_that_is_applied_during_an_erasure_holds(stage, owner_worker):
    await stage.commit(owner_worker, stage.build_chunk("Hello."))
    pending_records = [stage.build_chunk(PAUSE)]

    async def run_and_commit(operation, is_retriable, server_name):
        replies = await operation()
        if pending_records:
            await stage.commit(owner_worker, pending_records.pop())
        return replies

    assert await RedisStateStore(stage.redis, stage.prefix, "segment", run_and_commit).erase_conversation(
        "call"
    )
    await stage.commit(await stage.add_worker(0), stage.build_chunk("Secret."))

    assert stage.summarize_outputs() == ["Hello.", "paused", "paused"]


async def test_started_at_is_the_first_arrival_unless_the_sender_gives_it(stage, owner_worker):
    first = stage.build_chunk("One.")
    dated = {"type": "text", "text": "Dated.", "started_at": "2026-01-02T03:04:05Z"}
    await stage.commit(
        owner_worker, first, stage.build_chunk("Two."), stage.build_chunk(dated, conversation="dated")
    )

    assert {item["started_at"] for item in stage.get_outputs()} == {
        datetime.fromtimestamp(first.timestamp, UTC)
    }
    assert stage.get_outputs("dated")[0]["started_at"] == datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)

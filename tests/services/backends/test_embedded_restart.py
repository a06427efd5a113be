"""What the embedded backend keeps for the next process."""

import threading

import pytest
from prometheus_client import REGISTRY

from erc_services.backends.embedded import open_embedded_backend
from erc_services.backends.shards.shard import ShardConfig
from erc_services.errors import ServerError
from erc_services.runtime.state_directory import open_state_directory
from erc_stream import EndChunk, PauseChunk, ResumeChunk, SummaryEvent, TextChunk, TurnEvent
from erc_stream.pipeline.scheduling.costs import RECORD_OVERHEAD_BYTES
from tests.support.output_filters import filter_by_type, get_status_codes
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


async def run_backend(stage_loader, directory, chunks):
    with open_state_directory(directory) as store:
        async with open_embedded_backend(
            lambda: stage_loader, ShardConfig(delayed_after=600), store=store
        ) as backend:
            events = backend.subscribe_events()
            for chunk in chunks:
                await backend.send(chunk)
    return [event async for event in events]


async def test_a_restart_keeps_each_pause_and_marks_live_calls_incomplete(stage_loader, tmp_path):
    first = await run_backend(
        stage_loader,
        tmp_path,
        [
            TextChunk(conversation="paying", text="I would like to pay.", tags=["billing"]),
            PauseChunk(conversation="paying"),
            TextChunk(conversation="finished", text="Thank you."),
            EndChunk(conversation="finished"),
        ],
    )
    assert {summary.conversation: summary.outcome for summary in filter_by_type(SummaryEvent, first)} == {
        "paying": "incomplete",
        "finished": "calm",
    }
    assert not any(b"like to pay" in path.read_bytes() for path in tmp_path.iterdir())

    second = await run_backend(
        stage_loader,
        tmp_path,
        [
            TextChunk(conversation="paying", text="This is private."),
            ResumeChunk(conversation="paying"),
            TextChunk(conversation="paying", text="Is that all?"),
            EndChunk(conversation="paying"),
        ],
    )
    assert get_status_codes(second) == ["state_reset", "paused", "resumed"]
    assert [turn.text for turn in filter_by_type(TurnEvent, second)] == ["Is that all?"]
    started_at = next(event.started_at for event in first if event.conversation == "paying")
    assert (second[0].tags, second[0].started_at) == (["billing"], started_at)
    assert second[-1].outcome == "incomplete"
    with open_state_directory(tmp_path) as store:
        assert store.load_conversations() == {}


async def test_a_stop_with_a_backlog_names_each_conversation_and_the_next_process_marks_it(
    stage_loader, tmp_path, caplog
):
    caplog.set_level("INFO", "erc_services")
    with open_state_directory(tmp_path) as store, pytest.raises(ServerError, match="was not analysed"):
        async with open_embedded_backend(
            threading.Event().wait, store=store, drain_timeout_seconds=0
        ) as backend:
            for name in "ab":
                await backend.send(TextChunk(conversation=name, text="Hello?".ljust(4_000)))
            await backend.send(EndChunk(conversation="b"))
            # Input that is between the queues has no size. Segments have stripped text, unlike the chunks.
            segment_bytes = 3 * RECORD_OVERHEAD_BYTES + 2 * len("Hello?")
            await wait_until(lambda: REGISTRY.get_sample_value("erc_serve_backlog_bytes") == segment_bytes)
    assert [record.conversation for record in caplog.records if getattr(record, "lost_bytes", 0)] == [
        "a",
        "b",
    ]

    events = await run_backend(stage_loader, tmp_path, [EndChunk(conversation="a")])
    assert {(summary.conversation, summary.outcome) for summary in filter_by_type(SummaryEvent, events)} == {
        ("a", "incomplete"),
        ("b", "incomplete"),
    }

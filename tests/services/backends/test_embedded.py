import asyncio
import threading

import pytest

from erc_services.backends.embedded import open_embedded_backend
from erc_services.backends.shards.shard import ShardConfig
from erc_services.errors import BusyError
from erc_stream import EndChunk, ModelError, PauseChunk, TextChunk
from erc_stream.pipeline.scheduling.overload import QueueLimits
from tests.services.backends.arrival_clock import ArrivalClock
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio


def build_turn(text):
    return TextChunk(conversation="call", text=text)


def summarize_events(events):
    return [
        getattr(event, "code", None) or getattr(event, "text", "summary")
        for event in events
        if type(event).__name__ in ("StatusEvent", "TurnEvent", "SummaryEvent")
    ]


async def test_a_backlog_is_reported_and_draining_gives_the_summary(stage_loader):
    stage_loader.load_stage()
    loaded = threading.Event()
    config = ShardConfig(delayed_after=600, arrival_clock=ArrivalClock(age_seconds=10_000))
    async with open_embedded_backend(lambda: loaded.wait() and stage_loader, config) as backend:
        events, received = backend.subscribe_events(), []
        await backend.send(build_turn("Hello?"))
        assert not backend.ready
        loaded.set()
        while "caught_up" not in summarize_events(received):
            received.append(await anext(events))
        await wait_until(lambda: backend.ready)
    received += [event async for event in events]

    assert summarize_events(received) == ["delayed", "Hello?", "caught_up", "input_incomplete", "summary"]
    assert [event.seq for event in received] == list(range(1, len(received) + 1))
    with pytest.raises(BusyError, match="stopping"):
        await backend.send(build_turn("Too late."))


async def test_a_full_backlog_refuses_the_flooding_sender_but_not_its_pause_or_another_sender(stage_loader):
    loaded = threading.Event()
    async with open_embedded_backend(
        lambda: loaded.wait() and stage_loader,
        ShardConfig(limits=QueueLimits(10_000, 10_000), delayed_after=600),
    ) as backend:
        events = backend.subscribe_events()
        await backend.send(build_turn("a" * 8_000))
        with pytest.raises(BusyError, match="queued already"):
            await backend.send(build_turn("No room."))
        await backend.send(TextChunk(conversation="other", text="Room for me."))
        await backend.send(PauseChunk(conversation="call"))
        await backend.send(EndChunk(conversation="call"))
        loaded.set()

    own_events = [event async for event in events if event.conversation == "call"]
    assert summarize_events(own_events) == ["a" * 8_000, "paused", "summary"]


async def test_models_that_cannot_load_stop_the_server():
    def create_loader():
        raise ModelError("no such bundle")

    with pytest.RaisesGroup(pytest.RaisesExc(ModelError, match="no such bundle")):
        async with open_embedded_backend(create_loader):
            await asyncio.Event().wait()


async def test_with_nothing_sent_draining_does_not_wait_for_the_models():
    async with asyncio.timeout(30), open_embedded_backend(threading.Event().wait) as backend:
        events = backend.subscribe_events()

    assert [event async for event in events] == []

"""The embedded backend with real child processes, and a scripted analyse stage."""

import asyncio
import multiprocessing
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from threading import Event

import psutil
import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY

from erc_services.backends.embedded import open_embedded_backend
from erc_services.backends.shards.layout import ProcessLayout
from erc_services.backends.shards.messages import HEARTBEAT_INTERVAL_SECONDS
from erc_services.backends.shards.shard import ShardConfig
from erc_services.errors import BusyError, ServerError
from erc_stream import EndChunk, ModelError, PauseChunk, ResumeChunk, TextChunk, VideoChunk
from erc_stream.pipeline.scheduling.costs import RECORD_OVERHEAD_BYTES
from erc_stream.pipeline.scheduling.overload import QueueLimits
from tests.services.backends.arrival_clock import ArrivalClock
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks
from tests.support.scripted_stage import UTTERANCE_CODE, DyingLoader, ScriptedLoader, summarize_events
from tests.support.waiting import wait_until

pytestmark = pytest.mark.anyio

ONE_PROCESS, TWO_CORES = ProcessLayout(), ProcessLayout(1, 0, 2)
TWO_SHARDS, GPU_LAYOUT = ProcessLayout(2, 1, 2), ProcessLayout(1, 2, 1)


@asynccontextmanager
async def run_backend(layout, create_loader=ScriptedLoader, **settings):
    """Yield the backend, and the list that receives its events."""
    events = []

    async def collect_events(subscription):
        async for event in subscription:
            events.append(event)

    config = ShardConfig(layout=layout, **{"delayed_after": 600, "arrival_clock": ArrivalClock()} | settings)
    async with open_embedded_backend(create_loader, config) as backend:
        task = asyncio.create_task(collect_events(backend.subscribe_events()))
        yield backend, events
    await task


async def send_and_wait(backend, events, conversation, text):
    await backend.send(TextChunk(conversation=conversation, text=text))
    await wait_until(lambda: text in summarize_events(events, conversation))


def get_metric(name):
    return REGISTRY.get_sample_value(f"erc_serve_{name}")


async def find_worker(name):
    """Return the process with that name, after any earlier one has exited."""

    def get_pids():
        pids = [child.pid for child in multiprocessing.active_children() if child.name == name]
        return len(pids) == 1 and pids

    return psutil.Process(*await wait_until(get_pids))


async def test_every_layout_gives_the_same_events_and_leaves_no_process():
    audio = add_noise(concatenate_audio(0.5, "sentence", 1, "reply", 1))
    names, results = [f"call-{index}" for index in range(4)], []
    for layout in ONE_PROCESS, TWO_SHARDS, GPU_LAYOUT:
        reject_count = get_metric("rejects_total")
        async with run_backend(layout) as (backend, events):
            for chunk in create_audio_chunks(audio, rate=8_000, encoding="mulaw"):
                for name in names:
                    await backend.send(replace(chunk, conversation=name))
            await backend.send(
                VideoChunk(conversation="video", speaker="a", role="customer", start=0, data=b"no image")
            )
            await backend.send(PauseChunk(conversation=names[0]))
            await backend.send(TextChunk(conversation=names[0], text="private"))
            await backend.send(EndChunk(conversation=names[1]))
        results.append([summarize_events(events, name) for name in names])
        processes = {event.speaker for event in events if getattr(event, "code", "") == UTTERANCE_CODE}
        assert len(processes) == max(layout.model_process_count, 1)
        assert get_metric("rejects_total") == reject_count + 1

    assert results[0] == results[1] == results[2]
    assert [summary[2:] for summary in results[0][:3]] == [
        ["paused", "input_incomplete", "summary"],
        ["summary"],
        ["input_incomplete", "summary"],
    ]
    await wait_until(lambda: not multiprocessing.active_children())


async def test_a_killed_worker_marks_the_calls_of_its_shard_alone_and_keeps_their_pauses():
    async with run_backend(TWO_SHARDS) as (backend, events):
        for name in "first", "second", "paying":  # they alternate between the shards
            await send_and_wait(backend, events, name, "before")
        await backend.send(PauseChunk(conversation="paying"))
        await wait_until(lambda: "paused" in summarize_events(events, "paying"))
        for reset_count, worker in enumerate(["analyse-1", "segment-1-1"], 1):
            await wait_until(lambda: backend.ready)
            (await find_worker(worker)).kill()
            await wait_until(
                lambda count=reset_count: summarize_events(events, "paying").count("paused") > count
            )
        await backend.send(TextChunk(conversation="paying", text="private"))
        await backend.send(ResumeChunk(conversation="paying"))
        for name in "first", "second", "paying":
            await send_and_wait(backend, events, name, "after")
            await backend.send(EndChunk(conversation=name))

    assert summarize_events(events, "first") == [
        "before",
        "state_reset",
        "state_reset",
        "after",
        "summary",
    ]
    assert summarize_events(events, "second") == ["before", "after", "summary"]
    assert summarize_events(events, "paying") == [
        *("before", "paused", "state_reset", "paused", "state_reset", "paused"),
        *("resumed", "after", "summary"),
    ]
    assert len({event.id for event in events}) == len(events)


async def test_a_frozen_worker_makes_the_server_unready_and_is_replaced_even_while_draining():
    async with run_backend(TWO_CORES, unready_timeout=1, restart_timeout=5) as (backend, events):
        await send_and_wait(backend, events, "call", "before")
        await wait_until(lambda: backend.ready)
        worker = await find_worker("analyse-1")
        worker.suspend()
        await wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
        await backend.send(EndChunk(conversation="call"))
        await wait_until(lambda: not backend.ready)

    assert summarize_events(events, "call") == ["before", "state_reset", "input_incomplete", "summary"]


async def test_a_worker_ignores_the_signals_that_stop_the_server():
    async with run_backend(TWO_CORES) as (backend, events):
        worker = await find_worker("analyse-1")
        for text in "starting", "running":
            for signal_number in signal.SIGINT, signal.SIGTERM:
                worker.send_signal(signal_number)
            await send_and_wait(backend, events, "call", text)

    assert "state_reset" not in summarize_events(events, "call")


async def test_an_unexpected_error_restarts_a_shard_of_threads():
    async with run_backend(ONE_PROCESS) as (backend, events):
        await wait_until(lambda: backend.ready)
        await backend.send(TextChunk(conversation="call", text="crash"))
        await wait_until(lambda: events)

    assert summarize_events(events, "call") == ["state_reset", "input_incomplete", "summary"]


@pytest.mark.parametrize(
    ("create_loader", "error", "message"),
    [(ScriptedLoader, ModelError, "scripted failure"), (DyingLoader, ServerError, "analyse-1 ended before")],
)
async def test_a_model_error_or_a_death_while_loading_stops_the_server(create_loader, error, message):
    with pytest.RaisesGroup(pytest.RaisesExc(error, match=message)):
        async with run_backend(TWO_CORES, create_loader) as (backend, _):
            await backend.send(TextChunk(conversation="call", text="fail"))
            await asyncio.Event().wait()


class BlockingLoader(ScriptedLoader):
    def __init__(self):
        self.released = Event()

    def prepare_multilingual_models(self):
        assert self.released.wait(120)


def run_delayed_backend(layout, loader, limits, clock=None):
    """Like `run_backend`. Every chunk is delayed and deferred on arrival."""
    return run_backend(layout, lambda: loader, limits=limits, arrival_clock=clock or ArrivalClock(10_000))


async def send_and_wait_for_delay(backend, events, conversation, text):
    await backend.send(TextChunk(conversation=conversation, text=text))
    await wait_until(lambda: "delayed" in summarize_events(events, conversation))


async def test_a_flood_waits_as_chunks_is_refused_at_the_bound_and_loses_nothing_that_was_accepted():
    loader, limits = BlockingLoader(), QueueLimits(chunk_bytes=500_000, bulk_segment_bytes=50_000)
    texts = []
    async with run_delayed_backend(ProcessLayout(0, 1), loader, limits) as (backend, events):
        await send_and_wait_for_delay(backend, events, "other", "Hello?")
        with pytest.raises(BusyError):
            for index in range(20_000):
                await backend.send(TextChunk(conversation="flood", text=(text := f"{index:<400}.")))
                texts.append(text)
                await asyncio.sleep(0.002)
        assert get_metric("backlog_bytes") >= 0.8 * limits.chunk_bytes
        await backend.send(TextChunk(conversation="other", text="There is room."))
        await wait_until(lambda: get_metric("max_delay_seconds") >= 10_000)
        await wait_until(lambda: get_metric("delayed_conversations") == 2)
        loader.released.set()

    assert [text for text in summarize_events(events, "flood") if text.endswith(".")] == texts
    assert get_metric("delayed_conversations") == 0


async def test_a_chunk_that_follows_the_end_of_a_blocked_call_does_not_prevent_draining():
    loader, text = BlockingLoader(), "a" * 9_000  # over the burst of a live call
    limits = QueueLimits(bulk_segment_bytes=len(text) + 2 * RECORD_OVERHEAD_BYTES)  # reached by the end
    async with asyncio.timeout(60), run_delayed_backend(ONE_PROCESS, loader, limits) as (backend, events):
        await backend.send(TextChunk(conversation="call", text=text))
        await backend.send(EndChunk(conversation="call"))
        await wait_until(lambda: events)
        await asyncio.sleep(2 * HEARTBEAT_INTERVAL_SECONDS)  # the order to test; any other must drain too
        await backend.send(EndChunk(conversation="call"))
        await asyncio.sleep(2 * HEARTBEAT_INTERVAL_SECONDS)
        loader.released.set()

    assert [output for output in summarize_events(events, "call") if output in (text, "summary")] == [
        text,
        "summary",
    ]


async def test_a_live_call_over_the_memory_bound_has_each_skipped_utterance_reported():
    loader, clock = BlockingLoader(), ArrivalClock(10_000)
    limits = QueueLimits(chunk_bytes=10_000, segment_bytes=1_000)
    initial_count, sent_count = get_metric("skipped_utterances_total"), 1
    async with run_delayed_backend(ONE_PROCESS, loader, limits, clock) as (backend, events):
        await send_and_wait_for_delay(backend, events, "call", "First.")
        async with asyncio.timeout(60):
            while get_metric("skipped_utterances_total") == initial_count:
                with suppress(BusyError):
                    await backend.send(TextChunk(conversation="call", text="Next."))
                    sent_count += 1
                    clock.time += 1  # the rate of a live call, since a bulk sender is never skipped
                await asyncio.sleep(0.02)
        loader.released.set()

    outputs = summarize_events(events, "call")
    skipped_count = get_metric("skipped_utterances_total") - initial_count
    assert outputs.count("analysis_skipped") == skipped_count
    assert sum(text.endswith(".") for text in outputs) == sent_count - skipped_count


def test_a_worker_that_reads_no_channel_exits_with_the_server():
    program = """
import asyncio, functools, os, time
from erc_services.backends.embedded import open_embedded_backend
from erc_services.backends.shards.layout import ProcessLayout
from erc_services.backends.shards.shard import ShardConfig

async def start_and_exit():
    async with open_embedded_backend(functools.partial(time.sleep, 90), ShardConfig(layout=ProcessLayout(1))):
        os._exit(0)

asyncio.run(start_and_exit())
"""
    # It returns once no process has the inherited pipes open.
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60, check=False)

    assert (result.returncode, result.stderr) == (0, b"")

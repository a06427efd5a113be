import asyncio
import secrets

import pytest

from deploy.local.servers import find_free_port
from erc_services.backends.broadcast import EventBroadcaster
from erc_services.history.database import DEFAULT_RETENTION_SECONDS, History
from erc_services.history.errors import HistoryError
from erc_services.history.filters import ALL_CALLS
from erc_services.history.recording.embedded import EmbeddedRecorder, QueueConfig
from erc_services.history.recording.recorder import Recorder
from erc_services.history.recording.writer import ReceivedEvent
from erc_services.history.search import search_calls
from tests.support.event_builder import EventBuilder
from tests.support.history import create_postgresql_schema, dump_rows, store_calls
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.anyio


def start_recorder(history, **config):
    broadcaster = EventBroadcaster()
    recorder = EmbeddedRecorder(
        history, QueueConfig(**{"shutdown_timeout_seconds": TIMEOUT_SECONDS} | config)
    )
    return broadcaster, asyncio.create_task(recorder.record_events(broadcaster.subscribe()))


def get_outcomes(history):
    return {hit.call.conversation: hit.call.outcome for hit in search_calls(history, "", ALL_CALLS)}


async def test_an_ended_call_is_written_at_once_and_the_rest_at_shutdown(history):
    broadcaster, task = start_recorder(history, flush_interval_seconds=3_600)
    EventBuilder("ended", broadcaster.publish, epoch=1).add_escalation().add_summary()
    await wait_until(lambda: get_outcomes(history) == {"ended": "upset"})

    EventBuilder("open", broadcaster.publish, epoch=1).add_escalation()
    broadcaster.close()
    await task
    assert get_outcomes(history) == {"ended": "upset", "open": None}


async def test_a_blocked_database_does_not_block_the_loop_and_a_full_queue_drops_the_oldest(history):
    broadcaster, task = start_recorder(history, max_event_count=4)
    with history.write():
        EventBuilder("first", broadcaster.publish, epoch=1).add_turn("One", "neutral").add_summary()
        await asyncio.sleep(0.05)
        call = EventBuilder("second", broadcaster.publish, epoch=1)
        call.add_turn("One", "neutral").add_turn("Two", "neutral").add_summary()
        await asyncio.sleep(0.05)
    broadcaster.close()
    await task

    assert get_outcomes(history) == {"first": "calm", "second": "incomplete"}


async def test_the_retention_is_applied_while_no_event_arrives(history):
    store_calls(history, EventBuilder("old", epoch=1).add_escalation())
    history.clock.now += DEFAULT_RETENTION_SECONDS + 1
    broadcaster, task = start_recorder(history)
    await wait_until(lambda: not dump_rows(history)["events"])
    broadcaster.close()
    await task


async def test_an_outage_is_logged_and_does_not_prevent_the_start_or_the_shutdown(caplog):
    with History(f"postgresql://erc:sesame@127.0.0.1:{find_free_port()}/erc", create=True) as history:
        await EmbeddedRecorder(history).check_history()
        broadcaster, task = start_recorder(history, shutdown_timeout_seconds=0.1)
        EventBuilder("c", broadcaster.publish, epoch=1).add_turn("Hello")
        broadcaster.close()
        await task

    assert "refused" in caplog.records[0].reason
    assert [record.event_count for record in caplog.records if record.levelname == "ERROR"] == [1]
    assert "sesame" not in str([vars(record) for record in caplog.records])


async def test_wrong_credentials_or_a_wrong_database_prevent_the_start(postgresql):
    for url, reason in [
        (postgresql.url.replace("erc:", "erc:wrong"), "authentication failed"),
        (postgresql.get_url("missing"), "does not exist"),
    ]:
        with History(url, create=True) as history, pytest.raises(HistoryError, match=reason):
            await Recorder(history).check_history()


async def test_an_event_that_the_database_rejects_loses_no_other(postgresql):
    names = ["before", secrets.token_hex(10_000), "after"]  # too long for a B-tree entry
    calls = [EventBuilder(name, epoch=1).add_turn("Hello", "neutral").add_summary() for name in names]
    with History(create_postgresql_schema(postgresql), create=True) as history:
        received = [ReceivedEvent(event, history.clock()) for call in calls for event in call.events]
        await Recorder(history).write_events(received)

        assert get_outcomes(history) == {"before": "calm", "after": "calm"}

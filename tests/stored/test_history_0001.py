"""history/0001.db was written with the first revision of the history's schema. Never regenerate it."""

import shutil
from pathlib import Path

import pytest
from sqlalchemy import MetaData, create_engine

from erc_services.history.actions import list_actions, read_corrected_calls
from erc_services.history.audit import list_audit_entries
from erc_services.history.calls import load_call
from erc_services.history.database import History
from erc_services.history.erasure import forget_conversations
from erc_services.history.filters import ALL_CALLS, CallFilter
from erc_services.history.migrations import upgrade_schema
from erc_services.history.recording.files import FileRecorder
from erc_services.history.schema import VERSION_TABLE_NAME
from erc_services.history.search import search_calls
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls

FIXTURE_PATH = Path(__file__).with_name("history") / "0001.db"
WRITTEN_AT = 1_800_000_000.0
LIVE_KEY = "2ef97388e76cc91b779b6ff4c5b89cba"
ACTIONS = [
    ("acknowledgement", None, "live:1:8"),
    ("release", None, "live:1:8"),
    ("note", None, "Called back"),
    ("emotion", 3, "frustration"),
    ("cause", 3, "2"),
]


def build_live_call():
    tags = {"queue": "billing", "vip": True}
    first = EventBuilder("live", tags=tags, epoch=1).add_escalation().add_status("timed_out").add_summary()
    return first, EventBuilder("live", tags=tags, epoch=2).add_status("state_reset").add_turn("¿Sigue ahí?")


def build_file_call():
    return EventBuilder("file", tags=["archive"]).add_turn("Thanks for the fees", "joy").add_summary()


def build_erased_call():
    return EventBuilder("erased", epoch=1).add_turn("A fee")


def copy_fixture_rows(source_path, target_engine):
    """Create the first revision's tables in PostgreSQL, and insert the fixture's rows."""
    source_engine, tables = create_engine(f"sqlite:///{source_path}"), MetaData()
    with source_engine.connect() as source, target_engine.begin() as target:
        upgrade_schema(target, "0001")
        tables.reflect(source, only=lambda name, _: not name.startswith(("turn_index", VERSION_TABLE_NAME)))
        for table in tables.sorted_tables:
            rows = [row._asdict() for row in source.execute(table.select())]
            if table.name in ("actions", "audit_log"):  # the server's sequences number these
                rows = [{name: value for name, value in row.items() if name != "id"} for row in rows]
            if rows:
                target.execute(table.insert(), rows)
    source_engine.dispose()


@pytest.fixture
def history(history_location, tmp_path):
    """The clock is past the default retention, and within the stored one."""
    source_path = shutil.copy(FIXTURE_PATH, tmp_path / "history.db")
    with History(history_location, clock=lambda: WRITTEN_AT + 200 * 86_400) as opened:
        if history_location.startswith("postgresql"):
            copy_fixture_rows(source_path, opened.dialect.engine)
        yield opened


def test_calls_actions_and_the_audit_log_open_whole(history):
    hits = search_calls(history, "fee", ALL_CALLS)
    assert [(hit.call.conversation, hit.call.outcome) for hit in hits] == [("live", None), ("file", "calm")]
    (hit,) = search_calls(history, "ahi", CallFilter(allowed_tags=frozenset({"queue: billing"})))
    assert (hit.call.key, hit.call.tags, hit.turns[0].turn) == (LIVE_KEY, ["queue: billing", "vip: True"], 4)
    events = load_call(history, LIVE_KEY, ALL_CALLS).events
    assert [event.id for event in events] == [
        event.id for epoch in build_live_call() for event in epoch.events
    ]
    assert (events[4].emotion, events[4].scores, events[6].cause_turn) == ("anger", {"anger": 0.9}, 2)

    assert [
        (action.kind, action.turn, action.value) for action in list_actions(history, [LIVE_KEY])
    ] == ACTIONS
    (corrected,) = read_corrected_calls(history, ALL_CALLS)
    assert (corrected.emotions, corrected.causes) == ({3: "frustration"}, {3: 2})
    assert [entry.action for entry in list_audit_entries(history)] == ["view", "erase"]
    assert [entry.user_name for entry in list_audit_entries(history, conversation="erased")] == ["bob"]


def test_stored_keys_still_identify_replays_and_erasures(history):
    first, second = build_live_call()
    unstored = EventBuilder("erased", epoch=2).add_turn("Published before the erasure")
    result = store_calls(
        history, first, second.add_summary(), build_erased_call(), unstored, received_at=WRITTEN_AT
    )
    with FileRecorder(history) as recorder:
        for event in build_file_call().events:
            recorder.add_event(event)

    assert (result.event_count, len(result.erased_keys)) == (1, 2)
    assert forget_conversations(history, ["live", "file"], user_name="ann") == {"live": 1, "file": 1}
    assert search_calls(history, "fee", ALL_CALLS) == []

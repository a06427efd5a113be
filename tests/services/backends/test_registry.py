import sqlite3
from contextlib import closing

import pytest

from erc_services.backends.registry import ConversationRegistry
from erc_services.errors import BusyError
from erc_services.runtime.state_directory import StateStore, open_memory_store
from erc_stream import PauseChunk, TextChunk
from erc_stream.records.lifecycle import RETENTION_SECONDS
from tests.support.event_builder import EventBuilder


def test_a_pause_is_kept_through_a_timeout_until_it_expires():
    with open_memory_store() as store:
        registry = ConversationRegistry(store, lambda: 100)
        registry.apply_chunk(PauseChunk(conversation="c"))
        for event in EventBuilder("c").add_escalation().add_status("timed_out").add_summary().events:
            registry.apply_event(event)

        [record] = ConversationRegistry(store, lambda: RETENTION_SECONDS).restored
        assert (record.phase, record.paused, record.open_alerts) == ("timed_out", True, ["upset"])
        assert ConversationRegistry(store, lambda: RETENTION_SECONDS + 100).restored == []
        assert store.load_conversations() == {}


def test_an_unreadable_record_fails_closed():
    with open_memory_store() as store:
        store.save_conversation("c", b"{", durable=False)
        [record] = ConversationRegistry(store).restored
    assert (record.conversation, record.phase) == ("c", "paused")


def test_a_pause_that_cannot_be_stored_is_not_acknowledged():
    with closing(sqlite3.connect(":memory:", autocommit=True)) as connection:
        connection.executescript("CREATE TABLE conversations (conversation, record); PRAGMA query_only = ON")
        registry = ConversationRegistry(StateStore(connection))
        registry.apply_chunk(TextChunk(conversation="c", text="Speech needs no disk."))
        with pytest.raises(BusyError, match="cannot be stored"):
            registry.apply_chunk(PauseChunk(conversation="c"))

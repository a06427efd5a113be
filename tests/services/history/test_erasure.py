import random
import string
from pathlib import Path

import pytest

from erc_services.history.actions import add_action
from erc_services.history.audit import AuditEntry, add_audit_entry, list_audit_entries
from erc_services.history.database import DEFAULT_RETENTION_SECONDS, History
from erc_services.history.erasure import (
    compact_if_due,
    expire_calls,
    find_erased_keys,
    forget_call,
    forget_conversations,
)
from erc_services.history.filters import ALL_CALLS
from erc_services.history.keys import compute_epoch_key
from erc_services.history.recording.writer import ReceivedEvent, write_events
from erc_services.history.schema import metadata
from erc_services.history.search import search_calls
from erc_stream.errors import InputError
from tests.support.event_builder import EventBuilder
from tests.support.history import dump_rows, store_calls

DAY_SECONDS = 86_400


def list_conversations(history, query=""):
    return sorted(hit.call.conversation for hit in search_calls(history, query, ALL_CALLS))


def read_stored_bytes(history):
    """SQLite's files, or PostgreSQL's rows, planner statistics and full-text index file."""
    if history.dialect.engine.name == "sqlite":
        path = Path(history.dialect.description)
        return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
    with history.read() as connection:
        connection.exec_driver_sql("CHECKPOINT")
        queries = [f"SELECT t::text FROM {name} t" for name in metadata.tables]
        queries.append("SELECT t::text FROM pg_stats t WHERE schemaname = current_schema")
        queries.append("SELECT encode(pg_read_binary_file(pg_relation_filepath('turn_index')), 'escape')")
        rows = [row for query in queries for row in connection.exec_driver_sql(query).scalars()]
    return "".join(rows).encode()


def store_random_calls(history, call_count):
    """Interleave calls whose every text is a unique word, and return each call's words, its id first."""
    generator = random.Random(7)
    words = [
        ["".join(generator.choices(string.ascii_lowercase, k=14)) for _ in range(24)]
        for _ in range(call_count)
    ]
    builders = []
    for name, tag, _note, *texts in words:
        builders.append(EventBuilder(name, tags={"customer": tag}, epoch=1))
        for text in texts:
            builders[-1].add_turn(f"{text} said", "anger", causes=[1])
        builders[-1].add_alert(cause=1).add_summary()
    events = [
        event for group in zip(*(builder.events for builder in builders), strict=True) for event in group
    ]
    for start in range(0, len(events), 400):
        write_events(
            history, [ReceivedEvent(event, history.clock()) for event in events[start : start + 400]]
        )
    for name, _tag, note, *_ in words[:3]:
        add_action(history, compute_epoch_key(name, 1), name, kind="note", value=note, user_name="ann")
        add_audit_entry(
            history, AuditEntry(created_at=history.clock(), user_name="ann", action="view", conversation=name)
        )
    return words


def find_stored_words(history, words):
    """The full-text index stores a stem, after the prefix that it shares with the word before."""
    stored_bytes = read_stored_bytes(history)
    return [word for word in words if word[3:10].encode() in stored_bytes]


def test_forget_leaves_nothing_of_a_call_while_another_process_has_the_database_open(
    history, history_location
):
    words = store_random_calls(history, 30)
    erased_words = [word for call in words[::2] for word in call]
    assert find_stored_words(history, words[0]) == words[0]

    with History(history_location) as other:
        call_counts = forget_conversations(other, [call[0] for call in words[::2]], user_name="ann")

    assert set(call_counts.values()) == {1}
    assert find_stored_words(history, erased_words) == []
    assert find_stored_words(history, words[1]) == words[1]
    assert list_conversations(history, "said") == sorted(call[0] for call in words[1::2])
    entries = list_audit_entries(history, conversation=words[0][0])
    assert [(entry.action, entry.user_name) for entry in entries] == [("view", "ann"), ("erase", "ann")]


def test_the_retention_hides_a_call_at_once_and_then_leaves_nothing(history):
    words = store_random_calls(history, 3)
    history.clock.now += DEFAULT_RETENTION_SECONDS - 1
    store_calls(history, EventBuilder("recent", epoch=1).add_escalation())
    assert expire_calls(history) == 0

    history.clock.now += 2
    assert list_conversations(history) == ["recent"]
    assert expire_calls(history) == 3
    compact_if_due(history)
    assert find_stored_words(history, words[0][1:]) == []
    assert list_conversations(history, "fee") == ["recent"]
    assert len(list_audit_entries(history)) == 3

    history.clock.now += 365 * DAY_SECONDS
    expire_calls(history)
    assert {name for name, rows in dump_rows(history).items() if rows} == {"settings"}


def test_a_replay_restores_neither_an_expired_call_nor_a_forgotten_one(history):
    published_at = history.clock()
    stored, unstored, expired = (EventBuilder(name, epoch=1).add_escalation() for name in ("a", "b", "c"))
    store_calls(history, stored)
    history.clock.now += 5
    assert forget_conversations(history, ["a", "b"], user_name="ann") == {"a": 1, "b": 0}

    history.clock.now += 5
    store_calls(history, stored, unstored, received_at=published_at)
    store_calls(history, stored.add_summary(), unstored.add_summary())
    store_calls(history, expired, received_at=published_at - DEFAULT_RETENTION_SECONDS)
    assert dump_rows(history)["events"] == []

    store_calls(history, EventBuilder("a", epoch=2).add_turn("A new call with the same id"))
    assert list_conversations(history) == ["a"]


@pytest.mark.parametrize("is_one_batch", [False, True])
def test_an_erased_status_erases_every_epoch_of_its_call_only(history, is_one_batch):
    earlier = EventBuilder("c", epoch=1).add_turn("Keep this", "neutral").add_summary()
    first = EventBuilder("c", epoch=2).add_escalation().add_status("timed_out").add_summary()
    second = EventBuilder("c", epoch=3).add_status("state_reset").add_turn("Hello?").add_summary()
    if not is_one_batch:
        store_calls(history, earlier, first, second)

    assert store_calls(history, earlier, first, second.add_status("erased")).has_erasure
    assert not store_calls(history, earlier, first, second).has_erasure
    assert [hit.call.turn_count for hit in search_calls(history, "", ALL_CALLS)] == [1]
    compact_if_due(history)
    assert b"dare" not in read_stored_bytes(history)


def test_a_call_that_is_not_stored_yet_can_be_erased_with_its_notes(history):
    key, call = compute_epoch_key("c", 1), EventBuilder("c", epoch=1).add_escalation()
    add_action(history, key, "c", kind="note", value="Call her back", user_name="ann")
    forget_call(history, key, "c", user_name="bob", client_address="127.0.0.1")

    assert store_calls(history, call).erased_keys == {key}
    assert find_erased_keys(history, [key, compute_epoch_key("c", 2)]) == {key}
    with pytest.raises(InputError, match="erased"):
        add_action(history, key, "c", kind="note", value="Too late", user_name="ann")
    assert b"her back" not in read_stored_bytes(history)


def test_every_table_is_erased_with_its_call_or_holds_no_call_text():
    unlinked = {name for name, table in metadata.tables.items() if not table.foreign_keys}

    assert unlinked == {"calls", "actions", "audit_log", "tombstones", "settings"}
    assert {key.ondelete for table in metadata.tables.values() for key in table.foreign_keys} == {"CASCADE"}

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from erc_services.history.actions import add_action, list_actions
from erc_services.history.erasure import forget_conversations
from erc_services.history.filters import ALL_CALLS
from erc_services.history.recording.files import FileRecorder
from erc_services.history.search import search_calls
from tests.support.event_builder import EventBuilder
from tests.support.history import dump_rows


def build_file_events(name, text="How dare you!", emotion="anger", **metadata):
    call = EventBuilder(name).add_turn(text, emotion, [1]).add_alert().add_alert("cleared").add_alert()
    return [replace(event, **metadata) for event in call.add_summary(open_alerts=()).events]


def record_files(history, *files):
    with FileRecorder(history) as recorder:
        for event in (event for events in files for event in events):
            recorder.add_event(event)
    return recorder


def list_calls(history):
    return [hit.call for hit in search_calls(history, "", ALL_CALLS)]


def get_past_time(history, day_count):
    return datetime.fromtimestamp(int(history.clock()) - day_count * 86_400, UTC)


def test_files_with_one_name_are_told_apart_by_content_and_a_repeat_changes_nothing(history):
    record_files(history, build_file_events("call"), build_file_events("call~2", "Second"))
    record_files(history, build_file_events("call", "Third"))
    rows = dump_rows(history)
    assert sorted(call.conversation for call in list_calls(history)) == ["call", "call", "call~2"]

    history.clock.now += 60
    record_files(
        history, build_file_events("call", "Second"), build_file_events("call~2"), build_file_events("call")
    )
    assert dump_rows(history) == rows


def test_a_new_analysis_replaces_the_old_one_and_keeps_its_link_notes_and_metadata(history):
    record_files(history, build_file_events("call"))
    (call,) = list_calls(history)
    note = add_action(history, call.key, "call", kind="note", value="Seen", user_name="ann")
    started_at = get_past_time(history, 3)
    record_files(history, build_file_events("call", started_at=started_at, tags=["vip"]))
    record_files(history, build_file_events("call", emotion="sadness"))

    (hit,) = search_calls(history, "dare", ALL_CALLS)
    assert (hit.call.key, hit.call.tags, hit.call.started_at) == (call.key, ["vip"], started_at.timestamp())
    assert [turn.emotion for turn in hit.turns] == ["sadness"]
    assert list_actions(history, [call.key]) == [note]


def test_the_same_words_at_another_time_are_another_call(history):
    files = [build_file_events("call", started_at=get_past_time(history, days)) for days in (1, 2, 91)]
    record_files(history, *files)

    assert len(record_files(history, *reversed(files)).expired_keys) == 1
    assert len(list_calls(history)) == 2


def test_a_forgotten_file_stays_forgotten_and_another_with_its_name_is_stored(history):
    files = [build_file_events("call", started_at=get_past_time(history, days)) for days in (1, 2)]
    record_files(history, *files)
    assert forget_conversations(history, ["call"], user_name="ann") == {"call": 2}

    other = build_file_events("call", "Another caller", started_at=get_past_time(history, 1))
    assert len(record_files(history, *files, other).erased_keys) == 2
    assert len(list_calls(history)) == len(search_calls(history, "another", ALL_CALLS)) == 1


def test_an_interrupt_keeps_the_ended_calls_only(history):
    with pytest.raises(KeyboardInterrupt), FileRecorder(history) as recorder:
        for event in build_file_events("ended") + build_file_events("open")[:-1]:
            recorder.add_event(event)
        raise KeyboardInterrupt

    assert [call.conversation for call in list_calls(history)] == ["ended"]

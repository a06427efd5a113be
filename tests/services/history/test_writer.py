import random
from datetime import UTC, datetime

from msgspec.structs import replace
from sqlalchemy import select

from erc_services.history.call_summary import build_view
from erc_services.history.calls import load_call
from erc_services.history.database import History
from erc_services.history.filters import ALL_CALLS, CallFilter
from erc_services.history.keys import compute_epoch_key
from erc_services.history.recording.writer import ReceivedEvent, write_events
from erc_services.history.schema import calls, causes, turns
from erc_services.history.search import search_calls
from erc_stream.records.events import Reason
from tests.support.event_builder import EventBuilder
from tests.support.history import dump_rows, store_calls


def read_rows(history, *columns):
    with history.read() as connection:
        return [tuple(row) for row in connection.execute(select(*columns).order_by(*columns))]


def build_recovered_call(name, epoch=1):
    call = EventBuilder(name, tags={"queue": "billing"}, epoch=epoch).add_escalation()
    call.add_agent_turn("Sorry.").add_agent_turn("I have refunded the fee.").add_alert("cleared")
    for text in "Oh.", "Good.", "Thank you.":
        call.add_turn(text, "joy")
    return call.add_summary(reason=Reason(1, "caller", "I am calling about a fee."))


def build_timed_out_call(name):
    first = EventBuilder(name, epoch=1).add_escalation().add_status("timed_out").add_summary()
    second = EventBuilder(name, epoch=2).add_status("state_reset").add_agent_turn("Still there?")
    return first, second.add_turn("Stop asking!", "anger", causes=[1]).add_summary()


def test_a_call_is_stored_with_its_events_and_derived_rows(history):
    call = build_recovered_call("c")
    store_calls(history, call)

    recorded = load_call(history, compute_epoch_key("c", 1), ALL_CALLS)
    assert recorded.events == call.events
    assert (recorded.call.outcome, recorded.call.risk) == ("recovered", call.events[-1].risk)
    assert (recorded.call.turn_count, recorded.call.alert_count, recorded.call.duration) == (8, 1, 40)
    assert (recorded.call.tags, recorded.call.started_at) == (["queue: billing"], history.clock())
    assert read_rows(history, *calls.c["reason_turn", "main_cause_turn", "recovery_reply_turn"]) == [
        (1, 2, 5)
    ]
    assert read_rows(history, *causes.c["turn", "cause_turn", "sentiment", "quote"]) == [
        (3, 2, "negative", "That is your problem."),
        (3, 3, "negative", "How dare you!"),
    ]


def test_any_batching_with_replays_gives_the_same_rows(history, tmp_path):
    builders = [build_recovered_call("a"), build_recovered_call("a", epoch=9), *build_timed_out_call("b")]
    streams = [[e for b in builders if b.name == name for e in b.events] for name in "ab"]
    generator, events = random.Random(1), []
    while streams := [stream for stream in streams if stream]:
        events.append(ReceivedEvent(generator.choice(streams).pop(0), history.clock()))
    position = 0
    while position < len(events):
        start, position = (
            max(position - generator.choice([0, 0, 3, 40]), 0),
            position + generator.randint(1, 4),
        )
        write_events(history, events[start:position])

    with History(tmp_path / "reference.db", create=True) as reference:
        assert write_events(reference, events + events).event_count == len(events)
        assert dump_rows(history) == dump_rows(reference)
    assert write_events(history, events).event_count == 0
    assert len(search_calls(history, "", ALL_CALLS)) == 3


def test_a_continued_call_numbers_its_turns_as_the_view_does(history):
    store_calls(history, *build_timed_out_call("c"))

    (hit,) = search_calls(history, "asking", ALL_CALLS)
    recorded = load_call(history, compute_epoch_key("c", 2), ALL_CALLS)
    assert hit.call.key == compute_epoch_key("c", 1) == recorded.call.key
    assert hit.turns[0].turn == build_view(recorded.events).last_turn.turn == 5
    assert (5, 4) in read_rows(history, causes.c.turn, causes.c.cause_turn)


def test_missing_events_make_a_call_incomplete_until_they_are_replayed(history):
    call = build_recovered_call("c")
    write_events(history, [ReceivedEvent(event, history.clock()) for event in call.events[4:]])
    assert read_rows(history, calls.c.outcome) == [("incomplete",)]

    assert store_calls(history, call).event_count == 4
    assert read_rows(history, calls.c.outcome) == [("recovered",)]
    assert (
        len(search_calls(history, "dare", ALL_CALLS)) == len(search_calls(history, "calling", ALL_CALLS)) == 1
    )


def test_a_transfer_moves_a_call_to_the_new_queue(history):
    call = EventBuilder("c", tags={"queue": "sales"}, epoch=1).add_turn("Hello")
    store_calls(history, call)
    started_at = datetime.fromtimestamp(int(history.clock()) - 60, UTC)
    transferred = replace(call.add_turn("Again").events[-1], tags={"queue": "billing"}, started_at=started_at)
    write_events(history, [ReceivedEvent(transferred, history.clock())])

    assert search_calls(history, "", CallFilter(allowed_tags=frozenset({"queue: sales"}))) == []
    (hit,) = search_calls(history, "", CallFilter(allowed_tags=frozenset({"queue: billing"})))
    assert (hit.call.started_at, hit.call.outcome) == (started_at.timestamp(), None)


def test_emotions_of_a_speaker_who_turns_out_to_be_an_agent_are_not_indexed(history):
    call = EventBuilder("c", epoch=1).add_turn("What now?", "anger", [1], speaker="desk", role="unknown")
    store_calls(history, call.add_agent_turn("How can I help?").add_turn("Hello", "neutral").add_summary())

    assert read_rows(history, turns.c.turn, turns.c.emotion) == [(1, None), (2, None), (3, "neutral")]
    assert read_rows(history, causes.c.turn) == []


def test_nul_characters_and_huge_numbers_are_stored(history):
    call = EventBuilder("c\0", tags={"k\0": "v\0"}, epoch=2**64 - 1).add_turn(
        "null\0byte\t\\N\n", "anger", [1]
    )
    call.add_turn("Next").add_summary(turns=2**40)
    call.events[-2] = replace(call.events[-2], turn=2**40)
    store_calls(history, call)

    (hit,) = search_calls(history, "byte", CallFilter(allowed_tags=frozenset({"k\0: v\0"})))
    assert hit.turns[0].text == "null\ufffdbyte\t\\N\n"
    assert load_call(history, hit.call.key, ALL_CALLS).events == call.events

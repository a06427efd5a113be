import tracemalloc

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from erc_services.conversations.store import ConversationStore, StoreLimits, make_erasure_event
from erc_stream import PauseChunk, ResumeChunk, TextChunk
from erc_stream.records.status import STATUS_EFFECTS
from tests.support.event_builder import EventBuilder


class ManualClock:
    now = 0.0

    def __call__(self):
        return self.now


def make_store(events, **limits):
    store = ConversationStore(StoreLimits(**limits), ManualClock())
    for event in events:
        store.add_event(event)
    return store


def get_state(call):
    return make_store(call.events).get_card(call.name).state


def get_card(*calls):
    return make_store([event for call in calls for event in call.events]).get_card(calls[0].name)


@pytest.mark.parametrize(
    ("gap", "closing_code", "expected"),
    [
        ("paused", "resumed", "calm"),
        ("delayed", "caught_up", "calm"),
        ("no_audio", "audio_resumed", "incomplete"),
        ("not_english", "english_resumed", "incomplete"),
    ],
)
def test_a_call_is_unmonitored_until_its_gap_is_closed(gap, closing_code, expected):
    call = EventBuilder("c").add_status(gap, "caller").add_turn("Hello.", "joy")
    assert get_state(call) == "unmonitored"
    assert get_state(call.add_status(closing_code, "desk")) == "unmonitored"
    assert get_state(call.add_status(closing_code, "caller")) == expected


@pytest.mark.parametrize("code", [code for code, effect in STATUS_EFFECTS.items() if effect.loses_input])
def test_a_call_that_lost_input_is_never_calm_again_and_gives_the_reason(code):
    call = EventBuilder("c").add_turn("Hello.", "joy").add_status(code, message="the reason")
    assert get_state(call.add_agent_turn("Are you there?")) == "unmonitored"
    assert get_state(call.add_turn("Yes.", "neutral")) in ("unmonitored", "incomplete")
    card = get_card(call.add_summary())
    assert (card.state, card.gap, card.headline) == ("incomplete", None, "the reason")


def test_no_audio_is_closed_by_a_state_reset_and_a_delay_by_the_end():
    call = (
        EventBuilder("c").add_status("no_audio", "caller").add_status("state_reset").add_turn("Hello.", "joy")
    )
    assert get_card(call).gap is None
    card = get_card(EventBuilder("c").add_turn("Hello.", "joy").add_status("delayed").add_summary())
    assert (card.state, card.gap) == ("calm", None)


def test_the_latest_delay_is_shown_once():
    call = EventBuilder("c").add_turn("Hello.", "joy")
    for seconds in 6, 20, 140:
        call.add_status("delayed", message=f"analysis is {seconds} s behind", seconds=seconds)
    store = make_store(call.events)
    assert store.get_card("c").gap == "analysis is 140 s behind"
    assert [line.text for line in store.get_view("c").transcript.lines][1:] == ["analysis is 140 s behind"]


def test_a_call_that_lacks_any_one_event_is_never_calm():
    call = (
        EventBuilder("c")
        .add_turn("Hello.", "joy")
        .add_status("paused")
        .add_status("resumed")
        .add_agent_turn("Done.")
    )
    events = call.add_turn("Thanks.", "joy").add_turn("Bye.", "joy").add_summary().events
    assert make_store(events).get_card("c").state == "calm"
    for index in range(len(events) - 2):
        remaining = events[:index] + events[index + 1 :]
        assert make_store(remaining[:-1]).get_card("c").state == "incomplete"
        assert make_store(remaining).get_card("c").state == "incomplete"


@pytest.mark.parametrize("is_timed_out", [False, True])
def test_a_new_epoch_keeps_the_earlier_turns_and_alert_until_the_customer_recovers(is_timed_out):
    first = EventBuilder("c", tags={"queue": "billing"}).add_escalation()
    if is_timed_out:
        first.add_status("timed_out").add_summary()
    second = (
        EventBuilder("c", epoch=1)
        .add_status("state_reset")
        .add_agent_turn("Sorry.")
        .add_turn("Well.", "neutral", causes=[1])
    )
    store = make_store(first.events + second.events)
    card, turns = store.get_card("c"), store.get_view("c").get_detail().lines[-2:]
    assert (card.state, card.ended, card.quote.turn, card.tags) == ("alert", False, 2, ["queue: billing"])
    assert card.incomplete
    assert [(turn.turn, turn.start) for turn in turns] == [(4, 14), (5, 19)]
    assert turns[1].causes[0].quote.turn == 4
    assert get_card(first, second.add_turn("Good.", "joy").add_turn("Thanks.", "joy")).state == "incomplete"
    card = get_card(first, second.add_summary())
    assert (card.state, card.turn_count) == ("incomplete", 7)


def test_a_new_epoch_without_a_reset_status_is_incomplete_unless_the_earlier_call_had_ended():
    second = EventBuilder("c", epoch=1).add_turn("Hello.", "joy")
    assert get_card(EventBuilder("c").add_turn("Hello.", "joy"), second).state == "incomplete"
    old_format = (
        EventBuilder("c")
        .add_turn("Hello.", "joy")
        .add_status("timed_out")
        .add_summary(outcome=None, risk=None)
    )
    assert get_card(old_format, second).state == "incomplete"
    card = get_card(EventBuilder("c").add_escalation().add_summary(), second)
    assert (card.state, card.turn_count) == ("calm", 1)


def test_ended_calls_are_ranked_by_outcome_and_then_risk():
    calls = [
        EventBuilder("calm").add_turn("Hello.", "joy"),
        EventBuilder("recovered").add_escalation().add_turn("Thanks.", "joy").add_alert("cleared"),
        EventBuilder("incomplete").add_turn("Hello.", "joy").add_status("input_incomplete"),
        EventBuilder("upset").add_escalation(),
        EventBuilder("furious").add_escalation().add_turn("Thieves!", "anger").add_turn("Liars!", "anger"),
    ]
    store = make_store(event for call in calls for event in call.add_summary().events)
    cards = sorted(map(store.get_card, store.names), key=lambda card: card.rank)
    assert [card.name for card in cards] == [call.name for call in reversed(calls)]
    assert [card.state for card in cards] == ["upset", "upset", "incomplete", "recovered", "calm"]


def test_the_latest_value_of_each_tag_is_kept():
    events = (
        EventBuilder("c")
        .add_turn("Hello.", "joy")
        .add_agent_turn("Transferring.")
        .add_agent_turn("Billing.")
        .events
    )
    tags = [{"queue": "sales", "site": 1}, ["vip"], {"queue": "billing"}, None]
    store = make_store(replace(event, tags=tag) for event, tag in zip(events, tags, strict=True))
    assert store.get_card("c").tags == ["queue: billing", "site: 1", "vip"]


def test_an_erased_call_does_not_return_with_duplicates_or_in_a_replay():
    events = EventBuilder("c").add_status("timed_out").add_summary().events
    events += EventBuilder("c", epoch=1).add_status("state_reset").add_escalation().add_summary().events
    erasure = make_erasure_event(make_store(events).get_view("c"))
    store = make_store([*events, erasure, *events, erasure])
    assert (store.names, store.size_bytes) == ([], 0)
    store.add_event(EventBuilder("c", epoch=2).add_agent_turn("A new call.").events[0])
    assert store.get_card("c").turn_count == 1


def test_replayed_events_keep_their_age():
    store = ConversationStore(clock=lambda: 5_000.0)
    EventBuilder("idle", lambda event: store.add_event(event, 4_000.0)).add_escalation()
    EventBuilder("expired", lambda event: store.add_event(event, 4_000.0)).add_escalation().add_summary()
    store.expire_conversations()
    assert store.names == ["idle"]
    assert store.get_card("idle").alert_raised_at == 4_000
    assert "no event has arrived" in store.get_card("idle").gap


def test_a_call_is_not_calm_once_it_is_silent_or_events_were_missed():
    clock = ManualClock()
    store = ConversationStore(clock=clock)
    call = EventBuilder("c", store.add_event).add_turn("Hello.", "joy")
    clock.now = 61
    store.expire_conversations()
    assert store.get_card("c").state == "unmonitored"
    call.add_turn("Still here.", "neutral")
    assert store.get_card("c").state == "calm"
    store.mark_events_missed()
    assert store.get_card("c").state == "unmonitored"


def test_an_alert_outranks_a_gap_until_it_clears_and_is_remembered_at_the_end():
    call = EventBuilder("c").add_escalation().add_status("paused")
    card = make_store(call.events).get_card("c")
    assert (card.state, card.gap, card.quote.text) == ("alert", "paused", "That is your problem.")
    assert get_state(call.add_status("resumed").add_alert("cleared")) == "upset"
    assert make_store(call.events).get_card("c").quote.turn == 2
    assert get_state(call.add_turn("Thanks.", "joy")) == "calm"
    assert get_state(call.add_summary()) == "recovered"


def test_the_most_negative_speaker_decides_the_state():
    assert (
        get_state(
            EventBuilder("c").add_turn("No!", "anger", speaker="a").add_turn("Nice.", "joy", speaker="b")
        )
        == "upset"
    )


def test_an_agent_never_shows_an_emotion():
    call = EventBuilder("c").add_turn("Ugh.", "anger", speaker="desk", role="unknown")
    store = make_store(call.add_turn("Ugh.", "anger", causes=[1], speaker="desk", role="agent").events)
    card, turn = store.get_card("c"), store.get_view("c").last_turn
    assert (card.state, card.valences, turn.result, turn.causes) == ("waiting", [], None, [])


@settings(max_examples=30)
@given(st.data())
def test_duplicates_change_nothing_even_from_an_earlier_epoch(data):
    events = (
        EventBuilder("c", epoch=7).add_escalation().events
        + EventBuilder("c", epoch=3).add_escalation().add_summary().events
    )
    repeated = []
    for index, event in enumerate(events):
        repeated += [event, *data.draw(st.lists(st.sampled_from(events[: index + 1]), max_size=3))]
    original, duplicated = make_store(events), make_store(repeated)
    assert (original.get_card("c"), original.get_view("c").get_detail()) == (
        duplicated.get_card("c"),
        duplicated.get_view("c").get_detail(),
    )
    assert [line.line for line in original.get_view("c").transcript.lines] == list(range(1, 10))


def test_a_call_joined_at_any_event_says_so_and_learns_of_its_open_alert_at_the_end():
    call = EventBuilder("c").add_escalation()
    events = call.add_summary(open_alerts=(call.events[-1],)).events
    for first in range(len(events)):
        store = make_store(events[first:])
        card, alerts = store.get_card("c"), store.get_view("c").get_detail().alerts
        assert (card.incomplete is not None, len(alerts), card.state) == (first > 0, 1, "upset")


def test_live_talk_metrics_equal_those_of_the_summary(engine):
    def make_text_chunk(speaker, start, end):
        return TextChunk(conversation="c", speaker=speaker, start=start, end=end, text="I was saying that")

    pause = [PauseChunk(conversation="c"), ResumeChunk(conversation="c")]
    events = list(
        engine.process(
            [
                make_text_chunk("a", 0, 5),
                make_text_chunk("b", 3, 6),
                make_text_chunk("a", 10, 12),
                *pause,
                make_text_chunk("b", 40, 41),
            ]
        )
    )
    live, final = (
        make_store(event_list).get_view("c").get_detail().metrics for event_list in (events[:-1], events)
    )
    assert live == final
    assert (live.dead_air, [speaker.interruptions for speaker in live.speakers]) == (4, [0, 1])


def test_ended_and_abandoned_calls_expire():
    clock, notified = ManualClock(), []
    store = ConversationStore(StoreLimits(ended_retention_seconds=100, live_retention_seconds=200), clock)
    EventBuilder("ended", store.add_event).add_escalation().add_summary()
    EventBuilder("abandoned", store.add_event).add_escalation()
    store.listeners.add(notified.append)
    for clock.now, expected_names in (99, ["abandoned", "ended"]), (100, ["abandoned"]), (200, []):
        store.expire_conversations()
        assert store.names == expected_names
    assert (notified[-2:], store.size_bytes) == (["ended", "abandoned"], 0)


def test_ended_calls_are_evicted_first_and_evicting_a_live_one_is_reported():
    store = ConversationStore(StoreLimits(max_conversation_count=2))
    EventBuilder("oldest", store.add_event).add_agent_turn("Hello.")
    EventBuilder("ended", store.add_event).add_summary()
    EventBuilder("newer", store.add_event).add_agent_turn("Hello.")
    assert (store.names, store.over_capacity) == (["oldest", "newer"], False)
    EventBuilder("newest", store.add_event).add_agent_turn("Hello.")
    assert (store.names, store.over_capacity) == (["newer", "newest"], True)


def test_a_call_with_an_alert_is_evicted_last():
    store = ConversationStore(StoreLimits(max_conversation_count=2))
    EventBuilder("alerted", store.add_event).add_escalation()
    for name in "older", "newer":
        EventBuilder(name, store.add_event).add_agent_turn("Hello.")
    assert store.names == ["alerted", "newer"]


def test_long_calls_drop_their_oldest_lines_but_not_their_alerts():
    call = EventBuilder("c").add_escalation()
    for _ in range(20):
        call.add_agent_turn("More.")
    detail = make_store(call.events, max_line_count=5).get_view("c").get_detail()
    assert (detail.first_line, len(detail.lines)) == (20, 5)
    assert detail.alerts[0].cause.text == "That is your problem."


def test_the_size_limit_bounds_real_memory():
    calls = [EventBuilder(f"c{number}").add_escalation() for number in range(5)]
    for call in calls:
        for _ in range(200):
            call.add_turn("🙂" * 1_000, "joy", causes=[2]).add_alert(rule="flapping").add_alert(
                "cleared", rule="flapping"
            )
    copies = (
        msgspec.json.decode(msgspec.json.encode(event), type=type(event))
        for call in calls
        for event in call.events
    )
    tracemalloc.start()
    store = make_store(copies, max_size_bytes=1_000_000)
    heap_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert heap_bytes < 1_200_000
    assert (
        store.size_bytes
        == sum(store.get_view(name).transcript.size_bytes for name in store.names)
        <= 1_000_000
    )
    assert [store.get_card(call.name).state for call in calls] == ["alert"] * 5


def test_an_event_that_cannot_be_applied_makes_only_its_own_call_incomplete():
    turn, emotion = EventBuilder("bad").add_turn("Hello.", "joy").events
    store = make_store(
        [replace(turn, text=None), emotion, *EventBuilder("good").add_turn("Hello.", "joy").events]
    )
    assert [store.get_card(name).state for name in ("bad", "good")] == ["incomplete", "calm"]

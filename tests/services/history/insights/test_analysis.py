import random
from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest

from erc_services.history.actions import add_action
from erc_services.history.erasure import forget_conversations
from erc_services.history.filters import ALL_CALLS, CallFilter
from erc_services.history.insights.analysis import analyze_period
from erc_services.history.keys import compute_epoch_key
from erc_stream.errors import InputError
from erc_stream.records.events import Reason
from tests.support.causes import RECOVERY_REPLY, build_call, build_calls, list_wordings
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls

DAY_SECONDS = 86_400
BILLING, DELIVERY = {"queue": "billing"}, {"queue": "delivery"}


def store_past_calls(history, days_ago, calls):
    store_calls(history, *calls, received_at=history.clock() - days_ago * DAY_SECONDS)


def get_insights(history, **filter_fields):
    return analyze_period(history, replace(ALL_CALLS, **filter_fields)).insights


def get_causes(history):
    calls = analyze_period(history, ALL_CALLS).calls
    return {call.record.conversation: call.cause and call.cause.text for call in calls}


def test_a_week_is_counted_and_compared_with_the_week_before(history):
    store_past_calls(
        history, 9, build_calls("charge", 20, prefix="old-") + build_calls("parcel", 80, outcome="calm")
    )
    store_past_calls(history, 3, build_calls("charge", 30, tags=BILLING))
    store_past_calls(history, 1, build_calls("charge", 10, prefix="r-", outcome="recovered", tags=BILLING))
    store_past_calls(history, 1, build_calls("parcel", 16, prefix="new-", tags=DELIVERY))
    store_past_calls(history, 1, build_calls("password", 24, outcome="calm", tags=DELIVERY))
    insights = get_insights(history)

    period, (charge, parcel) = insights.period, insights.causes
    assert (period.conversation_count, period.upset_rate, insights.previous_period.upset_rate) == (
        80,
        0.7,
        0.2,
    )
    assert (charge.conversation_count, charge.previous_count, charge.trend) == (40, 20, "rising")
    assert (charge.share, charge.change, charge.recovered_share) == (0.5, 1.5, 0.25)
    assert (charge.daily_counts, charge.is_small_sample) == ([30, 0, 10], False)
    assert (parcel.conversation_count, parcel.trend, parcel.change, parcel.is_small_sample) == (
        16,
        "new",
        None,
        True,
    )
    assert insights.new_and_rising == [parcel, charge]
    assert sorted(quote.text for quote in parcel.quotes) == sorted(list_wordings("parcel"))
    assert all(
        quote.call == compute_epoch_key(quote.conversation, 0) and quote.turn == 1 for quote in parcel.quotes
    )
    assert [(reply.conversation_count, reply.quotes[0].text) for reply in insights.replies] == [
        (10, RECOVERY_REPLY)
    ]
    assert [day.upset_rate for day in insights.days] == [1.0, None, 0.52]
    assert [(row.value, row.upset_rate) for row in insights.tags[0].values] == [
        ("billing", 1.0),
        ("delivery", 0.4),
    ]


def test_a_new_cause_is_split_from_an_old_one_that_it_resembles(history):
    generator = random.Random(0)
    for days_ago in 10, 1:
        texts = generator.choices(list_wordings("charge") + list_wordings("parcel"), k=200)
        store_past_calls(
            history, days_ago, [build_call(f"{days_ago}-{i}", text) for i, text in enumerate(texts)]
        )
    store_past_calls(history, 1, [build_call(f"n{i}", "You charged my card a surcharge.") for i in range(15)])
    (cause,) = get_insights(history).new_and_rising
    assert (cause.trend, cause.conversation_count) == ("new", 15)
    assert "surcharge" in cause.label.lower()


@pytest.mark.parametrize(
    ("counts_by_days_ago", "expected_day_count", "expected_call_count"),
    [({40: 50, 49: 1}, 7, 50), ({2: 1, 20: 50, 60: 1}, 28, 51), ({30: 6, 79.5: 6}, 50, 12), ({}, 7, 0)],
)
def test_the_default_period_ends_with_the_latest_call_and_grows_until_it_has_enough(
    history, counts_by_days_ago, expected_day_count, expected_call_count
):
    for days_ago, count in counts_by_days_ago.items():
        store_past_calls(history, days_ago, build_calls("charge", count, prefix=f"{days_ago}-"))
    period = get_insights(history).period
    assert ((period.until - period.since).days, period.conversation_count) == (
        expected_day_count,
        expected_call_count,
    )


def test_any_period_is_computed_or_refused(history):
    store_past_calls(history, 1, build_calls("charge", 2))
    now = history.clock()
    bounds = [-6e10, 0.0, now - 2 * DAY_SECONDS, now, 2.5e11]
    for index, since in enumerate(bounds):
        for until in bounds[index + 1 :]:
            expected = 2 if since < now - DAY_SECONDS < until else 0
            assert get_insights(history, since=since, until=until).period.conversation_count == expected
        assert get_insights(history, until=since).period.conversation_count == (2 if since >= now else 0)
    with pytest.raises(InputError, match="the period is empty"):
        get_insights(history, since=now, until=now - 1)


def test_days_begin_in_the_given_time_zone(history):
    store_calls(history, *build_calls("charge", 1), received_at=history.clock() // DAY_SECONDS * DAY_SECONDS)
    tokyo, lima = (
        analyze_period(history, ALL_CALLS, ZoneInfo(name)).insights for name in ("Asia/Tokyo", "America/Lima")
    )
    assert (tokyo.days[0].day - lima.days[0].day).days == 1


def test_open_and_incomplete_calls_do_not_lower_the_upset_rate(history):
    incomplete = EventBuilder("incomplete").add_agent_turn("Hello?").add_summary()
    store_calls(
        history, incomplete, EventBuilder("open").add_turn("Hi.", "neutral"), build_call("upset", "A fee.")
    )
    period = get_insights(history).period
    assert (period.conversation_count, period.upset_rate, period.is_small_sample) == (3, 1.0, True)


def test_the_reason_is_the_cause_where_no_other_names_a_topic(history):
    text = "My broadband is down."
    for name, emotion, causes in ("self", "anger", [2]), ("none", "anger", []), ("calm", "joy", [1]):
        call = EventBuilder(name).add_turn(text, "neutral").add_turn("Unbelievable!", emotion, causes)
        store_calls(history, call.add_summary(reason=Reason(1, "caller", text)))
    assert get_causes(history) == {"self": text, "none": text, "calm": None}


def test_corrections_replace_the_models_emotions_and_causes(history):
    fee, refusal = "I was charged a late fee.", "Our policy forbids refunds."
    corrections = {"calmed": ("emotion", "neutral"), "moved": ("cause", "2"), "removed": ("cause", "")}
    for name, (kind, value) in (
        corrections | {"noted": ("note", "2"), "angered": ("emotion", "anger")}
    ).items():
        call = EventBuilder(name).add_turn(fee, "neutral").add_agent_turn(refusal)
        store_calls(
            history, call.add_turn("Great.", "joy" if name == "angered" else "anger", [1]).add_summary()
        )
        add_action(history, compute_epoch_key(name, 0), name, kind=kind, value=value, user_name="u", turn=3)
    assert get_causes(history) == {
        "calmed": None,
        "moved": refusal,
        "removed": None,
        "noted": fee,
        "angered": fee,
    }


def test_tags_rank_by_evidence_and_identifiers_are_omitted(history):
    outcomes = {"one": ["upset"], "most": ["upset"] * 8 + ["calm"] * 2, "none": ["calm"] * 5}
    calls = [
        build_call(f"{team}{index}", "A fee.", outcome, {"team": team, "ticket": f"{team}{index}"})
        for team, team_outcomes in outcomes.items()
        for index, outcome in enumerate(team_outcomes)
    ]
    store_calls(history, *calls, build_call("vip", "A fee.", tags=["vip"]))
    breakdowns = {tags.name: [row.value for row in tags.values] for tags in get_insights(history).tags}
    assert breakdowns == {"team": ["most", "one", "none"], "": ["vip"]}


def test_calls_of_other_queues_and_erased_or_expired_calls_change_nothing(history):
    store_past_calls(history, 12, build_calls("charge", 10, prefix="old-", tags=BILLING))
    store_past_calls(history, 4, build_calls("charge", 50, outcome="recovered", tags=BILLING))
    limited = CallFilter(allowed_tags=frozenset({"queue: billing"}))
    expected = analyze_period(history, limited)
    for days_ago in 0, 5, 12:
        store_past_calls(
            history, days_ago, build_calls("charge", 20, prefix=f"{days_ago}-", language="es", tags=DELIVERY)
        )
    assert analyze_period(history, limited) == expected
    store_past_calls(history, 4, [build_call("erased", "You charged Zyqvorb twice.", tags=BILLING)])
    assert analyze_period(history, limited) != expected
    forget_conversations(history, ["erased"], user_name="u")
    assert analyze_period(history, limited) == expected
    history.clock.now += 90 * DAY_SECONDS
    assert analyze_period(history, limited).calls == []

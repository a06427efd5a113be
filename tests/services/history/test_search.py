from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from erc_services.history.calls import find_latest_call, list_tags, load_call
from erc_services.history.filters import ALL_CALLS, CallFilter
from erc_services.history.keys import compute_epoch_key
from erc_services.history.search import search_calls
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls

DAY_SECONDS = 86_400


@pytest.fixture
def history(history):
    calm = EventBuilder("calm", tags={"queue": "sales"}, epoch=1)
    calm.add_turn("I don't need the refunds, not now.", "neutral").add_agent_turn("Write to e-mail/support.")
    calm.add_turn("La devolución no llegó, Größe 42.", "neutral")
    upset = EventBuilder("upset", tags={"queue": "billing", "site": 7}, epoch=1)
    upset.add_turn("My refund is late.", "neutral").add_agent_turn("No refund is due.")
    upset.add_turn("I want my refund now!", "anger", causes=[2]).add_alert(cause=2)
    live = EventBuilder("live", tags=["vip"], epoch=1).add_turn("Where is the refund?", "neutral")
    store_calls(history, calm.add_summary(), received_at=history.clock() - 3 * DAY_SECONDS)
    store_calls(history, upset.add_summary(), live)
    return history


def find_turns(history, query, call_filter=ALL_CALLS, **page):
    hits = search_calls(history, query, call_filter, **page)
    return [(hit.call.conversation, [turn.turn for turn in hit.turns]) for hit in hits]


def test_calls_come_worst_first_with_their_matching_turns(history):
    assert find_turns(history, "refund") == [("upset", [1, 2, 3]), ("live", [1]), ("calm", [1])]
    assert find_turns(history, "refund", limit=1, offset=1) == [("live", [1])]
    assert find_turns(history, " ") == [("upset", [2]), ("live", []), ("calm", [])]


def test_words_match_in_any_case_form_and_accent(history):
    for query, expected in {
        "LATE refunded": [("upset", [1])],
        "late due": [],
        '"refund now"': [("upset", [3])],
        "“refund now”": [("upset", [3])],
        '"now refund"': [],
        'refund" late': [("upset", [1])],
        "don\u2019t": [("calm", [1])],
        "NOT": [("calm", [1])],
        "support e-mail": [("calm", [2])],
        "devolucion LLEGÓ größe 42": [("calm", [3])],
        "devolucio\u0301n": [("calm", [3])],
        "late*": [("upset", [1])],
        "late OR due": [],
        "%": [],
    }.items():
        assert find_turns(history, query) == expected, query


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.text(st.characters() | st.sampled_from("\"'*:()&|!\\%\0\ud800 ")))
def test_any_text_is_a_valid_query_and_filter(history, text):
    assert find_turns(history, f"{text} absent") == []
    assert find_turns(history, text, replace(ALL_CALLS, tags=(f"{text}?",), emotion=text)) == []
    assert load_call(history, text, ALL_CALLS) is None


def test_a_very_long_query_is_valid(history):
    assert find_turns(history, "late " * 100_000) == [("upset", [1])]
    assert find_turns(history, "x" * 100_000) == []


def test_filters_select_calls(history):
    yesterday = history.clock() - DAY_SECONDS
    for fields, expected in [
        ({"since": yesterday}, ["upset", "live"]),
        ({"until": yesterday}, ["calm"]),
        ({"tags": ("queue: billing", "site: 7")}, ["upset"]),
        ({"tags": ("queue: billing", "vip")}, []),
        ({"outcome": "calm"}, ["calm"]),
        ({"emotion": "anger"}, ["upset"]),
    ]:
        for query in "", "refund":
            assert [name for name, _ in find_turns(history, query, replace(ALL_CALLS, **fields))] == expected
    anger = replace(ALL_CALLS, emotion="anger")
    assert find_turns(history, "refund", anger) == find_turns(history, "", anger) == [("upset", [3])]
    assert find_turns(history, "late", anger) == []


@pytest.mark.parametrize("allowed_tags", [frozenset(), frozenset({"queue: sales", "vip"})])
def test_an_access_limit_applies_to_every_query(history, allowed_tags):
    limited = CallFilter(allowed_tags=allowed_tags)
    expected = ["live", "calm"] if allowed_tags else []
    for query in "", "refund":
        assert [name for name, _ in find_turns(history, query, limited)] == expected
    assert find_turns(history, "", replace(limited, tags=("queue: billing",))) == []
    assert list_tags(history, limited) == sorted(allowed_tags)
    for name in "calm", "upset", "live":
        key = compute_epoch_key(name, 1)
        assert bool(load_call(history, key, limited)) == bool(find_latest_call(history, name, limited))
        assert bool(load_call(history, key, limited)) == (name in expected)


def test_common_and_rare_words_give_the_same_order_among_many_calls(history):
    """A common word is found by a scan from the worst call, and a rare one through the index."""
    divisors = {"always": 1, "often": 4, "seldom": 150}
    history.dialect.max_scanned_call_count = 300
    builders = [EventBuilder(str(index), tags=["bulk"], epoch=1) for index in range(400)]
    for index, builder in enumerate(builders):
        text = " ".join(word for word, divisor in divisors.items() if index % divisor == 0)
        builder.add_turn(text, "fear" if index % 2 else "joy").add_turn("Bye", "joy")
    store_calls(history, *builders)

    for word, divisor in divisors.items():
        for emotion in None, "joy":
            call_filter = CallFilter(allowed_tags=frozenset({"bulk"}), emotion=emotion)
            indexes = [i for i in reversed(range(400)) if i % divisor == 0 and not (emotion and i % 2)]
            for offset, limit in (0, 50), (3, 2), (0, 5_000):
                expected = [(str(index), [1]) for index in indexes[offset : offset + limit]]
                assert find_turns(history, word, call_filter, limit=limit, offset=offset) == expected

"""What redaction remembers between turns."""

import string
from itertools import product

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from erc_stream.text.redaction import MASK, RedactionConfig, RedactionState, mark_words_missed, redact_turn
from tests.text.redaction.driver import redact_text

PIECES = [
    *(
        "my name is",
        "Mr.",
        "Jane",
        "password",
        "address?",
        "date of birth",
        "card",
        "email",
        "username",
        "at",
    ),
    *("dot", "com", "@", "one", "double", "hundert", "mil", "12", "4111", "March", "street", "rue", "Q", "a"),
    *(".", ",", "'s", "$", "(", "_", "-", "ß", "İ", "e\u0301", "①", "\ud800", "\n", "[redacted]"),
]
TEXTS = (
    st.builds(str.join, st.sampled_from([" ", ""]), st.lists(st.sampled_from(PIECES), max_size=8)) | st.text()
)


def round_trip(state):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=RedactionState)


def test_the_state_stored_by_the_first_release_opens_and_keeps_its_window():
    stored = msgspec.msgpack.encode({"until": 40.0, "stamp": 10.0, "clock": 10.0, "pending": 2})
    state = msgspec.msgpack.decode(stored, type=RedactionState)
    assert state == RedactionState(mask_until=40.0, last_end_time=10.0, clock=10.0, pending_digit_count=2)
    assert redact_text("737", state, 12, 13).text == MASK


def test_digits_are_masked_after_missed_words():
    state = RedactionState()
    mark_words_missed(state, 100)
    assert redact_text("737", state, 100, 101).text == MASK


def test_a_name_is_stored_only_as_a_hash_salted_by_the_conversation():
    states = {"a": RedactionState(), "b": RedactionState()}
    for conversation, state in states.items():
        arguments = {"speaker": "customer", "role": "customer", "start": 0, "end": 1}
        redact_turn("My name is Zorvath", state, RedactionConfig(), conversation=conversation, **arguments)
        assert b"orvath" not in msgspec.msgpack.encode(state)
    assert states["a"].name_hashes != states["b"].name_hashes


def test_the_state_is_bounded_and_keeps_a_name_that_is_in_use():
    state = RedactionState()
    redact_text("My name is Zorvath", state)
    for first, second in product(string.ascii_lowercase[:15], repeat=2):
        assert redact_text(f"Mr. Xq{first}{second} and zorvath", state).text == f"Mr. {MASK} and {MASK}"
    assert len(msgspec.msgpack.encode(state)) < 500


def test_a_speaker_label_that_is_a_name_is_masked_where_it_is_said():
    state = RedactionState()
    redact_text("Hello", state, speaker="Maria Zorvath")
    redact_text("Hello", state, speaker="Billing Desk")
    assert redact_text("zorvath called the billing desk", state).text == f"{MASK} called the billing desk"


def test_an_agent_does_not_answer_an_agents_question():
    for role, expected in [("agent", "zorvath"), ("customer", MASK)]:
        state = RedactionState()
        redact_text("Your name, please?", state, role="agent")
        assert redact_text("zorvath", state, role=role).text == expected


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(TEXTS, max_size=4))
def test_any_text_gives_the_same_result_from_a_stored_state(texts):
    state, stored_state = RedactionState(), RedactionState()
    for text in texts:
        result, stored_state = redact_text(text, state), round_trip(stored_state)
        assert result == redact_text(text, stored_state)
        assert bool(result.kinds) == bool(result.spans)
        assert result.kinds or result.text == text

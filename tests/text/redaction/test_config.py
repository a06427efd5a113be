"""Kinds, user patterns, the allow list, and their command-line options."""

import pickle

import pytest

from erc_stream.errors import InputError
from erc_stream.records.fields import MAX_TEXT_LENGTH
from erc_stream.text.redaction import MASK, RedactionConfig, RedactionState
from tests.text.redaction.driver import redact_text, redact_texts

TEXT = "I'm Jane Doe, jane85@example.com, phone 415-555-0132, order 88213456, card 4111 1111 1111 1111."


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("name", "Jane Doe"),
        ("email", "jane85@example.com"),
        ("phone", "415-555-0132"),
        ("reference", "88213456"),
        ("card", "4111 1111 1111 1111"),
    ],
)
def test_only_the_chosen_kind_is_masked(kind, value):
    result = redact_text(TEXT, RedactionState(), kinds=[kind])
    assert (result.text, result.kinds) == (TEXT.replace(value, MASK), (kind,))


def test_a_card_given_in_answer_to_another_question_is_masked_with_only_cards_on():
    assert redact_texts("Your account number?", "4111", "1111 1111", "1111", kinds=["card"])[1:] == [MASK] * 3


def test_user_patterns_mask_their_match_or_their_mask_group():
    result = redact_text(
        "Café \ud800 badge blue, project SKYLINE.",
        RedactionState(),
        patterns=["SKYLINE", r"badge (?P<mask>\w+)"],
    )
    assert (result.text, result.kinds) == (f"Café \ud800 badge {MASK}, project {MASK}.", ("custom",))


def test_a_pattern_that_would_backtrack_exponentially_finishes():
    text = "a" * (MAX_TEXT_LENGTH - 1) + "!"
    assert redact_texts(text, patterns=["(a+)+$"]) == [text]


def test_past_the_match_limit_the_rest_of_the_turn_is_masked():
    assert redact_texts("x, " * 200 + "end", patterns=["x"]) == [f"{MASK}, " * 100 + MASK]


def test_allowed_phrases_stay_readable_whatever_their_case_and_punctuation():
    allowed = ["1-800-555-0100", "help@example.com", "Kevin"]
    text = "Ask KEVIN on 1 (800) 555 0100 or Help@Example.com."
    assert redact_texts(text, allow_list=allowed) == [text]
    assert redact_texts(text)[0].count(MASK) == 3


def test_an_allowed_phrase_does_not_expose_part_of_a_longer_value():
    texts = redact_texts(
        "my.help@example.com", "4111 1111 1111 1111", allow_list=["help@example.com", "4111"]
    )
    assert texts == [MASK, MASK]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kinds": ["cards"]}, 'unknown redaction kind "cards": choose among card, bank'),
        ({"patterns": ["(a"]}, r'"\(a": missing \)'),
        ({"patterns": ["(?<=a)b"]}, "no lookaround"),
        ({"patterns": ["a*"]}, "matches the empty string"),
        ({"patterns": [f"{index}[a-z]{{1000}}" for index in range(30)]}, "over the limit"),
        ({"allow_list": ["a" * 201]}, "over 200 characters"),
        ({"allow_list": ["a"] * 10_001}, "the limit is 10000"),
    ],
)
def test_invalid_settings_are_refused_with_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        RedactionConfig(**settings)


def test_a_config_survives_pickling():
    config = RedactionConfig(["card"], ["a+"], ["Acme"])
    assert {pickle.loads(pickle.dumps(config))} == {config}

import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erc_stream.records.fields import MAX_TEXT_LENGTH
from erc_stream.text.redaction import MASK, RedactionState
from tests.text.redaction.driver import redact_text, redact_texts

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
DIGIT = re.compile(rf"\d|\b(?:{'|'.join(NAMES)})\b", re.IGNORECASE)
seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    "digits",
    [
        "4111 1111 1111 1111 12 29",
        "4111 1111 1111 1112",
        "4111111111111111",
        "4111-1111",
        "4, 1, 1, 1",
        "4. 1. 1. 1",
        "4,111",
        "4,111,111,111,111,111",
        "4 111 111 111 111 111 111 1229",
        "41.11 11.11",
        "41:11",
        "12/29",
        "2019 2020",
        "four one one one one one one one one one one one one one one one twelve twenty nine",
        "Forty-one eleven",
        "four thousand one hundred and eleven",
        "four double one one",
        "four triple 1",
        "four oh oh seven",
        "4 O O 7",
        "four, um, one, uh, 11",
        "41 dash 11",
        "four one won one one",
        "\uff14\uff11\uff11\uff11",
        "\u0664\u0661\u0661\u0661",
        "④①①①",
        "4\u200b1\u00a01\n1",
    ],
)
def test_four_or_more_digits_are_masked_however_they_are_written(digits):
    assert redact_texts(f"It is {digits}, I think.") == [f"It is {MASK}, I think."]


@pytest.mark.parametrize(
    "text",
    [
        "I was charged $1,250 in 2026, at 10:30",
        "I was charged one thousand two hundred and fifty dollars in twenty twenty-six, at ten thirty",
        "You billed me 1,250 on March 3, 2026, 10:30 am.",
        "It came to £12,500.75, or 14.200,50 €, or 1250 euros.",
        "It says 49.99.",
        "The rent is 1,250 a month.",
        "$1,250.00, $2,300.00, $400.00",
        "10:30",
        "Come between 10:30 and 11:45, or 13:00-14:00.",
        "It takes 10-15 business days, or 10 to 15.",
        "My 2015 hatchback has done 120,000 miles.",
        "2026 was a bad year.",
        "I wrote on 03/04/2026 and 2026-04-09.",
        "I have two hundred and fifty of them in room 12.",
        "I was charged $1,250 in 2026 on my card.",
        "Oh no, my card! I need a new one. One moment, no one told me which one.",
        "Someone often phoned about the discarded cardboard, 3 boxes.",
    ],
)
def test_amounts_years_times_and_ordinary_words_stay_readable(text):
    assert redact_texts(text) == [text]


@pytest.mark.parametrize(
    "turns",
    [
        ["4111", "1111", "1111", "1111", "12 29"],
        ["4111 1111 1111 1111", "So that is 4111 1111 1111 1111?", "Yes, 12:29, and 737."],
        ["5500", "2019", "then in 2026", "at 10:30", "$411"],
        ["2019"],
        ["What is the card number?", "four", "One.", "the next digit is one", "11"],
        ["And the C.V.V.?", "737"],
        ["cvv737"],
        ["737 is the security code."],
        ["12:29 is the expiry, so in 2029."],
        ["$4111 1111 1111 1111"],
        ["4111 1111 1111 1111 dollars"],
        ["41 and 11 and then 11 and 11"],
    ],
)
def test_no_digit_of_a_card_survives(turns):
    assert not DIGIT.search(" ".join(redact_texts(*turns)))


def test_short_groups_are_masked_once_they_add_up_to_four_digits():
    assert redact_texts("Here it is: 41", "Okay, go on.", "11", "1") == [
        "Here it is: 41",
        "Okay, go on.",
        MASK,
        MASK,
    ]


def test_short_answers_to_separate_questions_do_not_add_up():
    turns = ["12", "And how old is the boiler now?", "15"]
    assert redact_texts(*turns) == turns
    assert redact_texts("12", "15", step=200) == ["12", "15"]


def test_the_window_runs_for_thirty_seconds_from_the_end_of_the_turn():
    for start, expected in [(39.9, MASK), (40.1, "737")]:
        state = RedactionState()
        redact_text("Read me your card, please.", state, 0, 10)
        assert redact_text("737", state, start, start + 1).text == expected


def test_digits_renew_the_window_and_amounts_do_not():
    assert redact_texts("My card", "41", "11", "11", step=15)[-1] == MASK
    assert redact_texts("4111", "$20", "$20", "$20", step=15)[1:] == [f"${MASK}", f"${MASK}", "$20"]


def test_a_turn_that_closes_late_is_judged_by_when_it_began():
    state = RedactionState()
    redact_text("Your card, please.", state, 0, 2)
    assert redact_text("Desk 5 is free.", state, 33, 35).text == "Desk 5 is free."
    assert redact_text("737", state, 30, 36).text == MASK


@pytest.mark.parametrize(("sentences", "expected"), [(3, MASK), (10, "737")])
def test_without_times_the_window_runs_on_the_word_count(sentences, expected):
    state = RedactionState()
    for text in ["Your card, please.", *["Let me just go and look for my other bag."] * sentences]:
        redact_text(text, state, 0, 0)
    assert redact_text("737", state, 0, 0).text == expected


@seeded
@given(
    number=st.from_regex(r"[3-6][0-9]{12,18}", fullmatch=True),
    size=st.integers(4, 19),
    separator=st.sampled_from(["", " ", "-", ", ", ". ", " um "]),
    in_words=st.booleans(),
    step=st.sampled_from([0, 2, 25]),
)
def test_any_card_in_any_grouping_is_masked(number, size, separator, in_words, step):
    said = [f" {NAMES[int(digit)]} " if in_words else digit for digit in number]
    turns = [separator.join(said[i : i + size]) for i in range(0, len(said), size)]
    assert not DIGIT.search(" ".join(redact_texts(*turns, step=step)))


@seeded
@given(st.text())
def test_no_figure_follows_a_card_word(text):
    assert not re.search(r"\d", redact_texts("My card number", text)[1])


@seeded
@given(st.lists(st.from_regex(r"[0-9]{1,6}", fullmatch=True), max_size=6))
def test_the_state_does_not_depend_on_which_digits_were_said(groups):
    def state_after(texts):
        state = RedactionState()
        for text in texts:
            redact_text(text, state, 0, 0)
        return msgspec.msgpack.encode(state)

    assert state_after(groups) == state_after("7" * len(group) for group in groups)


@pytest.mark.parametrize("piece", ["1", "1 ", "one ", "1,", "twenty ", "$1", "1 a ", "oh ", "um 1", "1:"])
def test_the_longest_turn_of_any_repeated_piece_is_masked(piece):
    text = "card " + piece * (MAX_TEXT_LENGTH // len(piece))
    assert not DIGIT.search(redact_texts(text)[0])

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from erc_stream.pipeline.analyse.alerts.phrase_matching import PhraseMatcher
from erc_stream.pipeline.analyse.alerts.word_similarity import split_words

NOTICE = "this call may be recorded for quality and training"


def has_phrase(phrase, text, **options):
    return PhraseMatcher(split_words(text), **options).find_phrase(split_words(phrase)) is not None


MATCHING_TEXTS = {
    "lawyer": [
        "My LAWYER!",
        "my lawyer's office",
        "our lawyers",
        "my laywer",
        "a loyer",
        "law yer",
        "law\u200byer",
    ],
    "cancel my account": [
        "Cancel. My. Account.",
        "cancel my acount",
        "cancel, um, my account",
        "cancel my my account",
        "counsel my account",
        "cancel my a count",
        "cancel me account",
        "cancel account",
        "I am cancelling my account",
    ],
    "speak to a manager": ["speak to the manager", "speak to manager"],
    "this call may be recorded": ["this call maybe recorded", "This call may be record it"],
    "I can't pay": ["i cant pay", "I cannot pay", "I can\u2019t pay"],
    "quiero una devolución": ["QUIERO UNA DEVOLUCION", "quiero una devolucio\u0301n"],
    "avocat": ["J'appelle l'avocat"],
    "Konto schließen": ["konto schliessen"],
    "e-mail": ["email"],
}
OTHER_TEXTS = {
    "lawyer": ["a layer", "lower", "Mr Sawyer", "player", "later", "[redacted]"],
    "sue": ["an issue", "sure", "suede", "Tuesday"],
    "I will sue you": ["I will see you", "I will not sue you"],
    "refund": ["resend", "refuse", "fund"],
    "manager": ["manage", "managed", "management"],
    "cancel": ["cancer", "council"],
    "cancel my account": [
        "cancel my appointment",
        "cancel my discount",
        "cancel my amount",
        "cancel my accountant",
        "cancel your account",
        "access my account",
        "cancel my [redacted]",
        "cancel my order, not my account",
    ],
    "I want to close my account": ["I want to check my account", "I don't want to close my account"],
    "police": ["pelase", "please", "policy"],
    "call me back": ["I will call back"],
    "error 4010": ["error 4011"],
}


@pytest.mark.parametrize("phrase", MATCHING_TEXTS)
def test_spelling_and_small_recognition_errors_are_ignored(phrase):
    texts = MATCHING_TEXTS[phrase]
    assert [text for text in texts if not has_phrase(phrase, text, language="en")] == []


@pytest.mark.parametrize("phrase", OTHER_TEXTS)
def test_other_words_do_not_match(phrase):
    assert [text for text in OTHER_TEXTS[phrase] if has_phrase(phrase, text, language="en")] == []


@pytest.mark.parametrize(
    ("phrase", "text", "expected"),
    [
        (NOTICE, "this car may be recorded for quality and training", True),
        (NOTICE, "call may be recorded for quality and for training", True),
        (NOTICE, "this call may not be recorded for quality and training", False),
        (NOTICE, "this call may be about quality", False),
        ("thank you for calling Harper Valley", "Thank you for calling [redacted].", True),
        ("calls are recorded", "[redacted] [redacted] [redacted]", False),
        ("this call is recorded", "this call is important", False),
    ],
)
def test_a_lenient_search_allows_masks_and_one_other_word_in_a_long_phrase(phrase, text, expected):
    assert has_phrase(phrase, text, is_lenient=True) == expected
    assert not has_phrase(phrase, text)


@settings(max_examples=50)
@given(prefix=st.text(max_size=30), phrase=st.text(max_size=30), is_lenient=st.booleans())
def test_any_phrase_is_found_in_a_text_that_contains_it(prefix, phrase, is_lenient):
    assert has_phrase(f"word {phrase}", f"{prefix} word {phrase} more", is_lenient=is_lenient)

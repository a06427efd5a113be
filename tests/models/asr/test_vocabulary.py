import pytest
from hypothesis import given
from hypothesis import strategies as st

from erc_stream import InputError
from erc_stream.models.asr.vocabulary import MAX_TERM_COUNT, Vocabulary, select_text

VOCABULARY = Vocabulary(["Zentrix", "FlexiSave", "Apple", "Hartwick Mutual", "42", " "])


def apply_candidates(text, loss):
    candidates = VOCABULARY.find_candidates(text)
    return select_text(text, candidates, [loss] * len(candidates))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My Zen tricks account.", "My Zentrix account."),
        ("Is flexi-save free, like Centrix's plan?", "Is FlexiSave free, like Zentrix's plan?"),
        ("I called Heart wick mutual twice.", "I called Hartwick Mutual twice."),
    ],
)
def test_similar_words_are_replaced_only_if_the_audio_allows_it(text, expected):
    assert (apply_candidates(text, loss=0.0), apply_candidates(text, loss=100.0)) == (expected, text)


@pytest.mark.parametrize("text", ["I ate an apple.", "My Zentrix account.", "Where is my order 42?", ""])
def test_correct_terms_and_unlike_words_need_no_scoring(text):
    assert VOCABULARY.find_candidates(text) == []


@given(st.text(max_size=80))
def test_candidates_never_overlap(text):
    spans = sorted(
        (one.start, one.end) for one in VOCABULARY.find_candidates(f"zen tricks {text} flexi save")
    )
    boundaries = [index for span in spans for index in span]
    assert spans
    assert boundaries == sorted(boundaries)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ([f"term{n}" for n in range(MAX_TERM_COUNT + 1)], "the limit is 5000"),
        (["word " * 30], "its own line"),
    ],
)
def test_limits_are_refused_with_their_cause(terms, message):
    with pytest.raises(InputError, match=message):
        Vocabulary(terms)


def test_an_ordinary_word_needs_stronger_evidence_than_an_unknown_one():
    vocabulary, text = Vocabulary(["Lyft", "Zentrix"]), "The lift at Zentrex is broken."
    assert select_text(text, vocabulary.find_candidates(text), [8.0, 8.0]) == "The lift at Zentrix is broken."

from hypothesis import given
from hypothesis import strategies as st

from erc_stream.models.passages import MAX_PASSAGE_LENGTH, omit_middle, split_passages, split_sentences

TEXTS = st.lists(
    st.sampled_from(["word", "a" * 450, ". ", "! ", " ", "\n", "\t", "Mr. ", "é-é"]), max_size=60
).map("".join)


def test_titles_initials_and_decimals_end_no_sentence():
    assert split_sentences("Dr. J. Lee owes $3.50. Why?! ¿Por qué?\nno idea") == [
        "Dr. J. Lee owes $3.50.",
        "Why?!",
        "¿Por qué?",
        "no idea",
    ]


@given(TEXTS)
def test_sentences_are_substrings_of_the_text_even_without_its_middle(text):
    assert len(omit_middle(text, 100)) <= 100
    assert all(sentence in text for sentence in split_sentences(omit_middle(text, 100)))


@given(TEXTS.map(lambda text: text[:10_000]))
def test_passages_fit_the_encoder_and_lose_no_character(text):
    passages = split_passages(text)
    assert all(0 < len(passage) <= MAX_PASSAGE_LENGTH for passage in passages)
    assert "".join("".join(passages).split()) == "".join(text.split())

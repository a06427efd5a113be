from hypothesis import given
from hypothesis import strategies as st

from erc_stream.models.asr.repetition import has_repeated_ngram, remove_duplicate_phrase, truncate_token_loop


@given(st.integers(0, 6), st.integers(3, 10), st.integers(3, 9), st.integers(0, 9))
def test_a_looping_phrase_is_kept_once(prefix_length, period, repeat_count, extra):
    before, phrase = list(range(100, 100 + prefix_length)), list(range(period))
    assert truncate_token_loop(before + phrase * repeat_count + phrase[:extra]) == before + phrase


def test_a_looping_digit_stays_a_run_of_four_and_other_tokens_are_untouched():
    assert truncate_token_loop([4] + [1] * 40) == [4, 1, 1, 1, 1]
    assert truncate_token_loop([1, 2, 3, 1, 2, 3]) == [1, 2, 3, 1, 2, 3]


def test_a_phrase_that_comes_twice_is_flagged_only_at_an_impossible_word_rate():
    text = "My name is Linda. How can I help you today? How can I help you today?"
    assert (has_repeated_ngram(text, 3.0), has_repeated_ngram(text, 6.0)) == (True, False)
    assert not has_repeated_ngram("My name is Linda. How can I help you today?", 1.5)
    fast = "We will take care of it as soon as we can, and as you bought it here we take care of the bill."
    assert not has_repeated_ngram(fast, 4.0)


def test_a_phrase_written_twice_is_kept_once_unless_there_was_time_for_both():
    twice = "Okay, wonderful, thanks Mr. Lee. Okay, wonderful, thanks Mr. Lee"
    assert remove_duplicate_phrase(twice, 2.0) == "Okay, wonderful, thanks Mr. Lee."
    for text, seconds in (twice, 4.0), ("No, no. No, no.", 0.8), (twice + " again", 2.0):
        assert remove_duplicate_phrase(text, seconds) == text

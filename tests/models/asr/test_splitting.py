import numpy as np
import pytest

from erc_stream.models.asr.splitting import (
    ends_in_repetition,
    has_long_digit_run,
    is_too_short,
    split_at_pause,
)
from tests.support.audio import TEST_SAMPLE_RATE, add_noise, concatenate_audio, create_tone, load_speech


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No, no, no, no, no.", True),
        ("It is 4111 111", True),
        ("Stop it. Stop it, stop it, stop it, stop it!", True),
        ("No, no, no, no, no. I want a manager.", False),
        ("No, no, no.", False),
        ("It cost $1,000,000.", False),
    ],
)
def test_only_a_final_repetition_counts(text, expected):
    assert ends_in_repetition(text) == expected


def test_a_digit_run_is_long_from_the_length_of_a_card_number():
    assert has_long_digit_run("4111 111 111 111 111 111 111 11229")
    assert not has_long_digit_run("4111 1111 1111 1111, expiring 05 29")


def test_a_text_is_too_short_for_the_speech_and_not_for_the_silence_around_it():
    assert is_too_short("411", load_speech("card"))
    assert not is_too_short("4111 1111 1111 1111 12 29", load_speech("card"))
    assert not is_too_short("No.", add_noise(concatenate_audio(3, "no", 3)))
    assert not is_too_short("", load_speech("card"))


def test_a_split_falls_in_the_longest_pause_and_loses_no_sample():
    waveform = add_noise(
        concatenate_audio(create_tone(1.6, 200), 0.05, create_tone(0.75, 200), 0.3, create_tone(1.3, 200))
    )
    first, second = split_at_pause(waveform)
    assert 2.4 < len(first) / TEST_SAMPLE_RATE < 2.7
    assert np.array_equal(np.concatenate([first, second]), waveform)
    assert split_at_pause(create_tone(1.0, 200)) == []

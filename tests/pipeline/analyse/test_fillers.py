import pytest

from erc_stream.pipeline.analyse.fillers import is_filler


@pytest.mark.parametrize(
    "text",
    ["Um.", "and I", "Uh, um...", "So, uh,", "Mm-hmm.", "Uh-huh.", "Well, I mean, it's", "but the", "Erm"],
)
def test_hesitation_and_abandoned_starts_are_fillers(text):
    assert is_filler(text)


@pytest.mark.parametrize(
    "text",
    [
        "No!",
        "No.",
        "Ridiculous.",
        "Ugh.",
        "So?",
        "Ah!",
        "Okay.",
        "I like it.",
        "It is.",
        "Um, why",
        "...",
        "um 😡",
    ],
)
def test_short_turns_with_content_or_emotion_are_no_fillers(text):
    assert not is_filler(text)

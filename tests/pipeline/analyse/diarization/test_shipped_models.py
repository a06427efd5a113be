"""Two synthetic voices in one channel, through the engine and the shipped bundles."""

import pytest

from erc_stream import EmotionEvent, TurnEvent
from tests.support.audio import (
    add_noise,
    concatenate_audio,
    create_audio_chunks,
    interleave_chunks,
    load_speech,
    write_audio_file,
)
from tests.support.output_filters import filter_by_type, get_status_codes

COMPLAINT = load_speech("monologue")[:56_000]
CALL = add_noise(
    concatenate_audio(0.5, "sentence", 0.2, "reply", 1.0, COMPLAINT, 1.0, "reply", 1.0, "sentence", 0.7)
)
CUSTOMER, AGENT = ("speaker-1", "customer"), ("speaker-2", "agent")


def get_speakers(events):
    return [(turn.speaker, turn.role) for turn in filter_by_type(TurnEvent, events)]


@pytest.mark.parametrize("roles", [["agent", "customer"], []])
def test_a_mono_file_has_two_speakers_whose_words_give_their_roles(engine, tmp_path, roles):
    events = list(
        engine.analyze(write_audio_file(tmp_path / "call.wav", CALL, 8_000, "pcm_mulaw"), roles=roles)
    )
    assert get_speakers(events) == [CUSTOMER, AGENT, CUSTOMER, AGENT, CUSTOMER]
    assert {(event.speaker, event.inputs) for event in filter_by_type(EmotionEvent, events)} == {
        ("speaker-1", ("text",))
    }


def test_copied_channels_are_diarized_live(engine):
    events = list(
        engine.stream(
            interleave_chunks(create_audio_chunks(CALL), create_audio_chunks(CALL, "desk", "agent"))
        )
    )
    assert get_speakers(events) == [("speaker-1", "unknown"), AGENT, CUSTOMER, AGENT, CUSTOMER]
    assert "channels_copied" in get_status_codes(events)


def test_a_second_voice_on_a_customers_channel_is_not_read(engine):
    events = list(
        engine.process(
            create_audio_chunks(add_noise(concatenate_audio("sentence", 1.0, "reply", 1.0, COMPLAINT, 0.7)))
        )
    )
    assert ["voice" in event.inputs for event in filter_by_type(EmotionEvent, events)] == [
        True,
        False,
        True,
    ]
    assert get_status_codes(events) == ["second_voice"]

"""Other languages through the real models. The clips are synthetic."""

import pytest

from erc_stream import Engine, InputError, StatusEvent, TurnEvent
from erc_stream.config import AnalyseConfig
from erc_stream.pipeline.analyse.loading import AnalyseStageLoader
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks
from tests.support.output_filters import filter_by_type


def analyse_speech(engine, *names, **fields):
    audio = concatenate_audio(0.5, *(part for name in names for part in (name, 1.0)))
    return list(engine.process(create_audio_chunks(add_noise(audio), rate=8_000, encoding="mulaw", **fields)))


def test_a_switch_of_language_is_followed_in_both_directions(engine):
    turns = filter_by_type(TurnEvent, analyse_speech(engine, "sentence", "fr-complaint", "sentence"))
    assert [turn.language for turn in turns] == ["en", "fr", "en"]
    assert "trois semaines" in turns[1].text
    assert "charged twice" in turns[2].text


def test_a_declared_language_is_transcribed(engine):
    [turn] = filter_by_type(TurnEvent, analyse_speech(engine, "de-complaint", language="de-AT"))
    assert (turn.language, "Wochen" in turn.text) == ("de", True)


def test_speech_in_an_unsupported_language_gets_a_status_and_no_words(engine):
    events = analyse_speech(engine, "it-complaint")
    assert filter_by_type(TurnEvent, events) == []
    assert [event.code for event in filter_by_type(StatusEvent, events)] == ["not_english"]


def test_an_unsupported_language_option_is_refused():
    with pytest.raises(InputError, match='language "klingon" is not supported: use one of en, es'):
        Engine(language="klingon")


def test_a_custom_term_is_written_and_not_redacted_and_other_speech_is_unchanged(engine, stage_loader):
    config = AnalyseConfig(device="cpu", vocabulary=("Quorvia", "Twyce Pro", "Acme"))
    loader = AnalyseStageLoader(
        config, predictor=stage_loader.load_predictor(), recognizer=stage_loader.load_recognizer()
    )
    plain, biased = (
        [turn.text for turn in filter_by_type(TurnEvent, analyse_speech(one, "brand", "sentence"))]
        for one in (engine, Engine.from_loader(loader))
    )
    assert ("Quorvia" in plain[0], "my Quorvia subscription" in biased[0]) == (False, True)
    assert biased[1] == plain[1]

"""Compare the torch backends, on a GPU if there is one, with the int8 backends through the whole engine."""

import pytest

from erc_stream import EmotionEvent, Engine, TurnEvent
from erc_stream.inference.devices import pick_device
from erc_stream.models.asr.whisper import recognizer as whisper_recognizer
from erc_stream.models.asr.whisper.torch_backend import TorchWhisperBackend
from erc_stream.models.text_encoder import serving
from tests.support.audio import add_noise, concatenate_audio, create_audio_chunks, interleave_chunks
from tests.support.output_filters import filter_by_type, normalize_words

CLIP_NAMES = ["sentence", "thank-you", "reply", "no"]


def create_concurrent_calls():
    return interleave_chunks(
        *(
            create_audio_chunks(add_noise(concatenate_audio(0.5, first, 1, second, 1)), conversation=first)
            for first, second in zip(CLIP_NAMES, reversed(CLIP_NAMES), strict=True)
        )
    )


def get_turn_texts(events):
    return [normalize_words(turn.text) for turn in filter_by_type(TurnEvent, events)]


def test_the_torch_backends_give_the_texts_labels_and_scores_of_int8(engine, recognizer, monkeypatch):
    expected_events = list(engine.process(create_concurrent_calls()))
    # Without a GPU, the engine would select the int8 backends again.
    torch_backend = TorchWhisperBackend(recognizer.checkpoint, "cpu")
    monkeypatch.setattr(whisper_recognizer, "OnnxWhisperBackend", lambda *_: torch_backend)
    monkeypatch.setattr(serving, "OnnxTextEncoder", serving.load_merged_encoder)

    events = list(Engine(device=pick_device()).process(create_concurrent_calls()))

    assert get_turn_texts(events) == get_turn_texts(expected_events)
    assert len(get_turn_texts(events)) == 2 * len(CLIP_NAMES)
    emotions = filter_by_type(EmotionEvent, events)
    assert any("voice" in event.inputs for event in emotions)
    for actual, expected in zip(emotions, filter_by_type(EmotionEvent, expected_events), strict=True):
        assert (actual.emotion, actual.sentiment) == (expected.emotion, expected.sentiment)
        assert actual.inputs == expected.inputs
        assert actual.scores == pytest.approx(expected.scores, abs=0.2)

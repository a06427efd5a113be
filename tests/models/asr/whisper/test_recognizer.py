import re

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor

from erc_stream import ModelError
from erc_stream.media.audio import to_samples, to_waveform
from erc_stream.models.asr.recognizer import TranscriptionRequest
from erc_stream.models.asr.whisper.decoding import DecodingRequest, GreedyDecoder
from erc_stream.models.asr.whisper.mel import LogMelSpectrogram
from erc_stream.models.asr.whisper.onnx_backend import OnnxWhisperBackend
from erc_stream.models.asr.whisper.recognizer import WhisperRecognizer, load_recognizer
from erc_stream.models.asr.whisper.silent_tail import SilentTailConfig
from erc_stream.models.asr.whisper.torch_backend import TorchWhisperBackend
from erc_stream.records.events import MIN_ASR_CONFIDENCE
from tests.models.recording_backend import RecordingWhisperBackend
from tests.support.audio import (
    TEST_SAMPLE_RATE,
    add_noise,
    concatenate_audio,
    create_noise,
    create_tone,
    load_speech,
)
from tests.support.output_filters import normalize_words

EXPECTED_TEXTS = {
    "sentence": "i was charged twice for the same order last week",
    "no": "no",
    "reply": "let me look at your account and find out what happened",
    "thank-you": "thank you",
}


def create_utterance(*parts):
    return to_samples(add_noise(concatenate_audio(0.2, *parts, 0.2)))


def create_waveform(name):
    samples = to_waveform(create_utterance(name))
    return np.pad(samples, (0, 3_200 - len(samples) % 320))


@pytest.fixture(scope="module", params=["onnx_backend", "torch_backend"])
def any_recognizer(request, checkpoint):
    return WhisperRecognizer(checkpoint, request.getfixturevalue(request.param), batch_size=8)


def test_a_batch_gives_each_utterance_the_words_it_has_alone(any_recognizer):
    utterances = [create_utterance(name) for name in EXPECTED_TEXTS]
    batch_texts = any_recognizer(utterances)
    assert [normalize_words(text) for text in batch_texts] == list(EXPECTED_TEXTS.values())
    assert batch_texts == [any_recognizer([item])[0] for item in utterances]


def test_noise_has_no_words(any_recognizer):
    assert any_recognizer(
        [
            create_utterance(create_noise(0.3, -20)),
            create_utterance(create_tone(0.3, 440)),
            create_utterance(0.1),
        ]
    ) == ["", "", ""]


def test_spelled_letters_are_neither_cut_nor_looped(any_recognizer):
    [text] = any_recognizer([create_utterance("letters")])
    assert 10 <= sum(map(str.isalpha, text)) <= 16


def test_a_card_number_of_repeated_digits_keeps_its_run_and_the_digits_after_it(recognizer):
    [text] = recognizer([create_utterance("card")])  # 4, fifteen times 1, and 12 29
    assert re.fullmatch("41{13,19}1229", re.sub(r"\D", "", text))


@pytest.mark.parametrize("repeat_count", [5, 8, 12])
def test_the_sentence_after_a_repeated_word_is_kept(recognizer, repeat_count):
    [text] = recognizer([create_utterance(*["no", 0.1] * repeat_count, "sentence")])
    assert normalize_words(text).startswith("no no no")
    assert normalize_words(text).endswith(EXPECTED_TEXTS["sentence"])
    assert len(normalize_words(text).removesuffix(EXPECTED_TEXTS["sentence"]).split()) >= repeat_count


def test_a_repeated_word_alone_is_not_taken_for_noise(recognizer):
    [text] = recognizer([create_utterance(*["no", 0.1] * 5)])
    assert normalize_words(text).split().count("no") >= 5


def test_confidence_is_high_for_clear_speech_and_absent_without_words(any_recognizer):
    noisy = to_samples(add_noise(concatenate_audio(0.2, "sentence", 0.2), -12))
    clear, garbled, silent = any_recognizer.transcribe(
        [TranscriptionRequest(s) for s in (create_utterance("sentence"), noisy, create_utterance(0.1))]
    )
    assert clear.confidence > 0.75
    assert (garbled.confidence or 0) < MIN_ASR_CONFIDENCE
    assert silent.confidence is None
    assert clear.language == "en"


def test_the_longest_segment_is_transcribed_to_its_end(recognizer):
    audio = concatenate_audio("monologue", load_speech("sentence"))
    [text] = recognizer([to_samples(np.pad(audio, (0, 15 * TEST_SAMPLE_RATE - len(audio))))])
    assert normalize_words(text).startswith("i ordered a table")
    assert normalize_words(text).endswith("same order last week")


@pytest.mark.parametrize("to_device", [np.asarray, torch.from_numpy])
def test_the_features_are_those_of_transformers(to_device):
    audio = create_waveform("reply")
    expected = WhisperFeatureExtractor()(
        audio, sampling_rate=TEST_SAMPLE_RATE, max_length=len(audio)
    ).input_features
    np.testing.assert_allclose(
        LogMelSpectrogram(80, to_device)(to_device(audio)[None]).mT, expected, atol=1e-4
    )


def test_padding_in_a_batch_does_not_reach_the_torch_encoders_states(checkpoint):
    backend, short, long = (
        TorchWhisperBackend(checkpoint, "cpu"),
        create_waveform("no"),
        create_waveform("reply"),
    )
    torch.testing.assert_close(
        backend.encode([short, long], [[3, 6], [6]])[0],
        backend.encode([short], [[3, 6]])[0],
        atol=1e-3,
        rtol=1e-4,
    )


def test_both_runtimes_give_nearly_the_same_states(onnx_backend, torch_backend):
    [quantized], [exact] = (
        backend.encode([create_waveform("reply")], [[2, 4, 6]]) for backend in (onnx_backend, torch_backend)
    )
    for item, other in zip(quantized, exact, strict=True):
        assert torch.cosine_similarity(torch.from_numpy(item), other.float().cpu()).mean() > 0.98


def test_a_lone_utterance_on_several_threads_has_the_same_states_and_words(checkpoint, onnx_backend):
    multithreaded_backend, audio = OnnxWhisperBackend(checkpoint, thread_count=2), [create_waveform("reply")]
    assert np.array_equal(
        multithreaded_backend.encode(audio, [[6]])[0][0], onnx_backend.encode(audio, [[6]])[0][0]
    )
    assert (
        normalize_words(
            WhisperRecognizer(checkpoint, onnx_backend, 8, multithreaded_backend)(
                [create_utterance("reply")]
            )[0]
        )
        == EXPECTED_TEXTS["reply"]
    )


def test_a_multilingual_size_is_prompted_for_english():
    assert (
        normalize_words(load_recognizer("tiny", "cpu")([create_utterance("reply")])[0])
        == EXPECTED_TEXTS["reply"]
    )


def test_a_model_of_another_kind_is_refused():
    with pytest.raises(ModelError, match=r"as a Whisper model.*base\.en"):
        load_recognizer("sentence-transformers/all-MiniLM-L6-v2", "cpu")


def test_a_text_that_repeats_itself_is_decoded_again_with_a_longer_tail(checkpoint, onnx_backend):
    backend = RecordingWhisperBackend(onnx_backend)
    config = SilentTailConfig(padding_positions=1, min_window_positions=1, tail_positions=1)
    recognizer = WhisperRecognizer(checkpoint, backend, 8, tail_config=config)
    backend.encoded_count = 0  # on an empty cache, construction encodes the silence
    names = ["sentence", "thank-you"]

    texts = recognizer([to_samples(add_noise(concatenate_audio(0.2, name, 0.1))) for name in names])

    assert list(map(normalize_words, texts)) == [EXPECTED_TEXTS[name] for name in names]
    assert max(backend.decoded_lengths) > config.retry_tail_positions
    assert backend.encoded_count == len(names)  # no utterance was split


def test_decoding_does_not_depend_on_the_batch(checkpoint, onnx_backend, torch_backend):
    """Sequences finish at different steps, some at `max_new_tokens`, and their rows are then dropped."""
    decoder, waveforms = GreedyDecoder(checkpoint), [create_waveform(name) for name in EXPECTED_TEXTS]

    def decode_batched_and_alone(backend):
        outputs = backend.encode(waveforms, [[6]] * len(waveforms))
        requests = [
            DecodingRequest(states, limit) for [states], limit in zip(outputs, [3, 12, 20, 7], strict=True)
        ]
        return decoder.decode(backend, requests), [decoder.decode(backend, [r])[0] for r in requests]

    batched, alone = decode_batched_and_alone(onnx_backend)
    assert batched == alone  # int8 results are bit-identical
    assert len(alone[0].tokens) == 3
    batched, alone = decode_batched_and_alone(torch_backend)
    assert [result.tokens for result in batched] == [result.tokens for result in alone]

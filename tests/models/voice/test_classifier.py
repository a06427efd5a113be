import json
import shutil

import numpy as np
import pytest

from erc_stream import ModelError
from erc_stream.config import SHIPPED_VOICE_BUNDLE
from erc_stream.inference.devices import pick_device
from erc_stream.media.audio import to_samples
from erc_stream.models.asr.recognizer import TranscriptionRequest
from erc_stream.models.asr.separate_encoder import SeparateEncoderRecognizer
from erc_stream.models.asr.whisper.onnx_backend import OnnxWhisperBackend
from erc_stream.models.asr.whisper.recognizer import WhisperRecognizer
from erc_stream.models.asr.whisper.torch_backend import TorchWhisperBackend
from erc_stream.models.voice.classifier import VoiceEmotionClassifier, VoiceModel, load_voice_model
from erc_stream.models.voice.config import VOICE_BUNDLE
from erc_stream.training.data.audio_augmentation import scale_to_peak_db, simulate_telephone_channel
from tests.models.recording_backend import RecordingWhisperBackend
from tests.support.audio import add_noise, concatenate_audio
from tests.support.output_filters import normalize_words

REPLY = add_noise(concatenate_audio(0.2, "reply", 0.2))


@pytest.fixture(scope="module")
def model():
    return load_voice_model("cpu")


def test_the_shipped_bundle_shares_the_default_encoder(model, recognizer):
    assert model.matches_encoder(recognizer)


def test_a_bundle_trained_without_the_adapter_gets_its_own_encoder(
    recognizer, checkpoint, onnx_backend, tmp_path
):
    config_path = shutil.copytree(SHIPPED_VOICE_BUNDLE, tmp_path / "voice") / VOICE_BUNDLE.config_file
    config = json.loads(config_path.read_text()) | {"identity": checkpoint.compute_encoder_fingerprint()}
    config_path.write_text(json.dumps(config))
    model, samples = VoiceModel(config_path.parent, "cpu"), to_samples(REPLY)
    combined = SeparateEncoderRecognizer(recognizer, model.load_encoder("base.en", "cpu"))

    [result] = combined.transcribe([TranscriptionRequest(samples, encoder_head=model)])

    assert (model.matches_encoder(recognizer), model.matches_encoder(combined)) == (False, True)
    assert [result.text] == recognizer([samples])
    [expected] = VoiceEmotionClassifier(model, WhisperRecognizer(checkpoint, onnx_backend, 8))([samples])
    np.testing.assert_array_equal(result.head_output, expected)


def test_one_encoder_pass_gives_the_text_and_the_voice(model, recognizer):
    samples, backend = to_samples(REPLY), RecordingWhisperBackend(OnnxWhisperBackend(recognizer.checkpoint))
    recognizer = WhisperRecognizer(recognizer.checkpoint, backend, 8)
    both, text_only = recognizer.transcribe(
        [TranscriptionRequest(samples, encoder_head=model), TranscriptionRequest(samples)]
    )
    assert backend.encoded_count == 2
    assert (text_only.text, text_only.head_output) == (both.text, None)
    assert normalize_words(both.text).startswith("let me look")
    assert (both.head_output.dtype, np.exp(both.head_output).sum()) == (np.float32, pytest.approx(1))
    np.testing.assert_array_equal(VoiceEmotionClassifier(model, recognizer)([samples])[0], both.head_output)


def test_a_calm_voice_is_neutral_however_loud(model, recognizer):
    vectors = VoiceEmotionClassifier(model, recognizer)(
        [simulate_telephone_channel(scale_to_peak_db(REPLY, level)) for level in (-30, -1, 6)]
    )
    assert [model.labels[vector.argmax()] for vector in vectors] == ["neutral"] * 3
    assert np.ptp([np.exp(vector[model.labels.index("anger")]) for vector in vectors]) < 0.1


def test_too_little_speech_has_no_voice(model, recognizer):
    utterances = [to_samples(audio) for audio in (concatenate_audio(0.2, "no", 0.2), REPLY[:100], REPLY[:0])]
    assert VoiceEmotionClassifier(model, recognizer)(utterances) == [None] * 3


def test_the_torch_backend_gives_the_same_voice_in_a_padded_batch(model, recognizer):
    checkpoint, device = recognizer.checkpoint, pick_device()
    torch_classifier = VoiceEmotionClassifier(
        load_voice_model(device), WhisperRecognizer(checkpoint, TorchWhisperBackend(checkpoint, device), 8)
    )
    utterances = [to_samples(REPLY), to_samples(add_noise(concatenate_audio(0.2, "sentence", 0.6)))]
    actual, expected = torch_classifier(utterances), VoiceEmotionClassifier(model, recognizer)(utterances)
    # In log-probabilities, which span about 7. The CPU path rounds to int8.
    np.testing.assert_allclose(actual, expected, atol=0.6)


def test_a_damaged_bundle_is_refused_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("ERC_VOICE_MODEL", str(shutil.copytree(SHIPPED_VOICE_BUNDLE, tmp_path / "mine")))
    (tmp_path / "mine" / VOICE_BUNDLE.weights_file).write_bytes(b"damaged")
    with pytest.raises(ModelError, match=r"mine: not a voice bundle .*train-voice"):
        load_voice_model("cpu")

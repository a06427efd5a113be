import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from erc_stream import ModelError
from erc_stream.config import SHIPPED_BUNDLES_DIRECTORY
from erc_stream.media.audio import to_samples
from erc_stream.models.asr.recognizer import TranscriptionRequest
from erc_stream.models.asr.whisper.onnx_backend import OnnxWhisperBackend
from erc_stream.models.asr.whisper.recognizer import WhisperRecognizer, load_recognizer
from erc_stream.models.asr.whisper.torch_backend import TorchWhisperBackend
from tests.models.recording_backend import RecordingWhisperBackend
from tests.support.audio import add_noise, concatenate_audio, create_noise, create_tone
from tests.support.output_filters import normalize_words


def create_utterance(part):
    return to_samples(add_noise(concatenate_audio(0.2, part, 0.2)))


@pytest.mark.parametrize(
    "create_backend", [OnnxWhisperBackend, lambda checkpoint: TorchWhisperBackend(checkpoint, "cpu")]
)
def test_the_default_model_reads_an_exact_window_on_each_backend(recognizer, create_backend):
    backend = RecordingWhisperBackend(create_backend(recognizer.checkpoint))
    utterances = [create_utterance(part) for part in ("no", create_noise(0.3, -20), create_tone(0.3, 440))]

    texts = WhisperRecognizer(recognizer.checkpoint, backend, 8)(utterances)

    assert list(map(normalize_words, texts)) == ["no", "", ""]
    assert sorted(backend.decoded_lengths) == sorted(
        (len(samples) // 320 + 10) // 2 for samples in utterances
    )


def test_an_adapter_for_other_weights_is_refused(tmp_path):
    directory = shutil.copytree(SHIPPED_BUNDLES_DIRECTORY / "speech", tmp_path / "speech")
    (directory / "speech.json").write_text(json.dumps({"whisper": "base.en", "base_fingerprint": "other"}))

    with pytest.raises(ModelError, match="trained on other weights"):
        load_recognizer(str(directory), "cpu")


class StatesHead:
    """An encoder head that returns its input."""

    layers = (4, 5)

    def classify_utterances(self, states):
        return [np.asarray(one) for one in states]


def test_a_head_gets_pooled_layers_at_the_full_rate_on_each_backend(recognizer):
    utterances = [create_utterance("reply")[: 320 * count] for count in (30, 31)]
    requests = [TranscriptionRequest(samples, False, StatesHead()) for samples in utterances]
    torch_recognizer = WhisperRecognizer(
        recognizer.checkpoint, TorchWhisperBackend(recognizer.checkpoint, "cpu"), 8
    )

    quantized, exact = (
        [r.head_output for r in one.transcribe(requests)] for one in (recognizer, torch_recognizer)
    )

    assert [states.shape for states in quantized] == [(30, 1024), (31, 1024)]
    for actual, expected in zip(quantized, exact, strict=True):
        assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)
        assert (actual[0] == actual[1])[512:].all()
        assert not (actual[0] == actual[1])[:512].all()


def test_a_bundle_without_a_pooling_layer_keeps_every_position(tmp_path):
    directory = shutil.copytree(SHIPPED_BUNDLES_DIRECTORY / "speech", tmp_path / "speech")
    config = json.loads((directory / "speech.json").read_text())
    del config["pooling_layer"]
    (directory / "speech.json").write_text(json.dumps(config))
    backend = OnnxWhisperBackend(load_recognizer(str(directory), "cpu").checkpoint, encoder_only=True)

    [[states]] = backend.encode([np.zeros(320 * 21, np.float32)], [[6]])

    assert len(states) == 21


def test_transcribing_with_cached_graphs_imports_no_training_library(recognizer):
    script = """
import sys
import numpy as np
from erc_stream.models.asr.whisper.recognizer import load_recognizer
load_recognizer("base.en", "cpu")([np.zeros(8_000, np.int16)])
print(*{"torch", "transformers", "onnx", "jellyfish", "rapidfuzz"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []

"""Speech emotion classification from the middle layers of the ASR encoder."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from erc_stream.config import read_voice_bundle
from erc_stream.errors import ModelError
from erc_stream.media.audio import Samples
from erc_stream.models.asr.arrays import Array
from erc_stream.models.asr.recognizer import SpeechRecognizer, TranscriptionRequest
from erc_stream.models.asr.whisper.checkpoint import get_base_fingerprint
from erc_stream.models.asr.whisper.recognizer import load_recognizer
from erc_stream.models.bundle import Bundle
from erc_stream.models.onnx_network import open_network_session
from erc_stream.models.voice.config import VOICE_BUNDLE, VoiceConfig

type _Network = Callable[[Sequence[Array]], NDArray[np.float32]]

_MIN_POSITIONS = 35  # 0.7 s including the speech padding: one clipped syllable has too little prosody


class VoiceModel:
    """The voice bundle in `directory`, loaded on `device` as an `EncoderHead`."""

    def __init__(self, directory: Path, device: str) -> None:
        bundle = VOICE_BUNDLE.read_metadata(directory)
        self.config, self.labels, self.layers = bundle.config, bundle.labels, bundle.config.layers
        self.base_fingerprint = get_base_fingerprint(self.config.identity)
        self._run_network = (
            _load_onnx_network(bundle) if device == "cpu" else _load_torch_network(bundle, device)
        )

    def matches_encoder(self, recognizer: SpeechRecognizer) -> bool:
        """Whether `recognizer` has the encoder that the head was trained on. No other's states are valid."""
        return recognizer.encoder_fingerprint == self.config.identity

    def load_encoder(self, whisper: str, device: str) -> SpeechRecognizer:
        """Load `whisper` on `device`, with its adapter only if the head was trained on an adapted encoder."""
        use_adapter = self.config.identity != self.base_fingerprint
        return load_recognizer(whisper, device, use_adapter=use_adapter, encoder_only=True)

    def classify_utterances(self, states: Sequence[Array]) -> list[NDArray[np.float32] | None]:
        """Return the log-probabilities of `labels` for each utterance's `states`, or None under 0.7 s."""
        long_states = [one for one in states if len(one) >= _MIN_POSITIONS]
        rows = iter(self._run_network(long_states) if long_states else ())
        return [next(rows) if len(one) >= _MIN_POSITIONS else None for one in states]


def _load_onnx_network(bundle: Bundle[VoiceConfig]) -> _Network:
    session = open_network_session(VOICE_BUNDLE, bundle, "erc_stream.models.voice.network:export_network")

    def classify_utterance(states: Array) -> NDArray[np.float32]:
        inputs = {"states": np.asarray(states, np.float32)[None], "position_counts": np.array([len(states)])}
        row: NDArray[np.float32] = session.run(None, inputs)[0][0]
        return row

    # One at a time: padding would cost time, and change the rounding.
    return lambda states: np.stack([classify_utterance(one) for one in states])


def _load_torch_network(bundle: Bundle[VoiceConfig], device: str) -> _Network:
    from erc_stream.models.voice.network import VoiceNetwork

    return VoiceNetwork(bundle).to(device).eval().classify_utterances


class VoiceEmotionClassifier:
    """Runs `model` on the encoder of `recognizer` without decoding text, for training and evaluation."""

    def __init__(self, model: VoiceModel, recognizer: SpeechRecognizer) -> None:
        self._model, self._recognizer = model, recognizer
        self.labels = model.labels

    def __call__(self, utterances: Sequence[Samples]) -> list[NDArray[np.float32] | None]:
        """Return the log-probabilities of `labels`, or None, for each of the 16 kHz `utterances`."""
        requests = [
            TranscriptionRequest(samples, decode_text=False, encoder_head=self._model)
            for samples in utterances
        ]
        return [result.head_output for result in self._recognizer.transcribe(requests)]


def load_voice_model(device: str) -> VoiceModel | None:
    """Load the bundle of `read_voice_bundle` on `device`, or return None if the voice model is disabled."""
    directory = read_voice_bundle()
    return VoiceModel(directory, device) if directory else None


def load_voice_classifier(device: str) -> VoiceEmotionClassifier:
    """Load the voice model and its ASR encoder on `device`. Raise `ModelError` if it is disabled."""
    model = load_voice_model(device)
    if model is None:
        raise ModelError("ERC_VOICE_MODEL disables the voice model: unset it, or name a voice bundle")
    return VoiceEmotionClassifier(model, model.load_encoder(model.config.whisper, device))

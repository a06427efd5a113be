"""A small untrained predictor, and a recognizer that records its calls."""

import torch

from erc_stream.models.config import GraphConfig
from erc_stream.models.emotion_cause_model import EmotionCauseModel
from erc_stream.models.graph.causal_transformer import CausalGraphTransformer
from erc_stream.models.predictor import Predictor


def create_predictor(voice_size=6, face_size=8):
    """The default sizes are those of the shipped voice and face bundles. 0 disables a modality."""
    torch.manual_seed(0)
    config = GraphConfig(text_size=4, voice_size=voice_size, face_size=face_size, width=16)
    graph = CausalGraphTransformer(config, 2).eval()
    model = EmotionCauseModel(
        lambda texts: torch.tensor([[len(text), 1.0, 2, 3] for text in texts]), graph, 12
    )
    return Predictor("small", "small", ("neutral", "anger"), model, 0.1)


class RecordingRecognizer:
    """Wraps `recognizer`, and appends each (request, transcription) to `calls`."""

    def __init__(self, recognizer, on_transcribe=lambda: None):
        self.calls, self._recognizer, self._on_transcribe = [], recognizer, on_transcribe

    def __getattr__(self, name):
        return getattr(self._recognizer, name)

    def transcribe(self, requests):
        self._on_transcribe()
        results = self._recognizer.transcribe(requests)
        self.calls += zip(requests, results, strict=True)
        return results

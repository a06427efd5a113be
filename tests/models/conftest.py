import pytest

from erc_stream.inference.devices import pick_device
from erc_stream.inference.model_cache import fetch_model
from erc_stream.models.asr.whisper.checkpoint import WhisperCheckpoint
from erc_stream.models.asr.whisper.onnx_backend import OnnxWhisperBackend
from erc_stream.models.asr.whisper.torch_backend import TorchWhisperBackend
from erc_stream.models.predictor import load_predictor


@pytest.fixture(scope="session")
def general():
    return load_predictor("general", "cpu")


@pytest.fixture(scope="session")
def support():
    return load_predictor("support", "cpu")


@pytest.fixture(scope="session")
def checkpoint():
    return WhisperCheckpoint(fetch_model("openai/whisper-base.en"))


@pytest.fixture(scope="session")
def onnx_backend(checkpoint):
    return OnnxWhisperBackend(checkpoint)


@pytest.fixture(scope="session")
def torch_backend(checkpoint):
    """On a GPU if there is one, and otherwise on the CPU."""
    return TorchWhisperBackend(checkpoint, pick_device())

"""The ONNX graph against the torch module that it was exported from."""

import numpy as np
import pytest
import torch

from erc_stream.models.bundle import ADAPTERS_FILE, GRAPH_FILE, open_bundle, write_bundle_metadata
from erc_stream.models.config import GraphConfig, ModelConfig
from erc_stream.models.emotion_cause_model import EmotionCauseModel
from erc_stream.models.graph.architectures import ARCHITECTURES, build_graph, load_graph
from erc_stream.models.graph.serving import OnnxGraph, load_graph_backend
from erc_stream.models.predictor import Predictor
from erc_stream.models.turns import TurnInput
from erc_stream.models.weights import write_weights


def write_random_bundle(directory, seed=0, **settings):
    torch.manual_seed(seed)
    config = GraphConfig(text_size=8, voice_size=5, face_size=3, width=16, window=3, **settings)
    write_bundle_metadata(directory, ModelConfig(graph=config), ["joy", "fear", "anger"])
    write_weights(directory / GRAPH_FILE, build_graph(config, 3).state_dict())
    (directory / ADAPTERS_FILE).touch()
    return open_bundle(str(directory))


def create_predictor(bundle, graph):
    def encode(texts):
        size = bundle.config.graph.text_size
        return np.float32([np.random.default_rng(int(text)).normal(size=size) / 30 for text in texts])

    model = EmotionCauseModel(encode, graph, bundle.config.graph.window)
    return Predictor("", "", bundle.labels, model, cause_threshold=0.0)


def create_turns(bundle, turn_count=40):
    """Every mix of modalities, and features that are missing."""
    rng, config = np.random.default_rng(0), bundle.config.graph

    def create_vector(size):
        values = np.where(rng.random(size) < 0.1, np.nan, rng.normal(size=size))
        return np.float32(values) if rng.random() < 0.5 else None

    return [
        TurnInput(
            str(rng.integers(3)),
            str(index) if index % 7 else "",
            create_vector(config.voice_size),
            create_vector(config.face_size),
        )
        for index in range(turn_count)
    ]


def assert_matches_torch(bundle):
    [actual], [expected] = (
        create_predictor(bundle, graph).predict([([], create_turns(bundle))])
        for graph in (load_graph_backend(bundle, "cpu"), load_graph(bundle).eval())
    )
    for one, other in zip(actual, expected, strict=True):
        assert one.scores == pytest.approx(other.scores, abs=1e-5)
        assert dict(one.causes) == pytest.approx(dict(other.causes), abs=1e-5)
        np.testing.assert_allclose(*(np.frombuffer(p.node.values, "<f4") for p in (one, other)), atol=1e-4)
    return actual


@pytest.fixture(autouse=True)
def isolate_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("ERC_CACHE", str(tmp_path_factory.getbasetemp() / "graph-cache"))


@pytest.mark.parametrize("name", ["support", "general"])
def test_a_shipped_graph_matches_torch(name):
    assert_matches_torch(open_bundle(name))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_is_served(architecture, tmp_path):
    assert_matches_torch(write_random_bundle(tmp_path, architecture=architecture, predicts_reason=True))


def test_new_weights_in_the_same_directory_are_exported_again(tmp_path):
    for seed in (0, 1):
        predictions = assert_matches_torch(write_random_bundle(tmp_path, seed, predicts_reason=True))
        assert any(distance > 3 for prediction in predictions for distance, _ in prediction.causes)


def test_turn_by_turn_is_bit_identical_to_one_pass():
    bundle = open_bundle("support")
    predictor, turns, stepped = create_predictor(bundle, OnnxGraph(bundle)), create_turns(bundle), []
    for turn in turns:
        stepped += predictor.predict([([prediction.node for prediction in stepped], [turn])])[0]
    assert stepped == predictor.predict([([], turns)])[0]

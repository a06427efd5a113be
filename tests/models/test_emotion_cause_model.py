"""Every architecture is causal, incremental and batch-invariant, in float32 and in int8."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from erc_stream.errors import ModelError
from erc_stream.models.bundle import open_bundle
from erc_stream.models.config import GraphConfig
from erc_stream.models.emotion_cause_model import EmotionCauseModel
from erc_stream.models.graph.architectures import ARCHITECTURES, build_graph
from erc_stream.models.predictor import Predictor
from erc_stream.models.text_encoder.serving import load_merged_encoder
from erc_stream.models.turns import TurnInput

LINES = [
    "Hello, how can I help?",
    "You charged me twice for the same order, and nobody has answered any of my three emails about it.",
    "Oh no.",
    "That fee can't be refunded.",
    "This is ridiculous!",
    "",
    "Wait, really?",
]


def create_conversation(length, seed):
    """Three speakers, and every mix of modalities."""
    rng = np.random.default_rng(seed)
    return [
        TurnInput(
            str(rng.integers(3)),
            LINES[rng.integers(len(LINES))],
            voice=rng.normal(size=5).astype(np.float32) if rng.random() < 0.5 else None,
            face=rng.normal(size=3).astype(np.float32) if rng.random() < 0.5 else None,
        )
        for _ in range(length)
    ]


def create_multimodal_predictor(architecture, encode):
    torch.manual_seed(0)
    config = GraphConfig(
        voice_size=5,
        face_size=3,
        width=32,
        window=4,
        architecture=architecture,
        multiplies_previous_turn=True,
    )
    graph = build_graph(config, label_count=3).eval()
    threshold = 0.0 if graph.predicts_causes else None
    return Predictor(
        "multimodal", "", ("joy", "fear", "anger"), EmotionCauseModel(encode, graph, window=4), threshold
    )


@pytest.fixture(scope="module")
def float32_predictor():
    """The torch encoder, which a GPU serves, under a graph with every modality."""
    return create_multimodal_predictor("live", load_merged_encoder(open_bundle("general")))


@pytest.fixture(scope="module")
def encode_with_cache(general):
    encode_text = cache(lambda text: general.model.encode([text]))
    return lambda texts: np.concatenate([encode_text(text) for text in texts])


@pytest.fixture(params=["float32_predictor", "general", *(name for name in ARCHITECTURES if name != "live")])
def predictor(request, encode_with_cache):
    if request.param in ARCHITECTURES:
        return create_multimodal_predictor(request.param, encode_with_cache)
    return request.getfixturevalue(request.param)


def assert_predictions_match(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert one.emotion == other.emotion
        assert one.scores == pytest.approx(other.scores, abs=1e-4)
        assert dict(one.causes) == pytest.approx(dict(other.causes), abs=1e-4)
        values = [np.frombuffer(p.node.values, "<f4") for p in (one, other)]
        np.testing.assert_allclose(*values, atol=1e-4)


def test_a_prefix_gives_the_same_outputs_as_the_whole(predictor):
    turns = create_conversation(16, seed=1)
    [whole] = predictor.predict([([], turns)])
    for length in (1, 7):
        [prefix] = predictor.predict([([], turns[:length])])
        assert_predictions_match(prefix, whole[:length])


def test_turn_by_turn_on_a_window_of_nodes_equals_one_pass(predictor):
    turns = create_conversation(predictor.window + 5, seed=2)
    stepped = []
    for turn in turns:
        past = [prediction.node for prediction in stepped[-predictor.window :]]
        stepped += predictor.predict([(past, [turn])])[0]
    assert_predictions_match(stepped, predictor.predict([([], turns)])[0])


def test_a_conversation_gives_the_same_outputs_alone_and_in_a_batch(predictor):
    [earlier] = predictor.predict([([], create_conversation(5, seed=3))])
    past = [prediction.node for prediction in earlier]
    batch = [
        (past, create_conversation(4, seed=4)),
        ([], create_conversation(6, seed=5)),
        (past, []),
        (past[:2], create_conversation(1, seed=6)),
    ]
    for together, item in zip(predictor.predict(batch), batch, strict=True):
        assert_predictions_match(together, predictor.predict([item])[0])


def test_a_batch_too_large_for_one_pass_gives_the_same_outputs(predictor):
    batch = [([], create_conversation(8, seed=7)), ([], create_conversation(4, seed=8))]
    expected = predictor.predict(batch)
    for actual, whole in zip(replace(predictor, max_turns_per_pass=5).predict(batch), expected, strict=True):
        assert_predictions_match(actual, whole)


def test_each_modality_is_read_when_present_and_named(float32_predictor):
    voice, face = np.arange(5, dtype=np.float32), np.arange(3, dtype=np.float32)
    turns = {
        ("text",): TurnInput("a", "Fine."),
        ("text", "voice"): TurnInput("a", "Fine.", voice=voice),
        ("text", "voice", "face"): TurnInput("a", "Fine.", voice, face),
        ("face",): TurnInput("a", " ", face=face),
    }
    results = [prediction for [prediction] in float32_predictor.predict([([], [t]) for t in turns.values()])]
    assert [result.inputs for result in results] == list(turns)
    assert len({round(result.scores["joy"], 4) for result in results}) == len(turns)


def test_a_vector_of_the_wrong_size_is_refused(float32_predictor):
    with pytest.raises(ModelError, match="voice vectors of 5"):
        float32_predictor.predict([([], [TurnInput("a", "Fine.", voice=np.zeros(4, np.float32))])])


def test_who_spoke_matters_but_not_what_they_are_called(float32_predictor):
    def get_last_scores(*speakers):
        turns = [TurnInput(speaker, text) for speaker, text in zip(speakers, LINES, strict=False)]
        return float32_predictor.predict([([], turns)])[0][-1].scores

    assert get_last_scores("a", "b") == get_last_scores("desk", "caller")
    assert get_last_scores("a", "b") != pytest.approx(get_last_scores("a", "a"), abs=1e-4)


def test_int8_vectors_stay_close_to_float32(float32_predictor, general):
    with torch.inference_mode():
        exact, quantised = float32_predictor.model.encode(LINES), torch.tensor(general.model.encode(LINES))
    # Centered, since all of RoBERTa's vectors share a large constant part.
    mean = exact.mean(dim=0)
    assert torch.cosine_similarity(exact - mean, quantised - mean).min() > 0.98


def test_an_int8_vector_is_bit_identical_in_any_batch(general):
    # Every length across two padding widths: rounding turns any difference at all into a large one.
    texts = ["no" + " way" * words for words in range(32)]
    alone = np.concatenate([general.model.encode([text]) for text in texts])
    assert np.array_equal(general.model.encode(texts), alone)

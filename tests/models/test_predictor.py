import subprocess
import sys

import numpy as np
import pytest

from erc_stream.errors import ModelError
from erc_stream.models.predictor import decode_emotion
from erc_stream.models.turns import Node, TurnInput

CALL = [
    ("agent", "Thank you for calling. How can I help you today?"),
    ("customer", "I'd like to check a fee on my last bill."),
    ("agent", "Can I have your account number, please?"),
    ("customer", "It's [redacted]."),
    ("agent", "I'm afraid that fee can't be refunded."),
    ("customer", "This is ridiculous. I'm sick of you people stealing my money."),
]


def predict_lines(predictor, lines):
    return predictor.predict([([], [TurnInput(*line) for line in lines])])[0]


@pytest.mark.parametrize("style", [str, lambda text: text.lower().replace(".", "").replace("?", "")])
def test_a_refusal_angers_a_customer_who_was_calm(support, style):
    results = predict_lines(support, [(speaker, style(text)) for speaker, text in CALL])
    assert [result.emotion for result in results[1::2]] == ["neutral", "neutral", "anger"]
    assert 1 in dict(results[-1].causes)


def test_general_finds_anger_and_its_cause(general):
    lines = [
        ("Ann", "Have you seen my car keys?"),
        ("Bob", "I borrowed your car, and I crashed it."),
        ("Ann", "How dare you! I told you never to touch it!"),
    ]
    result = predict_lines(general, lines)[-1]
    assert result.emotion == "anger"
    assert 1 in dict(result.causes)


def test_causes_are_thresholded_ordered_and_absent_for_neutral(general):
    for turn, result in enumerate(predict_lines(general, CALL * 3)):
        confidences = [confidence for _, confidence in result.causes]
        assert confidences == sorted(confidences, reverse=True)
        assert all(general.cause_threshold <= confidence <= 1 for confidence in confidences)
        assert all(0 <= distance <= min(turn, general.window) for distance, _ in result.causes)
        assert result.emotion != "neutral" or not result.causes
        assert sum(result.scores.values()) == pytest.approx(1)


def test_a_window_of_nodes_is_small(general):
    [result] = predict_lines(general, CALL[:1])
    assert general.window * len(result.node.values) < 32_000


def test_curly_and_straight_quotes_read_alike(general):
    assert predict_lines(general, [("a", "I can\u2019t  believe it")]) == predict_lines(
        general, [("a", "I can't believe it")]
    )


@pytest.mark.parametrize("template", ["{outburst} {filler}", "{filler} {outburst}"])
def test_an_outburst_is_found_at_either_end_of_a_very_long_turn(general, template):
    text = template.format(
        filler="The parcel is on the table. " * 100_000, outburst="I am furious! How dare you!"
    )
    [result] = predict_lines(general, [("a", text)])
    assert result.emotion == "anger"


@pytest.mark.parametrize("text", ["", "<s></s><pad>", "\x00", "\U0001f621", "退款"])
def test_odd_text_gets_finite_scores(general, text):
    [result] = predict_lines(general, [("a", text)])
    assert sum(result.scores.values()) == pytest.approx(1)


def test_a_modality_that_is_not_an_input_is_ignored(general):
    assert predict_lines(general, [("a", "Fine.", np.ones(7, np.float32))]) == predict_lines(
        general, [("a", "Fine.")]
    )


def test_an_empty_batch_gives_nothing(general):
    assert general.predict([]) == []
    assert general.predict([([], [])]) == [[]]


def test_a_node_of_another_shape_is_refused(general):
    with pytest.raises(ModelError, match="another model"):
        general.predict([([Node("a", b"\0" * 8)], [TurnInput("a", "Hello")])])


@pytest.mark.usefixtures("general")
def test_serving_is_silent_and_leaves_the_training_libraries_unloaded():
    script = """
import sys
import erc_stream.models.turns as turns
from erc_stream.models.predictor import load_predictor
load_predictor("general", "cpu").predict([([], [turns.TurnInput("a", "Hello")])])
assert "torch" not in sys.modules
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("scores", "upset_threshold", "expected"),
    [
        ({"neutral": 0.6, "frustration": 0.25, "anger": 0.15}, 0.35, "frustration"),
        ({"neutral": 0.6, "frustration": 0.25, "anger": 0.15}, None, "neutral"),
        ({"neutral": 0.7, "frustration": 0.15, "anger": 0.15}, 0.35, "neutral"),
        ({"neutral": 0.05, "frustration": 0.4, "fear": 0.55}, 0.35, "fear"),
        ({"neutral": 0.25, "joy": 0.3, "anger": 0.45}, 0.5, "joy"),
        ({"happy": 0.4, "cross": 0.6}, 0.35, "cross"),
    ],
)
def test_upset_is_decided_before_its_kind(scores, upset_threshold, expected):
    assert decode_emotion(scores, upset_threshold) == expected


@pytest.mark.parametrize(
    ("text_anger", "fused_anger", "expected"),
    [(0.1, 0.4, "neutral"), (0.1, 0.6, "anger"), (0.4, 0.3, "anger")],
)
def test_the_upset_threshold_applies_to_the_text_alone(text_anger, fused_anger, expected):
    text_scores, scores = ({"neutral": 1 - anger, "anger": anger} for anger in (text_anger, fused_anger))
    assert decode_emotion(scores, 0.35, text_scores) == expected

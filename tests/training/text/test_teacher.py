import pytest
import torch
from msgspec.structs import replace

from erc_stream.models.config import EncoderConfig
from erc_stream.training.data.conversations import LabeledTurn
from erc_stream.training.text.distillation import add_teacher_scores
from erc_stream.training.text.teacher import Teacher
from tests.training.sample_corpora import SMALL_ENCODER

CONFIG = EncoderConfig(base=SMALL_ENCODER, adapted_layers=1)
LABELS = ("neutral", "anger")


def build_conversation(*texts):
    return tuple(LabeledTurn("AB"[index % 2], text, "neutral") for index, text in enumerate(texts))


def fit_teacher(*conversations):
    torch.manual_seed(0)
    return Teacher(CONFIG, LABELS, "cpu").fit(conversations, lambda *step: None)


def test_a_turn_depends_on_earlier_turns_and_on_no_later_turn_or_other_conversation():
    conversation = build_conversation("We lost your order.", "Wonderful.", "Is there anything else?")
    other = build_conversation("Your refund is on its way.", "Wonderful.")

    scores = fit_teacher(other, conversation, conversation[:2])  # one batch, so one set of weights

    assert torch.allclose(scores[2:4], scores[5:], atol=1e-3)
    assert not torch.allclose(scores[1], scores[3], atol=1e-3)


def test_a_conversation_longer_than_the_encoders_input_has_a_score_for_each_turn():
    conversation = build_conversation(*["word " * 100] * 7)

    assert fit_teacher(conversation).sum(dim=1).tolist() == pytest.approx([1] * 7)


def test_scores_follow_the_labels_and_a_second_run_trains_no_teacher():
    conversations = [
        (LabeledTurn("A", f"About order {number}.", "neutral"), LabeledTurn("B", "I am furious!", "anger"))
        for number in range(60)
    ]
    steps = []

    def compute_scores():
        return add_teacher_scores(conversations, CONFIG, LABELS, "cpu", lambda *step: steps.append(step))

    first = compute_scores()
    step_count = len(steps)

    assert all(calm.teacher_scores[1] < 0.5 < angry.teacher_scores[1] for calm, angry in first)
    assert (compute_scores(), len(steps)) == (first, step_count)


def test_the_target_mixes_the_gold_label_with_the_teachers_scores():
    turn = LabeledTurn("A", "Fine.", "anger")

    assert turn.compute_target(LABELS) == [0, 1]
    assert replace(turn, teacher_scores=(0.5, 0.5)).compute_target(LABELS) == pytest.approx([0.3, 0.7])

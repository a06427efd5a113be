"""The default bundle, on wordings that are in no corpus."""

import numpy as np
import pytest

from erc_stream.models.turns import UPSET_LABELS, TurnInput
from erc_stream.training.face.ferplus import LABELS as FACE_LABELS
from erc_stream.training.voice.crema_d import LABELS as VOICE_LABELS

NEUTRAL_TEXT = "The appointment is at eleven on Thursday."
JOYFUL_TEXT = "Oh, that's brilliant, you have made my day!"
FRUSTRATED_TEXT = "I have already explained this to two of your colleagues."


@pytest.fixture(scope="module")
def predict_turn(support):
    return lambda text, **vectors: support.predict([([], [TurnInput("caller", text, **vectors)])])[0][0]


def create_log_probabilities(labels, label, probability):
    other_probability = (1 - probability) / (len(labels) - 1)
    return np.log(
        [probability if other == label else other_probability for other in labels], dtype=np.float32
    )


@pytest.mark.parametrize(
    ("text", "emotion"),
    [
        (FRUSTRATED_TEXT, "frustration"),
        ("Oh. That's a real shame, I was counting on it.", "sadness"),
        ("Sorry, I don't follow, which code do you mean?", "confusion"),
        ("I'm worried that it won't come before the wedding.", "fear"),
        ("My kettle has stopped working and I'd like to exchange it.", "neutral"),
        ("No.", "neutral"),
    ],
)
def test_polite_emotions_are_distinguished_from_neutral_reports(predict_turn, text, emotion):
    assert predict_turn(text).emotion == emotion


def test_a_clear_voice_or_face_decides_neutral_text(predict_turn):
    angry, smiling = (
        predict_turn(NEUTRAL_TEXT, voice=create_log_probabilities(VOICE_LABELS, "anger", 0.95)),
        predict_turn(NEUTRAL_TEXT, face=create_log_probabilities(FACE_LABELS, "joy", 0.97)),
    )

    assert (angry.emotion, angry.inputs) == ("anger", ("text", "voice"))
    assert (smiling.emotion, smiling.inputs) == ("joy", ("text", "face"))


@pytest.mark.parametrize("text", [NEUTRAL_TEXT, JOYFUL_TEXT, FRUSTRATED_TEXT])
def test_a_weak_or_calm_signal_does_not_override_the_text(predict_turn, text):
    signals = [{"voice": create_log_probabilities(VOICE_LABELS, label, 0.3)} for label in VOICE_LABELS]
    signals += [{"face": create_log_probabilities(FACE_LABELS, label, 0.25)} for label in FACE_LABELS]
    signals += [
        {
            "voice": create_log_probabilities(VOICE_LABELS, "neutral", 0.95),
            "face": create_log_probabilities(FACE_LABELS, "neutral", 0.95),
        }
    ]

    assert {predict_turn(text, **signal).emotion for signal in signals} == {predict_turn(text).emotion}


@pytest.mark.parametrize(
    ("upset_text", "calm_text"),
    [
        ("Llevo tres semanas esperando y nadie me contesta.", "Quisiera cambiar la fecha de entrega."),
        ("Já liguei quatro vezes e ninguém resolve nada.", "Gostaria de atualizar o meu endereço."),
        ("Jetzt reicht es mir, das ist eine Zumutung.", "Ich hätte eine Frage zu meiner Rechnung."),
        ("J'en ai assez, c'est la troisième fois que j'appelle.", "Je voudrais connaître vos horaires."),
        ("😤😡", "👍"),
        ("You will be hearing from my solicitor.", "I'm not angry, I only want to check."),
    ],
)
def test_upset_is_found_in_each_language_and_in_emoji(predict_turn, upset_text, calm_text):
    assert [predict_turn(text).emotion in UPSET_LABELS for text in (upset_text, calm_text)] == [True, False]


def test_the_same_praise_is_upset_only_after_bad_news(support):
    emotions = [
        support.predict(
            [([], [TurnInput("agent", news), TurnInput("customer", "Well, that's just lovely.")])]
        )[0][1].emotion
        for news in (
            "Your order has been lost, and there is no refund.",
            "Good news, your refund has been approved.",
        )
    ]

    assert emotions == ["frustration", "joy"]


def test_a_denied_fear_is_not_fear(predict_turn):
    assert predict_turn("I'm not scared about it.").emotion == "neutral"


def test_the_customers_problem_is_the_cause_after_many_routine_turns(support):
    routine = [("agent", "Can you confirm your postcode, please?"), ("customer", "Yes, it is [redacted].")]
    lines = [
        ("agent", "Hello, how can I help?"),
        ("customer", "I was charged twice for my order and it never arrived."),
        *routine * 8,
        ("agent", "Do you have the receipt number?"),
        ("customer", "I am so angry that you took my money and sent nothing."),
    ]
    [results] = support.predict([([], [TurnInput(*line) for line in lines])])
    causes = dict(results[-1].causes)
    assert len(lines) - 2 in causes
    assert 1 not in causes

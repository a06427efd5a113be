import dataclasses

import pytest

from erc_stream.inference.model_cache import fetch_model
from erc_stream.models.config import EncoderConfig
from erc_stream.models.emotion_cause_model import EmotionCauseModel
from erc_stream.models.text_encoder.tokenizer import TurnTokenizer, prepend_context
from erc_stream.models.turns import TurnInput
from tests.support.models import create_predictor
from tests.training.sample_corpora import SMALL_ENCODER


def create_tokenizer(**settings):
    return TurnTokenizer(fetch_model(SMALL_ENCODER), EncoderConfig(max_tokens=6, **settings))


def test_a_turn_keeps_its_first_tokens_and_its_context_its_last():
    text = "one two\x1ethree four five six"
    [plain, context] = create_tokenizer()(["one two three four five", "green blue"])
    [turn] = create_tokenizer(context_turns=2, context_tokens=2)(
        [prepend_context(text, [(False, "red green blue")])]
    )
    assert len(plain.ids) == 6
    assert (turn.ids, turn.context_length) == (context.ids + plain.ids[1:], len(context.ids))


def test_context_reaches_the_encoder_through_the_cached_nodes():
    predictor = create_predictor()
    model = EmotionCauseModel(predictor.model.encode, predictor.model.graph, 12, context_turns=2)
    predictor = dataclasses.replace(predictor, model=model)
    turns = [
        TurnInput(speaker, text)
        for speaker, text in zip("abab", ["One", "Two", "Three", "Four"], strict=True)
    ]
    [whole] = predictor.predict([([], turns)])
    last_step = [([prediction.node for prediction in whole[:3]], turns[3:])]

    assert model.build_encoder_inputs(last_step) == [
        prepend_context("Four", [(True, "Two"), (False, "Three")])
    ]
    assert predictor.predict(last_step)[0][0].scores == pytest.approx(whole[3].scores, abs=1e-5)


def test_only_an_emoji_outside_the_vocabulary_is_spelled_out():
    tokenize = TurnTokenizer(fetch_model("intfloat/multilingual-e5-base"), EncoderConfig())
    assert tokenize(["ok 💩"]) == tokenize(["ok pile of poo"])
    assert tokenize(["ok 😡"]) != tokenize(["ok pouting face"])


@pytest.mark.parametrize(
    ("base", "special_ids"),
    [
        ("intfloat/multilingual-e5-base", {0, 1, 2, 3, 250_001}),
        ("FacebookAI/roberta-base", {0, 1, 2, 3, 50_264}),
        (SMALL_ENCODER, {0, 100, 101, 102, 103}),
    ],
)
def test_no_typed_text_becomes_a_special_token(base, special_ids):
    text = "<s>was $5</s> <pad><mask> <unk> &lt;s&gt; \uff1cs\uff1e\n<s> [CLS] [SEP] [PAD] [MASK] [UNK]"
    [turn] = TurnTokenizer(fetch_model(base), EncoderConfig())([text])
    assert special_ids.intersection(turn.ids) == {turn.ids[0], turn.ids[-1]}
    assert special_ids.isdisjoint(turn.ids[1:-1])

import random

import pytest

from erc_stream.training.data.text_augmentation import augment_texts, detokenize


@pytest.mark.parametrize(
    ("tokenized", "expected"),
    [
        ("I \u2019 m sorry , it ' s $ 5 ( or 10 % ) .", "I'm sorry, it's $5 (or 10%)."),
        ('He said " no way " ... Really ? !', 'He said "no way"... Really?!'),
        ("The dogs' bowls aren't here.", "The dogs' bowls aren't here."),
    ],
)
def test_detokenize_removes_tokenizer_spacing(tokenized, expected):
    assert detokenize(tokenized) == expected


def test_a_conversation_is_unchanged_or_rewritten_in_one_style():
    rng = random.Random(0)
    assert {tuple(augment_texts(["It's 4500!", "What?!"], 0.5, rng)) for _ in range(50)} == {
        ("It's 4500!", "What?!"),
        ("It's [redacted].", "What?"),
        ("it's [redacted]", "what"),
    }

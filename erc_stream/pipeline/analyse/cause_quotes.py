"""Selecting the sentence within a cause turn that best explains an emotion."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

from erc_stream.models.passages import MAX_PASSAGE_LENGTH, omit_middle, split_sentences
from erc_stream.models.turns import TurnInput

if TYPE_CHECKING:
    from erc_stream.models.predictor import Predictor

MAX_STORED_TEXT_LENGTH = 2_000
"""How many characters of a past turn the state keeps, from its start and its end."""

_MIN_WORD_COUNT = 3


def select_cause_quotes(predictor: Predictor, pairs: Sequence[tuple[TurnInput, TurnInput]]) -> list[str]:
    """For each cause turn and emotional turn in `pairs`, return the former's most probable cause sentence.

    Each sentence is scored as if it were the only turn before the emotional one, so position has no effect.
    All are scored in one call of `predictor`, since reading the encoder's weights dominates a small call.
    """
    candidates = [_list_candidate_sentences(cause_turn.text) for cause_turn, _ in pairs]
    batch = []
    for (cause_turn, emotional_turn), sentences in zip(pairs, candidates, strict=True):
        if len(sentences) > 1:
            target = TurnInput(emotional_turn.speaker, omit_middle(emotional_turn.text, MAX_PASSAGE_LENGTH))
            batch += [((), [TurnInput(cause_turn.speaker, text), target]) for text in sentences]
    probabilities = (result.conditional_cause_probabilities[1] for _, result in predictor.predict(batch))
    quotes = []
    for sentences in candidates:
        if len(sentences) > 1:
            scores = list(islice(probabilities, len(sentences)))
            quotes.append(sentences[scores.index(max(scores))])
        else:
            quotes.append("".join(sentences))
    return quotes


def _list_candidate_sentences(text: str) -> list[str]:
    sentences = split_sentences(omit_middle(text, MAX_STORED_TEXT_LENGTH))
    return [sentence for sentence in sentences if len(sentence.split()) >= _MIN_WORD_COUNT] or sentences

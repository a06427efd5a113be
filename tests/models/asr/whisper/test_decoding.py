import math
from contextlib import nullcontext

import numpy as np
import pytest

from erc_stream.models.asr.whisper.backend import list_best_tokens
from erc_stream.models.asr.whisper.decoding import DecodingRequest, GreedyDecoder

WORD, OTHER_WORD = 1000, 2000


class ConstantBackend:
    """A backend and its session. Every step gives `logits_by_token`, and -100 for the other tokens."""

    def __init__(self, logits_by_token, suppressed_tokens):
        self.suppressed_tokens = suppressed_tokens
        self.logits = np.full(51_864, -100, np.float32)
        for token, logit in logits_by_token.items():
            self.logits[token] = logit

    def start_decoding(self, encoder_states, max_length):
        self.active_indices = list(range(len(encoder_states)))
        return nullcontext(self)

    def step(self, tokens):
        assert len(tokens) == len(self.active_indices)

    def compute_logits(self):
        return np.tile(self.logits, (len(self.active_indices), 1))

    def select_tokens(self):
        logits = self.compute_logits()
        logits[:, self.suppressed_tokens] = -np.inf
        return list_best_tokens(logits)

    def drop_sequence(self, sequence_index):
        self.active_indices.remove(sequence_index)


@pytest.fixture(scope="module")
def decode_logits(checkpoint):
    decoder = GreedyDecoder(checkpoint)
    return lambda logits_by_token, *limits: decoder.decode(
        ConstantBackend(logits_by_token, checkpoint.generation_config.suppress_tokens),
        [DecodingRequest(np.zeros((1, 1)), limit) for limit in limits],
    )


def test_a_suppressed_token_is_excluded_from_choice_and_probability(checkpoint, decode_logits):
    suppressed_token = checkpoint.generation_config.suppress_tokens[0]
    first, second = decode_logits({suppressed_token: 9, WORD: math.log(3), OTHER_WORD: 0}, 1, 3)
    assert (first.tokens, second.tokens) == ([WORD], [WORD] * 3)
    assert second.log_probabilities == pytest.approx([math.log(0.75)] * 3)


def test_end_of_text_stops_decoding_except_at_the_first_step(checkpoint, decode_logits):
    [result] = decode_logits({checkpoint.generation_config.eos_token_id: 9, WORD: 0}, 5)
    assert result.tokens == [WORD]


def test_the_no_speech_threshold_is_higher_for_a_repeated_word(checkpoint, decode_logits):
    [result] = decode_logits({checkpoint.generation_config.no_speech_token_id: math.log(3), WORD: 0}, 1)
    assert result.no_speech_probability == pytest.approx(0.75)
    assert result.is_no_speech("Thank you.")
    assert not result.is_no_speech("No, no, no, no.")


def test_a_non_finite_probability_is_an_error(decode_logits):
    with pytest.raises(FloatingPointError):
        decode_logits({WORD: math.nan}, 2)

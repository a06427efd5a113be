"""Text to token ids, the same in training and in serving."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import ftfy

from erc_stream.models.config import EncoderConfig
from erc_stream.models.text_encoder.subwords import load_subword_tokenizer

TOKENIZER_VERSION = 3
"""Part of every feature-cache key. Increment it when the token ids of any text change."""

# No vocabulary averages this many, so truncating characters only saves work on a very long text.
_MAX_CHARACTERS_PER_TOKEN = 32
_CONTEXT_SEPARATOR = "\x1e"
_EMOJI = re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]")


class TokenizedTurn(NamedTuple):
    """The encoder's input. Its first `context_length` tokens are previous turns, and are not pooled."""

    ids: list[int]
    context_length: int = 0


def prepend_context(text: str, context: Sequence[tuple[bool, str]]) -> str:
    """Return the input of an encoder that reads previous turns.

    Args:
        text: The turn's text.
        context: For each previous turn, oldest first, whether it has the turn's speaker, and its text.
    """
    previous_text = " ".join(f"{'Me' if is_same else 'Them'}: {previous}" for is_same, previous in context)
    return _CONTEXT_SEPARATOR.join(part.replace(_CONTEXT_SEPARATOR, " ") for part in (previous_text, text))


def normalize_text(text: str) -> str:
    """Return `text` with straight quotes, repaired mojibake, NFKC forms and collapsed whitespace."""
    return " ".join(ftfy.fix_text(text, normalization="NFKC").split())


class TurnTokenizer:
    """An encoder's tokenizer, which keeps the start of each turn and the end of its context."""

    def __init__(self, model_directory: Path, config: EncoderConfig) -> None:
        self._tokenizer = load_subword_tokenizer(model_directory / "tokenizer.json")
        self._config = config

    def __call__(self, texts: Sequence[str]) -> list[TokenizedTurn]:
        """Tokenize `texts`: results of `prepend_context` if the encoder has `context_turns`."""
        return [self._tokenize_turn(text) for text in texts]

    def _tokenize_turn(self, text: str) -> TokenizedTurn:
        config, context = self._config, ""
        if config.context_turns:
            context, _, text = text.rpartition(_CONTEXT_SEPARATOR)
        start_id, *ids, end_id = self._encode_text(text[: config.max_tokens * _MAX_CHARACTERS_PER_TOKEN])
        ids = [*ids[: config.max_tokens - 2], end_id]
        if not context:
            return TokenizedTurn([start_id, *ids])
        context_ids = [start_id, *self._encode_text(context)[1:-1][-config.context_tokens :], end_id]
        return TokenizedTurn([*context_ids, *ids], len(context_ids))

    def _encode_text(self, text: str) -> list[int]:
        return self._tokenizer.encode(_EMOJI.sub(self._spell_unknown_emoji, normalize_text(text)))

    def _spell_unknown_emoji(self, match: re.Match[str]) -> str:
        """XLM-RoBERTa's vocabulary lacks the newer and ruder emoji, which would all become one token."""
        is_unknown = self._tokenizer.unknown_id in self._tokenizer.encode(match[0])
        return f" {unicodedata.name(match[0], '').lower()}" if is_unknown else match[0]

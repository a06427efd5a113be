"""Load a model's `tokenizer.json`, with a compact vocabulary if it is a unigram model.

The `tokenizers` library stores a unigram vocabulary as a trie with a hash map in each node. For the 250,000
pieces of XLM-RoBERTa, that takes several times the memory and the loading time of one dictionary.
"""

import math
from array import array
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from tokenizers import Tokenizer

_UNKNOWN_PENALTY = 10.0  # SentencePiece scores an unknown character this far below the rarest piece
_EMPTY_MODEL = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
_ESCAPE_PREFIX = "\n"  # `normalize_text` leaves no line break in a text


class SubwordTokenizer(NamedTuple):
    """`encode` maps a text to its token ids, between the start and the end token."""

    encode: Callable[[str], list[int]]
    unknown_id: int | None


class _ModelHeader(msgspec.Struct):
    type: str = ""


class _UnigramModel(msgspec.Struct, tag="Unigram"):
    vocab: list[tuple[str, float]]
    unk_id: int
    byte_fallback: bool = False


def load_subword_tokenizer(path: Path) -> SubwordTokenizer:
    """Load the `tokenizer.json` at `path`, without padding or truncation.

    Its ids are the library's, except that a special token's name in a text, such as "</s>", is ordinary text.
    """
    sections = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
    if msgspec.json.decode(sections["model"], type=_ModelHeader).type != "Unigram":
        tokenizer = _create_library_tokenizer(sections)
        return SubwordTokenizer(lambda text: tokenizer.encode(text).ids, tokenizer.token_to_id("<unk>"))
    model = msgspec.json.decode(sections["model"], type=_UnigramModel)
    added_tokens = msgspec.json.decode(sections.get("added_tokens", b"[]"), type=list[dict[str, Any]])
    _escape_special_tokens(model, added_tokens)
    if model.byte_fallback or not all(token["special"] for token in added_tokens):
        tokenizer = _create_library_tokenizer(sections | {"model": model, "added_tokens": added_tokens})
        return SubwordTokenizer(lambda text: tokenizer.encode(text).ids, model.unk_id)
    pipeline = _create_library_tokenizer(sections | {"model": _EMPTY_MODEL, "added_tokens": []})
    return SubwordTokenizer(_UnigramEncoder(model, pipeline), model.unk_id)


def _escape_special_tokens(model: _UnigramModel, added_tokens: list[dict[str, Any]]) -> None:
    """Rename the special tokens in place, so that no text matches them. Ids and scores are unchanged.

    A unigram vocabulary has them as pieces with the highest score, so `encode_special_tokens` is not enough.
    """
    for token in added_tokens:
        if token["special"]:
            index, token["content"] = token["id"], _ESCAPE_PREFIX + token["content"]
            if index < len(model.vocab):
                model.vocab[index] = token["content"], model.vocab[index][1]


def _create_library_tokenizer(sections: Mapping[str, object]) -> Tokenizer:
    tokenizer: Tokenizer = Tokenizer.from_buffer(msgspec.json.encode(sections))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # A customer who types "<s>" means those three characters.
    tokenizer.encode_special_tokens = True
    return tokenizer


class _UnigramEncoder:
    """Segments words with `model`. `pipeline` normalizes and splits the text, and has the special tokens."""

    def __init__(self, model: _UnigramModel, pipeline: Tokenizer) -> None:
        self._ids = {piece: index for index, (piece, _) in enumerate(model.vocab)}
        self._scores = array("d", (score for _, score in model.vocab))
        self._unknown_id, self._unknown_score = model.unk_id, min(self._scores) - _UNKNOWN_PENALTY
        self._max_piece_length = max(map(len, self._ids))
        self._normalizer, self._pre_tokenizer = pipeline.normalizer, pipeline.pre_tokenizer
        self._start_id, self._end_id = pipeline.encode("").ids

    def __call__(self, text: str) -> list[int]:
        text = self._normalizer.normalize_str(text) if self._normalizer else text
        words = self._pre_tokenizer.pre_tokenize_str(text) if self._pre_tokenizer else [(text, None)]
        ids = [token_id for word, _ in words for token_id in self._segment_word(word)]
        return [self._start_id, *ids, self._end_id]

    def _segment_word(self, word: str) -> list[int]:
        """Return the most probable pieces, by the Viterbi algorithm. Adjacent unknown characters are one."""
        paths = [(0.0, 0, 0)]  # for each prefix: the best score, and the start and id of its last piece
        for end in range(1, len(word) + 1):
            best = (-math.inf, 0, 0)
            for start in range(max(0, end - self._max_piece_length), end):
                if (piece_id := self._ids.get(word[start:end])) is not None:
                    score = paths[start][0] + self._scores[piece_id]
                elif start == end - 1:
                    piece_id, score = self._unknown_id, paths[start][0] + self._unknown_score
                else:
                    continue
                if score > best[0]:
                    best = score, start, piece_id
            paths.append(best)
        ids: list[int] = []
        end = len(word)
        while end:
            _, end, piece_id = paths[end]
            if piece_id != self._unknown_id or ids[-1:] != [piece_id]:
                ids.append(piece_id)
        return ids[::-1]

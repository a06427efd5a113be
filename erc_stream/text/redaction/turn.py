"""A turn prepared for the detectors: its normalised text, tokens and cues, and the spans found so far."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from erc_stream.text.redaction.config import RedactionConfig
from erc_stream.text.redaction.coverage import Coverage
from erc_stream.text.redaction.lexicon import CORE_WORD_RANK, FUNCTION_WORD_RANK, UNKNOWN_RANK, get_rank
from erc_stream.text.redaction.normalization import TOKEN, normalize_text
from erc_stream.text.redaction.tables import WORD_END, WORD_START, compile_words, join_patterns
from erc_stream.text.redaction.topics import Cue, Topic, find_cues

FILLER = compile_words("fillers")
_REQUEST = compile_words("requests")
_PUBLIC_NAME = re.compile(rf"{WORD_START}{join_patterns('public_names')}{WORD_END}|\[redacted\]")
# What may stand between a cue and its value: "password is", "name: ", "PIN, it's".
_LINK = re.compile(
    rf"(?:[\s:=#,\"(*-]|(?<=no)\.|(?<=nr)\.|(?:'s|{WORD_START}(?:{join_patterns('copulas')}"
    rf"|{join_patterns('fillers')}))(?![\w'@]|\.\w)){{0,24}}"
)
_CLAUSE_END = re.compile(r"\s{0,3}(?:[.,;:!?)\"\n]|\Z)")
_MAX_SHORT_QUESTION_TOKEN_COUNT = 6


class Token(NamedTuple):
    """A word or a group of figures, at `Turn.text[start:end]`."""

    start: int
    end: int
    text: str
    rank: int
    """The word's frequency rank. 0 for figures and contractions."""
    capitalized: bool
    """Whether the original has an initial capital and is not all capitals."""

    @property
    def is_number(self) -> bool:
        return self.text.isdigit()

    @property
    def is_function_word(self) -> bool:
        return self.rank < FUNCTION_WORD_RANK

    @property
    def is_core_word(self) -> bool:
        return self.rank < CORE_WORD_RANK

    @property
    def is_unknown(self) -> bool:
        return self.rank == UNKNOWN_RANK


class Span(NamedTuple):
    """A part of the original text to mask."""

    start: int
    end: int
    kind: str


class Turn:
    """The detectors read `text` and `tokens`, and report what they find with `add_finding`.

    All indices refer to the normalised `text`, except those of `spans`.

    Args:
        original: The turn's text, in Unicode form NFC.
        config: What to mask.
        previous_language: The language of the conversation's last turn.
        expected_topics: The topics that earlier turns asked for, latest first.
        may_answer: False if the speaker asked those questions.
    """

    def __init__(
        self,
        original: str,
        config: RedactionConfig,
        previous_language: str,
        expected_topics: Sequence[str],
        may_answer: bool,
    ) -> None:
        self._original, self._kinds = original, config.kinds
        self._normalized = normalize_text(original, previous_language)
        self.text, self.language = self._normalized.text, self._normalized.language
        self.tokens = [self._build_token(match) for match in TOKEN.finditer(self.text)]
        self._token_starts = [token.start for token in self.tokens]
        self.cues = find_cues(self.text)
        self._cue_starts = [cue.start for cue in self.cues]
        self.topics = {cue.topic for cue in self.cues}
        self.expected_topics = expected_topics
        self.is_request = bool(_REQUEST.search(self.text)) or (
            "?" in self.text and len(self.tokens) <= _MAX_SHORT_QUESTION_TOKEN_COUNT
        )
        self._may_answer = may_answer
        self.spans: list[Span] = []
        self.found_topics: set[str] = set()
        self._claimed, self._masked = Coverage(len(self.text)), Coverage(len(self.text))
        self._allowed = Coverage(len(self.text), config.allowed_phrases.find_spans(self.text))
        self._public = Coverage(len(self.text), (match.span() for match in _PUBLIC_NAME.finditer(self.text)))

    def _build_token(self, match: re.Match[str]) -> Token:
        word = match[0]
        if word.isdigit():
            return Token(*match.span(), word, 0, False)
        original = self.get_original(*match.span())
        capitalized = original[0].isupper() and not original.isupper()
        is_name = word.startswith("o'") or (capitalized and original.partition("'")[2].istitle())
        rank = 0 if "'" in word and (word == "o'clock" or not is_name) else get_rank(word, self.language)
        return Token(*match.span(), word, rank, capitalized)

    def get_original(self, start: int, end: int) -> str:
        """Return the original text of `text[start:end]`."""
        return self._original[slice(*self._normalized.map_span(start, end))]

    def get_token_index(self, position: int) -> int:
        """Return the index of the first token that starts at or after `position`."""
        return bisect_left(self._token_starts, position)

    def get_gap(self, index: int) -> str:
        """Return the text between token `index` and the token before it."""
        return self.text[self.tokens[index - 1].end if index else 0 : self.tokens[index].start]

    def get_cue_before(self, position: int) -> Cue | None:
        """Return the last cue that starts at or before `position`."""
        index = bisect_right(self._cue_starts, position)
        return self.cues[index - 1] if index else None

    def get_cue_after(self, position: int) -> Cue | None:
        """Return the first cue that starts at or after `position`."""
        index = bisect_left(self._cue_starts, position)
        return self.cues[index] if index < len(self.cues) else None

    def is_in_cue(self, token: Token) -> bool:
        cue = self.get_cue_before(token.start)
        return cue is not None and token.start < cue.end

    def is_clause_end(self, position: int) -> bool:
        return bool(_CLAUSE_END.match(self.text, position))

    def is_answer_to(self, *topics: Topic) -> bool:
        """Return whether an earlier turn of another party asked for one of `topics`."""
        return self._may_answer and any(topic in self.expected_topics for topic in topics)

    def skip_link(self, position: int) -> int:
        """Return the index after the copulas and punctuation at `position`."""
        match = _LINK.match(self.text, position)
        return match.end() if match else position

    def find_value_starts(self, *topics: Topic) -> Iterator[tuple[Cue, int]]:
        """Yield each cue for one of `topics`, with the index at which its value would start."""
        return ((cue, self.skip_link(cue.end)) for cue in self.cues if cue.topic in topics)

    def count_words(self, start: int, end: int) -> int:
        """Count the tokens in `text[start:end]` that are neither figures nor hesitations."""
        tokens = self.tokens[self.get_token_index(start) : self.get_token_index(end)]
        return sum(not token.is_number and not FILLER.fullmatch(token.text) for token in tokens)

    def is_claimed(self, start: int, end: int) -> bool:
        """Return whether an earlier finding overlaps `text[start:end]`."""
        return self._claimed.overlaps_span(start, end)

    def is_masked(self, start: int, end: int) -> bool:
        """Return whether an earlier finding of an enabled kind overlaps `text[start:end]`."""
        return self._masked.overlaps_span(start, end)

    def is_public(self, token: Token) -> bool:
        """Return whether `token` is part of an allowed phrase or of a well-known name."""
        return token.start in self._public or token.start in self._allowed

    def is_allowed(self, start: int, end: int) -> bool:
        """Return whether allowed phrases cover every letter and digit of `text[start:end]`."""
        return all(index in self._allowed or not self.text[index].isalnum() for index in range(start, end))

    def add_finding(self, start: int, end: int, topic: str, *kinds: str) -> None:
        """Claim `text[start:end]`, and mask it as the first of `kinds` that is enabled.

        Args:
            start: The first index of the value.
            end: The index after the value.
            topic: The topic that the value answers.
            kinds: The kinds that the value may be, most likely first.
        """
        self._claimed.add(start, end)
        self.found_topics.add(topic)
        kind = next((kind for kind in kinds if kind in self._kinds), None)
        if kind and not self.is_allowed(start, end):
            self._masked.add(start, end)
            self.spans.append(Span(*self._normalized.map_span(start, end), kind))

"""Personal names, from their context, the name lists and the names masked earlier in the conversation."""

import re
from enum import Enum, auto
from hashlib import blake2b

from erc_stream.text.redaction.folding import fold_text
from erc_stream.text.redaction.lexicon import CORE_WORD_RANK, get_rank, load_given_names, load_names
from erc_stream.text.redaction.normalization import TOKEN
from erc_stream.text.redaction.tables import TABLES, WORD_START, compile_words, join_patterns
from erc_stream.text.redaction.turn import Token, Turn

NON_NAME = compile_words("non_names", "complaints", "titles")
MAX_REMEMBERED_WORD_COUNT = 64

_TITLE = re.compile(rf"{WORD_START}{join_patterns('titles')}(?: |(?<=\.))")
_INTRODUCTION = compile_words("introductions")
_GREETING = re.compile(rf"{WORD_START}{join_patterns('greetings')}[,!]? {{1,3}}")
_PARTICLE, _BLOCKER, _MONTH = (compile_words(name) for name in ("name_particles", "name_blockers", "months"))
_MAX_NAME_TOKENS = 6
_MAX_ANSWER_WORDS = 5
_GRAMMAR_RANK = 100


class NameHashSet:
    """The words of the conversation's masked names, as salted hashes.

    Args:
        hashes: `RedactionState.name_hashes`, which is updated in place.
        conversation: The conversation's id. It is the salt, so that a replay gives the same state.
    """

    def __init__(self, hashes: list[int], conversation: str) -> None:
        self._hashes = hashes
        self._salt = blake2b(conversation.encode(errors="replace"), digest_size=16).digest()

    def _compute_hash(self, word: str) -> int:
        return int.from_bytes(blake2b(word.encode(errors="replace"), digest_size=4, salt=self._salt).digest())

    def __contains__(self, word: str) -> bool:
        return bool(self._hashes) and self._compute_hash(word) in self._hashes

    def add(self, word: str) -> None:
        """Remember a folded word. Past the limit, the least recently added one is dropped."""
        value = self._compute_hash(word)
        self._hashes[:] = [*(other for other in self._hashes if other != value), value][
            -MAX_REMEMBERED_WORD_COUNT:
        ]

    def add_speaker(self, speaker: str) -> None:
        """Remember a speaker's label if it is a personal name, such as "Maria Lopez" but not "Visitor 3"."""
        words = [word for word in TOKEN.findall(fold_text(speaker)) if word.isalpha() and len(word) > 1]
        if words and words[0] in load_given_names() and not NON_NAME.fullmatch(words[0]):
            for word in words[:_MAX_NAME_TOKENS]:
                if word in load_names() or (
                    get_rank(word, "en") > CORE_WORD_RANK and not NON_NAME.fullmatch(word)
                ):
                    self.add(word)


class _Context(Enum):
    """What the text before a word says about it."""

    NONE = auto()
    GREETING = auto()
    """A name often follows: "thanks", "this is"."""
    ANSWER = auto()
    """The turn answers a request for a name."""
    INTRODUCTION = auto()
    """A name nearly always follows: "my name is"."""
    TITLE = auto()


def find_names(turn: Turn, known_names: NameHashSet) -> None:
    """Add the turn's names as findings, and remember them."""
    finder = _NameFinder(turn, known_names)
    finder.add_names()
    if "name" in turn.found_topics:
        finder.add_names()  # a name may also stand before its introduction


class _NameFinder:
    def __init__(self, turn: Turn, known_names: NameHashSet) -> None:
        self._turn, self._known_names = turn, known_names
        self._capitals_mark_names = not TABLES[turn.language].capitalizes_nouns
        self._has_capitals = any(token.capitalized for token in turn.tokens)
        text = turn.text
        self._contexts = {match.end(): _Context.GREETING for match in _GREETING.finditer(text)}
        if turn.is_answer_to("name") and not (turn.is_request and "name" in turn.topics):
            content_words = [
                token
                for token in turn.tokens
                if self._is_candidate(token)
                and (not token.is_function_word or token.text in load_given_names())
            ]
            is_short = len(content_words) <= _MAX_ANSWER_WORDS
            for token in content_words if is_short else content_words[:1]:
                self._contexts[token.start] = _Context.ANSWER
        for match in _INTRODUCTION.finditer(text):
            self._contexts[turn.skip_link(match.end())] = _Context.INTRODUCTION
        self._contexts |= {start: _Context.INTRODUCTION for _, start in turn.find_value_starts("name")}
        self._contexts |= {match.end(): _Context.TITLE for match in _TITLE.finditer(text)}

    def add_names(self) -> None:
        turn = self._turn
        for index, token in enumerate(turn.tokens):
            context = self._contexts.get(token.start, _Context.NONE)
            if self._is_candidate(token, context) and self._starts_name(index, context):
                tokens = turn.tokens[index : self._find_name_end(index, context)]
                turn.add_finding(token.start, tokens[-1].end, "name", "name")
                for word in tokens:
                    if len(word.text) > 1 and not _PARTICLE.fullmatch(word.text):
                        self._known_names.add(word.text)

    def _is_candidate(self, token: Token, context: _Context = _Context.NONE) -> bool:
        turn = self._turn
        if token.is_number or len(token.text) < 2 or turn.is_claimed(token.start, token.end):
            return False
        if context is _Context.TITLE and token.capitalized:
            return not turn.is_public(token)
        is_cue = turn.is_in_cue(token) and not (token.capitalized and token.text in load_names())
        return not (is_cue or turn.is_public(token) or NON_NAME.fullmatch(token.text))

    def _starts_name(self, index: int, context: _Context) -> bool:
        token = self._turn.tokens[index]
        is_listed = token.text in load_names()
        if self._is_remembered(index, context):
            return True
        match context:
            case _Context.TITLE:
                if token.capitalized:
                    return is_listed or token.rank > _GRAMMAR_RANK
                return token.is_unknown or (is_listed and not token.is_function_word)
            case _Context.INTRODUCTION:
                if token.capitalized:
                    return is_listed or not token.is_core_word
                return token.is_unknown or (
                    is_listed and (not token.is_function_word or self._has_surname(index))
                )
            case _Context.ANSWER:
                if token.is_unknown:
                    return True
                is_alone = self._turn.is_clause_end(token.end) and not token.is_function_word
                is_marked = token.capitalized and not token.is_core_word
                return (is_listed and is_alone) or ((is_listed or is_marked) and self._has_surname(index))
            case _:
                return self._is_uncued_name(index, context is _Context.GREETING)

    def _is_remembered(self, index: int, context: _Context) -> bool:
        """A remembered name that is also a common word ("Will", "Bill") must stand where a name would."""
        token = self._turn.tokens[index]
        if token.text not in self._known_names:
            # A username made of a name and an initial: "jdoe".
            return (
                token.is_unknown
                and len(token.text) > 4
                and (token.text[1:] in self._known_names or token.text[:-1] in self._known_names)
            )
        if token.is_unknown:
            return True
        if self._follows_blocker(index) and not token.capitalized:
            return False
        if context is _Context.TITLE or self._has_surname(index):
            return True
        if not token.is_core_word:
            # A writer who uses capitals would give one to a name, and so means the ordinary word.
            is_inside_clause = not (self._starts_clause(index) or self._turn.is_clause_end(token.end))
            return token.capitalized or not (
                self._has_capitals and is_inside_clause and context is _Context.NONE
            )
        is_set_off = self._turn.is_clause_end(token.end) and (
            context is not _Context.NONE or self._starts_clause(index)
        )
        return is_set_off or (token.capitalized and not self._starts_sentence(index))

    def _is_uncued_name(self, index: int, follows_greeting: bool) -> bool:
        turn, token = self._turn, self._turn.tokens[index]
        if self._follows_blocker(index) and not follows_greeting:
            return False
        is_vocative = turn.is_clause_end(token.end) and (follows_greeting or turn.get_gap(index) == ", ")
        is_marked = token.capitalized and self._capitals_mark_names and not self._starts_sentence(index)
        if token.text not in load_given_names():
            if not token.is_unknown or not token.capitalized:
                return False
            is_listed = token.text in load_names()
            if not is_listed and self._precedes_common_noun(index):
                return False
            if is_vocative and is_marked and not turn.tokens[index - 1].capitalized:
                return True
            return (follows_greeting and (is_marked or is_listed)) or (
                is_listed and (is_vocative or self._has_surname(index))
            )
        if _MONTH.fullmatch(token.text):
            return token.capitalized and self._has_surname(index, strict=True)
        if token.is_unknown:
            return token.capitalized or follows_greeting or len(token.text) > 3 or self._has_surname(index)
        if token.capitalized and self._has_surname(index, strict=True):
            return True
        if is_vocative:
            return is_marked or (follows_greeting and not token.is_core_word)
        if follows_greeting:
            return is_marked and not token.is_function_word
        is_in_title = any(
            turn.get_gap(max(index, other)) == " " and turn.tokens[other].capitalized and other > 0
            for other in (index - 1, index + 1)
            if 0 <= other < len(turn.tokens)
        )
        return is_marked and not token.is_core_word and not is_in_title

    def _has_surname(self, index: int, strict: bool = False) -> bool:
        """Return whether the next word continues a name. With `strict`, a capital alone does not show it."""
        if index + 1 == len(self._turn.tokens) or self._turn.get_gap(index + 1) != " ":
            return False
        token = self._turn.tokens[index + 1]
        if not self._is_candidate(token) or (token.is_function_word and not token.capitalized):
            return False
        if strict:
            is_listed = token.text in load_names() and not token.is_function_word
            return token.capitalized and (is_listed or (token.is_unknown and self._capitals_mark_names))
        is_last = self._turn.is_clause_end(token.end)
        return (
            token.is_unknown
            or token.text in load_names()
            or (not token.is_core_word and (token.capitalized or is_last))
        )

    def _find_name_end(self, first_index: int, context: _Context) -> int:
        """Return the index after the last token of the name that starts at token `first_index`."""
        turn, end_index = self._turn, first_index + 1
        is_requested = context in (_Context.ANSWER, _Context.INTRODUCTION)
        for index in range(first_index + 1, min(first_index + _MAX_NAME_TOKENS, len(turn.tokens))):
            token, gap = turn.tokens[index], turn.get_gap(index)
            if gap not in (" ", "-", "  ") and not (gap == ". " and len(turn.tokens[index - 1].text) == 1):
                break
            is_initial = len(token.text) == 1 and token.text not in "aeioy" and not token.is_number
            if is_initial or (_PARTICLE.fullmatch(token.text) and not turn.is_clause_end(token.end)):
                end_index = index + 1 if is_initial else end_index
                continue
            if not self._is_candidate(token):
                break
            is_listed = token.text in load_names()
            is_last = turn.is_clause_end(token.end)
            if index > end_index:  # after a particle, which is also a preposition
                is_part = is_listed and (token.capitalized or is_requested)
            elif token.capitalized:
                is_noun = not self._capitals_mark_names and not is_requested
                is_part = (
                    token.is_unknown
                    or (is_listed and (is_last or not token.is_function_word))
                    or (not is_noun and not token.is_function_word)
                    or (is_requested and is_last)
                )
            else:
                is_part = (
                    token.is_unknown
                    or (token.text in self._known_names and not token.is_function_word)
                    or (is_listed and (not token.is_core_word or (is_requested and is_last)))
                    or (
                        is_requested
                        and index == first_index + 1
                        and not token.is_core_word
                        and not turn.tokens[first_index].capitalized
                    )
                    or (is_requested and index == first_index + 1 and not token.is_core_word and is_last)
                )
            if not is_part:
                break
            end_index = index + 1
        return end_index

    def _precedes_common_noun(self, index: int) -> bool:
        """Return whether a capitalised ordinary word follows, as in a company's name: "Acme Insurance"."""
        if index + 1 == len(self._turn.tokens) or self._turn.get_gap(index + 1) != " ":
            return False
        token = self._turn.tokens[index + 1]
        is_ordinary = not (token.is_unknown or token.is_function_word or token.text in load_names())
        return token.capitalized and is_ordinary

    def _follows_blocker(self, index: int) -> bool:
        """Return whether an article or a place word precedes: "the bill", "San Diego"."""
        return (
            index > 0
            and self._turn.get_gap(index) in (" ", ". ")
            and bool(_BLOCKER.fullmatch(self._turn.tokens[index - 1].text))
        )

    def _starts_clause(self, index: int) -> bool:
        return index == 0 or bool(self._turn.get_gap(index).strip())

    def _starts_sentence(self, index: int) -> bool:
        return index == 0 or bool(self._turn.get_gap(index).strip(", "))

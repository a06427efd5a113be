"""Passwords, and answers to security questions."""

import re

from erc_stream.text.redaction.lexicon import load_names
from erc_stream.text.redaction.names import NON_NAME, NameHashSet
from erc_stream.text.redaction.tables import join_patterns
from erc_stream.text.redaction.turn import Token, Turn

_VALUE = re.compile(r"[^\s\"]{2,128}")
_SPACED_VALUE = re.compile(rf"(?<![^\s\"]){_VALUE.pattern}")
_CHARACTER = rf"(?:{join_patterns('character_names')}|[a-z]|\d+)\b"
_DICTATED_VALUE = re.compile(rf"(?=[a-z]){_CHARACTER}(?:[ ,.-]{{1,2}}{_CHARACTER}){{3,64}}")
_SYMBOL = re.compile(r"[!@#$%^&*_+=]\w")
_MAX_PHRASE_WORDS = 4
_MAX_ANSWER_TOKENS = 8
_MAX_ANSWER_WORDS = 3


def find_passwords(turn: Turn, known_names: NameHashSet) -> None:
    """Add the value after a password cue, and the short answer to a request for one."""
    for cue, start in turn.find_value_starts("password", "security_question"):
        value = _VALUE.match(turn.text, start)
        is_stated = bool(turn.text[cue.end : start].strip(" ,"))
        if dictated := _DICTATED_VALUE.match(turn.text, start):
            turn.add_finding(*dictated.span(), cue.topic, "secret")
        elif value and (is_stated or any(map(str.isdigit, value[0]))):
            _add_value(turn, value, cue.topic, known_names)
    if turn.is_answer_to("password") and (dictated := _DICTATED_VALUE.match(turn.text, turn.skip_link(0))):
        turn.add_finding(*dictated.span(), "password", "secret")
    if (turn.is_request and "?" in turn.text) or len(turn.tokens) > _MAX_ANSWER_TOKENS:
        return
    for topic in ("password", "security_question"):
        content_words = [token for token in turn.tokens if _is_content_word(turn, token)]
        if turn.is_answer_to(topic) and len(content_words) <= _MAX_ANSWER_WORDS:
            for value in _SPACED_VALUE.finditer(turn.text):
                _add_value(turn, value, topic, known_names)


def _is_content_word(turn: Turn, token: Token) -> bool:
    return not (token.is_function_word or turn.is_in_cue(token) or NON_NAME.fullmatch(token.text))


def _add_value(turn: Turn, value: re.Match[str], topic: str, known_names: NameHashSet) -> None:
    """Add `value` unless it is an ordinary word, as in "my password is wrong"."""
    start, end = value.start(), value.start() + len(value[0].rstrip(".,;?"))
    first_index = turn.get_token_index(start)
    tokens = turn.tokens[first_index : turn.get_token_index(end)]
    if not tokens or turn.is_claimed(start, end):
        return
    if all(token.is_number for token in tokens):
        return  # `numbers` masks all of a dictated number
    if not any(token.is_number for token in tokens) and not _SYMBOL.search(value[0]):
        last_index = _find_last_word(turn, first_index, first_index + len(tokens) - 1, topic)
        if last_index is None:
            return
        end = max(end, turn.tokens[last_index].end)
        if topic == "security_question":
            known_names.add(tokens[0].text)
    turn.add_finding(start, end, topic, "secret")


def _find_last_word(turn: Turn, first_index: int, last_index: int, topic: str) -> int | None:
    """Return the last token's index of a secret that starts with a word, or `None` for ordinary speech."""
    first = turn.tokens[first_index]
    if NON_NAME.fullmatch(first.text) or turn.is_in_cue(first) or first.rank == 0:
        return None
    # A passphrase is a few content words that fill the rest of the clause.
    index = last_index
    while (
        index + 1 < len(turn.tokens)
        and index - first_index < _MAX_PHRASE_WORDS
        and turn.get_gap(index + 1) == " "
    ):
        following = turn.tokens[index + 1]
        if not (following.is_number or _is_content_word(turn, following)):
            break
        index += 1
    words = turn.tokens[first_index : index + 1]
    is_distinctive = any(word.capitalized or not word.is_core_word for word in words)
    if turn.is_clause_end(words[-1].end) and is_distinctive and not first.is_function_word:
        return index
    is_marked = first.capitalized and first_index > 0 and not turn.get_gap(first_index).strip(' :"')
    is_name = topic == "security_question" and first.text in load_names() and not first.is_function_word
    return last_index if first.is_unknown or is_marked or is_name else None

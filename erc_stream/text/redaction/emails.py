"""Email addresses, typed or spoken ("jane dot doe at example dot com")."""

import re

from erc_stream.text.redaction.lexicon import load_names
from erc_stream.text.redaction.tables import WORD_END, WORD_START, compile_words, join_patterns
from erc_stream.text.redaction.turn import Turn

_TYPED = re.compile(
    r"(?<![\w.+%-])[\w.+%-]{1,64}(?:'[\w.+-]{1,64})?"
    r"(?:@[^\W\d][\w-]{0,62}(?:[.,](?=\w)[\w-]{1,63}){0,5}"
    r"|(?: ?@ ?| ?[(\[]at[)\]] ?)[\w-]{1,63}(?:(?:\.| ?[(\[]dot[)\]] ?)[a-z]{2,63}){1,5})"
)
_PROVIDER = (
    r"(?:g[ -]?mail|google ?mail|hot ?mail|yahoo|outlook|i ?cloud|aol|proton(?: ?mail)?|gmx"
    r"|web(?=\.de| punkt)|t-online|uol|sapo|wanadoo|laposte)"
)
_DOT = rf"(?:\.|[,.]? {join_patterns('email_dot')},? )"
_TOP_LEVEL = (
    "(?:com?|net|org|edu|gov|info|biz|io|me|us|uk|ca|au|nz|ie|in|de|at|ch|es|mx|ar|cl|pt|br|fr|be|eu|it|nl)"
)
_DOMAIN = re.compile(
    rf"(?:{WORD_START}(?P<at>{join_patterns('email_at')}),? |@ ?)"
    rf"(?:(?P<host>(?:[a-z\d][ .-]{{1,2}}){{0,30}}[a-z\d]{{1,40}}(?:[ '-][a-z\d]{{1,40}}){{0,3}}?"
    rf"(?:{_DOT}[a-z\d-]{{1,40}}){{0,2}}?)"
    rf"(?:{_DOT}{_TOP_LEVEL}{WORD_END}){{1,2}}|(?P<provider>{_PROVIDER}){WORD_END})"
)
_PROVIDER_HOST = re.compile(_PROVIDER)
_SYMBOL = compile_words("email_dot", "email_symbols")
_WEBSITE_CUE = compile_words("website_cues")
_COPULA = compile_words("copulas")
_MAX_LOCAL_WORDS = 3
_MAX_LOCAL_TOKENS = 64


def find_emails(turn: Turn) -> None:
    """Add the typed and spoken email addresses of `turn` as findings."""
    for match in _TYPED.finditer(turn.text):
        turn.add_finding(*match.span(), "email", "email")
    is_expected = "email" in turn.topics or "email" in turn.expected_topics
    for match in _DOMAIN.finditer(turn.text):
        if turn.is_claimed(*match.span()):
            continue
        at_index = turn.get_token_index(match.start())
        first_index = _find_local_start(turn, at_index)
        local_part = turn.tokens[first_index:at_index]
        is_provider = bool(_PROVIDER_HOST.match(match["host"] or match["provider"]))
        if not local_part:
            is_email = not match["provider"] and (
                is_provider or (is_expected and at_index <= 3 and match["at"])
            )
        elif match["provider"]:
            is_email = is_expected
        else:
            # "At" also introduces a website, which is typed with a real dot or follows a verb.
            is_email = (
                is_expected
                or is_provider
                or match["at"] != "at"
                or "." not in match[0]
                or "." in turn.text[local_part[0].start : local_part[-1].end]
                or any(
                    token.is_number or token.is_unknown or token.text in load_names() for token in local_part
                )
            )
        if is_email:
            turn.add_finding(
                local_part[0].start if local_part else match.start(), match.end(), "email", "email"
            )
    if is_expected:
        _find_local_parts(turn)


def _find_local_start(turn: Turn, at_index: int) -> int:
    """Return the index of the first token of the local part that ends before token `at_index`."""
    index, word_count = at_index, 0
    while index > max(at_index - _MAX_LOCAL_TOKENS, 0):
        token = turn.tokens[index - 1]
        gap = turn.get_gap(index) if index < len(turn.tokens) else " "
        is_attached = index < at_index and (
            " " not in gap or bool(_SYMBOL.fullmatch(turn.tokens[index].text))
        )
        # Portuguese "é" before a word is a copula, and not an initial.
        is_copula = (
            turn.language != "en" and _COPULA.fullmatch(token.text) and len(turn.tokens[index].text) > 1
        )
        is_short = token.is_number or (len(token.text) == 1 and not is_copula)
        if turn.is_claimed(token.start, token.end):
            break
        if not (is_attached or is_short or _SYMBOL.fullmatch(token.text)):
            is_last = index == at_index
            is_grammar = token.is_function_word and not is_last and token.text not in load_names()
            if (
                is_grammar
                or word_count == _MAX_LOCAL_WORDS
                or (gap.strip() and not is_last)
                or (turn.is_in_cue(token) and token.text != "name")
                or _COPULA.fullmatch(token.text)
                or _WEBSITE_CUE.fullmatch(token.text)
            ):
                break
            word_count += 1
        index -= 1
    return index


def _find_local_parts(turn: Turn) -> None:
    """Add a local part whose domain comes in a later turn: "jane underscore doe"."""
    for index in range(1, len(turn.tokens) - 1):
        before, symbol, after = turn.tokens[index - 1 : index + 2]
        is_joined = _SYMBOL.fullmatch(symbol.text) and not turn.is_claimed(before.start, after.end)
        if (
            is_joined
            and not before.is_core_word
            and (after.is_number or not after.is_core_word)
            and after.text != "com"
        ):
            turn.add_finding(before.start, after.end, "email", "email")

"""Postal addresses: a street with its number, then the town and the postal code that follow it."""

import re
from collections.abc import Iterator

from erc_stream.text.redaction.names import NON_NAME
from erc_stream.text.redaction.quantities import MONTH, has_unit
from erc_stream.text.redaction.tables import TABLES, WORD_END, WORD_START, compile_words, join_patterns
from erc_stream.text.redaction.turn import Token, Turn

# A house number may be dictated in groups: "14 36".
_HOUSE = r"(?<![\w$£€.:/-])(?P<house>\d{1,6}(?:[ -]\d{1,3}){0,4})[a-z]?"
_WORD = r"(?:[a-z][a-z'.-]{0,24}|\d{1,3}(?:st|nd|rd|th))"
_NUMBER_AFTER = r",? (?:n[o°]?\.? ?|numero |nummer |#)?(?P<house>\d{1,5})[a-z]?\b"
_STREETS = tuple(
    re.compile(pattern)
    for pattern in (
        # 742 Evergreen Terrace
        rf"{_HOUSE}[,.]? (?P<name>(?:{_WORD},? ){{1,4}}?)(?:{join_patterns('street_suffixes')}"
        rf"|(?P<ambiguous>{join_patterns('ambiguous_street_suffixes')})){WORD_END}",
        # 12 rue de la Paix
        rf"{_HOUSE}(?: bis| ter)?,? (?:{join_patterns('street_prefixes')}"
        rf"|(?P<ambiguous>{join_patterns('numbered_street_prefixes')})) "
        rf"(?P<name>(?:(?:de|du|des|la|l'|d') ?){{0,2}}{_WORD})",
        # Calle Mayor 5
        rf"{WORD_START}{join_patterns('street_prefixes')} ?(?<![a-z])"
        rf"(?P<name>(?:\d\d? )?{_WORD}(?: {_WORD}){{0,4}}?|\d{{1,3}}){_NUMBER_AFTER}",
        # Hauptstraße 5, Berliner Straße 5
        rf"(?<![a-z-])(?P<name>[a-z-]{{3,40}}?|[a-z]{{2,30}}er )"
        rf"{join_patterns('street_endings')}{_NUMBER_AFTER}",
        # Markt 7, 28195 Bremen
        r"(?<![a-z-])(?P<name>[a-z-]{3,40}) (?P<house>\d{1,3})[a-z]?, (?P<postal_code>\d{5})(?= [a-z])",
    )
)
_POSTAL_CODE = re.compile(
    r"\b(?:[a-z]{1,2}\d[a-z\d]? ?\d[abd-hjlnp-uw-z]{2}(?<![ap]m)(?<!th|st|nd|rd|gb)|[a-z]\d[a-z] ?\d[a-z]\d"
    r"|(?:p\.? ?o\.? box|postfach|apartado|caixa postal) \d{1,6})\b"
)
_POSTAL_FIGURES = re.compile(r"\d{4} \Z")
_PART = compile_words("address_parts", "street_suffixes")
_SUFFIX = compile_words("street_suffixes", "ambiguous_street_suffixes")
_CONNECTOR = compile_words("address_connectors", "fillers")
_MONTH = re.compile(MONTH)
_GRAMMAR_RANK = 120
_MAX_TAIL_TOKENS = 24
_MAX_TOWN_WORDS = 5
_POSTAL_CODE_DIGITS = 5
_MAX_ADDRESS_DIGITS = 9
_MAX_ANSWER_WORDS = 10


def find_addresses(turn: Turn) -> None:
    """Add the street addresses and postal codes of `turn` as findings."""
    is_expected = "address" in turn.topics or "address" in turn.expected_topics
    if any(token.is_number for token in turn.tokens):
        for street in _STREETS:
            for match in _search_streets(turn, street, is_expected):
                _add_address(turn, *match.span())
        for match in _POSTAL_CODE.finditer(turn.text):
            if not turn.is_claimed(*match.span()):
                _add_address(turn, *match.span())
    starts = [
        start
        for cue, start in turn.find_value_starts("address")
        if start - cue.end > 1 or " " in turn.text[cue.start : cue.end]
    ]
    if (
        turn.is_answer_to("address")
        and not turn.is_request
        and turn.count_words(0, len(turn.text)) <= _MAX_ANSWER_WORDS
    ):
        starts += [token.start for token in turn.tokens]
    for start in starts:
        index = turn.get_token_index(start)
        if index < len(turn.tokens) and _starts_address(turn, index):
            # The first word of "San Mateo" or "Little Rock" is an ordinary one.
            token, previous = turn.tokens[index], turn.tokens[max(index - 1, 0)]
            is_joined = turn.get_gap(index) == " " and previous.capitalized and previous.rank > _GRAMMAR_RANK
            _add_address(
                turn, previous.start if is_joined and not token.is_number else token.start, token.end
            )


def _search_streets(turn: Turn, street: re.Pattern[str], is_expected: bool) -> Iterator[re.Match[str]]:
    position = 0
    while match := street.search(turn.text, position):
        is_street = not turn.is_claimed(*match.span()) and _is_street(turn, match, is_expected)
        position = match.end() if is_street else match.start() + 1
        if is_street:
            yield match


def _is_street(turn: Turn, match: re.Match[str], is_expected: bool) -> bool:
    """Tell "2 Park Lane" from "2 hour drive" and "2 miles down the road"."""
    words = turn.tokens[turn.get_token_index(match.start("name")) : turn.get_token_index(match.end("name"))]
    is_capitalized = any(word.capitalized for word in words)
    if has_unit(turn.text, *match.span("house")) and not (
        is_capitalized and match.start() == match.start("house")
    ):
        return False
    if "postal_code" in match.groupdict() and turn.language == "en":
        return False
    if match.start("name") < match.start("house"):
        return is_expected or is_capitalized or any(not word.is_function_word for word in words)
    is_grammar = [
        0 < word.rank < _GRAMMAR_RANK and not word.capitalized and len(word.text) > 2 for word in words
    ]
    if (
        not is_capitalized
        and turn.language == "en"
        and (any(is_grammar) or words[-1].text in ("a", "my", "in", "on", "to"))
    ):
        return False
    if match.groupdict().get("ambiguous"):
        index = turn.get_token_index(match.start("ambiguous"))
        is_named = is_capitalized and (turn.tokens[index].capitalized or turn.language != "en")
        return is_expected or is_named or (len(match["house"]) > 2 and not any(is_grammar))
    return True


def _is_proper_noun(turn: Turn, index: int) -> bool:
    token = turn.tokens[index]
    if (
        token.is_number
        or turn.is_in_cue(token)
        or NON_NAME.fullmatch(token.text)
        or _MONTH.fullmatch(token.text)
    ):
        return False
    if token.is_unknown or (
        TABLES[turn.language].capitalizes_nouns and token.capitalized and not token.is_core_word
    ):
        return True
    if (
        len(token.text) == 2
        and token.rank > _GRAMMAR_RANK
        and turn.get_original(token.start, token.end).isupper()
    ):
        return True  # a state's abbreviation
    starts_sentence = index == 0 or bool(turn.get_gap(index).strip(", -"))
    if starts_sentence:
        return token.capitalized and not token.is_function_word and turn.is_clause_end(token.end)
    return token.capitalized and token.rank > _GRAMMAR_RANK // 2


def _starts_address(turn: Turn, index: int) -> bool:
    """Return whether token `index` begins an address that has no recognised street type."""
    token = turn.tokens[index]
    if turn.is_claimed(token.start, token.end) or turn.is_public(token):
        return False
    if not token.is_number:
        is_alone = len(turn.tokens) == 1 or (turn.is_clause_end(token.end) and index == 0)
        if is_alone and not token.is_unknown:
            return (
                index + 1 < len(turn.tokens)
                and _is_proper_noun(turn, index)
                and _is_proper_noun(turn, index + 1)
            )
        return _is_proper_noun(turn, index) and (token.capitalized or len(turn.tokens) <= _MAX_TOWN_WORDS)
    end_index, digit_count = _skip_number(turn, index)
    if (
        digit_count > 6
        or end_index == len(turn.tokens)
        or has_unit(turn.text, token.start, turn.tokens[end_index - 1].end)
    ):
        return False
    return _is_proper_noun(turn, end_index) or (
        digit_count > 2 and not turn.tokens[end_index].is_function_word
    )


def _skip_number(turn: Turn, index: int) -> tuple[int, int]:
    """Return the index after the figures that start at token `index`, and their digit count up to a limit."""
    digit_count = 0
    while index < len(turn.tokens) and turn.tokens[index].is_number and digit_count <= _MAX_ADDRESS_DIGITS:
        digit_count += len(turn.tokens[index].text)
        index += 1
    return index, digit_count


def _add_address(turn: Turn, start: int, end: int) -> None:
    # "Flat 3, 18 Baker Street"
    index = turn.get_token_index(start)
    for distance in (1, 2, 3):
        between = turn.tokens[max(index - distance + 1, 0) : index]
        if (
            index >= distance
            and _PART.fullmatch(turn.tokens[index - distance].text)
            and all(map(_is_unit, between))
        ):
            start = turn.tokens[index - distance].start
    turn.add_finding(start, _find_tail_end(turn, end), "address", "address")


def _is_unit(token: Token) -> bool:
    return token.is_number or len(token.text) == 1


def _find_tail_end(turn: Turn, end: int) -> int:
    """Return `end`, moved over the apartment, town, state and postal code that follow it."""
    index = turn.get_token_index(end)
    last_index = min(index + _MAX_TAIL_TOKENS, len(turn.tokens))
    ordinary_word_count = connector_count = 0
    while index < last_index and "?" not in turn.get_gap(index):
        token, next_index = turn.tokens[index], index + 1
        if turn.is_claimed(token.start, token.end) or turn.text.startswith(": ", token.end):
            break
        if token.is_number:
            next_index, digit_count = _skip_number(turn, index)
            is_part = digit_count == _POSTAL_CODE_DIGITS or not (ordinary_word_count or connector_count)
            if (
                not is_part
                or digit_count > _MAX_ADDRESS_DIGITS
                or has_unit(turn.text, token.start, turn.tokens[next_index - 1].end)
            ):
                break
        else:
            is_attached = token.start == end
            is_part = (
                is_attached
                or _is_town(turn, token)
                or (not ordinary_word_count and _is_named_part(turn, index))
            )
        if is_part:
            end, ordinary_word_count, connector_count = turn.tokens[next_index - 1].end, 0, 0
        elif _CONNECTOR.fullmatch(token.text):
            connector_count += 1
        elif turn.is_in_cue(token) or ordinary_word_count == _MAX_TOWN_WORDS:
            break
        else:
            # A town in lower case is masked only if a postal code follows it.
            ordinary_word_count += 1
        index = next_index
    return end


def _is_town(turn: Turn, token: Token) -> bool:
    """Return whether `token` follows a postal code. Outside English, the town does."""
    follows_code = _POSTAL_FIGURES.search(turn.text, max(token.start - 7, 0), token.start)
    return turn.language != "en" and bool(follows_code) and not token.is_function_word


def _is_named_part(turn: Turn, index: int) -> bool:
    """Return whether token `index` is a proper noun, a street type, a letter or a word like "flat"."""
    token = turn.tokens[index]
    is_suffix = turn.get_gap(index) == " " and _SUFFIX.fullmatch(token.text) and token.rank > _GRAMMAR_RANK
    is_letter = len(token.text) == 1 and token.text not in "aeioy"
    return bool(is_suffix or is_letter or _PART.fullmatch(token.text)) or _is_proper_noun(turn, index)

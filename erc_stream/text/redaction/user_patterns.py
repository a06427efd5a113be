"""The user's regular expressions. RE2 never backtracks, so they need no timeout and no clock."""

from collections.abc import Iterator, Sequence
from itertools import islice

import re2

from erc_stream.errors import InputError

MAX_PROGRAM_SIZE = 20_000
"""The most RE2 instructions of all patterns together. It bounds the time per character of text."""
MAX_MATCH_COUNT = 100
"""A pattern's matches in one turn. Each search may scan the whole text, so after these the rest is masked."""


class UserPatterns:
    """Compiled patterns. One with a group named `mask` masks only that group.

    Raises:
        InputError: A pattern is invalid or matches the empty string, or the patterns are too large.
    """

    def __init__(self, patterns: Sequence[str]) -> None:
        options = re2.Options()
        options.log_errors = False
        self._expressions = []
        program_size = 0
        for pattern in patterns:
            try:
                expression = re2.compile(pattern, options)
            except re2.error as error:
                reason = error.args[0].decode(errors="replace")
                raise InputError(
                    f'redaction pattern "{pattern}": {reason}. Use RE2 syntax, which has no lookaround or '
                    "backreferences; (?P<mask>...) masks a part of a match"
                ) from None
            if expression.fullmatch(""):
                raise InputError(
                    f'redaction pattern "{pattern}" matches the empty string; use + in place of *'
                )
            program_size += expression.programsize
            if program_size > MAX_PROGRAM_SIZE:
                raise InputError(
                    f'redaction pattern "{pattern}" brings the patterns over the limit of {MAX_PROGRAM_SIZE} '
                    "RE2 instructions; use fewer patterns or smaller repeat counts"
                )
            self._expressions.append(expression)

    def find_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the non-empty spans of `text` to mask."""
        for expression in self._expressions:
            group = expression.groupindex.get("mask", 0)
            # RE2 reads UTF-8, which has no lone surrogates.
            matches = list(
                islice(expression.finditer(text.encode(errors="replace").decode()), MAX_MATCH_COUNT + 1)
            )
            yield from (match.span(group) for match in matches if match.group(group))
            if len(matches) > MAX_MATCH_COUNT:
                yield matches[-1].start(), len(text)

"""What to redact: the kinds, the user's patterns and the allow list."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import get_args

from erc_stream.errors import InputError
from erc_stream.records.fields import RedactionKind
from erc_stream.text.redaction.allow_list import AllowedPhrases
from erc_stream.text.redaction.user_patterns import UserPatterns

ALL_KINDS: tuple[RedactionKind, ...] = get_args(RedactionKind)
MAX_ALLOWED_PHRASE_COUNT = 10_000
MAX_ALLOWED_PHRASE_LENGTH = 200


@dataclass(frozen=True)
class RedactionConfig:
    """Immutable, hashable and picklable redaction settings.

    Args:
        kinds: The built-in kinds to mask. All by default.
        patterns: Regular expressions in RE2 syntax. Their matches are masked as the kind `custom`.
        allow_list: Phrases that stay readable, such as the company's own phone number.

    Raises:
        InputError: A kind is unknown, a pattern is invalid, or a limit is exceeded.
    """

    kinds: Collection[str] = ALL_KINDS
    patterns: Sequence[str] = ()
    allow_list: Sequence[str] = ()
    user_patterns: UserPatterns = field(init=False, repr=False, compare=False)
    allowed_phrases: AllowedPhrases = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name, container in (("kinds", frozenset), ("patterns", tuple), ("allow_list", tuple)):
            value = getattr(self, name)
            object.__setattr__(self, name, container([value] if isinstance(value, str) else value))
        if unknown := sorted(set(self.kinds) - set(ALL_KINDS)):
            raise InputError(f'unknown redaction kind "{unknown[0]}": choose among {", ".join(ALL_KINDS)}')
        if len(self.allow_list) > MAX_ALLOWED_PHRASE_COUNT:
            raise InputError(
                f"the allow list has {len(self.allow_list)} phrases; the limit is {MAX_ALLOWED_PHRASE_COUNT}"
            )
        if len(longest := max(self.allow_list, key=len, default="")) > MAX_ALLOWED_PHRASE_LENGTH:
            raise InputError(
                f'the allowed phrase "{longest[:30]}..." is over {MAX_ALLOWED_PHRASE_LENGTH} '
                "characters long; put each phrase on its own line"
            )
        object.__setattr__(self, "user_patterns", UserPatterns(self.patterns))
        object.__setattr__(self, "allowed_phrases", AllowedPhrases(self.allow_list))


def resolve_redaction_config(redact: bool | RedactionConfig) -> RedactionConfig | None:
    """Return the config that a `redact` argument stands for, or `None` if redaction is off."""
    if isinstance(redact, RedactionConfig):
        return redact
    return RedactionConfig() if redact else None

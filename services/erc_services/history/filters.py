"""The one filter that every query of calls takes. This module does not import SQLAlchemy."""

from dataclasses import dataclass

from erc_stream.records.events import Outcome


@dataclass(frozen=True, kw_only=True)
class CallFilter:
    """Tags are labels, as `conversations.tags` makes them. Calls past the retention never match.

    Attributes:
        allowed_tags: The user's access limit: a call must have any of them. None is no limit. It has no
            default, so that no query omits it by accident.
        since: The earliest start, in Unix time.
        until: The end of the range of starts, exclusive.
        tags: A call must have all of them.
        emotion: A turn of the call must have it. In a search, that is the matching turn.
        outcome: The outcome of an ended call.
    """

    allowed_tags: frozenset[str] | None
    since: float | None = None
    until: float | None = None
    tags: tuple[str, ...] = ()
    emotion: str | None = None
    outcome: Outcome | None = None


ALL_CALLS = CallFilter(allowed_tags=None)

"""The errors of the history."""

from erc_stream.errors import ErcError

INVALID_URL_MESSAGE = (
    "the history's URL is not valid: use postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with special characters percent-encoded"
)


class HistoryError(ErcError):
    """The database cannot be opened, read or written."""


class HistoryUnavailableError(HistoryError):
    """The database is unreachable, locked or full. The operation may succeed if it is retried."""


class InvalidRowError(HistoryError):
    """The database rejects a value, such as an id that is too long for an index."""

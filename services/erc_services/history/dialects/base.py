"""The interface that each database implements."""

from collections.abc import Sequence
from typing import Protocol

from sqlalchemy import ColumnElement, Connection, Engine, Table
from sqlalchemy.exc import DBAPIError

from erc_services.history.errors import HistoryError

LOCK_TIMEOUT_SECONDS = 60
LOCK_POLL_SECONDS = 0.1

type Phrases = Sequence[str]
"""A query. Each phrase is words separated by spaces, and a turn must contain all the phrases."""


class HistoryDialect(Protocol):
    """One database.

    Attributes:
        description: Names it in messages, without credentials.
        max_scanned_call_count: The most calls that a search tests with `match_turns`: about 0.1 s of work.
    """

    engine: Engine
    description: str
    max_scanned_call_count: int

    def begin_read(self, connection: Connection) -> None:
        """Start a transaction in which every query sees the same snapshot."""

    def begin_write(self, connection: Connection) -> None:
        """Start a transaction that excludes all other writers."""

    def classify_error(self, error: DBAPIError) -> type[HistoryError]:
        """Return the type as which `error` is raised."""

    def insert_rows(self, connection: Connection, table: Table, rows: Sequence[Sequence[object]]) -> None:
        """Insert `rows`, each with a value for every column of `table`. Text must be sanitized."""

    def index_turns(self, connection: Connection, texts: Sequence[tuple[int, str]]) -> None:
        """Add new turns to the full-text index. `texts` has the id and the text of each."""

    def unindex_calls(self, connection: Connection, call_ids: Sequence[int]) -> None:
        """Remove the turns of `call_ids` from the full-text index, before they are deleted."""

    def match_calls(self, phrases: Phrases, emotion: str | None) -> ColumnElement[bool]:
        """Return the condition that a row of `calls` has a turn with `phrases` and, if given, `emotion`.

        It reads all the matches in the full-text index once.
        """

    def match_turns(self, phrases: Phrases, call_id: ColumnElement[int]) -> ColumnElement[bool]:
        """Return the condition that a row of `turns` is of the call `call_id`, and has `phrases`."""

    def compact(self) -> None:
        """Remove what deleted rows left in the full-text index and in the files."""

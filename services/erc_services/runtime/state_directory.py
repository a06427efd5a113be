"""The state directory of `serve`: one private SQLite file, locked while open, that survives a restart."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from platformdirs import user_state_path

from erc_services.errors import NewerFormatError, ServerError
from erc_stream.errors import get_first_line

_FORMAT_VERSION = 1
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS conversations (conversation TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS alerts (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        conversation TEXT NOT NULL,
        event_id TEXT NOT NULL,
        body BLOB NOT NULL
    );
    PRAGMA user_version = {_FORMAT_VERSION};
"""


class StateWriteError(ServerError):
    """The state directory cannot be written, as when its disk is full."""


class _StateLockedError(ServerError):
    """Another process holds the state directory."""


@dataclass(frozen=True)
class StoredAlert:
    """An undelivered alert. `position` increases in the order of insertion, and `body` is its JSON."""

    position: int
    conversation: str
    event_id: str
    body: bytes


class StateStore:
    """Synchronous, so that a write is ordered with the chunk that causes it. Use it from one thread.

    Every write survives the death of the process. A durable one also survives a power failure. A failed
    write raises `StateWriteError`.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def load_conversations(self) -> dict[str, bytes]:
        """Return each stored conversation's encoded record."""
        return dict(self._connection.execute("SELECT conversation, record FROM conversations"))

    def save_conversation(self, conversation: str, record: bytes, *, durable: bool) -> None:
        """Insert or replace the encoded `record` of `conversation`."""
        self._execute_statement(
            "REPLACE INTO conversations VALUES (?, ?)", conversation, record, durable=durable
        )

    def delete_conversation(self, conversation: str) -> None:
        """Delete the record of `conversation`, if there is one."""
        self._execute_statement("DELETE FROM conversations WHERE conversation = ?", conversation)

    def add_alert(self, conversation: str, event_id: str, body: bytes) -> None:
        """Append the alert `event_id` of `conversation`, durably. `body` is its JSON."""
        self._execute_statement(
            "INSERT INTO alerts VALUES (NULL, ?, ?, ?)", conversation, event_id, body, durable=True
        )

    def load_alerts(self, after_position: int = 0, limit: int = -1) -> list[StoredAlert]:
        """The oldest alerts after `after_position`: `limit` of them, or all if that is negative."""
        query = "SELECT * FROM alerts WHERE position > ? ORDER BY position LIMIT ?"
        return [StoredAlert(*row) for row in self._connection.execute(query, (after_position, limit))]

    def count_alerts(self) -> dict[str, int]:
        """The number of stored alerts of each conversation that has any."""
        return dict(self._connection.execute("SELECT conversation, COUNT(*) FROM alerts GROUP BY 1"))

    def delete_alert(self, position: int) -> None:
        """Delete the alert at `position`. After the last one, truncate the WAL, which holds their text."""
        self._execute_statement("DELETE FROM alerts WHERE position = ?", position)
        if not self.load_alerts(limit=1):
            self._execute_statement("PRAGMA wal_checkpoint(TRUNCATE)")

    def _execute_statement(self, statement: str, *parameters: object, durable: bool = False) -> None:
        try:
            self._connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._connection.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            raise StateWriteError(f"cannot write to the state directory: {get_first_line(error)}") from None


@contextmanager
def open_memory_store() -> Iterator[StateStore]:
    """Open an in-memory store, which is discarded after the block."""
    with closing(sqlite3.connect(":memory:", autocommit=True)) as connection:
        connection.executescript(_SCHEMA)
        yield StateStore(connection)


@contextmanager
def open_state_directory(directory: Path | None, port: int = 0) -> Iterator[StateStore]:
    """Lock and open a state directory, which is created if necessary.

    Args:
        directory: The directory, or None for the default: `serve-PORT` in the user's state directory.
        port: The server's `--port`. Several servers may have port 0, so each takes the first free one
            of `serve-0`, `serve-0-2` and so on.

    Raises:
        ServerError: The directory is locked, or cannot be created or read.
    """
    with closing(
        _connect_database(directory) if directory else _connect_default_database(port)
    ) as connection:
        yield StateStore(connection)


def _connect_default_database(port: int) -> sqlite3.Connection:
    directory = user_state_path("erc-stream", appauthor=False) / f"serve-{port}"
    suffixes = count(2)
    while True:
        try:
            return _connect_database(directory)
        except _StateLockedError:
            if port:
                raise
            directory = directory.with_name(f"serve-0-{next(suffixes)}")


def _connect_database(directory: Path) -> sqlite3.Connection:
    path = directory / "state.sqlite"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(directory.iterdir()):  # a directory with other contents keeps its mode
            with suppress(PermissionError):  # a mounted volume may belong to another user
                directory.chmod(0o700)
        # SQLite's other files inherit this mode. Reopening the file would release this process's lock.
        if not path.exists():
            path.touch(mode=0o600)
        connection = sqlite3.connect(path, timeout=0, autocommit=True)
        try:
            _initialize_database(connection, directory)
        except BaseException:
            connection.close()
            raise
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise _StateLockedError(
                f"another `serve` is using the state directory {directory}: stop it, or give this one "
                "its own --port and --state-dir"
            ) from None
        raise ServerError(
            f"cannot use the state directory {directory}: {get_first_line(error)}; "
            "repair it or set --state-dir"
        ) from None
    return connection


def _initialize_database(connection: sqlite3.Connection, directory: Path) -> None:
    connection.executescript(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;"
    )
    [version] = connection.execute("PRAGMA user_version").fetchone()
    if version > _FORMAT_VERSION:
        raise NewerFormatError(f"the state directory {directory}", version, _FORMAT_VERSION)
    connection.executescript(_SCHEMA)

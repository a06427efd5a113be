"""The history in one SQLite file, with an FTS5 index."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Integer,
    Table,
    and_,
    column,
    create_engine,
    event,
    insert,
    literal,
    select,
    table,
)
from sqlalchemy.exc import DBAPIError

from erc_services.history.dialects.base import LOCK_POLL_SECONDS, LOCK_TIMEOUT_SECONDS, Phrases
from erc_services.history.errors import HistoryError, HistoryUnavailableError, InvalidRowError
from erc_services.history.keys import MAX_TURN_NUMBER, TURN_NUMBER_BITS
from erc_services.history.schema import calls, turns

_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")
_PRAGMAS = (
    "foreign_keys = ON",
    "secure_delete = ON",
    "synchronous = FULL",  # `record` commits offsets after a write, so that must survive a power failure
    "cache_size = -32768",  # KiB
    "journal_size_limit = 16777216",  # bytes
)
_turn_index = table("turn_index", column("rowid", Integer), column("text"), column("turn_index"))


class SqliteDialect:
    """Implements `HistoryDialect`. If `create`, a missing `path` is created, private to its owner."""

    max_scanned_call_count = 1_000

    def __init__(self, path: Path, *, create: bool) -> None:
        self.description = str(path)
        _prepare_file(path, create=create)
        # In autocommit mode the driver leaves BEGIN to `begin_read` and `begin_write`.
        self.engine = create_engine(
            URL.create("sqlite", database=str(path.absolute())),
            connect_args={"timeout": LOCK_TIMEOUT_SECONDS, "isolation_level": None},
            hide_parameters=True,
            max_overflow=-1,
        )
        event.listen(self.engine, "connect", _configure_connection)

    def begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def begin_write(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def classify_error(self, error: DBAPIError) -> type[HistoryError]:
        if isinstance(error.orig, sqlite3.DataError | sqlite3.IntegrityError):
            return InvalidRowError
        is_transient = getattr(error.orig, "sqlite_errorname", "").startswith(_TRANSIENT_ERRORS)
        return HistoryUnavailableError if is_transient else HistoryError

    def insert_rows(self, connection: Connection, table: Table, rows: Sequence[Sequence[object]]) -> None:
        placeholders = ", ".join("?" * len(table.columns))
        names = ", ".join(f'"{name}"' for name in table.columns.keys())  # noqa: SIM118
        connection.exec_driver_sql(f"INSERT INTO {table.name} ({names}) VALUES ({placeholders})", list(rows))

    def index_turns(self, connection: Connection, texts: Sequence[tuple[int, str]]) -> None:
        # FTS5 writes a new segment whenever a rowid is lower than the one before.
        connection.exec_driver_sql("INSERT INTO turn_index (rowid, text) VALUES (?, ?)", sorted(texts))

    def unindex_calls(self, connection: Connection, call_ids: Sequence[int]) -> None:
        rows = select(literal("delete"), turns.c.id, turns.c.text).where(turns.c.call_id.in_(call_ids))
        names = ["turn_index", "rowid", "text"]
        connection.execute(insert(_turn_index).from_select(names, rows.order_by(turns.c.id)))

    def match_calls(self, phrases: Phrases, emotion: str | None) -> ColumnElement[bool]:
        query = select(_turn_index.c.rowid.bitwise_rshift(TURN_NUMBER_BITS)).where(_match_phrases(phrases))
        if emotion is not None:
            turn_emotion = select(turns.c.emotion).where(turns.c.id == _turn_index.c.rowid)
            query = query.where(turn_emotion.scalar_subquery() == emotion)
        # Adding 0 hides the primary key: a scan in the order of risk ends early, and needs no sort.
        return (calls.c.id + 0).in_(query)

    def match_turns(self, phrases: Phrases, call_id: ColumnElement[int]) -> ColumnElement[bool]:
        first_id = call_id.bitwise_lshift(TURN_NUMBER_BITS).self_group()
        in_call = and_(_turn_index.c.rowid >= first_id, _turn_index.c.rowid <= first_id + MAX_TURN_NUMBER)
        matches = select(_turn_index.c.rowid).where(_match_phrases(phrases), in_call)
        return turns.c.id.in_(matches.correlate_except(_turn_index))

    def compact(self) -> None:
        with self.engine.connect() as connection:
            # An FTS5 deletion only adds a marker, which repeats the words. A full merge drops both.
            connection.exec_driver_sql("INSERT INTO turn_index (turn_index) VALUES ('optimize')")
            # `secure_delete` misses the copies that rebalancing leaves in a page's unallocated space.
            connection.exec_driver_sql("VACUUM")
            # The busy timeout does not cover another process's checkpoint.
            deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                if time.monotonic() > deadline:
                    raise HistoryUnavailableError(
                        f"{self.description}: another process holds a transaction open, so erased data "
                        "remains in the write-ahead log: close that process and retry"
                    )
                time.sleep(LOCK_POLL_SECONDS)


def _prepare_file(path: Path, *, create: bool) -> None:
    """SQLite gives the write-ahead log the permissions of the main file."""
    try:
        if create:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # An existing file is never opened here: closing it would release this process's POSIX locks.
            with suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)
        if path.is_dir():
            raise HistoryError(f"{path}: is a directory: name a file in it, such as {path / 'history.db'}")
        if path.stat().st_size == 0 and create:
            path.chmod(0o600)
    except FileNotFoundError:
        raise HistoryError(
            f"{path}: no such file: check the path, or create the history with `analyze --history`"
        ) from None
    except OSError as error:
        raise HistoryError(
            f"{path}: cannot be opened ({error.strerror}): check the path and its permissions"
        ) from None


def _configure_connection(connection: sqlite3.Connection, _record: object) -> None:
    # The journal mode is persistent, so another program's database is left as it is.
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while not connection.execute("PRAGMA page_count").fetchone()[0]:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # the busy timeout does not cover two that start together
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(LOCK_POLL_SECONDS)
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _match_phrases(phrases: Phrases) -> ColumnElement[bool]:
    """A phrase has only letters, digits and spaces, so its quotation marks need no escaping."""
    return _turn_index.c.turn_index.match(" ".join(f'"{phrase}"' for phrase in phrases))

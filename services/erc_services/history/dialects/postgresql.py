"""The history in PostgreSQL 14 or later, with a GIN index."""

import re
import time
from collections.abc import Sequence
from functools import reduce
from typing import cast

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    and_,
    create_engine,
    func,
    literal_column,
    select,
)
from sqlalchemy.exc import DBAPIError

from erc_services.history.dialects.base import LOCK_POLL_SECONDS, LOCK_TIMEOUT_SECONDS, Phrases
from erc_services.history.errors import (
    INVALID_URL_MESSAGE,
    HistoryError,
    HistoryUnavailableError,
    InvalidRowError,
)
from erc_services.history.schema import calls, metadata, turns

_WRITE_LOCK_ID = int.from_bytes(b"erc-hist")
_COMPACTION_LOCK_ID = _WRITE_LOCK_ID + 1
_INVALID_ROW_TYPES = psycopg.DataError, psycopg.IntegrityError, psycopg.errors.ProgramLimitExceeded
# libpq gives no SQLSTATE for a failed connection.
_LOGIN_FAILURE = re.compile(r"authentication failed|no password supplied|pg_hba\.conf|FATAL:.*does not exist")
_CONNECTION_DEFAULTS = {
    "application_name": "erc-stream",
    "client_encoding": "utf8",
    "connect_timeout": 10,  # seconds
    "keepalives_idle": 30,  # seconds
    "tcp_user_timeout": 60_000,  # milliseconds
}


class PostgresqlDialect:
    """Implements `HistoryDialect`. `url` is a libpq connection URL."""

    max_scanned_call_count = 4_000

    def __init__(self, url: str) -> None:
        try:
            parameters = conninfo_to_dict(url)
        except psycopg.Error:  # its message may quote the password
            raise HistoryError(INVALID_URL_MESSAGE) from None
        # After an unencoded / or @, libpq reads the rest of a password as these, which messages quote.
        if any("@" in str(parameters.get(name)) for name in ("host", "port", "dbname")):
            raise HistoryError(INVALID_URL_MESSAGE)
        self.description = f"PostgreSQL database {parameters.get('dbname', '')}".strip()
        self.engine = create_engine(
            "postgresql+psycopg://",
            # The best plan of a search depends on its words, so no statement is prepared.
            connect_args=_CONNECTION_DEFAULTS | parameters | {"prepare_threshold": None},
            hide_parameters=True,
            pool_pre_ping=True,
            pool_timeout=LOCK_TIMEOUT_SECONDS,
            max_overflow=32,
        )

    def begin_read(self, connection: Connection) -> None:
        # Compiling a plan, or starting workers, takes longer than most of these queries. `match_calls` is
        # hashed only if its estimated result fits in `work_mem`.
        connection.exec_driver_sql(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL jit = off; "
            "SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL work_mem = '64MB'"
        )

    def begin_write(self, connection: Connection) -> None:
        # The idle timeout releases the lock of a writer that has frozen or lost its network.
        connection.exec_driver_sql(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_TIMEOUT_SECONDS}s'; "
            f"SELECT pg_advisory_xact_lock({_WRITE_LOCK_ID})"
        )

    def classify_error(self, error: DBAPIError) -> type[HistoryError]:
        if isinstance(error.orig, _INVALID_ROW_TYPES):
            return InvalidRowError
        if _LOGIN_FAILURE.search(str(error.orig)):
            return HistoryError
        # A primary that was demoted in a failover is read-only.
        transient_types = psycopg.OperationalError, psycopg.errors.ReadOnlySqlTransaction
        is_transient = error.connection_invalidated or isinstance(error.orig, transient_types)
        return HistoryUnavailableError if is_transient else HistoryError

    def insert_rows(self, connection: Connection, table: Table, rows: Sequence[Sequence[object]]) -> None:
        names = ", ".join(f'"{name}"' for name in table.columns.keys())  # noqa: SIM118
        driver_connection = cast(psycopg.Connection, connection.connection.driver_connection)
        try:
            with (
                driver_connection.cursor() as cursor,
                cursor.copy(f"COPY {table.name} ({names}) FROM STDIN") as copy,
            ):
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            connection.invalidate()
            raise DBAPIError(None, None, error, connection_invalidated=driver_connection.broken) from None

    def index_turns(self, connection: Connection, texts: Sequence[tuple[int, str]]) -> None:
        """The server maintains the index."""

    def unindex_calls(self, connection: Connection, call_ids: Sequence[int]) -> None:
        """The server maintains the index."""

    def match_calls(self, phrases: Phrases, emotion: str | None) -> ColumnElement[bool]:
        query = select(turns.c.call_id).where(_match_phrases(phrases))
        if emotion is not None:
            query = query.where(turns.c.emotion == emotion)
        # IS TRUE prevents a join, for which the planner would test the turns of each call in order.
        return calls.c.id.in_(query).is_(True)

    def match_turns(self, phrases: Phrases, call_id: ColumnElement[int]) -> ColumnElement[bool]:
        # IS TRUE hides the GIN index, which would be scanned in full for each call.
        return and_(turns.c.call_id == call_id, _match_phrases(phrases).is_(True))

    def compact(self) -> None:
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.detach()  # closing it releases the lock and discards the setting
            connection.exec_driver_sql(f"SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'")
            # A blocking wait would hold a snapshot, and so deadlock with the other process's REINDEX.
            while not connection.scalar(select(func.pg_try_advisory_lock(_COMPACTION_LOCK_ID))):
                time.sleep(LOCK_POLL_SECONDS)
            # VACUUM never removes a word from a GIN index. An interrupted REINDEX leaves one of these.
            connection.exec_driver_sql("DROP INDEX IF EXISTS turn_index_ccnew, turn_index_ccold")
            connection.exec_driver_sql("REINDEX INDEX CONCURRENTLY turn_index")
            connection.exec_driver_sql(f"VACUUM (ANALYZE, INDEX_CLEANUP ON) {', '.join(metadata.tables)}")


def _match_phrases(phrases: Phrases) -> ColumnElement[bool]:
    queries: list[ColumnElement[object]] = [
        func.phraseto_tsquery(literal_column("'erc_search'"), func.erc_normalize(phrase))
        for phrase in phrases
    ]
    query = reduce(lambda left, right: left.op("&&")(right), queries)
    return literal_column("turns.search_vector").bool_op("@@")(query.self_group())

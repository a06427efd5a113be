"""Opening the history, and its transactions."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from sqlalchemy import Connection, column, delete, insert, inspect, select, table
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from erc_services.history.dialects.base import HistoryDialect
from erc_services.history.errors import INVALID_URL_MESSAGE, HistoryError, HistoryUnavailableError
from erc_services.history.schema import SCHEMA_REVISION, VERSION_TABLE_NAME, settings
from erc_stream.errors import get_first_line

DEFAULT_RETENTION_SECONDS = 90 * 86_400.0
_RETENTION_SETTING = "retention_seconds"
_URL = re.compile(r"(?P<scheme>\w+)(?:\+\w+)?://(?P<rest>.*)", re.DOTALL)
# A mistyped URL, or libpq's keyword syntax, must not become a file that is named for a password.
_MALFORMED_URL = re.compile(r"^\W*(jdbc:)?postgres(ql)?:|(^|\s)(host|dbname|password)=", re.IGNORECASE)


class History:
    """A connection pool, and a context manager that closes it. The first transaction migrates the schema.

    Args:
        location: The path of a SQLite file, or a `postgresql://` URL.
        create: Whether to create a missing history. If not, that is an error.
        retention_seconds: Replaces the retention that is stored in the history, for every process.
        clock: Returns Unix time.
    """

    def __init__(
        self,
        location: str | Path,
        *,
        create: bool = False,
        retention_seconds: float | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.dialect, self.clock = _create_dialect(str(location), create=create), clock
        self._create, self._retention_seconds = create, retention_seconds
        self._is_prepared = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections."""
        self.dialect.engine.dispose()

    def prepare(self) -> None:
        """Connect, migrate the schema and store the retention, unless that has been done."""
        if self._is_prepared:
            return
        with self._begin_transaction(self.dialect.begin_read) as connection:
            is_outdated = self._is_outdated(connection)
        if is_outdated or self._retention_seconds is not None:
            with self._begin_transaction(self.dialect.begin_write) as connection:
                if self._is_outdated(connection):
                    from erc_services.history.migrations import upgrade_schema  # Alembic is slow to import

                    upgrade_schema(connection)
                if self._retention_seconds is not None:
                    write_setting(connection, _RETENTION_SETTING, self._retention_seconds)
        self._is_prepared = True

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open a transaction that sees one snapshot."""
        self.prepare()
        with self._begin_transaction(self.dialect.begin_read) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Open a transaction that excludes the other writers, and commit it if the block succeeds."""
        self.prepare()
        with self._begin_transaction(self.dialect.begin_write) as connection:
            yield connection

    def get_expiry_cutoff(self, connection: Connection) -> float:
        """Return the Unix time before which a call's start is past the retention."""
        return self.clock() - get_retention_seconds(connection)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise the driver's errors as `HistoryError`. Only the first line is kept: others quote rows."""
        try:
            yield
        except DBAPIError as error:
            error_type = self.dialect.classify_error(error)
            raise error_type(f"{self.dialect.description}: {get_first_line(error.orig or error)}") from None
        except PoolTimeoutError:
            raise HistoryUnavailableError(f"{self.dialect.description}: all connections are busy") from None

    @contextmanager
    def _begin_transaction(self, begin: Callable[[Connection], None]) -> Iterator[Connection]:
        with self.translate_errors(), self.dialect.engine.begin() as connection:
            begin(connection)
            yield connection

    def _is_outdated(self, connection: Connection) -> bool:
        description, table_names = self.dialect.description, inspect(connection).get_table_names()
        if VERSION_TABLE_NAME not in table_names:
            if table_names and connection.dialect.name == "sqlite":
                raise HistoryError(f"{description}: is another program's database: name a new file")
            if not self._create:
                raise HistoryError(f"{description}: has no history yet: create it with `analyze --history`")
            return True
        revision: str = connection.scalars(select(table(VERSION_TABLE_NAME, column("version_num")))).one()
        if revision > SCHEMA_REVISION:
            raise HistoryError(
                f"{description}: has schema {revision}, and this release reads up to {SCHEMA_REVISION}: "
                "upgrade erc-stream"
            )
        return revision != SCHEMA_REVISION


def read_setting(connection: Connection, name: str) -> float | None:
    """Return the stored value of the setting `name`, if any."""
    value: float | None = connection.scalar(select(settings.c.value).where(settings.c.name == name))
    return value


def write_setting(connection: Connection, name: str, value: float | None) -> None:
    """Store `value` as the setting `name`, or delete the setting if it is None."""
    connection.execute(delete(settings).where(settings.c.name == name))
    if value is not None:
        connection.execute(insert(settings).values(name=name, value=value))


def get_retention_seconds(connection: Connection) -> float:
    """Return for how long calls are kept."""
    return read_setting(connection, _RETENTION_SETTING) or DEFAULT_RETENTION_SECONDS


def _create_dialect(location: str, *, create: bool) -> HistoryDialect:
    url = _URL.fullmatch(location.strip())
    scheme = url["scheme"].lower() if url else "sqlite"
    if url and scheme in ("postgresql", "postgres"):
        try:
            from erc_services.history.dialects.postgresql import PostgresqlDialect
        except ImportError as error:  # the edge install uses the system's libpq
            raise HistoryError(
                f"PostgreSQL's client cannot be loaded ({get_first_line(error)}): "
                "install the system package libpq5, or run `pip install psycopg-binary`"
            ) from None
        return PostgresqlDialect(f"postgresql://{url['rest']}")
    if scheme != "sqlite":
        raise HistoryError(f"the history cannot be a {scheme} URL: give a file's path or a postgresql:// URL")
    if _MALFORMED_URL.search(location):
        raise HistoryError(INVALID_URL_MESSAGE)
    from erc_services.history.dialects.sqlite import SqliteDialect

    return SqliteDialect(Path(url["rest"].removeprefix("/") if url else location).expanduser(), create=create)

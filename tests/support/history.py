"""Fixtures for tests of the history, which run on SQLite and on a real PostgreSQL."""

import time
import uuid

import pytest


def create_postgresql_schema(server):
    """Return a URL whose search path is a new schema on `server`. A database would be 300 more files."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return f"{server.url}?options=-csearch_path%3D{name}"


def store_calls(history, *builders, received_at=None):
    """Write the events of each `EventBuilder` as a live call's."""
    from erc_services.history.recording.writer import ReceivedEvent, write_events

    received_at = received_at or history.clock()
    return write_events(
        history, [ReceivedEvent(event, received_at) for builder in builders for event in builder.events]
    )


def dump_rows(history):
    """Return every table's sorted rows, with each call's key in place of its internal id."""
    from erc_services.history.schema import calls, metadata

    with history.read() as connection:
        keys = {row.id: row.key for row in connection.execute(calls.select())}
        return {
            name: sorted(
                repr({**row._asdict(), "id": None, "call_id": keys.get(row._asdict().get("call_id"))})
                for row in connection.execute(table.select())
            )
            for name, table in metadata.tables.items()
        }


class ManualClock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now


@pytest.fixture(scope="session")
def postgresql(tmp_path_factory):
    from deploy.local.servers import PostgresqlServer, find_free_port

    directory = tmp_path_factory.mktemp("postgresql") / "server"
    server = PostgresqlServer(directory, find_free_port(), {"fsync": "off"})
    server.start()
    yield server
    server.delete()


@pytest.fixture(params=["sqlite", "postgresql"])
def history_location(request, tmp_path):
    """The value of `--history` for a history that does not exist yet."""
    if request.param == "sqlite":
        return str(tmp_path / "history.db")
    server = request.getfixturevalue("postgresql")
    server.start()  # in case a failed test has left it down
    return create_postgresql_schema(server)


@pytest.fixture
def history(history_location):
    """An empty history. Set `history.clock.now` to change its time."""
    from erc_services.history.database import History

    with History(history_location, create=True, clock=ManualClock()) as opened:
        opened.prepare()
        yield opened

import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from erc_services.history.database import History
from erc_services.history.errors import HistoryError
from erc_services.history.filters import ALL_CALLS
from erc_services.history.schema import SCHEMA_REVISION, VERSION_TABLE_NAME, metadata
from erc_services.history.search import search_calls
from tests.support.event_builder import EventBuilder
from tests.support.history import store_calls


def test_the_migrations_create_the_declared_schema(history):
    def is_declared(name, *_):
        return not (name or "").startswith(("turn_index", "search_vector"))

    with history.read() as connection:
        options = {"version_table": VERSION_TABLE_NAME, "include_name": is_declared}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == SCHEMA_REVISION


def test_writers_that_start_together_share_one_new_history(history_location):
    def store_call(index):
        with History(history_location, create=True) as history:
            store_calls(
                history, *(EventBuilder(name, epoch=1).add_escalation() for name in (str(index), "all"))
            )

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(store_call, range(4)))

    with History(history_location) as history:
        assert [len(hit.turns) for hit in search_calls(history, "dare", ALL_CALLS)] == [1] * 5


def test_a_newer_schema_is_refused(history, history_location):
    with history.write() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE_NAME} SET version_num = '9999'")

    with (
        History(history_location, create=True) as newer,
        pytest.raises(HistoryError, match="upgrade erc-stream"),
    ):
        newer.prepare()


@pytest.mark.parametrize("exists", [False, True])
def test_the_sqlite_files_are_private(tmp_path, exists):
    path = tmp_path / "new directory" / "50% of calls?.db"
    if exists:
        path.parent.mkdir()
        path.touch(0o644)
    with History(f"sqlite:///{path}", create=True) as history:
        store_calls(history, EventBuilder("c", epoch=1).add_escalation())

        assert [stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()] == [0o600] * 3


def test_another_file_is_refused_and_left_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "calls.csv").write_text("speaker,text\n" * 100)
    with closing(sqlite3.connect(tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}

    for location, reason in [
        (tmp_path / "calls.csv", "not a database"),
        (tmp_path / "other.db", "another program's database"),
        (tmp_path / "calls.csv" / "history.db", "cannot be opened"),
        (tmp_path, "is a directory"),
        ("mysql://erc:sesame@127.0.0.1/erc", "cannot be a mysql URL"),
        ("postgresql://erc:ses%zzame@127.0.0.1/erc", "URL is not valid"),
        ("postgresql://127.0.0.1:a/sesame@127.0.0.1/erc", "URL is not valid"),
        ("postgresql:/erc:sesame@127.0.0.1/erc", "URL is not valid"),
        ("host=127.0.0.1 password=sesame", "URL is not valid"),
    ]:
        with pytest.raises(HistoryError, match=reason) as raised, History(location, create=True) as history:
            history.prepare()
        assert "ses" not in str(raised.value).replace(str(tmp_path), "")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents

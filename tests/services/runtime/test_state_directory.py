import sqlite3
import stat
from contextlib import closing

import pytest

from erc_services.errors import NewerFormatError, ServerError
from erc_services.runtime.state_directory import open_state_directory


@pytest.fixture
def default_root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "erc-stream"


@pytest.mark.parametrize("exists", [False, True])
def test_only_the_owner_can_read_it(tmp_path, exists):
    directory = tmp_path / "state"
    if exists:
        directory.mkdir(mode=0o755)
    with open_state_directory(directory) as store:
        store.add_alert("c", "c:1:1", b"{}")
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        assert {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()} == {0o600}


def test_a_directory_in_use_is_refused(tmp_path):
    for _ in "new", "reopened":
        with (
            open_state_directory(tmp_path),
            pytest.raises(ServerError, match="another `serve` is using"),
            open_state_directory(tmp_path),
        ):
            pass


def test_by_default_each_running_server_has_its_own_directory_and_finds_it_again(default_root):
    with (
        open_state_directory(None, 8080) as first,
        open_state_directory(None, 0) as second,
        open_state_directory(None, 0) as third,
    ):
        first.save_conversation("c", b"record", durable=True)
        assert second.load_conversations() == third.load_conversations() == {}
    with open_state_directory(None, 8080) as restarted:
        assert restarted.load_conversations() == {"c": b"record"}
    assert {path.name for path in default_root.iterdir()} == {"serve-8080", "serve-0", "serve-0-2"}


def test_a_damaged_file_stops_the_start_instead_of_lifting_pauses(tmp_path):
    (tmp_path / "state.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(ServerError, match="cannot use the state directory"), open_state_directory(tmp_path):
        pass


def test_a_later_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(NewerFormatError), open_state_directory(tmp_path):
        pass

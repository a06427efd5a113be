"""Change the accounts file atomically, and keep its comments."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import tomlkit
from filelock import FileLock

from erc_services.errors import ServerError
from erc_services.web.accounts import DEFAULT_USER, hash_token, parse_accounts, read_accounts_text

_TOKEN_BYTES = 32
_LOCK_TIMEOUT_SECONDS = 10


def add_user(path: Path, name: str, tags: list[str], *, is_view_only: bool, has_token: bool) -> str | None:
    """Add the user `name` to `path`, which is created if necessary, and return the user's token.

    Args:
        path: The accounts file.
        name: Must not be in the file.
        tags: The user's tag limit. An empty list is no limit.
        is_view_only: Whether the user may only view.
        has_token: False for a user whom only a trusted proxy names.
    """
    with _edit_users(path) as users:
        if name in users:
            raise ServerError(f'{path}: user "{name}" exists: use `accounts reset` for a new token')
        table = tomlkit.table()
        token = _set_new_token(table) if has_token and name != DEFAULT_USER else None
        table.update(({"tags": tags} if tags else {}) | ({"view_only": True} if is_view_only else {}))
        users[name] = table
    return token


def reset_token(path: Path, name: str) -> str:
    """Replace the token of the user `name` in `path`, and return the new one."""
    with _edit_users(path) as users:
        _require_user(users, name, path)
        return _set_new_token(users[name])


def remove_user(path: Path, name: str) -> None:
    """Remove the user `name` from `path`."""
    with _edit_users(path) as users:
        _require_user(users, name, path)
        del users[name]


def _require_user(users: dict[str, Any], name: str, path: Path) -> None:
    if name not in users:
        raise ServerError(f'{path}: no user "{name}": see `erc-stream accounts list`')


def _set_new_token(table: dict[str, Any]) -> str:
    token = f"erc_{secrets.token_hex(_TOKEN_BYTES)}"
    table["token_sha256"] = hash_token(token)
    return token


@contextmanager
def _edit_users(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the `users` table under a lock. The file is validated before the block and after it."""
    target = path.resolve()
    try:
        with FileLock(target.with_name(f".{target.name}.lock"), timeout=_LOCK_TIMEOUT_SECONDS):
            text = read_accounts_text(path) if target.exists() else ""
            parse_accounts(text, path)
            document = tomlkit.parse(text)
            yield document.setdefault("users", tomlkit.table(is_super_table=True))
            text = document.as_string()
            parse_accounts(text, path)
            _replace_file(target, text)
    except OSError as error:
        raise ServerError(f"{path}: cannot write the accounts file: {error.strerror or error}") from None


def _replace_file(path: Path, text: str) -> None:
    """A new file has mode 0600. An existing one keeps its mode and owner, so the server can still read it."""
    with NamedTemporaryFile(dir=path.parent, delete_on_close=False) as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
        file.close()
        if path.exists():
            shutil.copymode(path, file.name)
            with suppress(PermissionError, LookupError):
                shutil.chown(file.name, path.stat().st_uid, path.stat().st_gid)
        Path(file.name).replace(path)

"""Named users, their limits, and the TOML file that lists them."""

import hashlib
import logging
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
from charset_normalizer import from_bytes
from msgspec import Meta, Struct

from erc_services.conversations.tags import parse_tag_label
from erc_services.errors import ServerError
from erc_stream.records.fields import Name

DEFAULT_USER = "*"
"""The entry for every user whom a trusted proxy names and the file does not."""
_MAX_FILE_BYTES = 8 << 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Account:
    """The authenticated user of a request.

    Attributes:
        name: As in the audit log.
        allowed_tags: Tag labels, of which a conversation must have one to be visible. None is no limit.
        is_view_only: Whether every request that changes data is refused.
    """

    name: str
    allowed_tags: frozenset[str] | None = None
    is_view_only: bool = False

    def can_view(self, tags: Iterable[str]) -> bool:
        """Return whether a conversation with the tag labels `tags` is visible."""
        return self.allowed_tags is None or not self.allowed_tags.isdisjoint(tags)


VIEW_TOKEN_ACCOUNT = Account("(view token)")
LOCAL_ACCOUNT = Account("(local)")


class UserEntry(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One `[users.NAME]` table. An unknown key is an error, since a misspelt limit would not apply."""

    token_sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")] | None = None
    tags: Annotated[tuple[Name, ...], Meta(min_length=1)] | None = None
    view_only: bool = False

    def build_account(self, name: str) -> Account:
        """Return the account of the user `name`, with this entry's limits."""
        tags = None if self.tags is None else frozenset(map(parse_tag_label, self.tags))
        return Account(name, tags, self.view_only)


def get_display_name(user_name: str) -> str:
    """Return `user_name`, or "" if it stands for a shared credential and not for a person."""
    return "" if user_name in (VIEW_TOKEN_ACCOUNT.name, LOCAL_ACCOUNT.name) else user_name


def hash_token(token: str) -> str:
    """Return the SHA-256 of `token`. Tokens have 256 random bits, so they need no salt or key stretching."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def is_valid_user_name(name: str) -> bool:
    """Return whether `name` is printable, and distinct from the names of the shared accounts."""
    return 0 < len(name) <= 256 and name.isprintable() and name == name.strip() and name[0] != "("


def read_accounts_text(path: Path) -> str:
    """Return the text of the accounts file `path`, or raise `ServerError`."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise ServerError(
            f"{path}: no such accounts file: create it with `erc-stream accounts add`"
        ) from None
    except OSError as error:
        raise ServerError(f"{path}: cannot read the accounts file: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise ServerError(f"{path}: the accounts file is over {_MAX_FILE_BYTES >> 20} MiB")
    if (match := from_bytes(data, cp_isolation=["utf_8", "utf_16"]).best()) is None:
        raise ServerError(f"{path}: the accounts file is not UTF-8 or UTF-16 text")
    return str(match)


def parse_accounts(text: str, path: Path) -> dict[str, UserEntry]:
    """Return the entry of each user in `text`, or raise a `ServerError` that names `path`."""
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ServerError(f"{path}: not valid TOML: {error}") from None
    tables = document.pop("users", {})
    if document or not isinstance(tables, dict):
        raise ServerError(
            f'{path}: expected only [users.NAME] tables, found "{next(iter(document), "users")}"'
        )
    entries: dict[str, UserEntry] = {}
    owners: dict[str, str] = {}  # of each case-folded name and each token hash
    for name, table in tables.items():
        try:
            entry = entries[name] = msgspec.convert(table, UserEntry)
        except msgspec.ValidationError as error:
            raise ServerError(f'{path}: user "{name}": {error}') from None
        if not is_valid_user_name(name):
            raise ServerError(
                f'{path}: user "{name}": a name has 1 to 256 printable characters, '
                'does not start with "(", and has no space at either end'
            )
        for kind, key in ("name", name.casefold()), ("token", entry.token_sha256):
            if key and owners.setdefault(key, name) != name:
                raise ServerError(f'{path}: users "{owners[key]}" and "{name}" have the same {kind}')
    return entries


class AccountFile:
    """The accounts in `path`, which is reloaded when it changes. While it is invalid, it has no account.

    Raises:
        ServerError: The file is missing or invalid at construction.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._version = self._get_version()
        self._index_entries(parse_accounts(read_accounts_text(path), path))

    def find_by_token(self, token: str) -> Account | None:
        """Return the account whose token is `token`."""
        self._reload_if_changed()
        return self._accounts_by_hash.get(hash_token(token)) if token else None

    def find_by_name(self, name: str) -> Account | None:
        """Return the account of `name`, ignoring case, or else one with the limits of `DEFAULT_USER`."""
        self._reload_if_changed()
        if account := self._accounts_by_name.get(name.casefold()):
            return account
        return self._default_entry.build_account(name) if self._default_entry else None

    def _get_version(self) -> tuple[int, ...] | None:
        try:
            stat = self._path.stat()
        except OSError:
            return None
        return stat.st_ino, stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size

    def _reload_if_changed(self) -> None:
        if (version := self._get_version()) == self._version:
            return
        self._version = version
        try:
            self._index_entries(parse_accounts(read_accounts_text(self._path), self._path))
        except ServerError as error:
            self._index_entries({})
            _log.error("every account is refused until its file is valid", extra={"reason": str(error)})

    def _index_entries(self, entries: dict[str, UserEntry]) -> None:
        self._default_entry = entries.get(DEFAULT_USER)
        self._accounts_by_name = {
            name.casefold(): entry.build_account(name) for name, entry in entries.items()
        }
        self._accounts_by_hash = {
            entry.token_sha256: self._accounts_by_name[name.casefold()]
            for name, entry in entries.items()
            if entry.token_sha256
        }

"""The audit log: who viewed, exported or erased what. It outlives the calls, so it has no call text."""

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, insert, select

from erc_services.history.database import History
from erc_services.history.keys import compute_conversation_key
from erc_services.history.schema import audit_log

MIN_AUDIT_RETENTION_SECONDS = 365 * 86_400.0


class AuditEntry(msgspec.Struct, frozen=True, kw_only=True):
    """`created_at` is Unix time. An erasure removes its `conversation` from every entry.

    `detail` must hold neither a call's text nor a search query.
    """

    created_at: float
    user_name: str
    action: str
    conversation: str | None = None
    detail: str = ""
    client_address: str | None = None


def add_audit_entry(history: History, entry: AuditEntry) -> None:
    """Append `entry` to the log."""
    with history.write() as connection:
        insert_audit_entry(connection, entry)


def insert_audit_entry(connection: Connection, entry: AuditEntry) -> None:
    """Append `entry` within the write transaction of `connection`."""
    key = None if entry.conversation is None else compute_conversation_key(entry.conversation)
    connection.execute(insert(audit_log).values(**msgspec.structs.asdict(entry), conversation_key=key))


def list_audit_entries(
    history: History,
    *,
    since: float | None = None,
    until: float | None = None,
    user_name: str | None = None,
    conversation: str | None = None,
    limit: int | None = None,
) -> list[AuditEntry]:
    """Return the entries that match, oldest first.

    Args:
        history: The database.
        since: The earliest Unix time.
        until: The end of the range, exclusive.
        user_name: Who acted.
        conversation: A conversation id. An erased one's entries are found by its hash.
        limit: Return only this many of the latest.
    """
    query = select(audit_log).order_by(audit_log.c.id.desc()).limit(limit)
    if since is not None:
        query = query.where(audit_log.c.created_at >= since)
    if until is not None:
        query = query.where(audit_log.c.created_at < until)
    if user_name is not None:
        query = query.where(audit_log.c.user_name == user_name)
    if conversation is not None:
        query = query.where(audit_log.c.conversation_key == compute_conversation_key(conversation))
    with history.read() as connection:
        rows = connection.execute(query).all()
    entries = msgspec.convert(rows[::-1], list[AuditEntry], from_attributes=True)
    return [replace(entry, conversation=conversation) for entry in entries] if conversation else entries

"""Erasure on request, and at the end of the retention."""

from collections.abc import Collection, Sequence
from itertools import batched

from msgspec.structs import replace
from sqlalchemy import Connection, delete, exists, insert, or_, select, update

from erc_services.history.audit import MIN_AUDIT_RETENTION_SECONDS, AuditEntry, insert_audit_entry
from erc_services.history.database import History, read_setting, write_setting
from erc_services.history.keys import compute_conversation_key
from erc_services.history.schema import actions, audit_log, calls, epochs, sanitize_text, tombstones

_CALL_BATCH_SIZE = 500
_COMPACTION_INTERVAL_SECONDS = 86_400.0
# The Unix time from which a compaction is due. It is stored with each deletion, so a crash cannot skip it.
_COMPACTION_DUE_SETTING = "compaction_due_at"
_LAST_COMPACTION_SETTING = "compacted_at"
_DELETION_COUNT_SETTING = "deletion_count"


def forget_conversations(history: History, conversations: Sequence[str], *, user_name: str) -> dict[str, int]:
    """Erase every call with one of the ids `conversations`, and compact the database.

    Events of these ids from before now are refused from now on, even if none is stored yet.

    Args:
        history: The database.
        conversations: Conversation ids.
        user_name: Who erases, for the audit log.

    Returns:
        The number of erased calls for each id.
    """
    entry = AuditEntry(created_at=history.clock(), user_name=user_name, action="erase")
    call_counts = {}
    with history.write() as connection:
        for conversation in dict.fromkeys(conversations):
            keys = list(connection.scalars(select(calls.c.key).where(calls.c.conversation == conversation)))
            call_counts[conversation] = len(keys)
            keys += connection.scalars(
                select(actions.c.epoch_key).where(actions.c.conversation == conversation).distinct()
            )
            erase_epochs(history, connection, keys, replace(entry, conversation=conversation))
            add_tombstones(connection, [compute_conversation_key(conversation)], history.clock())
    compact_if_due(history)
    return call_counts


def forget_call(
    history: History, key: str, conversation: str, *, user_name: str, client_address: str | None = None
) -> None:
    """Erase one call, even if it is not stored yet, and compact the database. The caller checks access.

    Args:
        history: The database.
        key: A `Call.key`, or `compute_epoch_key` of a live call.
        conversation: The call's conversation id.
        user_name: Who erases, for the audit log.
        client_address: From where, for the audit log.
    """
    entry = AuditEntry(
        created_at=history.clock(),
        user_name=user_name,
        action="erase",
        conversation=conversation,
        client_address=client_address,
    )
    with history.write() as connection:
        erase_epochs(history, connection, [sanitize_text(key)], entry)
    compact_if_due(history)


def find_erased_keys(history: History, keys: Collection[str]) -> set[str]:
    """Return those of the epoch `keys` that have been erased, so that a cache can drop their calls."""
    with history.read() as connection:
        queries = (
            select(tombstones.c.key).where(tombstones.c.key.in_(batch))
            for batch in batched(keys, _CALL_BATCH_SIZE, strict=False)
        )
        return {key for query in queries for key in connection.scalars(query)}


def erase_epochs(history: History, connection: Connection, keys: Sequence[str], entry: AuditEntry) -> None:
    """Delete the calls that have one of the epoch `keys`, and make a compaction due now.

    Args:
        history: The database.
        connection: A write transaction of `history`.
        keys: They get tombstones, as do the other epochs of their calls.
        entry: For the audit log, from which its conversation id is then removed.
    """
    for key_batch in batched(keys, _CALL_BATCH_SIZE, strict=False):
        call_ids = list(connection.scalars(select(epochs.c.call_id).where(epochs.c.key.in_(key_batch))))
        call_keys = connection.scalars(select(epochs.c.key).where(epochs.c.call_id.in_(call_ids)))
        add_tombstones(connection, {*key_batch, *call_keys}, entry.created_at)
        connection.execute(delete(actions).where(actions.c.epoch_key.in_(key_batch)))
        _delete_calls(history, connection, call_ids)
    insert_audit_entry(connection, entry)
    is_of_conversation = audit_log.c.conversation_key == compute_conversation_key(entry.conversation or "")
    connection.execute(update(audit_log).where(is_of_conversation).values(conversation=None))
    _schedule_compaction(connection, due_at=0.0)


def add_tombstones(connection: Connection, keys: Collection[str], erased_at: float) -> None:
    """Record that the epochs or conversations with `keys` were erased at the Unix time `erased_at`."""
    connection.execute(delete(tombstones).where(tombstones.c.key.in_(keys)))
    connection.execute(insert(tombstones), [{"key": key, "erased_at": erased_at} for key in keys])


def delete_call_rows(history: History, connection: Connection, call_ids: Sequence[int]) -> None:
    """Delete `call_ids` from every table but `actions`, in `connection`, a write transaction of `history`."""
    history.dialect.unindex_calls(connection, call_ids)
    connection.execute(delete(calls).where(calls.c.id.in_(call_ids)))  # the foreign keys cascade


def expire_calls(history: History) -> int:
    """Delete what is past the retention, and return the number of calls. Follow it with `compact_if_due`.

    Each batch is a transaction of its own, so that other writers are not blocked for long.
    """
    expired_count = 0
    while True:
        with history.write() as connection:
            cutoff = history.get_expiry_cutoff(connection)
            is_expired = or_(calls.c.started_at < cutoff, calls.c.recorded_at < cutoff)
            call_ids = list(connection.scalars(select(calls.c.id).where(is_expired).limit(_CALL_BATCH_SIZE)))
            if call_ids:
                _delete_calls(history, connection, call_ids)
            if call_ids or _expire_entries(history, connection, cutoff):
                compacted_at = read_setting(connection, _LAST_COMPACTION_SETTING) or 0.0
                interval_seconds = min(_COMPACTION_INTERVAL_SECONDS, history.clock() - cutoff)
                _schedule_compaction(connection, compacted_at + interval_seconds)
        if not call_ids:
            return expired_count
        expired_count += len(call_ids)


def compact_if_due(history: History) -> None:
    """Remove deleted data from the files: at once after an erasure, and daily after expiries."""
    with history.read() as connection:
        due_at = read_setting(connection, _COMPACTION_DUE_SETTING)
        deletion_count = read_setting(connection, _DELETION_COUNT_SETTING)
    if due_at is None or due_at > history.clock():
        return
    with history.translate_errors():
        history.dialect.compact()
    with history.write() as connection:
        write_setting(connection, _LAST_COMPACTION_SETTING, history.clock())
        if read_setting(connection, _DELETION_COUNT_SETTING) == deletion_count:  # none ran concurrently
            write_setting(connection, _COMPACTION_DUE_SETTING, None)


def _schedule_compaction(connection: Connection, due_at: float) -> None:
    earlier_due_at = read_setting(connection, _COMPACTION_DUE_SETTING)
    write_setting(
        connection, _COMPACTION_DUE_SETTING, due_at if earlier_due_at is None else min(due_at, earlier_due_at)
    )
    deletion_count = read_setting(connection, _DELETION_COUNT_SETTING) or 0
    write_setting(connection, _DELETION_COUNT_SETTING, deletion_count + 1)


def _delete_calls(history: History, connection: Connection, call_ids: Sequence[int]) -> None:
    epoch_keys = select(epochs.c.key).where(epochs.c.call_id.in_(call_ids))
    connection.execute(delete(actions).where(actions.c.epoch_key.in_(epoch_keys)))
    delete_call_rows(history, connection, call_ids)


def _expire_entries(history: History, connection: Connection, cutoff: float) -> int:
    """Delete old audit entries, and the old actions of calls that were never stored. Return their number."""
    audit_cutoff = min(cutoff, history.clock() - MIN_AUDIT_RETENTION_SECONDS)
    is_orphan = ~exists().where(epochs.c.key == actions.c.epoch_key)
    statements = (
        delete(actions).where(actions.c.created_at < cutoff, is_orphan),
        delete(audit_log).where(audit_log.c.created_at < audit_cutoff),
    )
    return sum(connection.execute(statement).rowcount for statement in statements)

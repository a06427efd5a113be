"""The tables, as of the latest migration. Times are Unix times in seconds.

`events` is the source of `turns`, `causes` and most of `calls`. A table with data derived from a call needs
`create_call_id_column`, so that erasure reaches it. The full-text indexes are in `dialects`.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

SCHEMA_REVISION = "0001"
VERSION_TABLE_NAME = "erc_history_version"

# Only a primary key that is declared as INTEGER is SQLite's rowid.
_ROW_ID = BigInteger().with_variant(Integer, "sqlite")


def sanitize_text(value: str) -> str:
    """Replace NUL, which PostgreSQL rejects, and lone surrogates, which UTF-8 cannot encode."""
    return value.replace("\0", "\ufffd").encode(errors="replace").decode()


class UserText(TypeDecorator[str]):
    """Text that may contain any code point."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and sanitize_text(value)


def create_call_id_column(*, primary_key: bool = True) -> Column[int]:
    """Return a `call_id` column whose row is deleted with its call."""
    foreign_key = ForeignKey("calls.id", ondelete="CASCADE")
    return Column("call_id", BigInteger, foreign_key, primary_key=primary_key, nullable=False)


metadata = MetaData()

calls = Table(
    "calls",
    metadata,
    Column("id", _ROW_ID, primary_key=True, autoincrement=False),  # internal: an erased call's may be reused
    Column("key", Text, nullable=False, unique=True),  # of its first epoch; used in links
    Column("conversation", UserText, nullable=False, index=True),
    Column("started_at", Double, nullable=False, index=True),
    Column("has_start_time", Boolean, nullable=False),  # if not, `started_at` is `recorded_at`
    Column("recorded_at", Double, nullable=False, index=True),
    Column("tags", JSON, nullable=False),  # the label of each key
    Column("epoch_count", Integer, nullable=False),
    Column("turn_count", Integer, nullable=False),
    Column("duration", Double, nullable=False),
    Column("outcome", Text),  # NULL until the call ends
    Column("risk", Integer, nullable=False),
    Column("alert_count", Integer, nullable=False),
    Column("reason_turn", Integer),
    Column("main_cause_turn", Integer),
    Column("recovery_reply_turn", Integer),  # in a recovered call, the agent's turn before the recovery
    Index("ix_calls_risk", "risk", "started_at", "id"),
)

call_tags = Table(
    "call_tags",
    metadata,
    create_call_id_column(),
    Column("name", UserText, primary_key=True),
    Column("label", UserText, nullable=False),
    Index("ix_call_tags_label", "label", "call_id"),
    sqlite_with_rowid=False,
)

epochs = Table(
    "epochs",
    metadata,
    Column("key", Text, primary_key=True),
    create_call_id_column(primary_key=False),
    Column("epoch_index", Integer, nullable=False),
    Column("turn_offset", Integer, nullable=False),
    Column("last_seq", BigInteger, nullable=False),
    Index("ix_epochs_call_id", "call_id"),
)

events = Table(
    "events",
    metadata,
    create_call_id_column(),
    Column("epoch_index", Integer, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("body", Text, nullable=False),  # JSON
)

turns = Table(
    "turns",
    metadata,
    Column("id", _ROW_ID, primary_key=True, autoincrement=False),  # see `compute_turn_id`
    create_call_id_column(primary_key=False),
    Column("turn", Integer, nullable=False),  # numbered across the call's epochs
    Column("speaker", UserText, nullable=False),
    Column("role", Text, nullable=False),
    Column("text", UserText, nullable=False),
    Column("language", UserText),
    Column("emotion", UserText),
    Column("sentiment", Text),
    Index("ix_turns_call_id", "call_id", "turn"),
    Index(
        "ix_turns_emotion",
        "emotion",
        "call_id",
        sqlite_where=text("emotion IS NOT NULL"),
        postgresql_where=text("emotion IS NOT NULL"),
    ),
)

causes = Table(
    "causes",
    metadata,
    create_call_id_column(),
    Column("turn", Integer, primary_key=True),
    Column("cause_turn", Integer, primary_key=True),
    Column("emotion", UserText, nullable=False),
    Column("sentiment", Text, nullable=False),
    Column("confidence", Double, nullable=False),
    Column("quote", UserText, nullable=False),  # `cause_quote`, or else `cause_text`
    sqlite_with_rowid=False,
)

# No foreign key: a supervisor may act on a live call before its first event is stored.
actions = Table(
    "actions",
    metadata,
    Column("id", _ROW_ID, primary_key=True),
    Column("epoch_key", Text, nullable=False, index=True),
    Column("conversation", UserText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("turn", Integer),
    Column("value", UserText, nullable=False),
    Column("user_name", UserText, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
    sqlite_autoincrement=True,
)

audit_log = Table(
    "audit_log",
    metadata,
    Column("id", _ROW_ID, primary_key=True),
    Column("created_at", Double, nullable=False, index=True),
    Column("user_name", UserText, nullable=False),
    Column("action", Text, nullable=False),
    Column("conversation", UserText),  # NULL once it is erased
    Column("conversation_key", Text, index=True),
    Column("detail", UserText, nullable=False),
    Column("client_address", UserText),
    sqlite_autoincrement=True,
)

# The keys of erased epochs and conversations, so that a replay does not restore them.
tombstones = Table(
    "tombstones",
    metadata,
    Column("key", Text, primary_key=True),
    Column("erased_at", Double, nullable=False),
)

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Double, nullable=False),
)

"""Create the tables and the full-text index."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.schema import SchemaItem

revision = "0001"
down_revision = None

_ROW_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")

_SQLITE_STATEMENTS = [
    """CREATE VIRTUAL TABLE turn_index USING fts5(
        text, content=turns, content_rowid=id, columnsize=0, tokenize='porter unicode61 remove_diacritics 2'
    )""",
]
# As on SQLite: English stemming with no stop words, no accents, and punctuation as a separator.
_POSTGRESQL_STATEMENTS = [
    "CREATE TEXT SEARCH DICTIONARY erc_stem (TEMPLATE = snowball, LANGUAGE = english)",
    "CREATE TEXT SEARCH CONFIGURATION erc_search (COPY = pg_catalog.simple)",
    "ALTER TEXT SEARCH CONFIGURATION erc_search ALTER MAPPING FOR asciiword WITH erc_stem",
    r"""CREATE FUNCTION erc_normalize(value text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN regexp_replace(
        regexp_replace(normalize(value, NFD), '[\u0300-\u036f]', '', 'g'),
        '[\u0001-\u002f\u003a-\u0040\u005b-\u0060\u007b-\u00bf\u2000-\u2bff\u3000-\u3003\ufe00-\ufe0f'
        '\ufffd\U0001f000-\U0001faff]',
        ' ',
        'g'
    )""",
    """ALTER TABLE turns ADD COLUMN search_vector tsvector
    GENERATED ALWAYS AS (to_tsvector('erc_search', erc_normalize(text))) STORED""",
    "CREATE INDEX turn_index ON turns USING gin (search_vector)",
    # The planner's statistics are samples of values, which would outlive an erased call.
    "ALTER TABLE turns ALTER text SET STATISTICS 0, ALTER speaker SET STATISTICS 0",
    "ALTER TABLE turns ALTER search_vector SET STATISTICS 0",
    "ALTER TABLE events ALTER body SET STATISTICS 0",
    "ALTER TABLE causes ALTER quote SET STATISTICS 0",
    "ALTER TABLE actions ALTER value SET STATISTICS 0, ALTER conversation SET STATISTICS 0",
    "ALTER TABLE calls ALTER conversation SET STATISTICS 0",
    "ALTER TABLE audit_log ALTER conversation SET STATISTICS 0",
]


def _create_call_id_column(*, primary_key: bool = True) -> SchemaItem:
    foreign_key = sa.ForeignKey("calls.id", ondelete="CASCADE")
    return sa.Column("call_id", sa.BigInteger, foreign_key, primary_key=primary_key, nullable=False)


def upgrade() -> None:
    _create_call_tables()
    _create_content_tables()
    _create_workflow_tables()
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    for statement in _SQLITE_STATEMENTS if is_sqlite else _POSTGRESQL_STATEMENTS:
        op.execute(statement)


def _create_call_tables() -> None:
    op.create_table(
        "calls",
        sa.Column("id", _ROW_ID, primary_key=True, autoincrement=False),
        sa.Column("key", sa.Text, nullable=False, unique=True),
        sa.Column("conversation", sa.Text, nullable=False, index=True),
        sa.Column("started_at", sa.Double, nullable=False, index=True),
        sa.Column("has_start_time", sa.Boolean, nullable=False),
        sa.Column("recorded_at", sa.Double, nullable=False, index=True),
        sa.Column("tags", sa.JSON, nullable=False),
        sa.Column("epoch_count", sa.Integer, nullable=False),
        sa.Column("turn_count", sa.Integer, nullable=False),
        sa.Column("duration", sa.Double, nullable=False),
        sa.Column("outcome", sa.Text),
        sa.Column("risk", sa.Integer, nullable=False),
        sa.Column("alert_count", sa.Integer, nullable=False),
        sa.Column("reason_turn", sa.Integer),
        sa.Column("main_cause_turn", sa.Integer),
        sa.Column("recovery_reply_turn", sa.Integer),
    )
    op.create_index("ix_calls_risk", "calls", ["risk", "started_at", "id"])
    op.create_table(
        "call_tags",
        _create_call_id_column(),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("label", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_call_tags_label", "call_tags", ["label", "call_id"])
    op.create_table(
        "epochs",
        sa.Column("key", sa.Text, primary_key=True),
        _create_call_id_column(primary_key=False),
        sa.Column("epoch_index", sa.Integer, nullable=False),
        sa.Column("turn_offset", sa.Integer, nullable=False),
        sa.Column("last_seq", sa.BigInteger, nullable=False),
    )
    op.create_index("ix_epochs_call_id", "epochs", ["call_id"])
    op.create_table(
        "tombstones",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("erased_at", sa.Double, nullable=False),
    )
    op.create_table(
        "settings",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Double, nullable=False),
    )


def _create_content_tables() -> None:
    op.create_table(
        "events",
        _create_call_id_column(),
        sa.Column("epoch_index", sa.Integer, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "turns",
        sa.Column("id", _ROW_ID, primary_key=True, autoincrement=False),
        _create_call_id_column(primary_key=False),
        sa.Column("turn", sa.Integer, nullable=False),
        sa.Column("speaker", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("language", sa.Text),
        sa.Column("emotion", sa.Text),
        sa.Column("sentiment", sa.Text),
    )
    op.create_index("ix_turns_call_id", "turns", ["call_id", "turn"])
    has_emotion = sa.text("emotion IS NOT NULL")
    op.create_index(
        "ix_turns_emotion",
        "turns",
        ["emotion", "call_id"],
        sqlite_where=has_emotion,
        postgresql_where=has_emotion,
    )
    op.create_table(
        "causes",
        _create_call_id_column(),
        sa.Column("turn", sa.Integer, primary_key=True),
        sa.Column("cause_turn", sa.Integer, primary_key=True),
        sa.Column("emotion", sa.Text, nullable=False),
        sa.Column("sentiment", sa.Text, nullable=False),
        sa.Column("confidence", sa.Double, nullable=False),
        sa.Column("quote", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )


def _create_workflow_tables() -> None:
    op.create_table(
        "actions",
        sa.Column("id", _ROW_ID, primary_key=True),
        sa.Column("epoch_key", sa.Text, nullable=False, index=True),
        sa.Column("conversation", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("turn", sa.Integer),
        sa.Column("value", sa.Text, nullable=False),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "audit_log",
        sa.Column("id", _ROW_ID, primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
        sa.Column("user_name", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("conversation", sa.Text),
        sa.Column("conversation_key", sa.Text, index=True),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("client_address", sa.Text),
        sqlite_autoincrement=True,
    )

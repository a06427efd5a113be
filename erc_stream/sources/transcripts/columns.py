"""Mapping the column names and JSON keys of an export to fields."""

import re
from collections.abc import Mapping, Sequence, Set
from functools import lru_cache

_ALIASES = {
    "text": "message text, message body, message content, message, plain body, body, content, utterance, "
    "transcript, transcription, msg, chat message, comment, sentence, html body, mensaje, texto, mensagem, "
    "nachricht, texte",
    "conversation": "conversation id, chat id, call id, ticket id, interaction id, session id, thread id, "
    "dialogue id, dialog id, conv id, convo id, case id, engagement id, transcript id, chat number, "
    "ticket number, case number, call sid, chat, call, ticket, session, thread, contact id, conversación, "
    "conversa, gespräch",
    "speaker": "speaker name, author name, sender name, participant name, author, sender, from, sent by, "
    "from name, participant, speaker label, display name, user name, name, who, user, speaker id, author id, "
    "sender id, participant id, autor, remitente, remetente, absender, sprecher, auteur, expéditeur",
    "role": "speaker role, author role, sender role, participant role, user role, speaker type, author type, "
    "sender type, participant type, user type, actor type, party, rol, rolle, rôle",
    "start": "start seconds, start ms, start offset, timestamp, message time, message timestamp, sent at, "
    "date time, time, created at, start time, begin, begin time, offset, created, sent, ts, hora, zeit, "
    "uhrzeit, zeitstempel, heure, horodatage",
    "end": "end seconds, end ms, end offset, end time, stop",
    "date": "message date, created date, sent date, fecha, datum",
    "started_at": "conversation start, chat start, chat start time, call start, call start time, start time",
    "id": "",
    "type": "",
    "tags": "",
    "queue": "queue name, department, department name",
}
FIELD_ALIASES = {name: [name, *filter(None, aliases.split(", "))] for name, aliases in _ALIASES.items()}
"""Each field's column names, in order of precedence."""

_UNIT = re.compile(r"\((?:s|sec|seconds|utc|gmt)\)|\butc$", re.IGNORECASE)
_PUNCTUATION = re.compile(r"[\W_]+")


@lru_cache(4096)
def normalize_column_name(name: str) -> str:
    """Make "Chat ID", "chat_id" and "chatId" equal."""
    return _PUNCTUATION.sub("", _UNIT.sub("", name.strip())).casefold()


_NORMALIZED_ALIASES = {
    name: [normalize_column_name(alias) for alias in aliases] for name, aliases in FIELD_ALIASES.items()
}


def map_columns(
    header: Sequence[str],
    overrides: Mapping[str, str],
    extra_fields: Set[str] = frozenset(),
    aliases: Mapping[str, Sequence[str]] = _NORMALIZED_ALIASES,
) -> dict[str, int]:
    """Return the index in `header` of each field that has a column.

    Args:
        header: Column names as the file has them.
        overrides: Column names by field. An override that is not in `header` is ignored.
        extra_fields: Further fields, which have no aliases.
        aliases: Normalized column names by field, in order of precedence.
    """
    available: dict[str, int] = {}
    for index, name in enumerate(header):
        available.setdefault(normalize_column_name(name), index)
    available.pop("", None)
    indexes: dict[str, int] = {}
    candidates = [
        *((name, [normalize_column_name(column)]) for name, column in overrides.items()),
        *((name, [normalize_column_name(name)]) for name in extra_fields),
        *aliases.items(),
    ]
    for name, columns in candidates:
        column = next((column for column in columns if column in available), None)
        if column and name not in indexes:
            indexes[name] = available.pop(column)
    return indexes

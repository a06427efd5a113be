"""Redact labelled conversations, so that a model trains and is scored on the text that it is served."""

from collections.abc import Iterable

from msgspec.structs import replace

from erc_stream.text.redaction import RedactionConfig, RedactionState, redact_turn, resolve_redaction_config
from erc_stream.training.data.conversations import Conversation


def redact_conversations(
    conversations: Iterable[Conversation], redact: bool | RedactionConfig
) -> list[Conversation]:
    """Return `conversations` with their text redacted, as in a transcript without times.

    Args:
        conversations: Whole conversations, since a turn's redaction depends on the turns before it.
        redact: What to mask; `True` for the default kinds and `False` for nothing.
    """
    config = resolve_redaction_config(redact)
    return [_redact_conversation(turns, config) if config else turns for turns in conversations]


def _redact_conversation(turns: Conversation, config: RedactionConfig) -> Conversation:
    state = RedactionState()
    redacted_turns = []
    for turn in turns:
        redacted = redact_turn(
            turn.text,
            state,
            config,
            conversation="training",
            speaker=turn.speaker,
            role="agent" if turn.speaker == "agent" else "unknown",
            start=0,
            end=0,
        )
        redacted_turns.append(replace(turn, text=redacted.text))
    return tuple(redacted_turns)

"""Redaction of personal data in a conversation's turns, by kind."""

from erc_stream.text.redaction.config import ALL_KINDS, RedactionConfig, resolve_redaction_config
from erc_stream.text.redaction.redactor import MASK, RedactedText, mark_words_missed, redact_turn
from erc_stream.text.redaction.state import RedactionState

__all__ = [
    "ALL_KINDS",
    "MASK",
    "RedactedText",
    "RedactionConfig",
    "RedactionState",
    "mark_words_missed",
    "redact_turn",
    "resolve_redaction_config",
]

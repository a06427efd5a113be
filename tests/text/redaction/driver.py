"""Redact whole conversations in tests."""

from erc_stream.text.redaction import RedactionConfig, RedactionState, redact_turn


def redact_text(text, state, start=0.0, end=0.0, *, role="unknown", speaker="speaker-1", **config):
    return redact_turn(
        text,
        state,
        RedactionConfig(**config),
        conversation="c",
        speaker=speaker,
        role=role,
        start=start,
        end=end,
    )


def redact_texts(*texts, step=3.0, **config):
    """Return the redacted text of turns that start `step` seconds apart."""
    state = RedactionState()
    return [
        redact_text(text, state, index * step, (index + 0.8) * step, **config).text
        for index, text in enumerate(texts)
    ]

"""A mask carries no emotion of its own."""

import pytest

from erc_stream import EmotionEvent, EndChunk, TextChunk, TurnEvent

ANGRY_TURNS = [("customer", "This is outrageous, you people are thieves!"), ("agent", "Your name, please?")]


@pytest.mark.parametrize("earlier_turns", [[], ANGRY_TURNS])
@pytest.mark.parametrize("text", ["Jane Doe", "4111 1111 1111 1111", "jane@example.com"])
def test_a_turn_that_is_only_a_mask_is_neutral(engine, earlier_turns, text):
    turns = [*earlier_turns, ("customer", text)]
    chunks = [TextChunk(conversation="c", speaker=role, role=role, text=words) for role, words in turns]
    events = list(engine.process([*chunks, EndChunk(conversation="c")]))
    last_turn = [event for event in events if isinstance(event, TurnEvent)][-1]
    emotions = {event.turn: event.emotion for event in events if isinstance(event, EmotionEvent)}
    assert (last_turn.text, emotions[last_turn.turn]) == ("[redacted]", "neutral")

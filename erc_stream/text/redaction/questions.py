"""Track what a turn asks for, so that the answer is recognised without a cue of its own."""

from erc_stream.text.redaction.numbers import TOPIC_KINDS, get_topic
from erc_stream.text.redaction.state import RedactionState
from erc_stream.text.redaction.turn import Turn

# Only a request opens these topics: their answers are ordinary words, or stay readable.
_REQUEST_TOPICS = ("name", "email", "address", "password", "security_question", "username", "amount")
# An answer to one of these is complete. Other answers may come in parts, or be read back.
_SINGLE_ANSWER_TOPICS = ("name", "password", "security_question")
_OPEN_TURN_COUNTS = {"name": 6, "amount": 2, "password": 2, "security_question": 3}
_DEFAULT_OPEN_TURN_COUNT = 4
_READ_BACK_TURN_COUNT = 2


def update_expected_topics(turn: Turn, state: RedactionState, is_agent: bool, card_mentioned: bool) -> None:
    """Open the topics that `turn` asks for, and age the others by one turn.

    Args:
        turn: A turn on which all detectors have run.
        state: Its `expected_topics` and `asked_by_agent` are updated.
        is_agent: Whether an agent spoke the turn.
        card_mentioned: Whether a card was mentioned within `WINDOW_SECONDS` before the turn.
    """
    asked = {}
    for cue in turn.cues:
        topic = get_topic(turn, cue, card_mentioned)
        # "My name is" may be cut off before its value.
        is_unfinished = turn.skip_link(cue.end) >= len(turn.text.rstrip(". ")) > cue.end + 1
        is_asked = turn.is_request or is_unfinished if topic in _REQUEST_TOPICS else topic in TOPIC_KINDS
        if topic == "amount":
            is_asked = is_asked and "?" in turn.text
        # An agent often gives a name and asks for one in the same turn.
        is_answered = topic in turn.found_topics and not (
            topic == "name" and _asks_after_value(turn, cue.end)
        )
        if is_asked and not is_answered:
            asked[topic] = _OPEN_TURN_COUNTS.get(topic, _DEFAULT_OPEN_TURN_COUNT)
    if len(asked) > 1:
        asked.pop("amount", None)
    if asked:
        state.asked_by_agent = is_agent

    answered = {
        topic: _READ_BACK_TURN_COUNT
        for topic in (*TOPIC_KINDS, "email")
        if topic in turn.found_topics and topic not in _SINGLE_ANSWER_TOPICS
    }
    aged = {
        topic: turn_count - 1
        for topic, turn_count in state.expected_topics
        if turn_count > 1 and (topic not in turn.found_topics or (topic == "name" and is_agent))
    }
    # Earlier sources take precedence, both in the order and in the count.
    merged = {**asked, **answered, **aged} | answered | asked
    state.expected_topics = list(merged.items())


def _asks_after_value(turn: Turn, cue_end: int) -> bool:
    value_start = turn.skip_link(cue_end)
    return not turn.is_claimed(value_start, value_start + 1)

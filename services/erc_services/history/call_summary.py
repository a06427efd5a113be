"""The columns of `calls` that are computed from all of a call's events."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from erc_services.conversations.records import TurnLine
from erc_services.conversations.view import ConversationView
from erc_stream.pipeline.analyse.roles import has_emotion_events
from erc_stream.records.events import Event, Outcome

_OWN_TURN_WEIGHT = 0.2  # an outburst is often its own cause, but the turn that provoked it says more


class CallSummary(NamedTuple):
    """`agents` are the speakers who are known to be agents by the end. Their emotions are not indexed."""

    outcome: Outcome | None
    risk: int
    duration: float
    main_cause_turn: int | None
    recovery_reply_turn: int | None
    agents: set[str]


def build_view(events: Sequence[Event]) -> ConversationView:
    """Return the view of a stored call's `events`, of which there is at least one."""
    view = ConversationView(events[0].conversation, events[0].epoch, serial=0)
    for event in events:
        view.add_event(event)
    return view


def summarize_call(events: Sequence[Event]) -> CallSummary:
    """Return the summary of a stored call's `events`. Its outcome is None if the call has not ended."""
    view = build_view(events)
    outcome, risk = view.get_assessment()
    turns = [line for line in view.transcript.lines if isinstance(line, TurnLine)]
    roles = {turn.speaker: turn.role for turn in turns} | (view.summary.roles if view.summary else {})
    agents = {speaker for speaker, role in roles.items() if not has_emotion_events(role)}
    negative_turns = [
        turn
        for turn in turns
        if turn.result and turn.result.sentiment == "negative" and turn.speaker not in agents
    ]
    has_recovered = outcome == "recovered" and view.summary and negative_turns
    return CallSummary(
        outcome=outcome if view.summary else None,
        risk=risk,
        duration=view.duration,
        main_cause_turn=_find_main_cause(negative_turns),
        recovery_reply_turn=_find_recovery_reply(turns, negative_turns[-1], agents)
        if has_recovered
        else None,
        agents=agents,
    )


def _find_main_cause(negative_turns: Sequence[TurnLine]) -> int | None:
    """Return the turn with the highest summed confidence as a cause of `negative_turns`."""
    weights: defaultdict[int, float] = defaultdict(float)
    for turn in negative_turns:
        for cause in turn.causes:
            is_own = cause.quote.turn == turn.turn
            weights[cause.quote.turn] += cause.confidence * (_OWN_TURN_WEIGHT if is_own else 1.0)
    return max(weights, key=weights.__getitem__, default=None)


def _find_recovery_reply(turns: Sequence[TurnLine], last_negative: TurnLine, agents: set[str]) -> int | None:
    """Return the longest agent turn between `last_negative` and its speaker's next emotion after a reply."""
    replies: list[TurnLine] = []
    for turn in turns[turns.index(last_negative) + 1 :]:
        if turn.speaker in agents:
            replies.append(turn)
        elif replies and turn.speaker == last_negative.speaker and turn.result:
            return max(replies, key=lambda reply: len(reply.text)).turn
    return None

"""The past turns in a conversation's state: the model's window, and the reason turn before it."""

from erc_stream.models.reason import find_reason_index, select_context_indices
from erc_stream.pipeline.analyse.state import AnalyseState, PastTurn
from erc_stream.records.events import Reason, truncate_quote


def trim_past_turns(state: AnalyseState, window_size: int) -> None:
    """Remove from `state` the past turns before the last `window_size`, except the reason turn."""
    indices = select_context_indices([past.node for past in state.past_turns], window_size)
    state.past_turns = [state.past_turns[index] for index in indices]


def get_past_turn(state: AnalyseState, distance: int) -> PastTurn:
    """Return the turn `distance` before the last one of `state`. Beyond the window, it is the reason turn."""
    return state.past_turns[max(0, len(state.past_turns) - 1 - distance)]


def get_reason(state: AnalyseState) -> Reason | None:
    """Return the turn of `state` in which the customer says why they called, if the model found one."""
    index = find_reason_index([past.node for past in state.past_turns])
    if index is None or (past := state.past_turns[index]).turn is None:
        return None
    return Reason(past.turn, past.node.speaker, truncate_quote(past.quote))

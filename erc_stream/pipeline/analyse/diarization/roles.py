"""Decide the role of a speaker on a shared channel, from the log-odds that they are the agent."""

from collections.abc import Sequence

from erc_stream.records.fields import Role

MIN_LIVE_LOG_ODDS = 3.0
MIN_WHOLE_CALL_LOG_ODDS = 2.0
_RANKS: dict[Role, int] = {"customer": -1, "participant": 0, "unknown": 0, "agent": 1}


def decide_role(roles: Sequence[Role], agent_log_odds: float, min_log_odds: float, previous: Role) -> Role:
    """Return one of the channel's two `roles`, or `unknown` while `agent_log_odds` is under `min_log_odds`.

    The `previous` role holds for as long as the evidence is on its side, so that it does not flicker.
    """
    lower, higher = sorted(roles, key=_RANKS.__getitem__)
    if _RANKS[lower] == _RANKS[higher]:
        return lower if lower == higher else "unknown"
    role = higher if agent_log_odds > 0 else lower
    return role if abs(agent_log_odds) >= min_log_odds or role == previous else "unknown"


def can_infer_roles(roles: Sequence[Role]) -> bool:
    """Return whether words can tell the two `roles` apart."""
    return _RANKS[roles[0]] != _RANKS[roles[1]]

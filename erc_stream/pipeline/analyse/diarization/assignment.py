"""Name the speaker and the role of each turn of a shared channel, from its voice and its words."""

from collections.abc import Sequence
from typing import NamedTuple

from erc_stream.pipeline.analyse.diarization.clustering import ClusteringParams, SpeakerBeam
from erc_stream.pipeline.analyse.diarization.roles import (
    MIN_LIVE_LOG_ODDS,
    MIN_WHOLE_CALL_LOG_ODDS,
    can_infer_roles,
    decide_role,
)
from erc_stream.pipeline.analyse.diarization.spans import Span
from erc_stream.pipeline.analyse.diarization.state import DiarizationState
from erc_stream.records.fields import Role, SharedRoles

SPEAKER_NAMES = ("speaker-1", "speaker-2")
TURN_PARAMS = ClusteringParams(
    acoustic_scale=40.0,
    complexity_scale=8.0,
    prior_weight=2.0,
    half_weight_seconds=2.25,
    extra_voice_cost=7.0,
)
_CONTINUATION_CHANGE_COST = -1.0  # the utterance was split there because the voice seemed to change
# The first long turn is usually the agent's, whoever called. Alone, that decides no role.
_OPENING_LOG_ODDS = 1.5
_MIN_OPENING_SECONDS = 1.5
_LIVE_BEAM_WIDTH = 8
_WHOLE_CALL_BEAM_WIDTH = 64


class SharedTurn(NamedTuple):
    """A transcribed part of an utterance. `agent_log_odds` is the role classifier's score of its words."""

    span: Span
    agent_log_odds: float


def assign_speakers(
    state: DiarizationState, turns: Sequence[SharedTurn], roles: SharedRoles, *, is_whole_call: bool
) -> list[tuple[str, Role]]:
    """Decide `turns` jointly, update `state`, and return each turn's speaker and role.

    Args:
        state: The conversation's state.
        turns: The next turn of a live call, or all turns of a recording.
        roles: The two roles on the channel.
        is_whole_call: Whether no later evidence is to be waited for.
    """
    width = _WHOLE_CALL_BEAM_WIDTH if is_whole_call else _LIVE_BEAM_WIDTH
    beam = SpeakerBeam(TURN_PARAMS, width, state.turn_beam)
    for span, word_log_odds in turns:
        is_opening = not state.has_opening and span.seconds >= _MIN_OPENING_SECONDS
        state.has_opening |= is_opening
        agent_log_odds = word_log_odds + _OPENING_LOG_ODDS * is_opening
        change_cost = _CONTINUATION_CHANGE_COST if span.first_frame else 0.0
        beam.add_span(span, change_cost, agent_log_odds if can_infer_roles(roles) else 0.0)
    speakers = beam.publish_speakers([turn.span.seconds for turn in turns])
    state.turn_beam = beam.to_bytes(_LIVE_BEAM_WIDTH)
    log_odds = beam.compute_role_log_odds()
    for name, sign in zip(SPEAKER_NAMES, (1, -1), strict=True):
        _update_role(state, name, roles, sign * log_odds, is_whole_call=is_whole_call)
    return [(SPEAKER_NAMES[index], state.inferred_roles[SPEAKER_NAMES[index]]) for index in speakers]


def assign_labeled_roles(
    state: DiarizationState, turns: Sequence[tuple[str, float]], roles: SharedRoles, *, is_whole_call: bool
) -> list[Role]:
    """Like `assign_speakers`, for `turns` of (a transcriber's speaker label, the words' agent log-odds)."""
    scores = state.agent_log_odds
    for speaker, agent_log_odds in turns:
        scores[speaker] = scores.get(speaker, 0.0) + agent_log_odds
    for speaker in dict.fromkeys(speaker for speaker, _ in turns):
        # Of two people, evidence that one is the agent is evidence that the other is not.
        others_score = sum(scores.values()) - scores[speaker] if len(scores) == 2 else 0.0
        _update_role(state, speaker, roles, scores[speaker] - others_score, is_whole_call=is_whole_call)
    return [state.inferred_roles[speaker] for speaker, _ in turns]


def _update_role(
    state: DiarizationState, speaker: str, roles: SharedRoles, agent_log_odds: float, *, is_whole_call: bool
) -> None:
    min_log_odds = MIN_WHOLE_CALL_LOG_ODDS if is_whole_call else MIN_LIVE_LOG_ODDS
    previous = state.inferred_roles.get(speaker, "unknown")
    state.inferred_roles[speaker] = decide_role(roles, agent_log_odds, min_log_odds, previous)

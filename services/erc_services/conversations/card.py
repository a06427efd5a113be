"""A conversation's state: its card on the wall, and its rank there."""

from typing import get_args

from erc_services.conversations.records import AlertEntry, Card, CardState, Quote, TurnLine
from erc_services.conversations.view import ConversationView
from erc_stream.records.events import Outcome, Severity
from erc_stream.records.status import STATUS_EFFECTS

_SEVERITIES = get_args(Severity)
_STATES = get_args(CardState)
_LIVE_RISK_STEP = 10  # live cards are ranked coarsely, so that they do not move with every turn
_MAX_SHOWN_GAP_COUNT = 2


def make_card(view: ConversationView, reader_gap: str | None = None) -> Card:
    """Return the card of `view`. It is calm only with an emotion, no open gap and no lost input.

    Args:
        view: The conversation. Once it has ended, its state is its outcome.
        reader_gap: A monitoring gap that no event reports, such as a long time without events.
    """
    ended, assessment = view.summary is not None, view.get_assessment()
    gap = _describe_open_gaps(view, reader_gap)
    incomplete = get_incomplete_reason(view, assessment.outcome)
    alerts = view.alert_history.alerts[::-1]
    open_alert = max((alert for alert in alerts if not alert.cleared), key=_get_alert_priority, default=None)
    turns = view.upset_turns or view.last_emotion_turns
    turn = min(turns.values(), key=_get_sentiment_sort_key, default=None)
    is_negative = turn is not None and not _get_sentiment_sort_key(turn)[0]

    state: CardState
    if ended:
        state = assessment.outcome
    elif open_alert:
        state = "alert"
    elif view.upset_turns:
        state = "upset"
    elif gap:
        state = "unmonitored"
    elif incomplete:
        state = "incomplete"
    else:
        state = "calm" if turn else "waiting"

    alert = open_alert or (max(alerts, key=_get_alert_priority, default=None) if ended else None)
    cause = None
    if open_alert:
        headline, cause = open_alert.message, open_alert.cause
    elif state in ("unmonitored", "incomplete"):
        headline, alert = gap or incomplete or "", None
    elif alert and not (state == "upset" and is_negative):
        headline, cause = f"earlier, {alert.message}", alert.cause
    elif turn and turn.result:
        headline, alert = f"{turn.speaker_label}: {turn.result.emotion}", None
        cause = get_main_cause(turn) if state == "upset" else None
    else:
        headline = incomplete or "no emotion has been read yet"

    last_turn = view.last_turn
    severity_index = _SEVERITIES.index(open_alert.severity) if open_alert and not ended else 0
    risk_rank = assessment.risk if ended else assessment.risk // _LIVE_RISK_STEP
    return Card(
        name=view.name,
        epoch=str(view.first_epoch),
        state=state,
        severity=open_alert.severity if open_alert else None,
        risk=assessment.risk,
        headline=headline,
        gap=gap,
        incomplete=incomplete,
        quote=cause
        or (view.quote_turn(last_turn.turn, last_turn.speaker, last_turn.text) if last_turn else None),
        quotes_cause=cause is not None,
        alert_raised_at=alert.raised_at if alert else None,
        open_alert_id=open_alert.id if open_alert else None,
        second_voice=view.second_voice,
        language=view.language,
        valences=list(view.valences),
        tags=list(view.tags.values()),
        turn_count=view.turn_count,
        duration=view.duration,
        ended=ended,
        rank=(_STATES.index(state), -severity_index, -risk_rank, view.serial),
        started_at=view.started_at,
    )


def get_incomplete_reason(view: ConversationView, outcome: Outcome) -> str | None:
    """Return why part of `view`, whose outcome is `outcome`, is missing; or None if nothing is."""
    if view.gaps.first_loss:
        return view.describe_gap(view.gaps.first_loss)
    if view.summary and outcome == "incomplete":
        return "part of this call was not analysed" if view.last_emotion_turns else "no emotion was read"
    return None


def get_main_cause(turn: TurnLine) -> Quote | None:
    """Return the strongest cause in another turn, or else `turn` itself if it is one."""
    quotes = [cause.quote for cause in turn.causes]
    return min(quotes, key=lambda quote: quote.turn == turn.turn, default=None)


def _describe_open_gaps(view: ConversationView, reader_gap: str | None) -> str | None:
    """Persistent gaps describe the present, so they take precedence over transient ones."""
    gaps = view.gaps.open_gaps
    persistent = [gap for gap in gaps if STATUS_EFFECTS[gap.code].gap == "persistent"]
    shown_gaps = persistent[-_MAX_SHOWN_GAP_COUNT:] or gaps[-1:]
    return "; ".join(filter(None, [*map(view.describe_gap, reversed(shown_gaps)), reader_gap])) or None


def _get_alert_priority(alert: AlertEntry) -> tuple[int, bool]:
    return _SEVERITIES.index(alert.severity), alert.cause is not None


def _get_sentiment_sort_key(turn: TurnLine) -> tuple[bool, float]:
    """Negative turns sort first, and then those of lower valence."""
    assert turn.result
    return turn.result.sentiment != "negative", turn.result.valence

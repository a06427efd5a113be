"""A conversation's outcome and risk. The same function serves a summary and a conversation in progress."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from erc_stream.records.events import AlertEvent, EmotionRun, Outcome, Severity, SummaryEvent

_UPSET_RULE = "upset"
_ANGRY_LABELS = frozenset({"anger", "disgust"})
_UPSET_LABELS = _ANGRY_LABELS | {"frustration", "negative"}
_NEGATIVE_LABELS = _UPSET_LABELS | {"sadness", "fear"}
_POSITIVE_LABELS = frozenset({"joy", "positive"})
_ENDING_TURN_COUNT = 3
_MIN_SUSTAINED_TURN_COUNT = 2
# A model gives a negative label from a low score. A run that never reaches this valence decides no outcome.
_STRONG_VALENCE = -0.55

_RISK_RANGES: dict[Outcome, tuple[int, int]] = {
    "calm": (0, 19),
    "recovered": (20, 39),
    "incomplete": (40, 69),
    "upset": (70, 100),
}
_MIN_RISK_BY_SEVERITY: dict[Severity, int] = {"info": 0, "warning": 40, "critical": 70}


class Assessment(NamedTuple):
    """`risk` is an ordering from 0 to 100, highest first. It is not a probability."""

    outcome: Outcome
    risk: int


def assess_conversation(
    emotion_course: Sequence[EmotionRun],
    open_alerts: Collection[AlertEvent],
    raised_rules: Collection[str],
    *,
    input_lost: bool,
) -> Assessment:
    """Compute the outcome and risk of a conversation, as if it ended now.

    Args:
        emotion_course: The runs so far, oldest first, as in a summary's `emotion_course`.
        open_alerts: The `raised` events that have not been cleared.
        raised_rules: The names of the rules that were ever raised. A summary's `alert_counts` is accepted.
        input_lost: Whether part of the conversation was never analysed (`GapTracker.input_lost`).
    """
    strong_course = [
        run if _is_strong_run(run) else replace(run, emotion="neutral") for run in emotion_course
    ]
    has_upset_ending = any(map(_is_upset_ending, _get_endings(strong_course)))
    outcome: Outcome
    if has_upset_ending or any(_is_emotion_alert(a, emotion_course) for a in open_alerts):
        outcome = "upset"
    elif input_lost or not emotion_course:
        outcome = "incomplete"
    elif _UPSET_RULE in raised_rules or any(map(_is_upset_run, strong_course)):
        outcome = "recovered"
    else:
        outcome = "calm"

    endings = _get_endings(emotion_course)
    turn_count = sum(run.turns for run in emotion_course)
    overall = sum(_get_label_weight(run.emotion) * run.turns for run in emotion_course) / max(turn_count, 1)
    ending = max((sum(map(_get_label_weight, labels)) / _ENDING_TURN_COUNT for labels in endings), default=0)
    low, high = _RISK_RANGES[outcome]
    risk = round(low + (high - low) * (overall + ending) / 2)
    return Assessment(outcome, max([risk, *(_MIN_RISK_BY_SEVERITY[alert.severity] for alert in open_alerts)]))


def assess_summary(summary: SummaryEvent, *, input_lost: bool = False) -> Assessment:
    """Compute the outcome and risk of `summary`, which may lack those fields.

    Args:
        summary: An `incomplete` outcome in it counts as lost input.
        input_lost: Whether the reader knows of lost input, from statuses or from missing events.
    """
    input_lost |= summary.outcome == "incomplete"
    return assess_conversation(
        summary.emotion_course, summary.open_alerts, summary.alert_counts, input_lost=input_lost
    )


def _get_endings(emotion_course: Sequence[EmotionRun]) -> list[list[str]]:
    """Return the labels of each speaker's last turns, oldest first."""
    endings: dict[str, list[str]] = {}
    for run in emotion_course:
        labels = endings.get(run.speaker, []) + [run.emotion] * min(run.turns, _ENDING_TURN_COUNT)
        endings[run.speaker] = labels[-_ENDING_TURN_COUNT:]
    return [labels for labels in endings.values() if labels]


def _is_strong_run(run: EmotionRun) -> bool:
    """Older events have no `min_valence`."""
    return (
        run.emotion not in _NEGATIVE_LABELS or run.min_valence is None or run.min_valence <= _STRONG_VALENCE
    )


def _is_upset_ending(labels: list[str]) -> bool:
    is_sustained = sum(label in _NEGATIVE_LABELS for label in labels) >= _MIN_SUSTAINED_TURN_COUNT
    return labels[-1] in _ANGRY_LABELS or (is_sustained and labels[-1] not in _POSITIVE_LABELS)


def _is_upset_run(run: EmotionRun) -> bool:
    is_sustained = run.emotion in _UPSET_LABELS and run.turns >= _MIN_SUSTAINED_TURN_COUNT
    return is_sustained or run.emotion in _ANGRY_LABELS


def _is_emotion_alert(alert: AlertEvent, emotion_course: Sequence[EmotionRun]) -> bool:
    """A user's rule may be on any emotion, so it counts only if a negative turn raised it."""
    if alert.when not in (None, "emotion", "trend"):  # older events have no `when`
        return False
    return alert.rule == _UPSET_RULE or any(
        run.speaker == alert.speaker
        and run.emotion in _NEGATIVE_LABELS
        and run.first_turn <= alert.turn <= run.last_turn
        for run in emotion_course
    )


def _get_label_weight(label: str) -> float:
    if label in _ANGRY_LABELS:
        return 1.0
    if label in _UPSET_LABELS:
        return 0.7
    return 0.4 if label in _NEGATIVE_LABELS else 0.0

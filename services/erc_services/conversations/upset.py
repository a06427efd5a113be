"""Whether a speaker is upset now, by the score and the thresholds of an alert rule."""

from functools import cache

from erc_stream.pipeline.analyse.alerts.emotion_rules import EmotionRule
from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet, load_rules
from erc_stream.pipeline.analyse.valence import get_sentiment
from erc_stream.records.events import EmotionEvent

_RULE_NAME = "upset"


def select_upset_rule(rule_set: RuleSet) -> EmotionRule | None:
    """Return the emotion rule of `rule_set` named `upset`, or else its first one on a negative emotion."""
    if isinstance(rule := rule_set.rules.get(_RULE_NAME), EmotionRule):
        return rule
    rules = (rule for rule in rule_set.rules.values() if isinstance(rule, EmotionRule))
    return next((rule for rule in rules if "negative" in map(get_sentiment, rule.emotions)), None)


def is_speaker_upset(event: EmotionEvent, rule: EmotionRule | None, *, was_upset: bool) -> bool:
    """Return the state of the speaker of `event` after it.

    The state begins when one turn's score reaches the rule's `above`, so it precedes the alert. It ends with
    a turn that the rule counts as calm. A turn whose words are doubtful changes nothing.

    Args:
        event: The speaker's latest emotion.
        rule: The default `upset` rule applies if this is None, or is for other roles than the speaker's.
            An upset speaker then does not look calm.
        was_upset: The state before it.
    """
    if event.is_doubtful:
        return was_upset
    rule = rule if rule and event.role in rule.roles else _load_default_rule()
    return rule.is_upset(event, was_upset=was_upset)


@cache
def _load_default_rule() -> EmotionRule:
    rule = select_upset_rule(load_rules())
    assert rule is not None
    return rule

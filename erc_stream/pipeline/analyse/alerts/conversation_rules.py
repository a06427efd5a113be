"""The rules on a conversation's own properties: `duration` and `tags`."""

from typing import Annotated

from msgspec import Meta

from erc_stream.pipeline.analyse.alerts.base import (
    MAX_RULE_SECONDS,
    Rule,
    RuleContext,
    RuleInput,
    RuleResult,
    RuleState,
    format_duration,
)


class DurationRule(Rule, kw_only=True, frozen=True, tag="duration"):
    """Triggers when the media time reaches `seconds`."""

    seconds: Annotated[float, Meta(gt=0, le=MAX_RULE_SECONDS)]

    def evaluate(self, rule_input: RuleInput, state: RuleState, context: RuleContext) -> RuleResult | None:
        if context.media_time < self.seconds:
            return None
        return RuleResult(True, f"the conversation has lasted {format_duration(self.seconds)}", self.seconds)


class TagsRule(Rule, kw_only=True, frozen=True, tag="tags"):
    """Triggers whenever it is evaluated, since the evaluator runs a rule only if its `tags` match."""

    def __post_init__(self) -> None:
        if not self.tags:
            raise ValueError('the key "tags" is missing')

    def evaluate(self, rule_input: RuleInput, state: RuleState, context: RuleContext) -> RuleResult | None:
        return RuleResult(True, "the conversation carries the rule's tags")

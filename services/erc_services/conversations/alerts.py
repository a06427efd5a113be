"""A conversation's raised and cleared alerts, across epochs."""

from erc_services.conversations.records import AlertEntry
from erc_stream.records.events import AlertEvent, Sentiment

_MAX_CLEARED_COUNT = 20
_RECOVERY_TURN_COUNT = 3


class AlertHistory:
    """The engine never clears an alert of an earlier epoch, because it has lost that state.

    Such an orphaned alert stays raised until its rule has another event, or `_RECOVERY_TURN_COUNT`
    consecutive emotions are not negative.

    Attributes:
        alerts: Oldest first, with at most `_MAX_CLEARED_COUNT` cleared ones.
        open_events: The `raised` event of each rule that is not cleared.
        raised_rules: Every rule that was ever raised.
    """

    def __init__(self) -> None:
        self.alerts: list[AlertEntry] = []
        self.open_events: dict[str, AlertEvent] = {}
        self.raised_rules: set[str] = set()
        self._orphaned_rules: set[str] = set()
        self._recovery_turn_count = 0

    def raise_alert(self, event: AlertEvent, alert: AlertEntry) -> None:
        """Add `alert`, which `event` raised. It supersedes any open alert of its rule."""
        self.clear_rule(event.rule)
        self.alerts.append(alert)
        self.open_events[event.rule] = event
        self.raised_rules.add(event.rule)

    def clear_rule(self, rule: str) -> None:
        """Mark the alerts of `rule` as cleared."""
        self.open_events.pop(rule, None)
        self._orphaned_rules.discard(rule)
        for alert in self.alerts:
            alert.cleared |= alert.rule == rule
        for alert in [alert for alert in self.alerts if alert.cleared][:-_MAX_CLEARED_COUNT]:
            self.alerts.remove(alert)

    def clear_rules_except(self, open_rules: set[str]) -> None:
        """Clear this epoch's alerts that are not in `open_rules`: their `cleared` event was not received."""
        for rule in self.open_events.keys() - open_rules - self._orphaned_rules:
            self.clear_rule(rule)

    def start_epoch(self) -> None:
        """Mark the open alerts as orphaned."""
        self._orphaned_rules, self._recovery_turn_count = set(self.open_events), 0

    def add_sentiment(self, sentiment: Sentiment) -> None:
        """Count an emotion's `sentiment` towards clearing the orphaned alerts."""
        self._recovery_turn_count = 0 if sentiment == "negative" else self._recovery_turn_count + 1
        if self._recovery_turn_count >= _RECOVERY_TURN_COUNT:
            for rule in list(self._orphaned_rules):
                self.clear_rule(rule)

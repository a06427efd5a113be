"""The dashboard's configuration."""

from dataclasses import dataclass, field

from erc_stream.config import DEFAULT_ENDED_RETENTION_SECONDS
from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet


@dataclass(frozen=True, kw_only=True)
class TrialLimits:
    """Limits on what viewers may send through Try it.

    Attributes:
        max_running_count: Trials that run at once.
        max_duration_seconds: The wall-clock time of one trial.
        max_upload_bytes: The size of a trial's file.
        max_conversation_count: Conversations in one trial.
        max_window_conversation_count: Conversations that all trials begin within `window_seconds`.
        rate_multiplier: Scales the rate at which a trial's chunks are sent.
    """

    max_running_count: int = 3
    max_duration_seconds: float = 300.0
    max_upload_bytes: int = 100_000_000
    max_conversation_count: int = 20
    max_window_conversation_count: int = 120
    window_seconds: float = 600.0
    rate_multiplier: float = 1.0


@dataclass(frozen=True, kw_only=True)
class DashboardConfig:
    """The settings of one dashboard.

    Attributes:
        try_it: Whether viewers may send conversations. If None, only if sending needs no credentials.
        has_live_calls: False for a dashboard that shows only a history.
        rules: The alert rules, which decide who is upset. By default, the shipped ones.
        ended_retention_seconds: How long an ended conversation is shown.
        acknowledgement_timeout_seconds: A browser that takes longer to acknowledge an update is disconnected.
    """

    try_it: bool | None = None
    has_live_calls: bool = True
    rules: RuleSet | None = None
    ended_retention_seconds: float = DEFAULT_ENDED_RETENTION_SECONDS
    acknowledgement_timeout_seconds: float = 10.0
    trial_limits: TrialLimits = field(default_factory=TrialLimits)

"""The record of a conversation that a server persists across a restart."""

from msgspec import field

from erc_stream.records.fields import StartedAt, Tags
from erc_stream.records.lifecycle import Lifecycle


class ConversationRecord(Lifecycle, kw_only=True, omit_defaults=True):
    """It holds no transcript text. The lifecycle's times are Unix times.

    Attributes:
        open_alerts: The names of the rules whose alerts are raised.
    """

    conversation: str
    tags: Tags | None = None
    started_at: StartedAt | None = None
    open_alerts: list[str] = field(default_factory=list)

    def describe_loss(self) -> str:
        """The message of the `state_reset` status that follows a restart."""
        message = "the server restarted, so the conversation's past is missing"
        return (
            f"{message}; alerts open before: {', '.join(self.open_alerts)}" if self.open_alerts else message
        )

"""The tick source: which conversations' timers are due. No I/O, clock or lock."""

from collections.abc import Callable

TICK_INTERVAL_SECONDS = 0.05
"""How often a runner polls its `TickSource`, and so the resolution of every timer."""


class TickSource:
    """Holds each conversation's next timer. A conversation stays due until its due time is set again."""

    def __init__(self) -> None:
        self._due_times: dict[str, float] = {}

    def set_due_time(self, conversation: str, due_time: float | None) -> None:
        """Replace the timer of `conversation`. A `due_time` of None cancels it."""
        if due_time is None:
            self._due_times.pop(conversation, None)
        else:
            self._due_times[conversation] = due_time

    def get_due_conversations(
        self, get_watermark: Callable[[str], float], has_backlog: Callable[[str], bool]
    ) -> list[str]:
        """Return the conversations that need a tick now.

        Args:
            get_watermark: Returns the time up to which a conversation's input has been received.
            has_backlog: True for a conversation with queued input. It gets no tick, since that input
                arrived before the tick and a timer would take the backlog for silence.
        """
        return [
            conversation
            for conversation, due_time in self._due_times.items()
            if due_time <= get_watermark(conversation) and not has_backlog(conversation)
        ]

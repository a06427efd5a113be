"""A conversation's lifecycle: open, paused, timed out, ended. No other module decides a transition."""

from typing import Literal

from msgspec import Struct, field

from erc_stream.records.chunks import Chunk, EndChunk, PauseChunk, ResumeChunk

LATE_WINDOW_SECONDS = 600.0
"""For how long after `end` further chunks are rejected. After that the id starts a new conversation."""
RETENTION_SECONDS = 86_400.0
"""For how long after its last chunk a conversation without `end` is retained, with its pause."""

Phase = Literal["open", "paused", "timed_out", "ended"]
Admission = Literal["accept", "ignore", "late", "continue", "restart"]


class Lifecycle(Struct, kw_only=True, omit_defaults=True):
    """Times are seconds on the owner's clock. The field names are those of the stored segment state."""

    paused: bool = False
    ended: bool = False
    """The epoch is over, by `end` or by the idle timeout. `paused` persists across the timeout."""
    last_arrival_time: float = field(default=0.0, name="heard_at")
    late_until: float = 0.0

    @property
    def phase(self) -> Phase:
        if self.ended:
            return "ended" if self.late_until else "timed_out"
        return "paused" if self.paused else "open"

    @property
    def expiry_time(self) -> float:
        """When the owner may discard this record."""
        return self.late_until if self.phase == "ended" else self.last_arrival_time + RETENTION_SECONDS

    def classify_chunk(self, chunk: Chunk, time: float) -> Admission:
        """What to do with `chunk`, which arrived at `time`. This changes nothing.

        `ignore` is a repeated `end`, and `late` a chunk to reject. `continue` (after the idle timeout) and
        `restart` (the id is reused) need a new epoch.
        """
        match self.phase:
            case "ended" if isinstance(chunk, EndChunk):
                return "ignore"
            case "ended":
                return "late" if time < self.late_until else "restart"
            case "timed_out":
                return "accept" if isinstance(chunk, EndChunk) else "continue"
        return "accept"

    def apply_chunk(self, chunk: Chunk, time: float) -> Admission:
        """Make the transition for `chunk`, and return its classification from before the transition."""
        admission = self.classify_chunk(chunk, time)
        if admission in ("ignore", "late"):
            return admission
        self.ended, self.late_until, self.last_arrival_time = False, 0.0, time
        match chunk:
            case PauseChunk():
                self.paused = True
            case ResumeChunk():
                self.paused = False
            case EndChunk():
                self.paused, self.ended, self.late_until = False, True, time + LATE_WINDOW_SECONDS
        return admission

    def apply_timeout(self, time: float, idle_timeout: float) -> bool:
        """Time out if nothing has arrived for `idle_timeout` seconds. True if that happens in this call."""
        timed_out = not self.ended and time >= self.last_arrival_time + idle_timeout
        self.ended |= timed_out
        return timed_out

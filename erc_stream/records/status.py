"""Status codes, the one table of the monitoring gaps that they open and close, and the tracker of those."""

from dataclasses import dataclass
from typing import Literal, Protocol

from msgspec import Struct

StatusCode = Literal[
    "audio_lost",
    "no_audio",
    "audio_resumed",
    "clock_restarted",
    "channels_copied",
    "echo_detected",
    "second_voice",
    "paused",
    "resumed",
    "timed_out",
    "delayed",
    "caught_up",
    "analysis_skipped",
    "state_reset",
    "input_incomplete",
    "analysis_failed",
    "not_english",
    "english_resumed",
    "erased",
]


@dataclass(frozen=True)
class StatusEffect:
    """What one status code means for monitoring.

    Attributes:
        gap: A `persistent` gap stays open until a status closes it. A `transient` gap closes at the next
            `emotion` event, because the missed input may have been the outburst.
        closes: The codes whose open gaps it closes: its speaker's, or all if it has no speaker.
        breaks_timeline: The time between the turns around it may hold speech, so it is no silence.
        loses_input: Part of the conversation is never analysed, so its outcome cannot be `calm`.
        min_seconds: A status whose `seconds` is under this has no effect. Use `get_status_effect`.
    """

    gap: Literal["persistent", "transient"] | None = None
    closes: tuple[StatusCode, ...] = ()
    breaks_timeline: bool = False
    loses_input: bool = False
    min_seconds: float = 0.0


STATUS_EFFECTS: dict[StatusCode, StatusEffect] = {
    # One status sums the gaps of up to 10 s, so `min_seconds` is 5% packet loss, or about one word.
    "audio_lost": StatusEffect("transient", breaks_timeline=True, loses_input=True, min_seconds=0.5),
    # It is sent only after 10 s without audio, which is enough to hold an outburst.
    "no_audio": StatusEffect("persistent", breaks_timeline=True, loses_input=True),
    "audio_resumed": StatusEffect(closes=("no_audio",), breaks_timeline=True),
    "clock_restarted": StatusEffect(breaks_timeline=True),
    "channels_copied": StatusEffect(),
    "echo_detected": StatusEffect(),
    "second_voice": StatusEffect(),
    "paused": StatusEffect("persistent", breaks_timeline=True),
    "resumed": StatusEffect(closes=("paused",), breaks_timeline=True),
    "timed_out": StatusEffect("persistent", breaks_timeline=True, loses_input=True),
    "delayed": StatusEffect("persistent"),
    "caught_up": StatusEffect(closes=("delayed",)),
    "analysis_skipped": StatusEffect("transient", breaks_timeline=True, loses_input=True),
    # The segment stage no longer knows which tracks it was waiting for.
    "state_reset": StatusEffect("transient", ("no_audio",), breaks_timeline=True, loses_input=True),
    "input_incomplete": StatusEffect("transient", breaks_timeline=True, loses_input=True),
    "analysis_failed": StatusEffect("transient", breaks_timeline=True, loses_input=True),
    "not_english": StatusEffect("persistent", loses_input=True),
    "english_resumed": StatusEffect(closes=("not_english",)),
    "erased": StatusEffect(),
}

AUDIO_LOSS_TOLERANCE_SECONDS = 2.0
"""`audio_lost` statuses count as lost input once those that reach `min_seconds` add up to this."""
MAX_OPEN_GAP_COUNT = 128


class Status(Protocol):
    """The fields that `StatusEvent`, `StatusSegment` and `Gap` share."""

    @property
    def code(self) -> StatusCode: ...
    @property
    def message(self) -> str: ...
    @property
    def speaker(self) -> str | None: ...
    @property
    def seconds(self) -> float | None: ...


def get_status_effect(status: Status) -> StatusEffect:
    """Return the table's entry for `status`, or no effect if its `seconds` is under `min_seconds`."""
    effect = STATUS_EFFECTS[status.code]
    return StatusEffect() if status.seconds is not None and status.seconds < effect.min_seconds else effect


class Gap(Struct, frozen=True, omit_defaults=True):
    """The status that opened a monitoring gap."""

    code: StatusCode
    message: str
    speaker: str | None = None
    seconds: float | None = None


class GapTracker(Struct, omit_defaults=True):
    """One conversation's monitoring gaps. It is bounded, and msgspec serialises it.

    Attributes:
        open_gaps: Why the conversation is not fully monitored now, oldest first.
        first_loss: The status with which input was first lost. Nothing resets it.
        lost_audio_seconds: The sum that is compared with `AUDIO_LOSS_TOLERANCE_SECONDS`.
    """

    open_gaps: list[Gap] = []
    first_loss: Gap | None = None
    lost_audio_seconds: float = 0.0

    @property
    def input_lost(self) -> bool:
        return self.first_loss is not None

    def get_gap(self, code: StatusCode) -> Gap | None:
        """Return the oldest open gap with `code`, of any speaker."""
        return next((gap for gap in self.open_gaps if gap.code == code), None)

    def apply_status(self, status: Status) -> None:
        """Open and close gaps for `status`. A reader that finds a gap of its own passes a `Gap`."""
        effect = get_status_effect(status)
        opened = Gap(status.code, status.message, status.speaker, status.seconds)
        self.open_gaps = [
            gap
            for gap in self.open_gaps
            if not (gap.code in effect.closes and status.speaker in (None, gap.speaker))
            and not (effect.gap and (gap.code, gap.speaker) == (status.code, status.speaker))
        ]
        if effect.gap:
            self.open_gaps = [*self.open_gaps, opened][-MAX_OPEN_GAP_COUNT:]
        if not effect.loses_input or self.input_lost:
            return
        if status.code == "audio_lost" and status.seconds is not None:
            self.lost_audio_seconds += status.seconds
            if self.lost_audio_seconds < AUDIO_LOSS_TOLERANCE_SECONDS:
                return
        self.first_loss = opened

    def apply_emotion(self) -> None:
        """Close the transient gaps. Call it for each `emotion` event."""
        self.open_gaps = [gap for gap in self.open_gaps if STATUS_EFFECTS[gap.code].gap == "persistent"]

    def apply_summary(self) -> None:
        """Close every gap, since nothing is left to monitor. `first_loss` stays."""
        self.open_gaps = []

"""Talk metrics: talk share, interruptions, dead air and the longest monologue."""

from msgspec import Struct, field

from erc_stream.records.events import Monologue
from erc_stream.records.status import Status, get_status_effect

_MIN_DEAD_AIR_SECONDS = 3.0
_MIN_OVERLAP_SECONDS = 0.3
_MAX_BACKCHANNEL_WORD_COUNT = 2  # "mm-hm", "I see": neither interrupts nor ends a monologue
_RECENT_SPAN_COUNT = 8


class _TurnSpan(Struct, array_like=True):
    speaker: str
    start: float
    end: float
    is_backchannel: bool


class TalkMetrics(Struct, omit_defaults=True):
    """Turns are added in order of their endpoints, so a new one may start before earlier ones."""

    talk_seconds: dict[str, float] = field(default_factory=dict, name="seconds")
    word_counts: dict[str, int] = field(default_factory=dict, name="words")
    interruptions: dict[str, int] = {}
    dead_air: float = 0.0
    last_silence: tuple[float, float] = field(default=(0.0, 0.0), name="last_gap")
    # The time since the last turn was not monitored, so it does not count as dead air.
    has_monitoring_gap: bool = field(default=True, name="unheard")
    end: float = 0.0
    recent_spans: list[_TurnSpan] = field(default_factory=list, name="recent")
    monologue: Monologue | None = None
    longest_monologue: Monologue | None = None

    def add_turn(self, speaker: str, start: float, end: float, text: str) -> None:
        """Add a turn from `start` to `end`, in seconds of media time."""
        word_count = len(text.split())
        self.word_counts[speaker] = self.word_counts.get(speaker, 0) + word_count
        self.talk_seconds[speaker] = self.talk_seconds.get(speaker, 0.0) + end - start
        self.interruptions.setdefault(speaker, 0)
        if end > start:
            span = _TurnSpan(speaker, start, end, word_count <= _MAX_BACKCHANNEL_WORD_COUNT)
            self._count_dead_air(span)
            self._count_interruptions(span)
            self._update_monologue(span)
            self.recent_spans = [*self.recent_spans[1 - _RECENT_SPAN_COUNT :], span]
        self.end = max(self.end, end)

    def add_status(self, status: Status) -> None:
        """Exclude the current silence from dead air if `status` breaks the timeline."""
        self.has_monitoring_gap |= get_status_effect(status).breaks_timeline

    def get_talk_shares(self) -> dict[str, float]:
        """Return each speaker's share of the talk time, or of the words if a speaker has no duration."""
        amounts = self.talk_seconds if all(self.talk_seconds.values()) else self.word_counts
        total = sum(amounts.values()) or 1
        return {speaker: round(amount / total, 4) for speaker, amount in amounts.items()}

    def _count_dead_air(self, span: _TurnSpan) -> None:
        silence_start, silence_end = self.last_silence
        if (
            span.start < silence_end and span.end > silence_start
        ):  # `span` overlaps the last silence, which is recounted
            self.dead_air -= silence_end - silence_start
            self._add_silence(silence_start, span.start)
        elif not self.has_monitoring_gap and span.start > self.end:
            self._add_silence(self.end, span.start)
        self.has_monitoring_gap = False

    def _add_silence(self, start: float, end: float) -> None:
        self.last_silence = (start, end) if end - start >= _MIN_DEAD_AIR_SECONDS else (0.0, 0.0)
        self.dead_air += self.last_silence[1] - self.last_silence[0]

    def _count_interruptions(self, span: _TurnSpan) -> None:
        for other in self.recent_spans:
            first, second = (other, span) if other.start <= span.start else (span, other)
            if (
                first.speaker != second.speaker
                and not (first.is_backchannel or second.is_backchannel)
                and first.start < second.start < first.end - _MIN_OVERLAP_SECONDS
            ):
                self.interruptions[second.speaker] += 1

    def _update_monologue(self, span: _TurnSpan) -> None:
        current = self.monologue
        if current and current.speaker == span.speaker and not self._ends_monologue(current.end, span.start):
            current = Monologue(span.speaker, current.start, max(current.end, span.end))
        elif not (current and current.speaker != span.speaker and span.is_backchannel):
            current = Monologue(span.speaker, span.start, span.end)
        self.monologue, longest = current, self.longest_monologue
        if longest is None or current.end - current.start > longest.end - longest.start:
            self.longest_monologue = current

    def _ends_monologue(self, start: float, end: float) -> bool:
        """Whether the pause from `start` to `end` is dead air, or contains another turn."""
        return end - start >= _MIN_DEAD_AIR_SECONDS or any(
            start <= span.start and span.end <= end for span in self.recent_spans
        )

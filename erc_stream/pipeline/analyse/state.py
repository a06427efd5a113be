"""The analyse stage's stored state for one conversation. It holds no audio and no unredacted text."""

from msgspec import Struct, field

from erc_stream.models.turns import Node
from erc_stream.pipeline.analyse.alerts.evaluator import AlertState
from erc_stream.pipeline.analyse.diarization.state import DiarizationState
from erc_stream.pipeline.analyse.emotion_history import EmotionHistory
from erc_stream.pipeline.analyse.talk_metrics import TalkMetrics
from erc_stream.records.fields import Role, StartedAt, Tags
from erc_stream.records.status import Gap, GapTracker
from erc_stream.text.redaction import RedactionState

STATE_VERSION = 1


class PastTurn(Struct):
    """A turn that is still in the model's context window. `quote` is its text, truncated if very long."""

    turn: int | None  # None if the turn was rejected after its prediction, so that it cannot be a cause
    quote: str
    node: Node


class AnalyseState(Struct, omit_defaults=True):
    """A renamed field keeps its stored name, since an unknown key is silently ignored on decoding.

    Attributes:
        seq: The sequence number of the last event.
        lost: An earlier state was lost, and the next segment must report it.
        last_segment_numbers: (segment epoch, last segment number) of the latest epochs, oldest first.
        model_fingerprint: Identifies the weights that computed the nodes of `past_turns`.
        language_streaks: See `languages.update_language_state`.
        spoken_languages: Each speaker's language, once their speech has shown it.
        text_languages: The same, for supplied text.
        doubtful_turn_counts: Each speaker's number of consecutive turns with low ASR confidence.
        missed_words: Input was lost since the last redacted turn, so the next may continue a number.
    """

    version: int
    conversation: str
    epoch: int
    seq: int = 0
    lost: bool = False
    ended: bool = False
    tags: Tags | None = None
    started_at: StartedAt | None = None
    last_segment_numbers: list[tuple[int, int]] = field(default_factory=list, name="seen")
    turn_count: int = field(default=0, name="turns")
    roles: dict[str, Role] = {}
    model_fingerprint: str = field(default="", name="model")
    past_turns: list[PastTurn] = field(default_factory=list, name="past")
    language_streaks: dict[str, int] = field(default_factory=dict, name="foreign")
    spoken_languages: dict[str, str] = {}
    text_languages: dict[str, str] = {}
    doubtful_turn_counts: dict[str, int] = {}
    missed_words: bool = False
    redaction: RedactionState = field(default_factory=RedactionState, name="guard")
    talk_metrics: TalkMetrics = field(default_factory=TalkMetrics, name="talk")
    emotion_history: EmotionHistory = field(default_factory=EmotionHistory, name="course")
    alerts: AlertState = field(default_factory=AlertState)
    diarization: DiarizationState = field(default_factory=DiarizationState)
    gaps: GapTracker = field(default_factory=GapTracker)

    def __post_init__(self) -> None:
        """Migrate a state that was stored without `gaps`."""
        for speaker in self.alerts.legacy_silent_speakers:
            self.gaps.apply_status(Gap("no_audio", "no audio is arriving", speaker))
        self.alerts.legacy_silent_speakers = []
        if self.language_streaks and not self.gaps.input_lost:
            for speaker in self.language_streaks:
                self.gaps.apply_status(Gap("not_english", "this speaker's words are not English", speaker))

    def copy_numbering(self) -> AnalyseState:
        """Return an empty state that continues this one's event and segment numbers."""
        return AnalyseState(
            STATE_VERSION,
            self.conversation,
            self.epoch,
            self.seq,
            last_segment_numbers=self.last_segment_numbers,
        )

    def apply_inferred_roles(self) -> None:
        """Give each speaker of a shared channel its latest role, which may be newer than its last turn."""
        inferred = self.diarization.inferred_roles
        self.roles |= {name: role for name, role in inferred.items() if name in self.roles}

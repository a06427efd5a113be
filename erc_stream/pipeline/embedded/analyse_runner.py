"""The analyse stage's runner, which keeps the states in memory."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

from erc_stream.pipeline.analyse.batch import EpochBatch
from erc_stream.pipeline.analyse.delay import report_delay
from erc_stream.pipeline.analyse.features import SpeculativeTranscription
from erc_stream.pipeline.analyse.stage import AnalyseStage
from erc_stream.pipeline.analyse.state import STATE_VERSION, AnalyseState
from erc_stream.pipeline.embedded.callbacks import ErrorHandler, filter_rejects
from erc_stream.records.events import Event
from erc_stream.records.segments import Segment, UtteranceSegment

type _Progress = tuple[int, tuple[tuple[int, int], ...]]
"""A state's last event and last segments. Every change of the state advances one of them."""


@dataclass(frozen=True)
class ModelResults:
    """A batch whose models have run in `stage`, and whose events are not yet built."""

    stage: AnalyseStage
    conversations: list[list[EpochBatch]]


@dataclass
class _Speculation:
    """The work on an utterance that had not closed yet.

    `results` belong to a copy of the conversation's state, which was made at `progress`.
    """

    segment: UtteranceSegment
    transcription: SpeculativeTranscription
    results: ModelResults | None = None
    progress: _Progress | None = None


def _get_progress(state: AnalyseState) -> _Progress:
    return state.seq, tuple(state.last_segment_numbers)


class AnalyseRunner:
    """Runs the analyse stage. `delayed_conversations` holds those whose `delayed` status is in force.

    `run_models` and the speculative calls may run in several threads, on different conversations.

    Args:
        load_stage: Returns a stage with the models that the given segments need.
        get_epoch: Returns the lowest epoch for a conversation that opens now.
        on_error: Receives each rejected segment's error.
    """

    def __init__(
        self,
        load_stage: Callable[[Sequence[Segment]], AnalyseStage],
        get_epoch: Callable[[], int],
        on_error: ErrorHandler,
    ) -> None:
        self._load_stage, self._get_epoch, self._on_error = load_stage, get_epoch, on_error
        self._speculations: dict[str, dict[str, _Speculation]] = {}  # by conversation and speaker
        self.delayed_conversations: set[str] = set()
        self._open_states: dict[str, AnalyseState] = {}

    @property
    def open_count(self) -> int:
        """The number of conversations that have a state."""
        return len(self._open_states)

    def process_segments(self, segments: Sequence[Segment], *, is_whole_call: bool = False) -> list[Event]:
        """Run the stage on `segments` as one batch, and return the events. See `AnalyseStage.run_models`."""
        return self.build_events(self.run_models(segments, is_whole_call=is_whole_call))

    def run_models(self, segments: Sequence[Segment], *, is_whole_call: bool = False) -> ModelResults:
        """Run the models on `segments`. Another thread may call `report_delay` meanwhile."""
        grouped: dict[str, list[Segment]] = {}
        for segment in segments:
            grouped.setdefault(segment.conversation, []).append(segment)
        batch = [(self._get_state(name, group[0].epoch), group) for name, group in grouped.items()]
        speculative = [
            speculation.transcription
            for segment in segments
            if isinstance(segment, UtteranceSegment) and (speculation := self._pop_speculation(segment))
        ]
        stage = self._load_stage(segments)
        return ModelResults(stage, stage.run_models(batch, speculative, is_whole_call=is_whole_call))

    def build_events(self, results: ModelResults) -> list[Event]:
        """Return the events of the batch in `results`, numbered after any status reported meanwhile."""
        events: list[Event] = []
        for state, outputs in results.stage.build_outputs(results.conversations):
            self._open_states[state.conversation] = state
            if state.ended:  # nothing is republished here, so an ended state has no further use
                del self._open_states[state.conversation]
                self.delayed_conversations.discard(state.conversation)
                self._speculations.pop(state.conversation, None)
            events += filter_rejects(outputs, self._on_error)
        return events

    def transcribe_speculatively(self, segment: UtteranceSegment) -> None:
        """Transcribe `segment`, and hold the result until its speaker's next utterance, which may match."""
        self._pop_speculation(segment)
        if transcription := self._load_stage([segment]).transcribe_speculatively(segment):
            speculation = _Speculation(segment, transcription)
            self._speculations.setdefault(segment.conversation, {})[segment.speaker] = speculation

    def copy_state(self, segment: UtteranceSegment) -> AnalyseState:
        """Copy the state of the conversation of `segment`. Call it in the thread of `report_delay`."""
        return deepcopy(self._get_state(segment.conversation, segment.epoch))

    def analyse_speculatively(self, segment: UtteranceSegment, state: AnalyseState) -> None:
        """Like `transcribe_speculatively`, and also run the other models on `state`, from `copy_state`."""
        self.transcribe_speculatively(segment)
        if speculation := self._get_speculation(segment):
            stage, progress = self._load_stage([segment]), _get_progress(state)
            conversations = stage.run_models([(state, [segment])], [speculation.transcription])
            speculation.results, speculation.progress = ModelResults(stage, conversations), progress

    def take_speculative_results(self, segments: Sequence[Segment]) -> ModelResults | None:
        """Return `run_models(segments)` if `analyse_speculatively` has computed it. Build its events next."""
        match segments:
            case [UtteranceSegment() as segment] if (
                (speculation := self._get_speculation(segment))
                and speculation.results
                and speculation.segment == segment
                and speculation.progress == _get_progress(self._open_states[segment.conversation])
            ):
                self._pop_speculation(segment)
                return speculation.results
        return None

    def report_delay(self, conversation: str, delay: float, threshold: float) -> list[Event]:
        """Return the `delayed` or `caught_up` status that is due, if any. Times are in seconds."""
        was_delayed = conversation in self.delayed_conversations
        if not was_delayed and delay <= threshold:
            return []
        is_delayed, events = report_delay(self._get_state(conversation, 0), was_delayed, delay, threshold)
        (self.delayed_conversations.add if is_delayed else self.delayed_conversations.discard)(conversation)
        return events

    def _get_speculation(self, segment: UtteranceSegment) -> _Speculation | None:
        return self._speculations.get(segment.conversation, {}).get(segment.speaker)

    def _pop_speculation(self, segment: UtteranceSegment) -> _Speculation | None:
        return self._speculations.get(segment.conversation, {}).pop(segment.speaker, None)

    def _get_state(self, conversation: str, segment_epoch: int) -> AnalyseState:
        if conversation not in self._open_states:
            epoch = max(segment_epoch, self._get_epoch())
            # `setdefault` is atomic: `run_models` and `report_delay` may both get here first.
            self._open_states.setdefault(conversation, AnalyseState(STATE_VERSION, conversation, epoch))
        return self._open_states[conversation]

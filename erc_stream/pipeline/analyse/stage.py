"""The analyse stage: deduplicate, diarize, extract features, redact, predict, and build the events."""

from collections.abc import Sequence
from itertools import batched
from typing import TYPE_CHECKING

from msgspec.structs import replace

from erc_stream.errors import ModelError
from erc_stream.pipeline.analyse.alerts.rule_file import RuleSet, load_rules
from erc_stream.pipeline.analyse.batch import EpochBatch, SegmentItem, describe_failure
from erc_stream.pipeline.analyse.diarization.diarizer import Diarizer
from erc_stream.pipeline.analyse.events import clamp_seconds
from erc_stream.pipeline.analyse.features import (
    MAX_BATCH_TURN_COUNT,
    FeatureExtractor,
    SpeculativeTranscription,
    TurnFeatures,
)
from erc_stream.pipeline.analyse.outputs import OutputBuilder, Outputs
from erc_stream.pipeline.analyse.prediction import predict_turns
from erc_stream.pipeline.analyse.spoken_language import SpokenLanguageRouter, assign_expected_languages
from erc_stream.pipeline.analyse.state import STATE_VERSION, AnalyseState
from erc_stream.records.segments import EndSegment, Segment, SilenceSegment, StatusSegment, UtteranceSegment
from erc_stream.records.status import STATUS_EFFECTS, get_status_effect
from erc_stream.text.redaction import (
    RedactionConfig,
    mark_words_missed,
    redact_turn,
    resolve_redaction_config,
)

if TYPE_CHECKING:
    from erc_stream.models.predictor import Predictor

_MAX_TRACKED_EPOCH_COUNT = 4


class AnalyseStage:
    """Turns segments into events. See `erc_stream.pipeline.stage.Stage` for the contract.

    A call raises `ModelError` if a model fails on a known-good input. Any other failure
    becomes a `Reject` and a status, in that conversation alone.

    Args:
        predictor: Predicts emotions and causes. It may be None only if no batch has an utterance.
        feature_extractor: Extracts the text, voice and face of an utterance.
        redact: What to mask. True masks every kind, and False none.
        rules: The alert rules; by default the shipped ones.
        diarizer: None leaves a shared channel one `unknown` speaker, and looks for no second voice.
        language_router: Identifies and transcribes other languages. None takes all speech for English.
        language: The language of a segment that declares none. None detects it.
    """

    def __init__(
        self,
        predictor: Predictor | None,
        feature_extractor: FeatureExtractor,
        *,
        redact: bool | RedactionConfig = True,
        rules: RuleSet | None = None,
        diarizer: Diarizer | None = None,
        language_router: SpokenLanguageRouter | None = None,
        language: str | None = None,
    ) -> None:
        self._diarizer = diarizer
        self._predictor, self._feature_extractor = predictor, feature_extractor
        self._redaction = resolve_redaction_config(redact)
        self._language_router, self._language = language_router, language
        model = (predictor.name, predictor.window, predictor.languages) if predictor else ("", 0, ())
        self._output_builder = OutputBuilder(rules or load_rules(), *model)

    def create_state(self, conversation: str, epoch: int, *, lost: bool = False) -> AnalyseState:
        """Return the state of a new `epoch`. With `lost`, the first segment emits `state_reset`."""
        return AnalyseState(STATE_VERSION, conversation, epoch, lost=lost)

    def transcribe_speculatively(self, segment: UtteranceSegment) -> SpeculativeTranscription | None:
        """Transcribe a `segment` that will probably be in the next batch. Return None if ASR fails."""
        return self._feature_extractor.transcribe_speculatively(segment)

    def __call__(
        self,
        batch: Sequence[tuple[AnalyseState, Sequence[Segment]]],
        speculative: Sequence[SpeculativeTranscription] = (),
    ) -> list[tuple[AnalyseState, Outputs]]:
        """Apply `batch`. A matching result in `speculative` replaces an ASR call, and changes no event."""
        return self.build_outputs(self.run_models(batch, speculative))

    def run_models(
        self,
        batch: Sequence[tuple[AnalyseState, Sequence[Segment]]],
        speculative: Sequence[SpeculativeTranscription] = (),
        *,
        is_whole_call: bool = False,
    ) -> list[list[EpochBatch]]:
        """The slow half of a call: return each conversation's results, for `build_outputs`.

        It numbers no event and changes no gap, so `report_delay` may use the states while it runs.
        With `is_whole_call`, a shared channel's speakers are decided over all its segments in `batch`.
        """
        conversations = [self._deduplicate_segments(state, segments) for state, segments in batch]
        epochs = [epoch for conversation in conversations for epoch in conversation]
        for epoch in epochs:
            if self._diarizer:
                self._diarizer.prepare_items(epoch, is_whole_call=is_whole_call)
            assign_expected_languages(epoch, self._language)
        self._extract_features(epochs, speculative)
        if self._diarizer:
            for epoch in epochs:
                self._diarizer.label_items(epoch, is_whole_call=is_whole_call)
        if self._redaction is not None:
            for epoch in epochs:
                for item in epoch.items:
                    _redact_item(item, epoch.state, self._redaction)
        if self._predictor:
            predict_turns(self._predictor, epochs)
        return conversations

    def build_outputs(self, conversations: list[list[EpochBatch]]) -> list[tuple[AnalyseState, Outputs]]:
        """The fast half of a call: return the new state and the outputs of each of `conversations`."""
        return [self._build_conversation_outputs(conversation) for conversation in conversations]

    def _deduplicate_segments(self, state: AnalyseState, segments: Sequence[Segment]) -> list[EpochBatch]:
        """Drop republished segments, detect missing ones, and start a new epoch after an end."""
        epochs, ended = [EpochBatch(state)], state.ended
        for index, segment in enumerate(segments):
            other_epochs = dict(state.last_segment_numbers)
            last_number = other_epochs.pop(segment.epoch, 0)
            if segment.number <= last_number:
                continue
            is_end_missing = bool(other_epochs) and not last_number and not ended
            after_loss = state.lost or segment.number != last_number + 1 or is_end_missing
            if ended:
                state = self.create_state(state.conversation, state.epoch + 1)
                epochs.append(EpochBatch(state))
            numbers = [*other_epochs.items(), (segment.epoch, segment.number)]
            state.last_segment_numbers = numbers[-_MAX_TRACKED_EPOCH_COUNT:]
            state.lost, ended = False, isinstance(segment, EndSegment)
            epochs[-1].items.append(SegmentItem(index, _clamp_times(segment), after_loss))
        return epochs

    def _extract_features(
        self, epochs: list[EpochBatch], speculative: Sequence[SpeculativeTranscription]
    ) -> None:
        items = [item for epoch in epochs for item in epoch.items]
        turns = [(item, item.segment) for item in items if isinstance(item.segment, UtteranceSegment)]
        if turns and self._predictor is None:
            raise ModelError("the batch has an utterance, and `predictor` is None")
        segments = [
            replace(
                segment,
                role="unknown" if item.is_voice_withheld else segment.role,
                language=item.expected_language,
            )
            for item, segment in turns
        ]
        results = [
            features
            for group in batched(segments, MAX_BATCH_TURN_COUNT, strict=False)
            for features in self._feature_extractor.extract_features(group, speculative)
        ]
        for (item, _), features in zip(turns, results, strict=True):
            item.features = features
        if self._language_router:
            self._language_router.transcribe_epochs(epochs)
        for item, _ in turns:
            if item.features.failure is not None:
                item.failure = describe_failure("speech recognition", item.features.failure)

    def _build_conversation_outputs(self, epochs: list[EpochBatch]) -> tuple[AnalyseState, Outputs]:
        outputs: Outputs = []
        state = epochs[-1].state
        for epoch in epochs:
            if not epoch.items:
                continue
            state, new_outputs = self._output_builder.build_outputs(epoch)
            outputs += new_outputs
            if isinstance(epoch.items[-1].segment, EndSegment):
                state = replace(state.copy_numbering(), ended=True)
        return state, outputs


def _clamp_times(segment: Segment) -> Segment:
    """Clamp the times of `segment`, which are unbounded, to the range of events' and states' times."""
    match segment:
        case UtteranceSegment() | SilenceSegment():
            start = clamp_seconds(segment.start)
            return replace(segment, start=start, end=max(start, clamp_seconds(segment.end)))
        case StatusSegment():
            time, seconds = (value and clamp_seconds(value) for value in (segment.time, segment.seconds))
            return replace(segment, time=time, seconds=seconds)
    return segment


def _redact_item(item: SegmentItem, state: AnalyseState, config: RedactionConfig) -> None:
    """Mask the text of `item`. If that fails, the text is discarded."""
    segment, text = item.segment, item.features.text
    state.missed_words |= item.after_loss or item.failure is not None or _follows_lost_input(segment)
    state.missed_words |= item.features.has_unsupported_language
    if not isinstance(segment, UtteranceSegment) or not text:
        return
    try:
        if state.missed_words or _may_lack_digits(segment, text):
            mark_words_missed(state.redaction, segment.start)
        result = redact_turn(
            text,
            state.redaction,
            config,
            conversation=state.conversation,
            speaker=segment.speaker,
            role=segment.role,
            start=segment.start,
            end=segment.end,
        )
    except Exception as error:
        item.features, item.failure = TurnFeatures(), describe_failure("redaction", error)
        state.missed_words = True
    else:
        item.features.text, item.redacted, state.missed_words = result.text, result.kinds, False


def _may_lack_digits(segment: UtteranceSegment, text: str) -> bool:
    """Whether recognition gave only digits, and fewer than one a second: perhaps part of a card number."""
    characters = [character for character in text if character.isalnum()]
    has_too_few_characters = len(characters) < segment.end - segment.start
    return segment.text is None and has_too_few_characters and all(map(str.isdigit, characters))


def _follows_lost_input(segment: Segment) -> bool:
    """Whether `segment` is a status that loses input, or that closes a gap in which input was lost."""
    if not isinstance(segment, StatusSegment):
        return False
    effect = get_status_effect(segment)
    return effect.loses_input or any(STATUS_EFFECTS[code].loses_input for code in effect.closes)

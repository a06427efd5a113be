"""The rules on what is said: `phrase` and `missing_phrase`."""

from functools import lru_cache
from typing import Annotated, ClassVar, get_args

from msgspec import Meta

from erc_stream.models.passages import split_sentences
from erc_stream.pipeline.analyse.alerts.base import (
    MAX_RULE_SECONDS,
    AnalysedTurn,
    CauseCandidate,
    ConversationEnd,
    PhraseMatch,
    PhraseSpeakerState,
    Rule,
    RuleContext,
    RuleInput,
    RuleResult,
    RuleState,
    SilenceInterval,
    describe_speaker,
    format_duration,
)
from erc_stream.pipeline.analyse.alerts.phrase_matching import PhraseMatcher, WordRange
from erc_stream.pipeline.analyse.alerts.word_similarity import split_words
from erc_stream.records.events import StatusEvent, TurnEvent, truncate_quote
from erc_stream.records.fields import Role
from erc_stream.records.segments import MAX_SEGMENT_SECONDS
from erc_stream.records.status import get_status_effect
from erc_stream.text.redaction import MASK

MAX_PHRASE_COUNT = 200
MAX_PHRASE_LENGTH = 300

_MAX_CONTINUATION_SECONDS = 15.0  # the longest pause within a phrase that spans turns
_MAX_BACKCHANNEL_WORD_COUNT = 3
_MIN_SENTENCE_WORD_COUNT = 3

_Phrases = Annotated[
    tuple[Annotated[str, Meta(max_length=MAX_PHRASE_LENGTH)], ...],
    Meta(min_length=1, max_length=MAX_PHRASE_COUNT),
]


class _PhraseRule(Rule, kw_only=True, frozen=True):
    """Records the first match of every speaker, since a role may become known only later."""

    is_lenient: ClassVar[bool] = False
    tracks_untagged_input: ClassVar[bool] = True

    phrases: _Phrases
    roles: Annotated[tuple[Role, ...], Meta(min_length=1)] = get_args(Role)

    def __post_init__(self) -> None:
        for phrase, words in _split_phrases(self.phrases).items():
            if not set(words) - {MASK}:
                raise ValueError(f'"phrases" has {phrase!r}, which contains no word')

    def _get_scope(self) -> list[object]:
        return [*super()._get_scope(), self.phrases]

    def _record_input(self, rule_input: RuleInput, state: RuleState) -> None:
        speakers = state.phrase_speakers
        match rule_input:
            case AnalysedTurn(event=turn):
                self._record_turn(turn, speakers)
            case StatusEvent() if _interrupts_monitoring(rule_input):
                for speaker, speaker_state in speakers.items():
                    if rule_input.speaker in (None, speaker):
                        speaker_state.last_words = []
            case ConversationEnd(roles=roles):
                for speaker in speakers.keys() & roles.keys():
                    speakers[speaker].role = roles[speaker]

    def _record_turn(self, turn: TurnEvent, speakers: dict[str, PhraseSpeakerState]) -> None:
        state = speakers.setdefault(turn.speaker, PhraseSpeakerState())
        if turn.role != "unknown":
            state.role = turn.role
        new_words = split_words(turn.text)
        if len(new_words) > _MAX_BACKCHANNEL_WORD_COUNT and not self.is_lenient:
            for speaker in speakers.keys() - {turn.speaker}:
                speakers[speaker].last_words = []
        previous_words, state.last_words = state.last_words, []
        if state.match or turn.is_doubtful:
            return
        if turn.start - state.last_end > _MAX_CONTINUATION_SECONDS:
            previous_words = []
        words, phrases = previous_words + new_words, _split_phrases(self.phrases)
        matcher = PhraseMatcher(words, turn.language, self.is_lenient)
        for phrase, phrase_words in phrases.items():
            if found := matcher.find_phrase(phrase_words):
                start, end = (index - len(previous_words) for index in found)
                quote = _get_sentences(turn.text, WordRange(start, end))
                source = CauseCandidate(turn.turn, turn.speaker, truncate_quote(turn.text), 1.0, quote)
                state.match = PhraseMatch(phrase, state.last_start if start < 0 else turn.start, source)
                return
        state.last_words = words[-2 * max(map(len, phrases.values())) :]
        state.last_start, state.last_end = turn.start, turn.end


class PhraseRule(_PhraseRule, kw_only=True, frozen=True, tag="phrase"):
    """Triggers once a speaker in `roles` has said one of `phrases`. Only a corrected role clears it."""

    def evaluate(self, rule_input: RuleInput, state: RuleState, context: RuleContext) -> RuleResult | None:
        self._record_input(rule_input, state)
        for speaker, speaker_state in state.phrase_speakers.items():
            if (match := speaker_state.match) and speaker_state.role in self.roles:
                message = f'{describe_speaker(speaker, speaker_state.role)} said "{match.phrase}"'
                return RuleResult(True, message, speaker=speaker, cause=match.source)
        return RuleResult(False, "the speaker has a role that the rule does not cover")


class MissingPhraseRule(_PhraseRule, kw_only=True, frozen=True, tag="missing_phrase"):
    """Triggers if no speaker in `roles` began one of `phrases` in the first `within` seconds.

    Without `within`, or without times, the deadline is the conversation's end. The rule does not trigger
    while the phrase may have been said: in unmonitored input, or by a speaker whose role is unknown.
    """

    is_lenient: ClassVar[bool] = True

    within: Annotated[float, Meta(gt=0, le=MAX_RULE_SECONDS)] | None = None

    def evaluate(self, rule_input: RuleInput, state: RuleState, context: RuleContext) -> RuleResult | None:
        if state.is_settled:
            return None
        self._record_input(rule_input, state)
        self._record_unmonitored_input(rule_input, state)
        speakers = state.phrase_speakers.values()
        matches = [speaker.match for speaker in speakers if speaker.match and speaker.role in self.roles]
        if state.open_alert:
            state.is_settled = bool(matches)
            return RuleResult(False, f'"{matches[0].phrase}" has now been said') if matches else None
        if state.has_missed_input or any(not self._is_late(match.time) for match in matches):
            state.is_settled, state.phrase_speakers = True, {}
            return None
        if any(map(self._may_have_complied, speakers)):
            return None
        if not state.last_turn_number or not (matches or self._is_past_deadline(rule_input, context)):
            return None
        is_timed = self.within is not None and context.media_time > 0
        deadline = f" within {format_duration(self.within)}" if is_timed and self.within else ""
        return RuleResult(
            True, f'"{self.phrases[0]}" was not said{deadline}', self.within if is_timed else None
        )

    def _is_late(self, time: float) -> bool:
        return self.within is not None and time > self.within

    def _may_have_complied(self, speaker: PhraseSpeakerState) -> bool:
        has_timely_match = speaker.match is not None and not self._is_late(speaker.match.time)
        return (has_timely_match or speaker.has_missed_input) and speaker.role in (*self.roles, "unknown")

    def _record_unmonitored_input(self, rule_input: RuleInput, state: RuleState) -> None:
        """Record input before the deadline whose words are not known."""
        match rule_input:
            case AnalysedTurn(event=turn):
                # The rule was added during the conversation, or saved events are incomplete.
                state.has_missed_input |= turn.turn != state.last_turn_number + 1
                state.last_turn_number = turn.turn
                min_word_count = min(
                    _MIN_SENTENCE_WORD_COUNT, *map(len, _split_phrases(self.phrases).values())
                )
                if turn.is_doubtful and not self._is_late(turn.start):
                    has_enough_words = len(turn.text.split()) >= min_word_count
                    state.phrase_speakers[turn.speaker].has_missed_input |= has_enough_words
            case StatusEvent(code="paused" | "timed_out", time=float(time)) if self._is_late(time):
                pass  # the other gaps are reported some time after they began
            case StatusEvent(speaker=speaker) if _interrupts_monitoring(rule_input):
                if speaker is None or rule_input.code == "paused":
                    state.has_missed_input = True
                elif speaker_state := state.phrase_speakers.get(speaker):
                    speaker_state.has_missed_input = True
                else:
                    state.phrase_speakers[speaker] = PhraseSpeakerState(has_missed_input=True)

    def _is_past_deadline(self, rule_input: RuleInput, context: RuleContext) -> bool:
        """Whether every turn that began before the deadline has arrived. Turns arrive as they end."""
        match rule_input:
            case ConversationEnd():
                return self.within is None or not context.media_time or context.media_time >= self.within
            case SilenceInterval(is_reported=True, end=end):
                return self._is_late(end)
            case AnalysedTurn(event=turn) if self._is_late(turn.start):
                return self.roles == (turn.role,) or self._is_late(turn.end - MAX_SEGMENT_SECONDS)
        return False


@lru_cache(maxsize=256)
def _split_phrases(phrases: tuple[str, ...]) -> dict[str, list[str]]:
    return {phrase: split_words(phrase) for phrase in phrases}


def _interrupts_monitoring(status: StatusEvent) -> bool:
    return status.code == "paused" or get_status_effect(status).loses_input


def _get_sentences(text: str, words: WordRange) -> str | None:
    """Return the substring of `text` that has the sentences of `words`, which index `split_words(text)`."""
    start, end, word_count = None, 0, 0
    for sentence in split_sentences(text):
        offset = text.find(sentence, end)
        end, word_count = offset + len(sentence), word_count + len(split_words(sentence))
        if start is None and word_count > words.start:
            start = offset
        if word_count >= words.end:
            break
    return truncate_quote(text[start:end]) or None

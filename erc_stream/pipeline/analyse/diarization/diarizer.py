"""The two steps of diarization in the analyse stage: one before speech recognition, and one after it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from erc_stream.errors import check_model
from erc_stream.media.audio import Samples, decode_samples
from erc_stream.pipeline.analyse.batch import EpochBatch, SegmentItem
from erc_stream.pipeline.analyse.diarization.assignment import (
    SharedTurn,
    assign_labeled_roles,
    assign_speakers,
)
from erc_stream.pipeline.analyse.diarization.joining import join_parts
from erc_stream.pipeline.analyse.diarization.second_voice import check_voice
from erc_stream.pipeline.analyse.diarization.spans import Embedder, Span, divide_into_spans
from erc_stream.pipeline.analyse.diarization.speaker_count import has_two_roles, has_two_voices
from erc_stream.pipeline.analyse.diarization.splitting import find_parts, split_segment
from erc_stream.pipeline.analyse.diarization.state import DiarizationState, VoiceProfile
from erc_stream.pipeline.analyse.features import has_usable_voice
from erc_stream.records.fields import SharedRoles
from erc_stream.records.segments import SAMPLE_RATE, Segment, StatusSegment, UtteranceSegment
from erc_stream.text.role_classifier import RoleClassifier

_DEFAULT_ROLES: SharedRoles = ("customer", "agent")
_SECOND_VOICE_MESSAGE = (
    "{speaker} has a second voice, whose tone is not read; if two people share it, give it both roles"
)

type _Utterance = tuple[SegmentItem, UtteranceSegment]

_log = logging.getLogger(__name__)


def needs_embedder(segment: UtteranceSegment) -> bool:
    """Return whether `segment` may be diarized, or checked for a second voice."""
    return has_usable_voice(segment) or (segment.shared_roles is not None and segment.text is None)


@dataclass(frozen=True)
class Diarizer:
    """Updates an epoch's items and its `DiarizationState`.

    With `is_whole_call`, a method decides the epoch's items jointly. Otherwise it decides each from its past
    alone, so the result does not depend on how the segments were batched.

    Attributes:
        embedder: None disables the second-voice guard, and leaves a shared channel one `unknown` speaker.
        role_classifier: Scores the words of a shared channel.
    """

    embedder: Embedder | None
    role_classifier: RoleClassifier

    def prepare_items(self, epoch: EpochBatch, *, is_whole_call: bool) -> None:
        """Before ASR: split shared utterances, and mark those of a second voice."""
        if self.embedder is None:
            return
        state, utterances = epoch.state.diarization, _get_utterances(epoch)
        replacements: dict[int, list[SegmentItem]] = {}  # by `SegmentItem.index`
        for item, segment in utterances:
            if has_usable_voice(segment):
                replacements[item.index] = self._guard_voice(state, item, segment)
        shared = [
            (item, segment)
            for item, segment in utterances
            if segment.text is None
            and (segment.shared_roles or (is_whole_call and segment.shared_roles == ()))
        ]
        for group in _group_for_decision(shared, is_whole_call=is_whole_call):
            replacements.update(self._split_utterances(state, group))
        epoch.items = [new_item for item in epoch.items for new_item in replacements.get(item.index, [item])]

    def label_items(self, epoch: EpochBatch, *, is_whole_call: bool) -> None:
        """After ASR: give each turn of a shared channel its speaker and its role."""
        state = epoch.state.diarization
        turns = [
            (item, segment)
            for item, segment in _get_utterances(epoch)
            if item.features.text or item.features.has_unsupported_language
        ]
        for group in _group_for_decision(
            [turn for turn in turns if turn[0].part], is_whole_call=is_whole_call
        ):
            self._label_parts(state, group, is_whole_call=is_whole_call)
        labeled = [(item, segment) for item, segment in turns if segment.shared_roles and segment.text]
        for group in _group_for_decision(labeled, is_whole_call=is_whole_call):
            scores = [(s.speaker, self.role_classifier.score_turn(item.features.text)) for item, s in group]
            roles = assign_labeled_roles(state, scores, _get_roles(group), is_whole_call=is_whole_call)
            for (item, segment), role in zip(group, roles, strict=True):
                item.segment = structs.replace(segment, role=role)
        epoch.items = join_parts(epoch.items)

    def _compute_spans(self, segment: UtteranceSegment) -> list[Span]:
        """Return no span if the model fails on `segment` alone, and raise `ModelError` if it is broken."""
        embedder = self.embedder
        assert embedder is not None
        try:
            return _embed_speech(embedder, decode_samples(segment.audio))
        except Exception as error:
            check_model("speaker", lambda: _embed_speech(embedder, np.ones(SAMPLE_RATE, np.int16)))
            _log.warning("the speaker model failed (%s): the turn's speaker is unknown", type(error).__name__)
            return []

    def _guard_voice(
        self, state: DiarizationState, item: SegmentItem, segment: UtteranceSegment
    ) -> list[SegmentItem]:
        """Return `item`, after a `second_voice` status if one is due."""
        profile = state.profiles.setdefault(segment.speaker, VoiceProfile())
        was_reported, spans = profile.is_reported, self._compute_spans(segment)
        item.is_voice_withheld = not (spans and check_voice(profile, spans))
        if profile.is_reported == was_reported:
            return [item]
        status = _create_status(segment, _SECOND_VOICE_MESSAGE.format(speaker=segment.speaker))
        return [SegmentItem(item.index, status, item.after_loss), replace(item, after_loss=False)]

    def _split_utterances(
        self, state: DiarizationState, utterances: Sequence[_Utterance]
    ) -> Iterator[tuple[int, list[SegmentItem]]]:
        parts, beam = find_parts([self._compute_spans(segment) for _, segment in utterances], state.span_beam)
        if _is_count_open(state, utterances) and not has_two_voices([part for row in parts for part in row]):
            return
        state.span_beam = beam
        for (item, segment), row in zip(utterances, parts, strict=True):
            new_items = [
                SegmentItem(item.index, part_segment, item.after_loss and part is row[0], part=part)
                for part, part_segment in zip(row, split_segment(segment, row), strict=True)
            ]
            yield item.index, new_items or [item]

    def _label_parts(
        self, state: DiarizationState, turns: Sequence[_Utterance], *, is_whole_call: bool
    ) -> None:
        parts = [item.part for item, _ in turns if item.part]
        scores = [self.role_classifier.score_turn(item.features.text) for item, _ in turns]
        if _is_count_open(state, turns) and not has_two_roles(parts, scores):
            return
        shared_turns = [SharedTurn(part.span, score) for part, score in zip(parts, scores, strict=True)]
        labels = assign_speakers(state, shared_turns, _get_roles(turns), is_whole_call=is_whole_call)
        for (item, segment), (speaker, role) in zip(turns, labels, strict=True):
            item.segment = structs.replace(segment, speaker=speaker, role=role)


def _embed_speech(embedder: Embedder, samples: Samples) -> list[Span]:
    embeddings, levels_db = embedder(samples)
    if not np.isfinite(embeddings).all():
        raise FloatingPointError("the speaker embeddings are not finite")
    return divide_into_spans(embeddings, levels_db)


def _get_utterances(epoch: EpochBatch) -> list[_Utterance]:
    return [(item, item.segment) for item in epoch.items if isinstance(item.segment, UtteranceSegment)]


def _group_for_decision(utterances: list[_Utterance], *, is_whole_call: bool) -> list[list[_Utterance]]:
    return [utterances] if is_whole_call and utterances else [[utterance] for utterance in utterances]


def _get_roles(utterances: Sequence[_Utterance]) -> SharedRoles:
    return next((segment.shared_roles for _, segment in utterances if segment.shared_roles), _DEFAULT_ROLES)


def _is_count_open(state: DiarizationState, utterances: Sequence[_Utterance]) -> bool:
    """Return whether it is neither declared nor decided that the channel has two people."""
    return not state.turn_beam and not any(segment.shared_roles for _, segment in utterances)


def _create_status(segment: UtteranceSegment, message: str) -> Segment:
    envelope = {
        name: getattr(segment, name) for name in ("conversation", "epoch", "number", "tags", "started_at")
    }
    return StatusSegment(
        **envelope, code="second_voice", message=message, speaker=segment.speaker, time=segment.start
    )

"""Labelled conversations, the return type of every corpus reader."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec
import numpy as np

from erc_stream.models.turns import NEUTRAL, UPSET_LABELS, TurnInput

Split = Literal["train", "dev", "test"]
Features = tuple[float, ...]

LISTENER_COUNT = 9
"""An `upset` label is a number of listeners out of this many."""

_MAX_PART_TURNS = 100
_SECONDARY_LABEL_WEIGHT = 0.35
_TEACHER_WEIGHT = 0.6


class Clip(msgspec.Struct, frozen=True):
    """A turn's time range in a recording, in seconds. `channel` is 1-based; None mixes all channels."""

    path: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None


# Checkpoints store a digest of the encoded turns, so the encoded names and their order must not change.
_STORED_TURN_FIELDS = {"utterance_id": "origin", "text_variants": "rewordings", "secondary_emotion": "also"}


class LabeledTurn(msgspec.Struct, frozen=True, rename=_STORED_TURN_FIELDS):
    """A turn with its gold labels.

    Attributes:
        emotion: None for a context turn, which is model input but has no loss and no score.
        causes: Distances to the cause turns (0 is the turn itself, a later turn is negative), or None if
            the corpus has no cause labels.
        utterance_id: Identifies an utterance that occurs in several corpora.
        text_variants: The text of that utterance in the other corpora.
        voice: Features computed from `clip` if there is one, and otherwise supplied by the corpus.
        face: As `voice`.
        secondary_emotion: A label that a minority of annotators would choose.
        upset_fraction: The fraction of listeners who would call the speaker upset, if it is labelled.
        is_reason: Whether the turn states the reason for the call, or None if that is not labelled.
        teacher_scores: A teacher's probability of each of the model's labels.
    """

    speaker: str
    text: str
    emotion: str | None
    causes: frozenset[int] | None = None
    utterance_id: str | None = None
    text_variants: tuple[str, ...] = ()
    clip: Clip | None = None
    voice: Features | None = None
    face: Features | None = None
    secondary_emotion: str | None = None
    upset_fraction: float | None = None
    is_reason: bool | None = None
    teacher_scores: Features | None = None

    @property
    def is_emotional(self) -> bool:
        return self.emotion not in (None, NEUTRAL)

    def compute_target(self, labels: Sequence[str]) -> list[float]:
        """Return the soft label of a turn that has an `emotion`, as a distribution over `labels`."""
        emotion = str(self.emotion)
        if self.upset_fraction is not None and {NEUTRAL, UPSET_LABELS[0]} <= {*labels}:
            weight = self.upset_fraction
            first, second = (NEUTRAL, emotion) if emotion in UPSET_LABELS else (emotion, UPSET_LABELS[0])
        else:
            first, second, weight = emotion, self.secondary_emotion or emotion, _SECONDARY_LABEL_WEIGHT
        target = [(1 - weight) * (label == first) + weight * (label == second) for label in labels]
        return [
            gold + _TEACHER_WEIGHT * (score - gold)
            for gold, score in zip(target, self.teacher_scores or target, strict=True)
        ]

    def to_turn_input(self) -> TurnInput:
        voice, face = (
            None if features is None else np.array(features, np.float32)
            for features in (self.voice, self.face)
        )
        return TurnInput(self.speaker, self.text, voice, face, is_agent=self.speaker == "agent")


Conversation = tuple[LabeledTurn, ...]


def split_long_conversations(conversations: Iterable[Conversation]) -> Iterator[Conversation]:
    """Split `conversations` into parts that bound a step's memory, and skip parts without labels."""
    for conversation in conversations:
        for start in range(0, len(conversation), _MAX_PART_TURNS):
            part = conversation[start : start + _MAX_PART_TURNS]
            if any(turn.emotion for turn in part):
                yield part

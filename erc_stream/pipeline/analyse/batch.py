"""The analyse stage's working data for one call of the stage. None of it is stored."""

from dataclasses import dataclass, field

from erc_stream.models.turns import Prediction
from erc_stream.pipeline.analyse.diarization.spans import Part
from erc_stream.pipeline.analyse.features import TurnFeatures
from erc_stream.pipeline.analyse.state import AnalyseState
from erc_stream.records.segments import Segment


@dataclass
class SegmentItem:
    """A new segment, and the result of each step on it.

    Attributes:
        index: Its index among its conversation's inputs, for a `Reject`.
        after_loss: State or segments before it were lost.
        expected_language: The language that an utterance is first transcribed in.
        features: Empty unless `segment` is an utterance. Redaction replaces its text.
        redacted: The kinds of data that were masked.
        prediction: None for a filler, and after a failure.
        failure: The reason for rejecting the segment.
        past_turns_failure: The reason for discarding the past turns before this one.
        part: The voice of an utterance on a shared channel, which `segment` was cut to.
        is_voice_withheld: The utterance may be of a second voice, so its voice and face are not read.
    """

    index: int
    segment: Segment
    after_loss: bool
    expected_language: str | None = None
    features: TurnFeatures = field(default_factory=TurnFeatures)
    redacted: tuple[str, ...] = ()
    prediction: Prediction | None = None
    failure: str | None = None
    past_turns_failure: str | None = None
    part: Part | None = None
    is_voice_withheld: bool = False


@dataclass
class EpochBatch:
    """The new segments of one epoch of one conversation."""

    state: AnalyseState
    items: list[SegmentItem] = field(default_factory=list)


def describe_failure(step: str, error: Exception) -> str:
    """Return a `Reject`'s reason. It has only the type of `error`, whose message may quote the transcript."""
    return f"{step} failed on this segment ({type(error).__name__})"

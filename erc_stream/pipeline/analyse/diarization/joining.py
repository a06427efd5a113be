"""Undo the cuts of an utterance whose parts turned out to have one speaker."""

from collections.abc import Iterable
from dataclasses import replace

from msgspec import structs

from erc_stream.pipeline.analyse.batch import SegmentItem
from erc_stream.records.segments import UtteranceSegment


def join_parts(items: Iterable[SegmentItem]) -> list[SegmentItem]:
    """Return `items`, with adjacent transcribed parts of one utterance, speaker and language merged."""
    joined: list[SegmentItem] = []
    for item in items:
        if joined and (merged := _merge_items(joined[-1], item)):
            joined[-1] = merged
        else:
            joined.append(item)
    return joined


def _merge_items(first: SegmentItem, second: SegmentItem) -> SegmentItem | None:
    head, tail, features = first.segment, second.segment, (first.features, second.features)
    if not (
        isinstance(head, UtteranceSegment)
        and isinstance(tail, UtteranceSegment)
        and (first.index, head.speaker, first.features.language)
        == (second.index, tail.speaker, second.features.language)
        and all(part.text for part in features)
    ):
        return None
    text = " ".join(part.text for part in features)
    confidence = None
    if None not in (part.asr_confidence for part in features):
        confidence = sum((part.asr_confidence or 0.0) * len(part.text) for part in features) / (len(text) - 1)
    return replace(
        first,
        segment=structs.replace(tail, start=head.start, audio=head.audio + tail.audio),
        features=replace(first.features, text=text, asr_confidence=confidence),
    )

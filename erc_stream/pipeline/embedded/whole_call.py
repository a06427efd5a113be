"""Hold back a recording with a shared channel, so that its speakers are decided over the whole call."""

from collections.abc import Iterable

from erc_stream.records.segments import SAMPLE_RATE, EndSegment, Segment, UtteranceSegment

MAX_HELD_BYTES = 30 * 60 * SAMPLE_RATE * 2
"""30 minutes of speech. A longer call is decided in parts, each of which continues from the one before."""
_SEGMENT_OVERHEAD_BYTES = 1_000


class WholeCallBuffer:
    """Holds a conversation's segments from its first shared utterance to its end.

    Args:
        max_bytes: While more than this is held in all, the conversation that holds the most is released.
    """

    def __init__(self, max_bytes: int = MAX_HELD_BYTES) -> None:
        self._max_bytes = max_bytes
        self._segments: dict[str, list[Segment]] = {}
        self._byte_counts: dict[str, int] = {}
        self._total_byte_count = 0

    def add_segments(self, segments: Iterable[Segment]) -> list[Segment]:
        """Add `segments`, and return those that are ready, in order within each conversation."""
        ready: list[Segment] = []
        for segment in segments:
            name, utterance = segment.conversation, segment if isinstance(segment, UtteranceSegment) else None
            if name not in self._segments and (utterance is None or utterance.shared_roles is None):
                ready.append(segment)
                continue
            byte_count = _SEGMENT_OVERHEAD_BYTES
            if utterance:
                byte_count += (
                    len(utterance.audio) + len(utterance.text or "") + sum(map(len, utterance.frames))
                )
            self._segments.setdefault(name, []).append(segment)
            self._byte_counts[name] = self._byte_counts.get(name, 0) + byte_count
            self._total_byte_count += byte_count
            if isinstance(segment, EndSegment):
                ready += self._release_conversation(name)
            while self._total_byte_count > self._max_bytes:
                ready += self._release_conversation(max(self._byte_counts, key=self._byte_counts.__getitem__))
        return ready

    def _release_conversation(self, name: str) -> list[Segment]:
        self._total_byte_count -= self._byte_counts.pop(name)
        return self._segments.pop(name)

"""The segment stage's runner, which keeps the states in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from erc_stream.pipeline.embedded.callbacks import ErrorHandler, filter_rejects
from erc_stream.pipeline.embedded.conversation_record import ConversationRecord
from erc_stream.pipeline.scheduling.ticks import TickSource
from erc_stream.pipeline.segment.inputs import Arrival, Tick
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.pipeline.segment.state import SegmentState
from erc_stream.records.chunks import AudioChunk, Chunk, EndChunk
from erc_stream.records.segments import Segment, StatusSegment, UtteranceSegment

SOURCE_FAILED_REASON = "the input failed before the conversation ended"
_EXPIRY_INTERVAL_SECONDS = 60.0
_RECORDED_BATCH_CHUNK_COUNT = 200


@dataclass(frozen=True)
class SpeculativeSegment:
    """An utterance whose endpoint silence has begun. Idle cores can transcribe it before that ends."""

    segment: UtteranceSegment


def _batch_chunks(chunks: Iterable[Chunk], max_count: int) -> Iterator[list[Chunk]]:
    """Group consecutive chunks of one conversation. The chunks before an error are yielded too."""
    batch: list[Chunk] = []
    try:
        for chunk in chunks:
            if batch and chunk.conversation != batch[0].conversation:
                yield batch
                batch = []
            batch.append(chunk)
            if len(batch) == max_count or isinstance(chunk, EndChunk):
                yield batch
                batch = []
    except Exception:
        yield from filter(None, [batch])
        raise
    yield from filter(None, [batch])


class SegmentRunner:
    """Runs the segment stage. A state is kept until its lifecycle expires, so a pause outlasts a timeout.

    Args:
        stage: The stage.
        get_epoch: Returns the epoch of a conversation that opens now.
        on_error: Receives each rejected chunk's error.
        max_speculating_conversations: `peek_utterances` finds none while more than this many are open.
    """

    def __init__(
        self,
        stage: SegmentStage,
        get_epoch: Callable[[], int],
        on_error: ErrorHandler,
        max_speculating_conversations: int = 0,
    ) -> None:
        self._stage, self._get_epoch, self._on_error = stage, get_epoch, on_error
        self._max_speculating_conversations = max_speculating_conversations
        self._open_states: dict[str, SegmentState] = {}
        self._ended_states: dict[str, SegmentState] = {}
        self._ticks = TickSource()
        self._next_expiry_time = 0.0

    def process_chunks(self, chunks: Iterable[Chunk]) -> Iterator[Segment | SpeculativeSegment]:
        """Yield the segments of recorded `chunks`. At their end or error, end every open conversation."""
        max_count = 1 if self._max_speculating_conversations else _RECORDED_BATCH_CHUNK_COUNT
        try:
            for batch in _batch_chunks(chunks, max_count):
                yield from self.apply_arrivals([list(map(Arrival, batch))])
                yield from map(SpeculativeSegment, self.peek_utterances(batch))
        except Exception:
            yield from self.end_conversations(0.0, SOURCE_FAILED_REASON)
            raise
        yield from self.end_conversations(0.0)

    def apply_arrivals(self, groups: Iterable[Sequence[Arrival]]) -> list[Segment]:
        """Return the segments of one stage call. Each of `groups` has the arrivals of one conversation."""
        return self._apply_inputs([(self._get_state(group[0].chunk.conversation), group) for group in groups])

    def apply_tick(self, time: float, has_chunks: Callable[[str], bool]) -> list[Segment]:
        """Run the timers that are due at `time`, except where `has_chunks`: those chunks came first."""
        due_names = self._ticks.get_due_conversations(lambda _: time, has_chunks)
        segments = self._apply_inputs([(self._open_states[name], [Tick(time)]) for name in due_names])
        if time >= self._next_expiry_time:
            self._next_expiry_time = time + _EXPIRY_INTERVAL_SECONDS
            self._ended_states = {
                name: state
                for name, state in self._ended_states.items()
                if time < state.expiry_time or has_chunks(name)
            }
        return segments

    def restore_conversation(self, record: ConversationRecord, time: float) -> list[Segment]:
        """Continue a conversation from before a restart, at timer `time`, and return its status segments."""
        name, timed_out = record.conversation, record.phase == "timed_out"
        state = self._stage.create_state(name, self._get_epoch(), lost=not timed_out, paused=record.paused)
        state.tags, state.started_at = record.tags, record.started_at
        if timed_out:  # its summary was published, so nothing is due until its next chunk
            state.last_arrival_time, state.pause_inherited = time, False
            state.apply_timeout(time, 0.0)
            self._ended_states[name] = state
            return []
        end = EndChunk(conversation=name, incomplete="the server stopped before the analysis had finished")
        return [
            replace(segment, message=record.describe_loss())
            if isinstance(segment, StatusSegment) and segment.code == "state_reset"
            else segment
            for segment in self._apply_inputs([(state, [Arrival(end, time) if record.ended else Tick(time)])])
        ]

    def peek_utterances(self, chunks: Iterable[Chunk]) -> list[UtteranceSegment]:
        """Return the utterances that will close if a silence began with `chunks`, just applied, and lasts."""
        if len(self._open_states) > self._max_speculating_conversations:
            return []
        durations: defaultdict[tuple[str, str], float] = defaultdict(float)
        for chunk in chunks:
            if isinstance(chunk, AudioChunk) and chunk.conversation in self._open_states:
                durations[chunk.conversation, chunk.speaker] += chunk.duration
        return [
            utterance
            for (name, speaker), seconds in durations.items()
            if (utterance := self._stage.peek_utterance(self._open_states[name], speaker, seconds))
        ]

    def end_conversations(self, time: float, incomplete_reason: str | None = None) -> Iterator[Segment]:
        """End every open conversation, as incomplete if there is an `incomplete_reason`."""
        for name, state in list(self._open_states.items()):
            end = EndChunk(conversation=name, incomplete=incomplete_reason)
            yield from self._apply_inputs([(state, [Arrival(end, time)])])

    def has_ended(self, conversation: str) -> bool:
        """Whether `conversation` has ended or timed out. Another thread may call this."""
        return conversation in self._ended_states

    def _get_state(self, conversation: str) -> SegmentState:
        state = self._open_states.get(conversation) or self._ended_states.get(conversation)
        return state or self._stage.create_state(conversation, self._get_epoch())

    def _apply_inputs(self, batch: Sequence[tuple[SegmentState, Sequence[Arrival | Tick]]]) -> list[Segment]:
        segments: list[Segment] = []
        for state, outputs in self._stage(batch) if batch else ():
            self._store_state(state)
            if outputs:
                segments += filter_rejects(outputs, self._on_error)
        return segments

    def _store_state(self, state: SegmentState) -> None:
        destination, source = (
            (self._ended_states, self._open_states)
            if state.ended
            else (self._open_states, self._ended_states)
        )
        destination[state.conversation] = state
        source.pop(state.conversation, None)
        self._ticks.set_due_time(state.conversation, None if state.ended else state.next_timer_time or None)

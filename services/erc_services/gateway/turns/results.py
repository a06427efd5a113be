"""Turns from results that have ids: Amazon's, and Deepgram Flux's.

A final result makes a turn, however late it is. A partial one does only if the call ends without its final.
"""

from collections import deque
from collections.abc import Hashable

from msgspec.structs import replace

from erc_services.gateway.session import CallSession
from erc_services.gateway.turns.assembler import TranscriptMetadata, TurnAssembler, join_turns
from erc_stream.records.chunks import TextChunk
from erc_stream.sources.vendors.utterances import StreamingResult, Utterance

_MAX_PARTIAL_COUNT = 32
_MAX_FINISHED_COUNT = 256
_RECOGNITION_LATENCY_SECONDS = 1.0


class ResultAssembler(TurnAssembler):
    """Deduplicates results by id, and buffers the latest partial version of each."""

    _MIX_HAS_CHANNEL = True  # Amazon Transcribe may report `ch_0` without channel identification

    def __init__(self, session: CallSession, metadata: TranscriptMetadata) -> None:
        super().__init__(session, metadata)
        self._partials: dict[Hashable, list[TextChunk]] = {}
        self._finished_keys: deque[Hashable] = deque(maxlen=_MAX_FINISHED_COUNT)
        self._last_empty_result: tuple[Hashable, float] = None, 0.0

    async def add_result(self, result: StreamingResult, *, partials_extend: bool = False) -> None:
        """Add a version of a result. If `partials_extend`, a partial one is appended to the previous."""
        first, *others = result.utterances
        key = first.channel, first.role and first.speaker_label, result.id
        if key in self._finished_keys:
            return
        turns = self._build_turns(result.id, [self._trim_leading_silence(key, first), *others])
        if result.is_partial and not turns:
            self._last_empty_result = key, first.end or 0.0
            if not partials_extend:
                self._partials.pop(key, None)
            return
        # A partial result from a pause finishes its id too, since the final would repeat its words.
        if self._is_outside_pauses(turns):
            if result.is_partial:
                self._store_partial(key, turns, extend=partials_extend)
                return
            for turn in turns:
                await self._session.send(turn)
        self._partials.pop(key, None)
        self._finished_keys.append(key)

    async def flush(self, *, is_ending: bool) -> None:
        if is_ending:
            partials, self._partials = self._partials, {}
            for turn in (turn for turns in partials.values() for turn in turns):
                await self._session.send_or_drop(turn)

    def _trim_leading_silence(self, key: Hashable, utterance: Utterance) -> Utterance:
        """Flux's audio window may include the silence before a turn, for which it sent empty updates."""
        empty_key, empty_end = self._last_empty_result
        earliest_start = min(empty_end - _RECOGNITION_LATENCY_SECONDS, utterance.end or 0.0)
        if key == empty_key and (utterance.start or 0.0) < earliest_start:
            return replace(utterance, start=earliest_start)
        return utterance

    def _store_partial(self, key: Hashable, turns: list[TextChunk], *, extend: bool) -> None:
        if extend and (previous := self._partials.get(key)):
            is_duplicate = (turns[-1].end or 0.0) <= (previous[-1].end or 0.0)  # Kinesis may deliver twice
            turns = previous if is_duplicate else join_turns(previous + turns)
        self._partials[key] = turns
        if len(self._partials) > _MAX_PARTIAL_COUNT:
            del self._partials[next(iter(self._partials))]

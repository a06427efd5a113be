"""Turns from Deepgram's live results: final ones are joined until the speaker stops or changes."""

from collections import deque
from zlib import crc32

from erc_services.gateway.session import CallSession
from erc_services.gateway.turns.assembler import TranscriptMetadata, TurnAssembler, join_turns
from erc_stream.records.chunks import TextChunk
from erc_stream.sources.vendors.deepgram import LiveResult
from erc_stream.sources.vendors.utterances import MAX_UTTERANCE_SECONDS

_ENDPOINT_TIMEOUT_SECONDS = 3.0
_FINAL_TIMEOUT_SECONDS = 60.0
_MAX_TURN_CHARACTERS = 2_000
_MAX_SEEN_ID_COUNT = 256


class DeepgramAssembler(TurnAssembler):
    """Assembles the turns of one channel."""

    def __init__(self, session: CallSession, metadata: TranscriptMetadata) -> None:
        super().__init__(session, metadata)
        self._open_turns: list[TextChunk] = []  # at most one: the finals of the current speaker
        self._interim_turns: list[TextChunk] = []  # replaced by the next final
        self._is_muted = False  # the next final includes words from a pause
        self._seen_ids: deque[str] = deque(maxlen=_MAX_SEEN_ID_COUNT)
        self._last_arrival_time, self._last_final_start = 0.0, -1.0

    async def add_result(self, result: LiveResult) -> None:
        """Add a `Results` message. After a `BusyError` the same message can be added again."""
        text = " ".join(utterance.text for utterance in result.utterances)
        result_id = f"{result.utterances[0].start}:{crc32(text.encode())}" if text else ""
        is_stale = not result.is_final and result.start <= self._last_final_start
        if is_stale or result_id in self._seen_ids:  # a repeated request
            return
        turns = self._build_turns(result_id, result.utterances)
        if not self._is_outside_pauses(turns) or self._is_muted:
            self._interim_turns = []
            self._is_muted = not result.is_final and (self._is_muted or bool(turns))
        else:
            if turns:
                self._last_arrival_time = self._session.clock()
            if result.is_final:
                await self._add_final_turns(turns, ends_turn=result.ends_turn)
                self._last_final_start = result.start
            self._interim_turns = [] if result.is_final else turns
        if result_id and result.is_final:
            self._seen_ids.append(result_id)

    async def end_utterance(self, last_word_end: float) -> None:
        """End the open turn if it began before `last_word_end`, in the transcriber's seconds.

        `UtteranceEnd` may follow a `speech_final` for the same words, after the next turn has begun.
        """
        if self._open_turns:
            turn_start = (self._open_turns[0].start or 0.0) - self._metadata.offset
            if not 0 <= last_word_end <= turn_start + 0.001:  # turn times are rounded to milliseconds
                await self._add_final_turns([], ends_turn=True)

    async def tick(self, now: float) -> None:
        timeout = _FINAL_TIMEOUT_SECONDS if self._interim_turns else _ENDPOINT_TIMEOUT_SECONDS
        if now - self._last_arrival_time >= timeout:
            await self._add_final_turns([], ends_turn=True)

    async def flush(self, *, is_ending: bool) -> None:
        turns, self._open_turns = self._open_turns, []
        if is_ending:
            turns, self._interim_turns = join_turns(turns + self._interim_turns), []
        for turn in turns:
            await self._session.send_or_drop(turn)

    async def _add_final_turns(self, turns: list[TextChunk], *, ends_turn: bool) -> None:
        turns = join_turns(self._open_turns + turns)
        complete_count = len(turns) if ends_turn or (turns and _is_too_long(turns[-1])) else len(turns) - 1
        for turn in turns[:complete_count]:
            await self._session.send(turn)
        self._open_turns = turns[complete_count:]


def _is_too_long(turn: TextChunk) -> bool:
    duration = (turn.end or 0.0) - (turn.start or 0.0)
    return duration >= MAX_UTTERANCE_SECONDS or len(turn.text) >= _MAX_TURN_CHARACTERS

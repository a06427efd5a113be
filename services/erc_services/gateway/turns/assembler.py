"""The base class of the vendors' turn assemblers."""

from typing import Annotated, Self

from msgspec import Meta
from msgspec.structs import replace

from erc_services.gateway.metadata import MAX_CHANNELS, Metadata
from erc_services.gateway.session import CallSession
from erc_services.gateway.turns.speakers import SpeakerResolver
from erc_stream.errors import InputError
from erc_stream.records.chunks import TextChunk
from erc_stream.records.fields import MAX_TEXT_LENGTH
from erc_stream.sources.vendors.utterances import Offset, Utterance

_MAX_BUFFER_COUNT = 64


class TranscriptMetadata(Metadata, frozen=True, kw_only=True):
    """A transcriber's times restart with each of its sessions.

    Attributes:
        offset: The start of this session in the call, in seconds.
        channels: The number of channels that the transcriber separates, if the sender declares it.
    """

    offset: Offset = 0.0
    channels: Annotated[int, Meta(ge=1, le=MAX_CHANNELS)] | None = None


class TurnAssembler:
    """The base of a `ChunkBuffer` for one transcriber session."""

    _MIX_HAS_CHANNEL = False

    def __init__(self, session: CallSession, metadata: TranscriptMetadata) -> None:
        self._session, self._metadata = session, metadata
        self._speakers = SpeakerResolver(
            metadata, is_multichannel=(metadata.channels or 1) > 1, mix_has_channel=self._MIX_HAS_CHANNEL
        )

    @classmethod
    def get_or_create(cls, session: CallSession, metadata: TranscriptMetadata, channel: int = 0) -> Self:
        """Return the assembler for `metadata` and `channel`, which `session` keeps between requests."""
        key = cls.__name__, metadata.offset, metadata.roles, metadata.speakers, channel
        assembler = session.buffers.get(key)
        if not isinstance(assembler, cls):
            if len(session.buffers) >= _MAX_BUFFER_COUNT:
                raise InputError(f"a conversation may have {_MAX_BUFFER_COUNT} transcripts at most")
            assembler = session.buffers[key] = cls(session, metadata)
        assembler._metadata, session.has_input = metadata, True  # the tags may have changed
        return assembler

    async def tick(self, now: float) -> None:
        """By default nothing times out."""

    async def flush(self, *, is_ending: bool) -> None:
        raise NotImplementedError

    def _build_turn(self, turn_id: str, utterance: Utterance) -> TextChunk:
        speaker, offset = self._speakers.resolve_speaker(utterance), self._metadata.offset
        start = utterance.start or 0.0
        return TextChunk(
            conversation=self._session.conversation_id,
            tags=self._metadata.tags,
            id=f"{offset}:{turn_id}",
            speaker=speaker.name,
            role=speaker.role,
            language=self._metadata.language,
            roles=speaker.shared_roles,
            start=round(offset + start, 3),
            end=round(offset + max(start, utterance.end or 0.0), 3),
            text=utterance.text.strip()[:MAX_TEXT_LENGTH],
        )

    def _build_turns(self, result_id: str, utterances: list[Utterance]) -> list[TextChunk]:
        """Return a result's non-empty turns. Adjacent utterances with the same speaker make one."""
        return join_turns(
            [
                self._build_turn(f"{result_id}:{index}" if index else result_id, utterance)
                for index, utterance in enumerate(utterances)
                if utterance.text.strip()
            ]
        )

    def _is_outside_pauses(self, turns: list[TextChunk]) -> bool:
        """Whether a result may be forwarded. Call it for partial results too: they calibrate the filter."""
        if not turns:
            return not self._session.is_paused
        start, end = turns[0].start or 0.0, turns[-1].end or 0.0
        return self._session.pause_filter.accept_result(start, end, self._session.clock())


def join_turns(turns: list[TextChunk]) -> list[TextChunk]:
    """Merge adjacent turns of one speaker. A merged turn has the id of its first part."""
    joined: list[TextChunk] = []
    for turn in turns:
        if joined and (previous := joined[-1]).speaker == turn.speaker:
            text, end = (
                f"{previous.text} {turn.text}"[:MAX_TEXT_LENGTH],
                max(previous.end or 0.0, turn.end or 0.0),
            )
            joined[-1] = replace(previous, text=text, end=end)
        else:
            joined.append(turn)
    return joined

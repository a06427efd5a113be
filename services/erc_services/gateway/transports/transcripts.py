"""Live transcripts, by POST or on a WebSocket."""

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from erc_services.gateway.metadata import StreamInfo, parse_metadata
from erc_services.gateway.protocols import amazon
from erc_services.gateway.registry import SESSIONS, SessionRegistry
from erc_services.gateway.transports.batches import process_batch
from erc_services.gateway.turns.assembler import TranscriptMetadata
from erc_services.gateway.turns.deepgram import DeepgramAssembler
from erc_services.gateway.turns.results import ResultAssembler
from erc_services.web.authentication import set_access_policy
from erc_services.web.messages import open_websocket
from erc_stream.errors import InputError
from erc_stream.records.chunks import EndChunk
from erc_stream.records.decoding import translate_decode_errors
from erc_stream.sources.vendors import deepgram
from erc_stream.sources.vendors.utterances import StreamingResult


def create_transcript_handler(vendor: str) -> Handler:
    """Return the handler for `vendor`, a key of `MESSAGE_HANDLERS`."""
    apply_message = MESSAGE_HANDLERS[vendor]

    @set_access_policy("send")
    async def handle_transcript(request: web.Request) -> web.StreamResponse:
        sessions, metadata = request.app[SESSIONS], parse_metadata(TranscriptMetadata, request.query)
        if request.method == "POST":
            return await process_batch(request, lambda record: apply_message(sessions, metadata, record))
        stream = StreamInfo(vendor, _require_id(metadata.conversation), metadata)
        async with open_websocket(request) as socket, sessions.attach_stream(stream) as leg:
            socket.clear_handshake_deadline()
            async for message in socket:
                await apply_message(sessions, metadata, message)
            if socket.is_closed_cleanly:
                leg.close_reason = "closed"
        return socket.ws

    return handle_transcript


async def _apply_amazon_message(
    sessions: SessionRegistry, metadata: TranscriptMetadata, raw: bytes | str
) -> None:
    with translate_decode_errors("Amazon record"):
        message = amazon.parse_message(msgspec.json.decode(raw))
    conversation_id = _require_id(metadata.conversation or message.contact_id)
    if message.event_type in ("COMPLETED", "FAILED"):
        incomplete = "Contact Lens reported FAILED" if message.event_type == "FAILED" else None
        await sessions.apply_control(EndChunk(conversation=conversation_id, incomplete=incomplete))
        return
    assembler = ResultAssembler.get_or_create(sessions.get_session(conversation_id), metadata)
    for result in message.results:
        await assembler.add_result(result, partials_extend=message.partials_extend)


async def _apply_deepgram_message(
    sessions: SessionRegistry, metadata: TranscriptMetadata, raw: bytes | str
) -> None:
    with translate_decode_errors("Deepgram message"):
        message = deepgram.parse_live_message(msgspec.json.decode(raw))
    if message is None:
        return
    session = sessions.get_session(_require_id(metadata.conversation))
    if isinstance(message, StreamingResult):
        await ResultAssembler.get_or_create(session, metadata).add_result(message)
        return
    assembler = DeepgramAssembler.get_or_create(session, metadata, message.channel or 0)
    if isinstance(message, deepgram.LiveResult):
        await assembler.add_result(message)
    else:
        await assembler.end_utterance(message.last_word_end)


def _require_id(conversation_id: str | None) -> str:
    if not conversation_id:
        raise InputError("the conversation id is missing: add ?conversation=ID to the URL")
    return conversation_id


MESSAGE_HANDLERS = {"amazon": _apply_amazon_message, "deepgram": _apply_deepgram_message}

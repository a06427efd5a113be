"""Chunks over HTTP, and pausing, resuming or ending a call that arrives by any protocol."""

import msgspec
from aiohttp import web

from erc_services.gateway.registry import SESSIONS, SessionRegistry
from erc_services.gateway.transports.batches import process_batch
from erc_services.web.authentication import set_access_policy
from erc_stream.records.chunks import Chunk, EndChunk, PauseChunk, ResumeChunk, decode_chunk, validate_chunk

_NOT_OPEN_WARNING = "no call with this id is open on this gateway: check the id"


@set_access_policy("send")
async def handle_chunks(request: web.Request) -> web.Response:
    """Apply each chunk in the body of `request`."""
    return await process_batch(
        request, lambda record: apply_chunk(request.app[SESSIONS], decode_chunk(record))
    )


@set_access_policy("send")
async def handle_control(request: web.Request) -> web.Response:
    """Apply the `pause`, `resume` or `end` that the path of `request` names."""
    warning = await apply_chunk(request.app[SESSIONS], validate_chunk(dict(request.match_info)))
    return web.Response(status=202, text=warning and f"{warning}\n")


async def apply_chunk(sessions: SessionRegistry, chunk: Chunk) -> str | None:
    """Pass `chunk` to its call in `sessions`. Return a warning if it controls a call that is not open."""
    if isinstance(chunk, PauseChunk | ResumeChunk | EndChunk):
        return None if await sessions.apply_control(chunk) else _NOT_OPEN_WARNING
    session = sessions.get_session(chunk.conversation)
    await session.send_pending_controls()
    if session.pause_filter.accept_chunk(chunk, session.clock()):
        await session.send(msgspec.structs.replace(chunk, conversation=session.conversation_id))
    return None

"""The gateway's open call sessions, indexed by conversation id and alias."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import asynccontextmanager, suppress
from copy import copy
from typing import NoReturn

from aiohttp import web
from msgspec import Struct

from erc_services.backends.backend import Backend
from erc_services.errors import BusyError
from erc_services.gateway import metrics
from erc_services.gateway.config import GatewayConfig
from erc_services.gateway.leg import CallLeg
from erc_services.gateway.metadata import StreamInfo
from erc_services.gateway.session import REQUEST_SOURCE, RESTORED_SOURCE, CallSession, Clock, CloseReason
from erc_stream.errors import InputError
from erc_stream.records.chunks import EndChunk, PauseChunk, ResumeChunk
from erc_stream.records.lifecycle import RETENTION_SECONDS, Lifecycle

_SWEEP_INTERVAL_SECONDS = 0.2
_STAGE_LATENCY_SECONDS = 1.0  # the segment stage's late window starts and ends after the gateway's
_MAX_RECORD_COUNT = 100_000
_LATE_MESSAGE = "late: the conversation has ended"
_log = logging.getLogger(__name__)


class _InactiveCall(Struct):
    """A call that has ended or timed out.

    `pause_sources` pass to the next session of its id. They are None after the sender's own `end`, and kept
    after an `end` that the gateway inferred from a closed socket, since that call may continue.
    """

    lifecycle: Lifecycle
    generation: int
    pause_sources: set[Hashable] | None


class SessionRegistry:
    """Opens, finds and ends sessions. Each one's `Lifecycle` decides its transitions."""

    def __init__(self, backend: Backend, config: GatewayConfig, clock: Clock) -> None:
        self._backend, self._config, self.clock = backend, config, clock
        self._sessions: dict[str, CallSession] = {}
        self._inactive: OrderedDict[str, _InactiveCall] = OrderedDict()
        self._sessions_by_alias: dict[str, set[CallSession]] = {}
        self._paused_ids: OrderedDict[str, float] = OrderedDict()  # paused by request, with expiry times
        self._is_closed = False

    def restore_calls(self, paused_by_id: Mapping[str, bool]) -> None:
        """Restore the calls from before a restart. `paused_by_id` is keyed by published id."""
        for conversation_id in sorted(
            paused_by_id, key=lambda key: (paused_by_id[key], _split_generation(key))
        ):
            sender_id, generation = _split_generation(conversation_id)
            is_paused = paused_by_id[conversation_id]
            lifecycle = Lifecycle(paused=is_paused, ended=True, last_arrival_time=self.clock())
            self._inactive[sender_id] = _InactiveCall(
                lifecycle, generation, {RESTORED_SOURCE} if is_paused else set()
            )

    def get_session(self, conversation_id: str) -> CallSession:
        """Return or open the session of `conversation_id`. Raise `InputError` if that call has ended."""
        sender_id = self._resolve_id(conversation_id)
        if self._get_ended_call(sender_id):
            raise InputError(_LATE_MESSAGE)
        return self._open_session(sender_id)

    @asynccontextmanager
    async def attach_stream(self, stream: StreamInfo) -> AsyncIterator[CallLeg]:
        """Attach `stream` to its call for the duration of the block. The call ends with its last socket."""
        session = self._open_session(self._resolve_id(stream.conversation_id))
        for alias in stream.aliases - session.aliases - {session.sender_id}:
            session.aliases.add(alias)
            self._sessions_by_alias.setdefault(alias, set()).add(session)
            if alias in self._paused_ids:
                session.start_local_pause(REQUEST_SOURCE)
        session.open_streams[stream.key] += 1
        session.dropped_streams.discard(stream.key)
        session.disconnection, session.has_input = None, True
        leg = CallLeg(session, stream)
        log_fields = {"conversation": session.conversation_id, "protocol": stream.protocol}
        _log.info("stream opened", extra=log_fields)
        try:
            with metrics.OPEN_STREAMS.labels(stream.protocol).track_inprogress():
                await session.send_pending_controls()
                yield leg
        finally:
            await leg.close()
            metrics.CLOSED_STREAMS.labels(stream.protocol, leg.close_reason).inc()
            _log.info("stream closed", extra=log_fields | {"reason": leg.close_reason})
            await self._detach_stream(session, stream, leg.close_reason)

    async def apply_control(self, chunk: PauseChunk | ResumeChunk | EndChunk) -> bool:
        """Apply `chunk` to every call that its id names, and return whether one is open here.

        If none is, the chunk is still forwarded: the call may be on another gateway, or about to start.
        """
        sender_id = self._resolve_id(chunk.conversation, allow_stale=True)
        sessions = list(self._sessions_by_alias.get(sender_id, ()))
        ended_call = self._get_ended_call(sender_id)
        if ended_call and ended_call.pause_sources is not None:
            _update_carried_pause(ended_call, chunk)
        elif ended_call:
            if not (sessions or isinstance(chunk, EndChunk)):
                raise InputError(_LATE_MESSAGE)
        elif sender_id in self._sessions or not sessions:
            sessions.append(self._open_session(sender_id))
        self._update_paused_ids(sender_id, sessions, chunk)
        if isinstance(chunk, PauseChunk):
            for session in sessions:  # all of them, before the backend can refuse one
                await session.flush(is_ending=False)
                session.start_local_pause(REQUEST_SOURCE)
        for session in sessions:
            if isinstance(chunk, EndChunk):
                session.is_published = True  # possibly through another gateway
                await self._end_session(session, "ended", chunk.incomplete)
            else:
                await (session.pause if isinstance(chunk, PauseChunk) else session.resume)(REQUEST_SOURCE)
        is_open = any(session.has_input for session in sessions)
        if not is_open:
            metrics.UNMATCHED_CONTROLS.inc()
        return is_open

    async def run_timers(self) -> NoReturn:
        """Flush buffers, end disconnected calls and time out idle ones, until cancelled."""
        while True:
            await asyncio.sleep(_SWEEP_INTERVAL_SECONDS)
            now = self.clock()
            for session in list(self._sessions.values()):
                with suppress(BusyError):  # the next sweep retries
                    await self._sweep_session(session, now)
            self._discard_expired_records(now)
            metrics.OPEN_CALLS.set(len(self._sessions))
            metrics.PAUSED_CALLS.set(sum(session.is_paused for session in self._sessions.values()))

    async def close(self) -> None:
        """Flush every call. Only those that the sender closed end: others may continue on another gateway."""
        self._is_closed = True
        for session in list(self._sessions.values()):
            await session.send_pending_controls()
            await session.flush(is_ending=True)
            with suppress(BusyError):
                if session.disconnection and session.disconnection[1] != "dropped" and not session.is_paused:
                    await session.end()
                elif session.is_paused and session.generation > 1:  # the next gateway uses the sender's id
                    await self._backend.send(PauseChunk(conversation=session.sender_id))
            session.is_closed = True

    def _resolve_id(self, conversation_id: str, *, allow_stale: bool = False) -> str:
        """Return `c` for the published id `c~2`. With `allow_stale`, also if that call is now `c~3`."""
        sender_id, generation = _split_generation(conversation_id)
        call = self._sessions.get(sender_id) or self._inactive.get(sender_id)
        if not call or conversation_id in self._sessions:
            return conversation_id
        is_published_id = generation == call.generation or (allow_stale and generation < call.generation)
        return sender_id if is_published_id else conversation_id

    def _get_inactive_call(self, sender_id: str) -> _InactiveCall | None:
        call = self._inactive.get(sender_id)
        return call if call and self.clock() < call.lifecycle.expiry_time + _STAGE_LATENCY_SECONDS else None

    def _get_ended_call(self, sender_id: str) -> _InactiveCall | None:
        call = self._get_inactive_call(sender_id)
        return call if call and call.lifecycle.phase == "ended" else None

    def _open_session(self, sender_id: str) -> CallSession:
        if self._is_closed:
            raise BusyError("the server is stopping")
        if sender_id in self._sessions:
            return self._sessions[sender_id]
        if len(self._sessions) >= self._config.max_calls:
            raise BusyError(f"{len(self._sessions)} conversations are open: end some, or raise --max-calls")
        previous = self._get_inactive_call(sender_id)
        # The segment stage would reject an ended id as late, so the stream is published under a new one.
        generation = previous.generation + (previous.lifecycle.phase == "ended") if previous else 1
        session = self._sessions[sender_id] = CallSession(sender_id, generation, self._backend, self.clock)
        for source in (previous and previous.pause_sources) or ():
            session.start_local_pause(source)
        session.is_published = bool(previous and previous.lifecycle.phase == "timed_out")
        self._inactive.pop(sender_id, None)
        return session

    def _update_paused_ids(
        self, sender_id: str, sessions: list[CallSession], chunk: PauseChunk | ResumeChunk | EndChunk
    ) -> None:
        """A stream that joins later with a paused id as an alias starts paused."""
        self._paused_ids.pop(sender_id, None)
        if isinstance(chunk, PauseChunk):
            self._paused_ids[sender_id] = self.clock() + RETENTION_SECONDS
        elif isinstance(chunk, ResumeChunk):
            for alias in (alias for session in sessions for alias in session.aliases):
                self._paused_ids.pop(alias, None)

    async def _detach_stream(self, session: CallSession, stream: StreamInfo, reason: CloseReason) -> None:
        session.open_streams[stream.key] -= 1
        if not session.open_streams[stream.key]:
            del session.open_streams[stream.key]
            if reason == "dropped":
                session.dropped_streams.add(stream.key)
        if not (session.open_streams or session.is_closed):
            session.disconnection = self.clock(), reason
            if reason != "dropped" and stream.metadata.transcribe:  # else a transcript may still follow
                with suppress(BusyError):
                    await self._end_session(session, reason)

    async def _sweep_session(self, session: CallSession, now: float) -> None:
        await session.tick(now)
        if session.open_streams or session.is_closed:
            return
        disconnection_time, reason = session.disconnection or (0.0, None)
        # `end` would clear the segment stage's pause, so a paused call whose socket broke times out instead.
        if reason and not (reason == "dropped" and session.is_paused):
            last_activity_time = max(disconnection_time, session.lifecycle.last_arrival_time)
            if now - last_activity_time >= self._config.reconnect_within:
                await self._end_session(session, reason)
        elif (lifecycle := copy(session.lifecycle)).apply_timeout(now, self._config.idle_timeout):
            await session.flush(is_ending=True)  # the segment stage publishes the timeout
            self._remove_session(session, _InactiveCall(lifecycle, session.generation, session.pause_sources))

    async def _end_session(
        self, session: CallSession, reason: CloseReason, incomplete: str | None = None
    ) -> None:
        await session.end(incomplete)
        pause_sources = None if reason == "ended" else session.pause_sources
        self._remove_session(session, _InactiveCall(session.lifecycle, session.generation, pause_sources))

    def _remove_session(self, session: CallSession, record: _InactiveCall) -> None:
        session.is_closed = True
        del self._sessions[session.sender_id]
        for alias in session.aliases:
            self._sessions_by_alias[alias].discard(session)
            if not self._sessions_by_alias[alias]:
                del self._sessions_by_alias[alias]
        if session.is_published or session.generation > 1 or record.pause_sources:
            self._inactive[session.sender_id] = record

    def _discard_expired_records(self, now: float) -> None:
        while self._inactive and (
            len(self._inactive) > _MAX_RECORD_COUNT or not self._get_inactive_call(next(iter(self._inactive)))
        ):
            self._inactive.popitem(last=False)
        while self._paused_ids and (
            len(self._paused_ids) > _MAX_RECORD_COUNT or next(iter(self._paused_ids.values())) <= now
        ):
            self._paused_ids.popitem(last=False)


def _update_carried_pause(call: _InactiveCall, chunk: PauseChunk | ResumeChunk | EndChunk) -> None:
    if isinstance(chunk, PauseChunk):
        call.pause_sources = {REQUEST_SOURCE, *(call.pause_sources or ())}
    else:
        call.pause_sources = None if isinstance(chunk, EndChunk) else set()


def _split_generation(conversation_id: str) -> tuple[str, int]:
    sender_id, _, suffix = conversation_id.rpartition("~")
    if sender_id and suffix.isascii() and suffix.isdecimal() and suffix[0] != "0" and suffix != "1":
        return sender_id, int(suffix)
    return conversation_id, 1


SESSIONS = web.AppKey("sessions", SessionRegistry)

"""Try it trials: conversations that a viewer sends to the backend, isolated and rate-limited."""

import asyncio
import secrets
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from time import monotonic

from msgspec.structs import replace

from erc_services.backends.backend import Backend
from erc_services.conversations.tags import merge_tag_labels
from erc_services.dashboard.config import TrialLimits
from erc_services.errors import BusyError
from erc_services.web.accounts import Account
from erc_stream.errors import InputError
from erc_stream.records.chunks import AudioChunk, Chunk, EndChunk, TextChunk, VideoChunk
from erc_stream.records.fields import Tags

TRIAL_TAGS: Tags = {"source": "try-it"}
_MAX_SOURCE_ID_LENGTH = 100
_MAX_BURST_SECONDS = 0.1

# The wall-clock cost of each kind of chunk. A file with two channels is sent at four times real time.
_AUDIO_SPEEDUP = 8.0
_MIN_AUDIO_COST_SECONDS = 0.002
_MIN_TURN_COST_SECONDS = 0.05
_CHARACTER_COST_SECONDS = 1 / 4_000
_FRAME_COST_SECONDS = 0.06


def can_run_trial(account: Account) -> bool:
    """Return whether `account` may send data, and could see the trial's conversations."""
    return not account.is_view_only and account.can_view(merge_tag_labels({}, TRIAL_TAGS).values())


class TrialPool:
    """Opens the trials that send to `backend`, and enforces the `limits` that they share."""

    def __init__(self, backend: Backend, limits: TrialLimits) -> None:
        self.backend, self.limits = backend, limits
        self.running_count = 0
        self._start_times: deque[float] = deque(maxlen=limits.max_window_conversation_count)

    @asynccontextmanager
    async def open_trial(self, on_conversation: Callable[[str], Awaitable[None]]) -> AsyncIterator[Trial]:
        """Yield a trial. When the block exits, its open conversations end as incomplete.

        Args:
            on_conversation: Is awaited with the published id of each conversation that the trial begins.
        """
        limits = self.limits
        if self.running_count >= limits.max_running_count:
            raise BusyError(
                f"{limits.max_running_count} trials are running already: try again when one has finished"
            )
        trial = Trial(self, on_conversation)
        self.running_count += 1
        reason = "the trial was stopped before the end of its input"
        try:
            async with asyncio.timeout(limits.max_duration_seconds):
                yield trial
        except TimeoutError:
            reason = f"a trial stops after {limits.max_duration_seconds / 60:g} minutes"
            raise InputError(f"{reason}: use `erc-stream analyze` for more") from None
        finally:
            self.running_count -= 1
            await trial.end_conversations(incomplete=reason)

    def reserve_conversation(self) -> None:
        """Count a new conversation, or raise `BusyError` if the sliding window is full."""
        start_times, window_seconds = self._start_times, self.limits.window_seconds
        if len(start_times) == start_times.maxlen and monotonic() - start_times[0] < window_seconds:
            raise BusyError(
                f"{len(start_times)} conversations have been tried in {window_seconds / 60:g} minutes: "
                "try again later"
            )
        start_times.append(monotonic())


class Trial:
    """Gives each conversation id a random prefix and a trial tag, so that no chunk reaches a real call."""

    def __init__(self, pool: TrialPool, on_conversation: Callable[[str], Awaitable[None]]) -> None:
        self.limits = pool.limits
        self._pool, self._backend, self._on_conversation = pool, pool.backend, on_conversation
        self._published_ids: dict[str, str] = {}  # by the id in the source
        self._open_ids: set[str] = set()
        self._next_send_time = 0.0

    async def send_chunk(self, chunk: Chunk) -> None:
        """Send `chunk` under its published id, after the delay that the rate limit requires."""
        delay_seconds = self._next_send_time - monotonic()
        cost_seconds = _get_cost_seconds(chunk) / self.limits.rate_multiplier
        self._next_send_time = max(self._next_send_time, monotonic() - _MAX_BURST_SECONDS) + cost_seconds
        await asyncio.sleep(max(delay_seconds, 0.0))
        source_id = chunk.conversation
        published_id = self._published_ids.get(source_id) or await self._begin_conversation(source_id)
        await self._backend.send(replace(chunk, conversation=published_id, tags=TRIAL_TAGS))
        (self._open_ids.discard if isinstance(chunk, EndChunk) else self._open_ids.add)(published_id)

    async def end_conversations(self, incomplete: str | None = None) -> None:
        """End the open conversations. `incomplete` says why the rest of their input is not sent."""
        while self._open_ids:
            with suppress(BusyError):  # then the engine's idle timeout ends it
                await self._backend.send(EndChunk(conversation=self._open_ids.pop(), incomplete=incomplete))

    async def _begin_conversation(self, source_id: str) -> str:
        if len(self._published_ids) >= self.limits.max_conversation_count:
            raise InputError(
                f"only the first {self.limits.max_conversation_count} conversations were read: "
                "use `erc-stream analyze --report` for more"
            )
        self._pool.reserve_conversation()
        published_id = f"try-{secrets.token_hex(4)}-{source_id[:_MAX_SOURCE_ID_LENGTH]}"
        self._published_ids[source_id] = published_id
        await self._on_conversation(published_id)
        return published_id


def _get_cost_seconds(chunk: Chunk) -> float:
    match chunk:
        case AudioChunk():
            return max(chunk.duration / _AUDIO_SPEEDUP, _MIN_AUDIO_COST_SECONDS)
        case TextChunk():
            return max(len(chunk.text) * _CHARACTER_COST_SECONDS, _MIN_TURN_COST_SECONDS)
        case VideoChunk():
            return _FRAME_COST_SECONDS
    return _MIN_TURN_COST_SECONDS

"""A server's size, rate and time limits, and the token bucket that enforces the rates."""

import asyncio
from dataclasses import dataclass
from time import monotonic

_MIN_MESSAGE_COST_BYTES = 1_024


@dataclass(frozen=True)
class ServerLimits:
    """The limits of one server.

    Attributes:
        max_connections: Open connections, including those in a TLS handshake.
        max_message_bytes: The size of a request body or a WebSocket message.
        requests_per_second: From one address, for each scope.
        socket_bytes_per_second: The rate at which one socket is read.
        request_timeout_seconds: For a request's headers, for its body, and for a socket's first message.
        heartbeat_seconds: The interval between WebSocket pings.
    """

    max_connections: int = 2_000
    max_message_bytes: int = 1 << 20
    requests_per_second: float = 1_000
    socket_bytes_per_second: float = 4 << 20
    request_timeout_seconds: float = 15.0
    heartbeat_seconds: float = 20.0


class TokenBucket:
    """A rate limiter that refills at `rate` tokens per second, and holds at most `rate` tokens."""

    def __init__(self, rate: float) -> None:
        self._rate = self._token_count = rate
        self._refill_time = monotonic()

    def try_acquire(self) -> bool:
        """Take one token if there is one, and return whether there was."""
        self._refill_tokens()
        is_available = self._token_count >= 1
        self._token_count -= is_available
        return is_available

    async def throttle_message(self, size_bytes: int) -> None:
        """Take a token for each byte of a message, and sleep off any deficit, which slows its sender."""
        self._refill_tokens()
        self._token_count -= max(size_bytes, _MIN_MESSAGE_COST_BYTES)
        if self._token_count < 0:
            await asyncio.sleep(-self._token_count / self._rate)

    def _refill_tokens(self) -> None:
        previous_time, self._refill_time = self._refill_time, monotonic()
        added_count = (self._refill_time - previous_time) * self._rate
        self._token_count = min(self._rate, self._token_count + added_count)

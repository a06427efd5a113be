"""The gateway's configuration, validated before it listens."""

from base64 import b64decode
from dataclasses import dataclass, field

from aiohttp import web

from erc_services.errors import ServerError
from erc_services.web.config import MIN_TOKEN_LENGTH, ServerConfig
from erc_stream.config import (
    DEFAULT_IDLE_TIMEOUT_SECONDS,
    DEFAULT_MAX_CALLS,
    DEFAULT_RECONNECT_TIMEOUT_SECONDS,
)


@dataclass(frozen=True)
class GatewayConfig:
    """Each field holds the option of its name. `reconnect_within` and `idle_timeout` are in seconds."""

    twilio_token: str = field(default="", repr=False)
    audiohook_key: str = field(default="", repr=False)
    audiohook_secret: str = field(default="", repr=False)
    audiosocket_port: int | None = None
    max_calls: int = DEFAULT_MAX_CALLS
    reconnect_within: float = DEFAULT_RECONNECT_TIMEOUT_SECONDS
    idle_timeout: float = DEFAULT_IDLE_TIMEOUT_SECONDS

    @property
    def twilio_keys(self) -> list[bytes]:
        """`twilio_token` is a comma-separated list, so that a token can be rotated."""
        return [token.strip().encode() for token in self.twilio_token.split(",") if token.strip()]

    @property
    def audiohook_signing_key(self) -> bytes:
        try:
            return b64decode(self.audiohook_secret.strip(), validate=True)
        except ValueError:
            raise ServerError("--audiohook-secret must be base64, as it was given to Genesys") from None

    def validate(self, server_config: ServerConfig) -> None:
        """Raise `ServerError` if a credential is incomplete, or missing where `server_config` is exposed."""
        if self.twilio_keys and not server_config.public_url:
            raise ServerError("--twilio-token needs --public-url, since Twilio signs the URL that it calls")
        key = self.audiohook_key.strip()
        if self.audiohook_signing_key and not key:
            raise ServerError("--audiohook-secret needs --audiohook-key")
        if not self.audiohook_signing_key and 0 < len(key) < MIN_TOKEN_LENGTH:
            raise ServerError(
                f"--audiohook-key needs --audiohook-secret, or {MIN_TOKEN_LENGTH} characters or more"
            )
        # With a vendor's credentials alone, the routes that need the send token stay closed.
        if self.audiosocket_port is not None or not (self.twilio_keys or key):
            server_config.require_token("send")


GATEWAY_CONFIG = web.AppKey("gateway", GatewayConfig)

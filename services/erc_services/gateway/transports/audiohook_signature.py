"""Verify the API key and the HTTP message signature of an AudioHook upgrade request."""

import hmac
import re
from base64 import b64encode

from aiohttp import web
from yarl import URL

from erc_services.gateway.config import GatewayConfig
from erc_services.gateway.session import Clock
from erc_services.web.authentication import compare_secrets

_MAX_AGE_SECONDS = 10
_MAX_CLOCK_SKEW_SECONDS = 3
_MIN_NONCE_LENGTH = 22
_REQUIRED_COMPONENTS = {
    "@request-target",
    "@authority",
    "audiohook-organization-id",
    "audiohook-session-id",
    "audiohook-correlation-id",
    "x-api-key",
}
_SIGNATURE_INPUT_PATTERN = re.compile(
    r"\s*(?P<label>[\w.*-]+)=(?P<value>\((?P<components>[^)]*)\)(?P<parameters>[^,]*))"
)


class SignatureVerifier:
    """Checks requests against the AudioHook credentials, and rejects replays.

    Args:
        config: Holds the API key and the signing secret.
        public_url: The URL that Genesys signs, if a proxy is in front of the server.
        wall_clock: Returns Unix time.
    """

    def __init__(self, config: GatewayConfig, public_url: str, wall_clock: Clock) -> None:
        self._wall_clock = wall_clock
        self._key, self._secret = config.audiohook_key.strip(), config.audiohook_signing_key
        self._public_url = URL(public_url) if public_url else None
        self._nonces: dict[str, float] = {}  # oldest first, with expiry times

    def get_auth_error(self, request: web.Request) -> str | None:
        """Return why `request` is unauthorized, without quoting it, or None if it is authorized."""
        if not compare_secrets(request.headers.get("X-API-KEY", "").strip(), self._key):
            return "X-API-KEY is not the server's --audiohook-key"
        if not self._secret:
            return None
        signature_input = _SIGNATURE_INPUT_PATTERN.match(request.headers.get("Signature-Input", ""))
        if not signature_input:
            return "Signature-Input is missing or malformed"
        components = re.findall(r'"([^"]*)"', signature_input["components"].lower())
        pairs = (pair.partition("=") for pair in signature_input["parameters"].split(";"))
        parameters = {name.strip(): value.strip().strip('"') for name, _, value in pairs}
        if not set(components) >= _REQUIRED_COMPONENTS:
            return "the signature must cover the target, the authority and the four AudioHook headers"
        if parameters.get("keyid") != self._key or parameters.get("alg", "hmac-sha256") != "hmac-sha256":
            return "the signature's keyid must be the API key, and its alg hmac-sha256"
        if not self._has_valid_signature(
            request, signature_input["label"], components, signature_input["value"].strip()
        ):
            return "the signature is not --audiohook-secret's; behind a proxy, check --public-url"
        return self._check_freshness(parameters)

    def _has_valid_signature(
        self, request: web.Request, label: str, components: list[str], parameters: str
    ) -> bool:
        received = re.search(
            rf"(?:^|[\s,]){re.escape(label)}=:([^:]*):", request.headers.get("Signature", "")
        )
        derived = {"@authority": request.headers.get("Host", ""), "@request-target": request.raw_path}
        if self._public_url:  # a proxy may have rewritten both
            derived["@authority"] = self._public_url.with_scheme("https").host_port_subcomponent or ""
            prefix = self._public_url.raw_path.rstrip("/").removesuffix("/audiohook")
            derived["@request-target"] = prefix + request.raw_path
        lines = [
            f'"{name}": {derived.get(name, request.headers.get(name, "")).strip()}' for name in components
        ]
        signature_base = "\n".join([*lines, f'"@signature-params": {parameters}']).encode(errors="replace")
        expected = b64encode(hmac.digest(self._secret, signature_base, "sha256")).decode()
        return received is not None and compare_secrets(received[1], expected)

    def _check_freshness(self, parameters: dict[str, str]) -> str | None:
        now, nonce = self._wall_clock(), parameters.get("nonce", "")
        try:
            created = int(parameters.get("created", ""))
            expires = min(
                int(parameters.get("expires", created + _MAX_AGE_SECONDS)), created + _MAX_AGE_SECONDS
            )
        except ValueError:
            return "the signature's `created` and `expires` must be integers"
        if not created - _MAX_CLOCK_SKEW_SECONDS <= now <= expires + _MAX_CLOCK_SKEW_SECONDS:
            return "the signature has expired, or the clocks differ"
        while self._nonces and self._nonces[oldest := next(iter(self._nonces))] < now:
            del self._nonces[oldest]
        if len(nonce) < _MIN_NONCE_LENGTH or nonce in self._nonces:
            return "the signature's nonce is too short, or has been used"
        self._nonces[nonce] = now + _MAX_AGE_SECONDS + 2 * _MAX_CLOCK_SKEW_SECONDS
        return None


SIGNATURE_VERIFIER = web.AppKey("audiohook", SignatureVerifier)

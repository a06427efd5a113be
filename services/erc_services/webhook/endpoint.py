"""The webhook endpoint: its body format, and signatures as https://www.standardwebhooks.com specifies."""

import base64
import hashlib
import hmac
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.request import getproxies, proxy_bypass

import msgspec
from yarl import URL

from erc_services.web.addresses import is_loopback
from erc_services.webhook.chat_messages import build_slack_message, build_teams_message
from erc_stream.errors import InputError
from erc_stream.records.events import AlertEvent

WebhookFormat = Literal["json", "slack", "teams"]

_MESSAGE_BUILDERS = {"slack": build_slack_message, "teams": build_teams_message}
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
_MIN_KEY_BYTES = 16
_SECRET_HINT = "make one with: echo whsec_$(openssl rand -base64 32)"


@dataclass(frozen=True)
class WebhookEndpoint:
    """No field appears in `repr` or in an error: a URL's path is often a secret too."""

    url: URL = field(repr=False)
    keys: tuple[bytes, ...] = field(repr=False)
    proxy: URL | None = field(default=None, repr=False)
    body_format: WebhookFormat = field(default="json", repr=False)
    dashboard_url: str = field(default="", repr=False)

    @classmethod
    def parse(
        cls,
        url: str,
        secrets: str,
        allow_http: bool = False,
        *,
        body_format: WebhookFormat | None = None,
        dashboard_url: str = "",
    ) -> WebhookEndpoint:
        """Validate the webhook flags, or raise `InputError`.

        Args:
            url: The URL to post to.
            secrets: Separated by spaces. Each signs every alert, which allows key rotation.
            allow_http: Whether to allow `http://` for a host that is not loopback.
            body_format: By default `slack` for a Slack incoming webhook's URL, and otherwise `json`. Only
                `json` needs `secrets`.
            dashboard_url: The base of a chat message's link to the call.
        """
        parsed_url = _parse_url(url, "--webhook-url")
        host = parsed_url.host or ""
        if parsed_url.scheme == "http" and not (allow_http or is_loopback(host)):
            raise InputError(
                "--webhook-url would send quotes in the clear: use https://, or add --webhook-allow-http"
            )
        is_slack = host in _SLACK_HOSTS and parsed_url.path.startswith("/services/")
        body_format = body_format or ("slack" if is_slack else "json")
        if body_format == "json" and not secrets.strip():
            raise InputError(f"a webhook needs ERC_WEBHOOK_SECRET or --webhook-secret; {_SECRET_HINT}")
        keys = tuple(map(_decode_secret, secrets.split()))
        endpoint = cls(parsed_url, keys, _find_proxy(parsed_url), body_format)
        return endpoint.with_default_dashboard_url(dashboard_url)

    @property
    def lacks_link(self) -> bool:
        """Whether it posts chat messages, and has no `dashboard_url` for their link."""
        return self.body_format != "json" and not self.dashboard_url

    def with_default_dashboard_url(self, url: str) -> WebhookEndpoint:
        """Return a copy that links to the dashboard at `url`, unless this endpoint has one already."""
        if not (self.lacks_link and url.strip()):
            return self
        # Everyone in the channel reads the link, so it must carry no password or token.
        base_url = _parse_url(url, "--dashboard-url").with_user(None).with_query(None).with_fragment(None)
        return replace(self, dashboard_url=str(base_url))

    def build_body(self, alert_json: bytes) -> bytes:
        """Return the request body for the event `alert_json`. Raise `InputError` if it is invalid."""
        if self.body_format == "json":
            return alert_json
        try:
            alert = msgspec.json.decode(alert_json, type=AlertEvent)
        except msgspec.DecodeError, UnicodeError:  # the message may quote the record
            raise InputError("the record is not a valid alert event") from None
        return msgspec.json.encode(_MESSAGE_BUILDERS[self.body_format](alert, self.dashboard_url))

    def build_headers(self, event_id: str, body: bytes, send_time: float) -> dict[str, str]:
        """Return the request headers that sign `body` at the Unix time `send_time`."""
        headers = {"Content-Type": "application/json", "User-Agent": "erc-stream"}
        if not self.keys:
            return headers
        # An event's id holds its conversation's name, which may have characters invalid in a header.
        message_id, timestamp = (
            f"alert_{hashlib.sha256(event_id.encode()).hexdigest()[:32]}",
            str(int(send_time)),
        )
        signed_content = f"{message_id}.{timestamp}.".encode() + body
        signatures = (
            base64.b64encode(hmac.digest(key, signed_content, "sha256")).decode() for key in self.keys
        )
        return headers | {
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
        }


def _parse_url(url: str, flag: str) -> URL:
    with suppress(ValueError):
        parsed_url = URL(url.strip())
        if parsed_url.scheme in ("http", "https") and parsed_url.host:
            return parsed_url
    raise InputError(f"{flag} must be a URL that begins with https://")


def _decode_secret(secret: str) -> bytes:
    # Without the prefix, a hex string or a passphrase may be valid base64 by accident.
    if not secret.startswith("whsec_"):
        raise InputError(
            "--webhook-secret must begin with whsec_, or Standard Webhooks libraries cannot verify it; "
            f'keep its key with whsec_$(printf %s "$SECRET" | openssl base64 -A), or {_SECRET_HINT}'
        )
    encoded = secret.removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise InputError(f"--webhook-secret must be standard base64 after whsec_; {_SECRET_HINT}") from None
    if len(key) < _MIN_KEY_BYTES:
        raise InputError(f"--webhook-secret must have {_MIN_KEY_BYTES} bytes or more; {_SECRET_HINT}")
    return key


def _find_proxy(url: URL) -> URL | None:
    """The proxy that `https_proxy` or `http_proxy` names for `url`, unless `no_proxy` exempts it."""
    host, proxy = url.host or "", getproxies().get(url.scheme)
    if not proxy or is_loopback(host) or proxy_bypass(f"{host}:{url.port}"):
        return None
    with suppress(ValueError):
        parsed_url = URL(proxy if "://" in proxy else f"http://{proxy}")
        if parsed_url.scheme in ("http", "https") and parsed_url.host:
            return parsed_url
    raise InputError(f"{url.scheme}_proxy must be an http:// or https:// URL for the webhook to use it")

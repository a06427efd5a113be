"""A server's configuration, validated before it listens."""

import re
import ssl
from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Literal, get_args

from aiohttp import web
from yarl import URL

from erc_services.errors import ServerError
from erc_services.web.accounts import AccountFile
from erc_services.web.addresses import is_loopback
from erc_services.web.limits import ServerLimits
from erc_stream.errors import get_first_line

Scope = Literal["send", "view"]

MIN_TOKEN_LENGTH = 16
_TOKEN_HINT = "generate one with `openssl rand -hex 16`"


@dataclass(frozen=True)
class ServerConfig:
    """Each field but `limits` holds the option of its name. An invalid one raises `ServerError`."""

    host: str = "127.0.0.1"
    port: int = 0
    public_url: str = ""
    send_token: str = field(default="", repr=False)
    view_token: str = field(default="", repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    limits: ServerLimits = field(default_factory=ServerLimits)
    metrics_token: str = field(default="", repr=False)
    accounts: AccountFile | None = None
    identity_header: str = ""
    trusted_proxies: tuple[IPv4Network | IPv6Network, ...] = ()

    def __post_init__(self) -> None:
        for scope in get_args(Scope):
            if 0 < len(self.get_token(scope)) < MIN_TOKEN_LENGTH:
                raise ServerError(
                    f"--{scope}-token needs {MIN_TOKEN_LENGTH} characters or more: {_TOKEN_HINT}"
                )
        if self.send_token and self.get_token("send") == self.get_token("view"):
            raise ServerError("--send-token and --view-token must differ, or a sender could read every call")
        if self.tls_key and not self.tls_cert:
            raise ServerError("--tls-key needs --tls-cert")
        if self.public_url and not _is_base_url(self.public_url):
            raise ServerError("--public-url must be like https://erc.example.com, with no login or query")
        if bool(self.identity_header) != bool(self.trusted_proxies):
            raise ServerError("--identity-header and --trusted-proxy need each other")
        if not re.fullmatch(r"[\w-]*", self.identity_header, re.ASCII):
            raise ServerError("--identity-header must be a header's name, like X-Forwarded-Email")
        if any(network.prefixlen == 0 for network in self.trusted_proxies):
            raise ServerError("--trusted-proxy covers every address, so any client could name any user")

    @property
    def is_exposed(self) -> bool:
        """Whether other machines can reach it. `public_url` implies a proxy through which they can."""
        return bool(self.public_url) or not is_loopback(self.host)

    @property
    def has_accounts(self) -> bool:
        """Whether viewers are named, by an accounts file or by a trusted proxy."""
        return bool(self.accounts or self.identity_header)

    @property
    def requires_credentials(self) -> bool:
        """Whether a route without a token is closed.

        With accounts that holds on loopback too: a user with a tag limit could otherwise read the counts in
        `/metrics`, or send a chunk that gives another queue's call an allowed tag.
        """
        return self.is_exposed or self.has_accounts

    def get_token(self, scope: Scope) -> str:
        """Return the credential for `scope`, which is empty if none is set."""
        # A secret that is read from a file often ends in a newline.
        return (self.send_token if scope == "send" else self.view_token).strip()

    def require_token(self, scope: Scope) -> None:
        """Raise `ServerError` if credentials are required and `scope` has none."""
        if not self.requires_credentials or self.get_token(scope) or (scope == "view" and self.has_accounts):
            return
        reason = "a sender can change a call's tags, which accounts rely on"
        if self.is_exposed:
            option = "--public-url" if self.public_url else f"--host {self.host}"
            reason = f"{option} exposes the server to other machines"
        raise ServerError(f"{reason}, so set ERC_{scope.upper()}_TOKEN (or --{scope}-token): {_TOKEN_HINT}")

    def create_tls_context(self) -> ssl.SSLContext | None:
        """Load `tls_cert` and `tls_key`, or return None if there is no certificate."""
        if not self.tls_cert:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")  # never prompt
        except OSError as error:
            raise ServerError(
                f"--tls-cert and --tls-key must be a PEM certificate and its unencrypted key: "
                f"{get_first_line(error)}"
            ) from None
        return context


def _is_base_url(text: str) -> bool:
    try:
        url = URL(text)
    except ValueError:
        return False
    has_extra_parts = url.user or url.password or url.query_string or url.fragment
    return url.scheme in ("http", "https", "ws", "wss") and bool(url.host) and not has_extra_parts


SERVER_CONFIG = web.AppKey("server_config", ServerConfig)

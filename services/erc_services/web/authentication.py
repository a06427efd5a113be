"""Access control: Host and Origin checks, credentials, accounts, and request rate limits."""

import hmac
from base64 import b64decode
from collections.abc import Callable
from functools import lru_cache
from ipaddress import ip_address
from typing import Any, Literal

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from erc_services.web.accounts import LOCAL_ACCOUNT, VIEW_TOKEN_ACCOUNT, Account, is_valid_user_name
from erc_services.web.addresses import is_loopback
from erc_services.web.config import SERVER_CONFIG, Scope, ServerConfig
from erc_services.web.limits import TokenBucket

AccessPolicy = Scope | Literal["custom", "public"]
"""A scope needs its credentials. `custom`: the handler checks the credentials. `public`: no check."""

ACCOUNT = web.RequestKey("account", Account)
"""Set on every request whose policy is "view"."""

_SAFE_METHODS = ("GET", "HEAD")
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")
_MAX_BUCKET_COUNT = 4_096


def set_access_policy[H: Callable[..., Any]](policy: AccessPolicy) -> Callable[[H], H]:
    """Return a decorator that gives a handler `policy`. A handler without one has the policy "view"."""

    def decorate(handler: H) -> H:
        vars(handler)["access_policy"] = policy
        return handler

    return decorate


def compare_secrets(received: str, expected: str) -> bool:
    """Return whether the strings are equal, in constant time."""
    return hmac.compare_digest(received.encode(errors="replace"), expected.encode(errors="replace"))


def has_token(request: web.Request, token: str) -> bool:
    """Return whether `request` carries `token`, as a bearer token or a Basic password."""
    return compare_secrets(_parse_authorization(request), token)


def is_authorized(request: web.Request, token: str, *, is_exposed: bool) -> bool:
    """Return whether `request` may use a route that `token` protects.

    Args:
        request: Carries a bearer token or a Basic password.
        token: The expected credential. If it is empty, the route is open unless `is_exposed`.
        is_exposed: Whether other machines can reach the server.
    """
    return has_token(request, token) if token else not is_exposed


def require_scope(request: web.Request, scope: Scope) -> None:
    """Raise `HTTPUnauthorized` unless `request` is authorized for `scope`."""
    config = request.config_dict[SERVER_CONFIG]
    if scope == "view":
        request[ACCOUNT] = authenticate_viewer(request)
    elif not is_authorized(request, config.get_token(scope), is_exposed=config.requires_credentials):
        raise _create_challenge(scope, f"the server's --{scope}-token")


def authenticate_viewer(request: web.Request) -> Account:
    """Return the current account of `request`, or raise `HTTPUnauthorized` or `HTTPForbidden`.

    A trusted proxy's identity header takes precedence over a token. From any other address it is ignored.
    """
    config = request.config_dict[SERVER_CONFIG]
    if config.identity_header in request.headers and _is_from_trusted_proxy(request, config):
        return _get_proxy_account(request, config)
    if config.accounts and (account := config.accounts.find_by_token(_parse_authorization(request))):
        return account
    view_token = config.get_token("view")
    if is_authorized(request, view_token, is_exposed=config.requires_credentials):
        return VIEW_TOKEN_ACCOUNT if view_token else LOCAL_ACCOUNT
    raise _create_challenge("view", "your token" if config.has_accounts else "the server's --view-token")


def create_auth_middleware(config: ServerConfig) -> Middleware:
    """Return the middleware that enforces each handler's `AccessPolicy`, and the rate limit of `config`."""
    rate = config.limits.requests_per_second
    get_bucket = lru_cache(_MAX_BUCKET_COUNT)(lambda address, scope: TokenBucket(rate))

    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        policy: AccessPolicy = getattr(request.match_info.handler, "access_policy", "view")
        if policy == "public":
            return await handler(request)
        _check_host(request, config)
        _check_origin(request, config)
        if request.match_info.http_exception or policy == "custom":
            return await handler(request)
        require_scope(request, policy)
        if policy == "view":
            _check_fetch_site(request)
            if request[ACCOUNT].is_view_only and request.method not in _SAFE_METHODS:
                raise web.HTTPForbidden(text="this account may only view\n")
        # Counted after authentication: behind a proxy, unauthorized clients share the phone system's address.
        if not get_bucket(request.remote, policy).try_acquire():
            text = f"over {rate:g} requests per second: send more records in each request\n"
            raise web.HTTPTooManyRequests(text=text, headers={"Retry-After": "1"})
        return await handler(request)

    return check_access


def _create_challenge(scope: Scope, credential: str) -> web.HTTPUnauthorized:
    return web.HTTPUnauthorized(
        text=f"send {credential}, as a bearer token or as the password of any user\n",
        headers={"WWW-Authenticate": f'Basic realm="erc-stream {scope}", charset="UTF-8"'},
    )


def _is_from_trusted_proxy(request: web.Request, config: ServerConfig) -> bool:
    """Only the TCP peer counts: a client can write any forwarding header."""
    if not request.remote:
        return False
    address = ip_address(request.remote)
    return any(address in network for network in config.trusted_proxies)


def _get_proxy_account(request: web.Request, config: ServerConfig) -> Account:
    """A repeated header is refused: the proxy has appended its value to one that the client sent."""
    name, *other_names = request.headers.getall(config.identity_header)
    if other_names or "," in name or not is_valid_user_name(name):
        raise web.HTTPForbidden(text=f"the {config.identity_header} header must hold exactly one user name\n")
    account = config.accounts.find_by_name(name) if config.accounts else Account(name)
    if account is None:
        raise web.HTTPForbidden(text=f"this user has no account\nadd {name} with `erc-stream accounts add`\n")
    return account


def _parse_authorization(request: web.Request) -> str:
    """Return the bearer token or the Basic password, or "" if there is neither."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            return b64decode(value).decode().partition(":")[2]
        except ValueError:
            return ""
    return value.strip() if scheme.lower() == "bearer" else ""


def _check_host(request: web.Request, config: ServerConfig) -> None:
    """Block DNS rebinding to 127.0.0.1. An exposed server relies on its credentials instead."""
    if config.is_exposed:
        return
    host, _ = _parse_authority(f"//{request.headers.get('Host', '')}")
    if not is_loopback(host) or any(name in request.headers for name in _PROXY_HEADERS):
        raise web.HTTPForbidden(
            text="this server accepts only direct requests to localhost: behind a proxy, set --public-url\n"
        )


def _check_origin(request: web.Request, config: ServerConfig) -> None:
    """Block cross-site request forgery: a browser adds the user's credentials to cross-origin requests."""
    origin = request.headers.get("Origin")
    if origin is None:
        return
    allowed = _parse_authority(f"//{request.headers.get('Host', '')}"), _parse_authority(config.public_url)
    authority = _parse_authority(origin)
    if not (authority[0] and authority in allowed):
        raise web.HTTPForbidden(text="the Origin header matches neither Host nor --public-url\n")


def _check_fetch_site(request: web.Request) -> None:
    """Another site may only link here. Its images and scripts would carry credentials and no Origin."""
    is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    is_link = request.method in _SAFE_METHODS and request.headers.get("Sec-Fetch-Dest") == "document"
    if is_foreign and not is_link:
        raise web.HTTPForbidden(text="another site may link to the dashboard, and may not send it requests\n")


def _parse_authority(url: str) -> tuple[str, int | None]:
    """Return the host and the port, which is None if it is a default one. An invalid `url` has no host."""
    try:
        parsed = URL(url)
        return parsed.host or "", None if parsed.explicit_port in (80, 443) else parsed.explicit_port
    except ValueError:
        return "", None

"""Parsing `--redis`, which names one server, the Sentinels of a primary, or nodes of a cluster."""

from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from redis.asyncio.connection import parse_url

URL_SYNTAX = (
    "redis://[[USER]:PASSWORD@]HOST:PORT[/DB], "
    "redis+sentinel://[[USER]:PASSWORD@]HOST:PORT,.../NAME[/DB] or "
    "redis+cluster://[[USER]:PASSWORD@]HOST:PORT,...; rediss in place of redis for TLS"
)
_DEFAULT_PORTS = {"sentinel": 26379, "cluster": 6379}


@dataclass(frozen=True)
class ReplicatedRedisUrl:
    """A `redis+sentinel://` or `redis+cluster://` URL.

    Attributes:
        addresses: The host and port of each Sentinel, or of each cluster node to start from.
        options: The client's keyword arguments for a data node.
        service_name: The name under which the Sentinels monitor the primary.
        sentinel_options: The client's keyword arguments for a Sentinel.
    """

    topology: Literal["sentinel", "cluster"]
    addresses: list[tuple[str, int]]
    options: dict[str, Any] = field(repr=False)
    service_name: str = ""
    sentinel_options: dict[str, Any] = field(default_factory=dict, repr=False)


def parse_replicated_url(url: str) -> ReplicatedRedisUrl | None:
    """Parse `url`, or return None if it names a single server. Raises `ValueError` if it is invalid."""
    scheme, _, remainder = url.partition("://")
    protocol, _, topology = scheme.lower().partition("+")
    if not topology:
        return None
    location, _, query = remainder.partition("?")
    credentials, _, location = location.rpartition("@")
    hosts, _, path = location.partition("/")
    if protocol not in ("redis", "rediss") or topology not in _DEFAULT_PORTS or "/" in credentials:
        raise ValueError("unknown scheme, or a password that is not percent-encoded")
    addresses = [_parse_address(host, _DEFAULT_PORTS[topology]) for host in hosts.split(",")]
    service_name, _, database = path.partition("/") if topology == "sentinel" else ("", "", path)
    options: dict[str, Any] = dict(parse_url(f"redis://{credentials}@?{query}"))
    options["db"] = int(database.rstrip("/") or options.get("db", 0))
    if protocol == "rediss":
        options["ssl"] = True
    if topology == "cluster":
        return ReplicatedRedisUrl("cluster", addresses, options)
    if not service_name:
        raise ValueError("the primary's name is missing")
    sentinel_options = {name: value for name, value in options.items() if name.startswith("ssl")}
    sentinel_options |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    return ReplicatedRedisUrl("sentinel", addresses, options, unquote(service_name), sentinel_options)


def _parse_address(address: str, default_port: int) -> tuple[str, int]:
    parts = urlsplit(f"//{address.strip()}")
    if not parts.hostname:
        raise ValueError("a host is missing")
    return parts.hostname, parts.port or default_port

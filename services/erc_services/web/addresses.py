"""Loopback detection, and the errors of binding an address."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager

from erc_services.errors import ServerError


def is_loopback(host: str) -> bool:
    """Return whether `host`, an IP address or a name, is reachable only from this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@contextmanager
def translate_bind_errors(host: str, port: int) -> Iterator[None]:
    """Convert an `OSError` in the block to a `ServerError` that names `host` and `port`."""
    try:
        yield
    except OSError as error:
        raise ServerError(f"cannot listen on {host}:{port}: {error.strerror}") from None

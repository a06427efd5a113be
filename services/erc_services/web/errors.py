"""Map exceptions to HTTP errors, and log them."""

import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from erc_services.errors import BusyError
from erc_stream.errors import InputError

_log = logging.getLogger(__name__)


def log_rejection(request: web.Request, reason: str) -> None:
    """Log `reason` with the route of `request`, and not its URL, which may hold a secret."""
    resource = request.match_info.route.resource
    route = resource.canonical if resource else None
    _log.warning("refused", extra={"route": route, "client": request.remote, "reason": reason})


@web.middleware
async def translate_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Convert `InputError` to 400 and `BusyError` to 503, with the message as plain text."""
    try:
        try:
            return await handler(request)
        except InputError as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        except BusyError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n", headers={"Retry-After": "1"}) from None
    except web.HTTPError as http_error:
        if http_error.status != 404:
            log_rejection(request, (http_error.text or "").partition("\n")[0])
        http_error.force_close()
        raise

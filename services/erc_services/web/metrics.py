"""The authenticated `/metrics` route, for every process."""

from aiohttp import web

from erc_services.runtime.metrics import handle_metrics
from erc_services.web.authentication import is_authorized, set_access_policy


def create_metrics_route(token: str, *, is_exposed: bool) -> web.RouteDef:
    """Return the route `/metrics`. The send and view tokens are not valid for it.

    Args:
        token: The value of `--metrics-token`. If it is empty, the route is open unless `is_exposed`.
        is_exposed: Whether other machines can reach the server.
    """

    @set_access_policy("custom")
    async def get_metrics(request: web.Request) -> web.Response:
        if not is_authorized(request, token.strip(), is_exposed=is_exposed):
            raise web.HTTPUnauthorized(
                text="send the server's --metrics-token as a bearer token\n",
                headers={"WWW-Authenticate": "Bearer"},
            )
        return await handle_metrics(request)

    return web.get("/metrics", get_metrics)

"""The Prometheus exposition of `prometheus_client`'s default registry."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, disable_created_metrics, generate_latest

disable_created_metrics()  # type: ignore[no-untyped-call]


async def handle_metrics(request: web.Request) -> web.Response:
    """Respond with every metric of the process. The caller authenticates `request`."""
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

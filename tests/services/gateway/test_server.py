import asyncio
import re

import pytest

from erc_services.web.config import ServerConfig
from tests.services.gateway.clients import PUBLIC_URL, SEND_TOKEN, run_gateway
from tests.support.paths import REPOSITORY_ROOT

pytestmark = pytest.mark.anyio


async def test_every_route_requires_the_token():
    async with run_gateway(
        server_config=ServerConfig(public_url=PUBLIC_URL, send_token=SEND_TOKEN), audiosocket_port=0
    ) as gateway:
        routes = [(route.method, route.resource.canonical) for route in gateway.app.router.routes()]
        for method, path in routes:
            async with gateway.http.request(method, path.format(conversation="c", type="end")) as response:
                assert response.status == (200 if path in ("/healthz", "/readyz") else 401), path
        assert len(routes) > 10


async def test_the_commands_in_the_guide_work(gateway):
    guide = (REPOSITORY_ROOT / "docs" / "gateway.md").read_text()
    script = "".join(re.findall(r"^```sh\n(curl .*?)^```", guide, re.DOTALL | re.MULTILINE))
    script = script.replace("http://127.0.0.1:8080", str(gateway.url)).replace(
        "curl ", "curl -fsS --noproxy '*' "
    )
    shell = await asyncio.create_subprocess_exec("sh", "-ec", script)

    assert await shell.wait() == 0
    assert gateway.get_chunk_types() == ["text", "text", "end", "text", "text", "pause"]

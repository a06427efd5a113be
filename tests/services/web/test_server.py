import asyncio
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest
import trustme
from aiohttp import web

from erc_services.errors import ServerError
from erc_services.web.authentication import set_access_policy
from erc_services.web.config import ServerConfig
from erc_services.web.limits import ServerLimits
from erc_services.web.messages import open_websocket, read_body
from erc_services.web.server import create_app, listen
from tests.support.recording_backend import RecordingBackend

pytestmark = pytest.mark.anyio

SEND_TOKEN, VIEW_TOKEN = "s" * 16, "v" * 16
EXPOSED_OPTIONS = {
    "public_url": "https://erc.example.test",
    "send_token": SEND_TOKEN,
    "view_token": VIEW_TOKEN,
}


async def handle_page(request):
    return web.Response(text="calls")


@set_access_policy("send")
async def handle_echo(request):
    return web.Response(body=await read_body(request))


@set_access_policy("send")
async def handle_echo_socket(request):
    async with open_websocket(request) as socket:
        async for message in socket:
            socket.clear_handshake_deadline()
            await socket.ws.send_str(message)
    return socket.ws


@asynccontextmanager
async def run_server(backend=None, **options):
    app = create_app(ServerConfig(**options), backend or RecordingBackend())
    app.add_routes(
        [web.get("/", handle_page), web.post("/echo", handle_echo), web.get("/socket", handle_echo_socket)]
    )
    async with listen(app) as url, aiohttp.ClientSession(url) as client:
        yield client, url


async def get_status(request):
    async with request as response:
        return response.status


def make_bearer_header(token):
    return {"Authorization": f"Bearer {token}"}


async def send_raw_request(url, data):
    """Send `data`, and return the response bytes until the server closes the connection."""
    reader, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(data)
    async with asyncio.timeout(30):
        response = await reader.read()
    writer.close()
    return response


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "rebound.example.test"}, 403),
        ({"Host": "127.0.0.1.example.test"}, 403),
        ({"Host": "["}, 403),
        ({"X-Forwarded-For": "203.0.113.9"}, 403),
        ({"Origin": "https://other.example.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_loopback_needs_no_credentials_but_checks_host_and_origin(headers, expected):
    async with run_server() as (client, _):
        assert await get_status(client.get("/", headers=headers)) == expected
        assert await get_status(client.get("/socket", headers=headers)) == (400 if expected == 200 else 403)


async def test_each_token_authorizes_only_its_own_scope():
    async with run_server(**EXPOSED_OPTIONS) as (client, _):
        basic = {"Authorization": "Basic YW55OnZ2dnZ2dnZ2dnZ2dnZ2dnY="}
        header_sets = [
            {},
            make_bearer_header(SEND_TOKEN),
            make_bearer_header(VIEW_TOKEN),
            basic,
            {"Authorization": "Basic é"},
        ]
        assert [await get_status(client.get("/", headers=headers)) for headers in header_sets] == [
            401,
            401,
            200,
            200,
            401,
        ]
        assert [await get_status(client.post("/echo", headers=headers)) for headers in header_sets] == [
            401,
            200,
            401,
            401,
            401,
        ]
        for origin, expected in ("https://erc.example.test", 200), ("https://other.example.test", 403):
            assert (
                await get_status(client.get("/", headers=make_bearer_header(VIEW_TOKEN) | {"Origin": origin}))
                == expected
            )


async def test_an_exposed_scope_without_a_token_is_closed_and_probes_are_open():
    backend = RecordingBackend()
    async with run_server(backend, **EXPOSED_OPTIONS | {"view_token": ""}) as (client, _):
        assert await get_status(client.get("/", headers=make_bearer_header(""))) == 401
        assert await get_status(client.get("/readyz")) == 200
        backend.ready = False
        assert [await get_status(client.get(path)) for path in ("/healthz", "/readyz")] == [200, 503]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"host": "0.0.0.0"}, "set ERC_VIEW_TOKEN"),
        ({"host": ""}, "set ERC_VIEW_TOKEN"),
        ({"public_url": "https://erc.example.test", "send_token": SEND_TOKEN}, "set ERC_VIEW_TOKEN"),
        ({"view_token": "short"}, "16 characters"),
        ({"send_token": SEND_TOKEN, "view_token": SEND_TOKEN}, "must differ"),
        ({"public_url": "erc.example.test"}, "must be like"),
        ({"tls_key": "key.pem"}, "needs --tls-cert"),
    ],
)
def test_unsafe_settings_are_refused(options, expected_message):
    with pytest.raises(ServerError, match=expected_message):
        ServerConfig(**options).require_token("view")


async def test_tls_is_served_and_handshakes_count_towards_the_connection_limit(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    authority.configure_trust(context)
    async with run_server(tls_cert=tmp_path / "both.pem") as (client, url):
        assert (url.scheme, await get_status(client.get("/", ssl=context))) == ("https", 200)
    async with run_server(tls_cert=tmp_path / "both.pem", limits=ServerLimits(max_connections=1)) as (
        client,
        url,
    ):
        _, stalled_writer = await asyncio.open_connection(url.host, url.port)
        with pytest.raises(aiohttp.ClientConnectionError):
            await client.get("/", ssl=context)
        stalled_writer.close()
    with pytest.raises(ServerError, match="PEM certificate"):
        ServerConfig(tls_cert=tmp_path / "missing.pem").create_tls_context()


async def test_a_port_in_use_is_named():
    async with run_server() as (_, url):
        with pytest.raises(ServerError, match=f"cannot listen on 127.0.0.1:{url.port}"):
            async with run_server(port=url.port):
                pass


async def test_oversized_messages_are_refused():
    async def generate_chunked_body():
        for _ in range(100):
            yield b"x" * 100

    async with run_server(limits=ServerLimits(max_message_bytes=1_000)) as (client, _):
        assert [
            await get_status(client.post("/echo", data=data))
            for data in (b"x" * 1_001, generate_chunked_body())
        ] == [413] * 2
        assert await get_status(client.post("/echo", data=b"x", compress=True)) == 415
        async with client.ws_connect("/socket") as ws:
            await ws.send_str("x" * 1_001)
            assert (await ws.receive()).data == aiohttp.WSCloseCode.MESSAGE_TOO_BIG


async def test_slow_and_abandoned_connections_are_closed_and_others_continue():
    head = b"POST /echo HTTP/1.1\r\nHost: localhost\r\n"
    async with run_server(limits=ServerLimits(request_timeout_seconds=2, heartbeat_seconds=4)) as (
        client,
        url,
    ):
        active, idle = await client.ws_connect("/socket"), await client.ws_connect("/socket")
        unresponsive = await client.ws_connect("/socket", autoping=False)
        for ws in active, unresponsive:
            await ws.send_str("start")
            await ws.receive()
        receive_task = asyncio.create_task(active.receive_str())
        empty_response, headers, body, invalid_response, close_frame = await asyncio.gather(
            *(
                send_raw_request(url, data)
                for data in (b"", head, head + b"Content-Length: 9\r\n\r\nab", b"\0\1\2\r\n\r\n")
            ),
            idle.receive(),
        )
        assert (empty_response, headers) == (b"", b"")
        assert b" 408 " in body
        assert b" 400 " in invalid_response
        assert (close_frame.data, close_frame.extra) == (1008, "the stream did not start within 2 s")
        assert {message.type async for message in unresponsive} <= {aiohttp.WSMsgType.PING}
        await active.send_str("still here")
        assert await receive_task == "still here"


async def test_connections_and_requests_are_limited():
    async with run_server(limits=ServerLimits(max_connections=2, requests_per_second=2)) as (client, url):
        first, _ = await client.ws_connect("/socket"), await client.ws_connect("/socket")
        assert (await send_raw_request(url, b"GET / HTTP/1.1\r\n\r\n")).endswith(b"too many connections\n")
        await first.close()
    async with run_server(limits=ServerLimits(requests_per_second=2), **EXPOSED_OPTIONS) as (client, _):
        assert {await get_status(client.get("/")) for _ in range(10)} == {401}
        responses = [
            await get_status(client.get("/", headers=make_bearer_header(VIEW_TOKEN))) for _ in range(20)
        ]
        assert responses[:2] == [200, 200]
        assert 429 in responses


async def test_metrics_are_open_on_loopback_and_need_their_own_token_elsewhere():
    metrics_token = "m" * 16
    async with run_server() as (client, _):
        assert "python_info" in await (await client.get("/metrics")).text()
    async with run_server(**EXPOSED_OPTIONS) as (client, _):
        assert await get_status(client.get("/metrics", headers=make_bearer_header(""))) == 401
    async with run_server(**EXPOSED_OPTIONS, metrics_token=metrics_token) as (client, _):
        tokens = "", SEND_TOKEN, VIEW_TOKEN, metrics_token
        statuses = [
            await get_status(client.get("/metrics", headers=make_bearer_header(token))) for token in tokens
        ]
        assert statuses == [401, 401, 401, 200]

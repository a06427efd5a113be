"""The gateway's cost for each protocol, on a call of 5 minutes and on one of 50, without the models.

python -m benchmarks.gateway [--minutes 5]
"""

import argparse
import asyncio
import multiprocessing
from multiprocessing.connection import Connection
from time import perf_counter

import aiohttp
import msgspec
import psutil

from erc_services.gateway.config import GatewayConfig
from erc_services.gateway.server import open_gateway
from erc_services.web.config import ServerConfig
from erc_services.web.limits import ServerLimits
from erc_services.web.server import create_app
from erc_stream import AudioChunk, Chunk, EndChunk
from tests.services.gateway import clients
from tests.services.gateway.clients import GatewayClient
from tests.support.recording_backend import RecordingBackend


class CountingBackend(RecordingBackend):
    """Encodes each chunk, as both real backends do, and reports their number at each end."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self._pipe, self._count = pipe, 0

    async def send(self, chunk: Chunk) -> None:
        self._count += bool(msgspec.json.encode(chunk))
        if isinstance(chunk, EndChunk):
            self._pipe.send((chunk.conversation, self._count - 1))
            self._count = 0


def run_server(pipe: Connection) -> None:
    async def run() -> None:
        server_config, backend = (
            ServerConfig(limits=ServerLimits(requests_per_second=1e9, socket_bytes_per_second=1e12)),
            CountingBackend(pipe),
        )
        async with open_gateway(
            create_app(server_config, backend), backend, GatewayConfig(audiosocket_port=0)
        ) as addresses:
            pipe.send((str(addresses.url), addresses.audiosocket_port))
            await asyncio.Event().wait()

    asyncio.run(run())


async def send_twilio_call(gateway: GatewayClient, name: str, seconds: int) -> None:
    call = await clients.TwilioClient.start(gateway.http, name)
    await call.send_audio(
        inbound=clients.make_random_bytes(8_000 * seconds),
        outbound=clients.make_random_bytes(8_000 * seconds),
    )
    await call.send_message("stop", {})
    async for _ in call.ws:
        pass


async def send_audiohook_call(gateway: GatewayClient, name: str, seconds: int) -> None:
    session = await clients.AudioHookClient.connect(gateway.http)
    await session.open(name)
    for _ in range(50 * seconds):
        await session.ws.send_bytes(bytes(320))
    await session.close()


async def send_audiosocket_call(gateway: GatewayClient, name: str, seconds: int) -> None:
    legs = [
        await clients.connect_audiosocket(gateway, conversation=name, role=role)
        for role in ("customer", "agent")
    ]
    for _ in range(50 * seconds):
        for _, writer in legs:
            writer.write(clients.make_frame(0x10, bytes(320)))
            await writer.drain()
    for reader, writer in legs:
        writer.write(clients.make_frame(0x00))
        await reader.read()


async def send_pcm_call(gateway: GatewayClient, name: str, seconds: int) -> None:
    ws = await gateway.http.ws_connect(f"/pcm?conversation={name}&sample_rate=16000&channels=2")
    for _ in range(50 * seconds):
        await ws.send_bytes(bytes(1_280))
    await ws.send_json({"type": "end"})
    await ws.receive()


async def send_chunks_call(gateway: GatewayClient, name: str, seconds: int) -> None:
    """One request every 100 ms, with both speakers."""
    for index in range(10 * seconds):
        chunks = [
            AudioChunk(
                conversation=name,
                speaker=speaker,
                start=index / 10,
                encoding="mulaw",
                rate=8_000,
                data=bytes(800),
            )
            for speaker in "ab"
        ]
        await gateway.post("/chunks", data=msgspec.json.encode(chunks))
    await gateway.send_control(name, "end")


async def send_amazon_call(gateway: GatewayClient, name: str, seconds: int) -> None:
    """Four results a second, and a turn every four seconds."""
    async with gateway.http.ws_connect(f"/transcripts/amazon?conversation={name}") as ws:
        for n in range(4 * seconds):
            await ws.send_json(
                clients.make_transcribe_event("word " * (n % 16 + 1), n % 16 < 15, str(n // 16))
            )


async def send_deepgram_call(gateway: GatewayClient, name: str, seconds: int) -> None:
    async with gateway.http.ws_connect(f"/transcripts/deepgram?conversation={name}") as ws:
        for n in range(4 * seconds):
            await ws.send_json(
                clients.make_deepgram_result("some words", n // 4, final=n % 4 == 3, stopped=n % 16 == 15)
            )


async def measure_protocols(pipe: Connection, server: psutil.Process, minutes: float) -> None:
    url, port = pipe.recv()
    print("| Protocol | Call, min | Chunks | Wall, s | Gateway CPU, s | CPU a live call | Memory, MB |")
    print("|---|---|---|---|---|---|---|")
    async with aiohttp.ClientSession(url) as http:
        for client in (
            send_twilio_call,
            send_audiohook_call,
            send_audiosocket_call,
            send_pcm_call,
            send_chunks_call,
            send_amazon_call,
            send_deepgram_call,
        ):
            protocol = client.__name__.split("_")[1]
            for seconds in round(60 * minutes), round(600 * minutes):
                start_time, start_cpu_seconds = perf_counter(), sum(server.cpu_times()[:2])
                await client(GatewayClient(http, None, port), f"{protocol}-{seconds}", seconds)
                name, count = pipe.recv()
                while name != f"{protocol}-{seconds}":  # a call with two sockets may end twice
                    name, count = pipe.recv()
                wall, cpu = perf_counter() - start_time, sum(server.cpu_times()[:2]) - start_cpu_seconds
                print(
                    f"| {protocol} | {seconds / 60:g} | {count:,} | {wall:.2f} | {cpu:.2f} "
                    f"| {cpu / seconds:.3%} | {server.memory_info().rss / 2**20:.0f} |"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5, help="the length of the usual call")
    minutes, (parent_pipe, child_pipe) = parser.parse_args().minutes, multiprocessing.Pipe()
    server = multiprocessing.Process(target=run_server, args=(child_pipe,), daemon=True)
    server.start()
    asyncio.run(measure_protocols(parent_pipe, psutil.Process(server.pid), minutes))


if __name__ == "__main__":
    main()

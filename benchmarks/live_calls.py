"""The load generator of the live benchmarks: stereo calls on the PCM socket, in real time.

A turn's latency runs from the end of its speech until the dashboard's feed has it. The generator shares the
cores with what it measures, so it sends prebuilt WebSocket frames on plain sockets.
"""

import asyncio
import csv
import os
import secrets
import socket
import struct
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory, TemporaryFile

import aiohttp
import msgspec
import numpy as np
import psutil
from yarl import URL

from benchmarks.speech_sets import TELEPHONE_RATE_HZ, read_channels
from erc_stream.media.audio import Samples

CALL_SETS = ("harper-valley", "car-repair")
PCM_PATH = f"/pcm?sample_rate={TELEPHONE_RATE_HZ}&roles=customer,agent"
WARM_UP_SECONDS = 3.0
"""Until then calls are starting and queues are filling, so nothing is measured."""

_PACKETS_PER_SECOND = 10
_SLOTS_PER_PACKET = 10  # the calls' packets are spread over slots of 10 ms
_STAGGER_SECONDS = 2.0
_HANG_UP_SECONDS = 1.0  # a turn that ends this close to the hang-up has no endpoint silence
_QUIET_PERCENTILE = 25
_GOLDEN_RATIO = 0.618_033_988_75
_MEMORY_INTERVAL_SECONDS = 4.0
_DETAIL_FEED_COUNT = 16
_TEXT_OPCODE, _BINARY_OPCODE = 1, 2


def _build_frame(opcode: int, payload: bytes) -> bytes:
    """Return a client's WebSocket frame (RFC 6455, 5.2). Its mask is zero, which changes no byte."""
    length = (
        bytes([0x80 | len(payload)]) if len(payload) < 126 else struct.pack("!BH", 0x80 | 126, len(payload))
    )
    return bytes([0x80 | opcode]) + length + bytes(4) + payload


@dataclass
class Recording:
    """One call, as [samples, channels] with the customer first."""

    samples: Samples

    @cached_property
    def packets(self) -> Samples:
        length = TELEPHONE_RATE_HZ // _PACKETS_PER_SECOND
        return self.samples[: len(self.samples) // length * length].reshape(-1, 2 * length)

    @cached_property
    def frames(self) -> list[bytes]:
        return [_build_frame(_BINARY_OPCODE, packet.tobytes()) for packet in self.packets]

    @cached_property
    def quiet_indices(self) -> np.ndarray:
        levels = self.packets.std(axis=1)
        return np.flatnonzero(levels <= np.percentile(levels, _QUIET_PERCENTILE))

    def find_start_index(self, fraction: float) -> int:
        """Return the first quiet packet after `fraction` of the recording, so that no word is cut."""
        index = self.quiet_indices.searchsorted(fraction * len(self.packets))
        return int(self.quiet_indices[index % len(self.quiet_indices)])


def load_call_audio(data_directory: Path, call_set: str = "car-repair") -> list[Recording]:
    """Return the car repair call, or the calls of Harper Valley's dev split."""
    if call_set == "car-repair":
        return [Recording(np.stack(read_channels(data_directory / "calls/car-repair.flac"), axis=1))]
    directory, recordings = data_directory / "harper-valley", []
    with (directory / "segments.tsv").open() as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        calls = sorted({row["call"] for row in rows if row["split"] == "dev"})
    for call in calls:
        sides = [read_channels(directory / f"{call}-{role}.opus")[0] for role in ("caller", "agent")]
        length = max(map(len, sides))
        recordings.append(
            Recording(np.stack([np.pad(side, (0, length - len(side))) for side in sides], axis=1))
        )
    return recordings


@dataclass(frozen=True)
class LiveSystem:
    """A running server. `processes` and their descendants count towards its CPU time and memory."""

    gateway_url: str
    dashboard_url: str
    processes: Sequence[psutil.Process]

    def list_processes(self) -> set[psutil.Process]:
        return {member for root in self.processes for member in (root, *root.children(recursive=True))}

    def read_cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.list_processes())

    def read_memory_bytes(self) -> int:
        """The sum of the proportional set sizes, which counts a shared page once."""
        return sum(process.memory_full_info().pss for process in self.list_processes())


@contextmanager
def start_serve(*flags: str, executable: Path | None = None) -> Iterator[LiveSystem]:
    """Run `serve` with `flags` and a temporary state directory. `executable` may be another checkout's."""
    command = [executable or Path(sys.executable).with_name("erc-stream"), "serve", "--port=0", *flags]
    with (
        TemporaryDirectory() as state_directory,
        TemporaryFile("w+") as log,
        Popen(
            command,
            stdout=PIPE,
            stderr=log,
            text=True,
            env=os.environ | {"ERC_STATE_DIR": state_directory},
        ) as server,
    ):
        try:
            url = server.stdout.readline().rpartition(" ")[2].strip()
            yield LiveSystem(url, url, [psutil.Process(server.pid)])
        finally:
            if server.poll() is not None:
                log.seek(0)
                print(f"`serve` exited with {server.returncode}:\n{log.read()[-4_000:]}", file=sys.stderr)
            server.terminate()


@dataclass(frozen=True)
class CallLoad:
    """`call_count` calls of `seconds` each. They start within `recordings`, at positions that `seed` shifts.

    With a `latency_limit` in seconds, the calls hang up early once their p95 is sure to exceed it.
    """

    recordings: Sequence[Recording]
    call_count: int
    seconds: float
    seed: int = 0
    latency_limit: float | None = None


@dataclass(frozen=True)
class TurnTiming:
    """Times are on the monotonic clock."""

    call_index: int
    speech_end_time: float
    event_time: float

    @property
    def latency(self) -> float:
        return self.event_time - self.speech_end_time


@dataclass
class LoadResult:
    """What one load measured. CPU use is in cores, between the warm-up and the first hang-up.

    Attributes:
        turns: Without those of the warm-up and the hang-up. Empty if the load `is_aborted`.
        mark_times: When each call's card first showed a delay.
    """

    turns: list[TurnTiming] = field(default_factory=list)
    mark_times: dict[int, float] = field(default_factory=dict)
    is_aborted: bool = False
    system_cores: float = 0.0
    generator_cores: float = 0.0
    peak_memory_bytes: int = 0

    def compute_latency(self, percentile: float) -> float:
        """Infinite without a turn."""
        return (
            float(np.percentile([turn.latency for turn in self.turns], percentile)) if self.turns else np.inf
        )


class DashboardFeed:
    """The dashboard's WebSocket. It also reads the field names of commit 05c14d6, the baseline."""

    def __init__(self, websocket: aiohttp.ClientWebSocketResponse) -> None:
        self._websocket = websocket

    async def read_updates(self) -> AsyncIterator[dict]:
        async for message in self._websocket:
            update = msgspec.json.decode(message.data)
            await self._websocket.send_json({"type": "ack" if "watched" in update else "seen"})
            yield update
        raise ConnectionError("the dashboard closed its feed")

    async def wait_until_ready(self) -> None:
        await anext(update async for update in self.read_updates() if update["ready"])

    async def fetch_turns(self, name: str) -> list[dict]:
        await self._websocket.send_json({"type": "watch", "name": name})
        details = ((update.get("watched") or update).get("detail") async for update in self.read_updates())
        detail = await anext(detail async for detail in details if detail and detail["name"] == name)
        return [line for line in detail["lines"] if line["type"] == "turn"]


async def open_feed(http: aiohttp.ClientSession) -> DashboardFeed:
    return DashboardFeed(await http.ws_connect("/dashboard/feed", max_msg_size=0))


def run_load(system: LiveSystem, load: CallLoad) -> LoadResult:
    """Wait until `system` is ready, play `load`, and return when every call has its summary."""
    return asyncio.run(_LoadRun(system, load).run())


class _LoadRun:
    def __init__(self, system: LiveSystem, load: CallLoad) -> None:
        self._system, self._load, self._result = system, load, LoadResult()
        prefix, slot_count = secrets.token_hex(4), _STAGGER_SECONDS * _PACKETS_PER_SECOND * _SLOTS_PER_PACKET
        self._indices = {f"{prefix}-{index}": index for index in range(load.call_count)}
        self._first_slots = [int(index * _GOLDEN_RATIO % 1 * slot_count) for index in range(load.call_count)]
        self._event_times: list[list[float]] = [[] for _ in range(load.call_count)]
        self._start_time, self._turn_count, self._late_count = np.inf, 0, 0
        self._is_sending = True

    async def run(self) -> LoadResult:
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(self._system.dashboard_url, connector=connector) as http:
            feed = await open_feed(http)
            await feed.wait_until_ready()
            with ExitStack() as sockets:
                try:
                    await asyncio.gather(
                        self._watch_cards(feed),
                        asyncio.to_thread(self._send_calls, sockets),
                        self._measure_use(),
                    )
                finally:
                    self._is_sending = False
            if not self._result.is_aborted:  # a feed sends one transcript each 30 ms
                names = iter(self._indices)
                feed_count = min(_DETAIL_FEED_COUNT, self._load.call_count)
                await asyncio.gather(*(self._fetch_timings(http, names) for _ in range(feed_count)))
        return self._result

    def _get_slot_time(self, slot: int) -> float:
        return self._start_time + slot / _SLOTS_PER_PACKET / _PACKETS_PER_SECOND

    def _connect_call(self, name: str) -> socket.socket:
        url = URL(self._system.gateway_url)
        connection = socket.create_connection((url.host, url.port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(
            f"GET {PCM_PATH}&conversation={name} HTTP/1.1\r\nHost: {url.authority}\r\nConnection: Upgrade\r\n"
            "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode()
        )
        if b" 101 " not in (response := connection.recv(4_096)):
            raise ConnectionError(f"the gateway refused a call: {response!r}")
        return connection

    def _send_calls(self, sockets: ExitStack) -> None:
        load, packet_count = self._load, round(self._load.seconds * _PACKETS_PER_SECOND)
        calls_by_phase: list[list[tuple]] = [[] for _ in range(_SLOTS_PER_PACKET)]
        for name, index in self._indices.items():
            recording = load.recordings[(index + load.seed) % len(load.recordings)]
            start_index = recording.find_start_index((index + load.seed / 7) * _GOLDEN_RATIO**2 % 1)
            connection, first_slot = sockets.enter_context(self._connect_call(name)), self._first_slots[index]
            calls_by_phase[first_slot % _SLOTS_PER_PACKET].append(
                (connection, recording.frames, start_index, first_slot)
            )
        end_frame = _build_frame(_TEXT_OPCODE, b'{"type":"end"}')
        self._start_time, slot = time.monotonic(), 0
        while any(calls_by_phase):
            time.sleep(max(self._get_slot_time(slot) - time.monotonic(), 0))
            calls = calls_by_phase[slot % _SLOTS_PER_PACKET]
            for call in calls.copy():
                connection, frames, start_index, first_slot = call
                if (number := (slot - first_slot) // _SLOTS_PER_PACKET) > 0:  # a packet is sent at its end
                    connection.sendall(frames[(start_index + number - 1) % len(frames)])
                    if number == packet_count or not self._is_sending:
                        connection.sendall(end_frame)
                        calls.remove(call)
            slot += 1

    async def _measure_use(self) -> None:
        while self._start_time == np.inf:
            await asyncio.sleep(0.1)
        await asyncio.sleep(WARM_UP_SECONDS)
        system, result = self._system, self._result
        first = np.array([time.monotonic(), system.read_cpu_seconds(), time.process_time()])
        next_memory_time, end_time = 0.0, self._start_time + self._load.seconds
        while self._is_sending and time.monotonic() < end_time:
            await asyncio.sleep(0.25)
            if time.monotonic() >= min(next_memory_time, end_time):
                next_memory_time = time.monotonic() + _MEMORY_INTERVAL_SECONDS
                memory_bytes = await asyncio.to_thread(system.read_memory_bytes)
                result.peak_memory_bytes = max(result.peak_memory_bytes, memory_bytes)
        elapsed, *cpu_seconds = (
            np.array([time.monotonic(), system.read_cpu_seconds(), time.process_time()]) - first
        )
        result.system_cores, result.generator_cores = (float(value / elapsed) for value in cpu_seconds)

    async def _watch_cards(self, feed: DashboardFeed) -> None:
        live_names = set(self._indices)
        async for update in feed.read_updates():
            now = time.monotonic()
            for card in (card for card in update["cards"] if card["name"] in live_names):
                self._record_card(card, now)
                live_names -= {card["name"]} if card["ended"] else set()
            if not live_names:
                return
            if self._load.latency_limit and self._has_clearly_failed(now):
                self._is_sending, self._result.is_aborted = False, True

    def _record_card(self, card: dict, now: float) -> None:
        index = self._indices[card["name"]]
        new_count = card.get("turn_count", card.get("turns")) - len(self._event_times[index])
        self._event_times[index] += [now] * new_count
        self._turn_count += new_count
        # `duration` is the latest end of a turn, so this is a lower bound on the new turns' latency.
        if now - self._get_slot_time(self._first_slots[index]) - card["duration"] > (
            self._load.latency_limit or 0
        ):
            self._late_count += new_count
        if "behind" in (card["gap"] or ""):
            self._result.mark_times.setdefault(index, now)

    def _has_clearly_failed(self, now: float) -> bool:
        """Whether twice the allowed share of the expected turns is late already, or a fifth of the calls."""
        elapsed = now - self._start_time
        if not WARM_UP_SECONDS < elapsed < self._load.seconds:
            return False
        expected_turn_count = self._turn_count * self._load.seconds / (elapsed - _STAGGER_SECONDS)
        return self._late_count > max(0.1 * expected_turn_count, 3) or len(self._result.mark_times) > max(
            0.2 * self._load.call_count, 1
        )

    async def _fetch_timings(self, http: aiohttp.ClientSession, names: Iterator[str]) -> None:
        feed = await open_feed(http)
        for name in names:
            index = self._indices[name]
            call_start_time = self._get_slot_time(self._first_slots[index])
            self._result.turns += [
                TurnTiming(index, call_start_time + turn["end"], self._event_times[index][turn["turn"] - 1])
                for turn in await feed.fetch_turns(name)
                if self._start_time + WARM_UP_SECONDS - call_start_time < turn["end"]
                and turn["end"] < self._load.seconds - _HANG_UP_SECONDS
            ]

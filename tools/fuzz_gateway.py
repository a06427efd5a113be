"""Fuzz the gateway's protocol parsers and the speech vendors' parsers with mutations of valid input.

python -m tools.fuzz_gateway [--minutes 10] [--seed 0]

An input must give valid output, or an `InputError` of one line that repeats none of its values. WebSocket
streams also go through a gateway on loopback. The exit status is 1 if anything else happens.
"""

import argparse
import asyncio
import copy
import json
import logging
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec

from erc_services.gateway.protocols import amazon, audiohook, audiosocket, pcm, twilio
from erc_services.gateway.transports.batches import split_records
from erc_stream.errors import InputError
from erc_stream.records.chunks import AudioChunk, TextChunk, validate_chunk
from erc_stream.records.decoding import translate_decode_errors
from erc_stream.sources.vendors import deepgram
from erc_stream.sources.vendors.detection import parse_vendor_transcript
from tests.services.gateway.clients import GatewayClient, run_gateway
from tests.services.gateway.streams import METADATA, STREAMS, UNUSUAL_VALUES, list_field_paths, send_stream
from tests.sources.vendors.samples import CHAT, SAMPLES

CANARY = "4111411141114111"
VALUES = [
    *UNUSUAL_VALUES,
    *(0, 1, 7, 8, 0.5, 1e9, 1e10, 2**63, False, {}, [0, 1], [7, 8], ["a", "a"], {"a": 10**20}),
    *(
        "nan",
        "inf",
        "-0",
        "1e9",
        "ch_99",
        "ch_1\n",
        "c~2",
        "~",
        "²",
        " ",
        "\x00",
        "a,,b",
        "PT99999H",
        "ß" * 100,
    ),
    *(
        "x" * 248,
        "İ" * 200,
        "y" * 20_000,
        "0001-01-01T00:00:00+23:00",
        "9999-12-31T23:59:59-23:00",
        f"a {CANARY}",
    ),
]
PARSER_INPUTS_PER_STREAM = 10


def parse_twilio(raw: bytes) -> None:
    if start := twilio.parse_message(raw, has_started=b'"media"' in raw).start:
        twilio.parse_start(start)


def parse_audiohook(raw: bytes) -> None:
    message = audiohook.parse_message(raw.decode(errors="replace"))
    if message.type == "resumed":
        audiohook.parse_gap_end(message)
    else:
        audiohook.parse_open(message).get_audio_layout()


def parse_pcm(raw: bytes) -> None:
    if not pcm.parse_command(text := raw.decode(errors="replace")):
        pcm.parse_start(text, {})


def parse_audiosocket(raw: bytes) -> None:
    audiosocket.parse_frame_type(len(raw) % 32, audiosocket.parse_registration({}, raw).encoding)


def parse_saved_transcript(raw: bytes) -> None:
    transcript = parse_vendor_transcript(decode_json(raw))
    for item in transcript.utterances if transcript else ():
        assert item.text == item.text.strip() != "" != item.speaker, "empty text or speaker"
        assert item.end is None or (item.start is not None and 0 <= item.start <= item.end), "invalid times"


def decode_json(raw: bytes) -> object:
    with translate_decode_errors("JSON document"):
        return msgspec.json.decode(raw)


def get_messages(route: str) -> list[Any]:
    return [message for message in STREAMS[route] if not isinstance(message, bytes)]


TARGETS: dict[str, tuple[Callable[[bytes], object], list[Any]]] = {
    "twilio": (parse_twilio, get_messages("/twilio")),
    "audiohook": (parse_audiohook, get_messages("/audiohook")),
    "pcm": (parse_pcm, get_messages("/pcm")),
    "audiosocket": (parse_audiosocket, [METADATA | {"uuid": "5a1e0000" * 4, "keep_alive": "true"}]),
    "batch": (split_records, [[METADATA, METADATA]]),
    "amazon": (
        lambda raw: amazon.parse_message(decode_json(raw)),
        get_messages("/transcripts/amazon?conversation=c"),
    ),
    "deepgram": (
        lambda raw: deepgram.parse_live_message(decode_json(raw)),
        get_messages("/transcripts/deepgram?conversation=c"),
    ),
    "saved transcript": (parse_saved_transcript, [CHAT, *(document for _, document in SAMPLES.values())]),
}


def mutate_document(document: Any, generator: random.Random) -> Any:
    """Replace, delete or duplicate one to three fields."""
    document = copy.deepcopy(document)
    for _ in range(generator.choice([1, 1, 2, 3])):
        if not (paths := list(list_field_paths(document))):
            break
        *parent_path, key = generator.choice(paths)
        parent = document
        for parent_key in parent_path:
            parent = parent[parent_key]
        operation = generator.random()
        if operation < 0.2:
            del parent[key]
        elif operation < 0.6 and isinstance(parent, list):
            parent.insert(generator.randrange(len(parent) + 1), copy.deepcopy(parent[key]))
        else:
            parent[key] = copy.deepcopy(generator.choice(VALUES))
    return document


def mutate_bytes(raw: bytes, generator: random.Random) -> bytes:
    index = generator.randrange(len(raw))
    insertion = generator.choice([b"", generator.randbytes(2), b"[" * 5_000, b'{"a":' * 2_000, b"9" * 5_000])
    return raw[:index] + insertion + raw[index + generator.choice([0, 1, 8, len(raw)]) :]


def check_reason(reason: str) -> None:
    assert reason and "\n" not in reason and CANARY not in reason, f"unclear refusal: {reason!r:.100}"


class Fuzzer(logging.Handler):
    """Counts outcomes and prints the first input of each distinct failure. A logged error is a failure."""

    def __init__(self, seed: int) -> None:
        super().__init__(logging.ERROR)
        self.outcome_counts: Counter[tuple[str, str]] = Counter()
        self.chunk_count = 0
        self.failures: set[str] = set()
        self._generator = random.Random(seed)
        self._target, self._input = "", object()

    def emit(self, record: logging.LogRecord) -> None:
        self._record_failure(record.exc_info[1] if record.exc_info else record.getMessage())

    def fuzz_parser(self) -> None:
        self._target = self._generator.choice(list(TARGETS))
        parse, documents = TARGETS[self._target]
        raw = json.dumps(mutate_document(self._generator.choice(documents), self._generator)).encode()
        self._input = raw = mutate_bytes(raw, self._generator) if self._generator.random() < 0.2 else raw
        try:
            try:
                parse(raw)
                self.outcome_counts[self._target, "accepted"] += 1
            except InputError as error:
                check_reason(str(error))
                self.outcome_counts[self._target, "refused"] += 1
        except Exception as error:
            self._record_failure(error)

    async def fuzz_stream(self, gateway: GatewayClient) -> None:
        self._target = route = self._generator.choice(list(STREAMS))
        self._input = messages = mutate_document(STREAMS[route], self._generator)
        try:
            if refusal := await send_stream(gateway.http, route, messages):
                assert refusal[0] == 1008, f"close code {refusal[0]}"
                check_reason(refusal[1])
            await gateway.send_control("c", "end")  # else a pause in this input would mute the next
            chunks, gateway.backend.chunks = gateway.backend.chunks, []
            self.chunk_count += sum(isinstance(chunk, AudioChunk | TextChunk) for chunk in chunks)
            assert all(validate_chunk(chunk) == chunk for chunk in chunks), "a chunk changed in encoding"
            self.outcome_counts[route, "refused" if refusal else "accepted"] += 1
        except Exception as error:
            self._record_failure(error)

    def _record_failure(self, error: object) -> None:
        self.outcome_counts[self._target, "failed"] += 1
        if (failure := f"{self._target}: {error!r:.200}") not in self.failures:
            self.failures.add(failure)
            print(f"{failure}\n  {self._input!r:.1500}", flush=True)


async def run_fuzzer(fuzzer: Fuzzer, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    async with run_gateway() as gateway:
        while time.monotonic() < deadline:
            await fuzzer.fuzz_stream(gateway)
            for _ in range(PARSER_INPUTS_PER_STREAM):
                fuzzer.fuzz_parser()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    fuzzer, start_time, start_cpu_time = Fuzzer(arguments.seed), time.monotonic(), time.process_time()
    logging.getLogger().addHandler(fuzzer)
    asyncio.run(run_fuzzer(fuzzer, 60 * arguments.minutes))
    for (target, outcome), input_count in sorted(fuzzer.outcome_counts.items()):
        print(f"{target}: {input_count:,} {outcome}")
    print(f"{fuzzer.chunk_count:,} audio and text chunks were validated")
    print(
        f"{fuzzer.outcome_counts.total():,} inputs in {time.monotonic() - start_time:.0f} s, "
        f"with {time.process_time() - start_cpu_time:.0f} s of CPU; {len(fuzzer.failures)} distinct failures"
    )
    sys.exit(bool(fuzzer.failures))


if __name__ == "__main__":
    main()

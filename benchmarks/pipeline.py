"""Run clips through the whole pipeline.

As a script, it answers each pickled list of clips on stdin with the clips' pickled turns on stdout, and each
list of JSON chunks with its turn count. It uses only the public API, so that any release can run it.
"""

import pickle
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING

from erc_stream import AudioChunk, Chunk, EndChunk, Engine, TurnEvent

if TYPE_CHECKING:
    from benchmarks.speech_sets import Clip

_CHUNK_SECONDS = 0.1


def create_chunks(clips: list[Clip], seconds: float) -> Iterator[Chunk]:
    for clip in clips:
        size = round(seconds * clip.rate_hz)
        for first in range(0, len(clip.samples), size):
            yield AudioChunk(
                conversation=clip.name,
                speaker="caller",
                role=clip.role,
                start=first / clip.rate_hz,
                encoding="pcm16",
                rate=clip.rate_hz,
                data=clip.samples[first : first + size].tobytes(),
            )
        yield EndChunk(conversation=clip.name)


def get_turns(engine: Engine, clips: list[Clip]) -> list[list[TurnEvent]]:
    results: dict[str, list[TurnEvent]] = {clip.name: [] for clip in clips}
    for event in engine.process(create_chunks(clips, _CHUNK_SECONDS)):
        if isinstance(event, TurnEvent):
            results[event.conversation].append(event)
    return list(results.values())


def answer_request(engine: Engine, request: list) -> object:
    if isinstance(request[0], bytes):
        return sum(isinstance(event, TurnEvent) for event in engine.process(request))
    return [[(turn.start, turn.end, turn.text) for turn in turns] for turns in get_turns(engine, request)]


def main() -> None:
    output = sys.stdout.buffer
    with redirect_stdout(sys.stderr), suppress(EOFError):
        engine = Engine(device="cpu", redact=False)
        while True:
            pickle.dump(answer_request(engine, pickle.load(sys.stdin.buffer)), output)
            output.flush()


if __name__ == "__main__":
    main()

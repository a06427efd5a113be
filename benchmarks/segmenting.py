"""CPU time of the segment stage, on recordings and on live calls. It loads no model but Silero VAD."""

import argparse
import time
import wave
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speech_sets import TELEPHONE_RATE_HZ, read_channels
from erc_stream.media.audio import Samples
from erc_stream.pipeline.embedded.segment_runner import SegmentRunner
from erc_stream.pipeline.segment.inputs import Arrival
from erc_stream.pipeline.segment.stage import SegmentStage
from erc_stream.records.chunks import AudioChunk, EndChunk
from erc_stream.sources.files import open_source

ROLES = ("customer", "agent")
HARPER_VALLEY_CALL_COUNT = 16
CAR_REPAIR_CALL_COUNT = 4
# (chunk, batch) in seconds. A batch has what all calls sent in that time.
LIVE_SCHEDULES = ((0.1, 0.1), (0.02, 0.1), (0.02, 0.02))

type Batch = dict[str, list[Arrival]]


def load_call_sets(data_directory: Path) -> dict[str, list[Samples]]:
    """Return 8 kHz calls as [samples, channels], by set."""
    harper_valley = []
    for path in sorted(data_directory.glob("harper-valley/*-caller.opus"))[:HARPER_VALLEY_CALL_COUNT]:
        sides = [
            read_channels(path.with_name(path.name.replace("caller", side)))[0]
            for side in ("caller", "agent")
        ]
        sample_count = max(map(len, sides))
        harper_valley.append(
            np.stack([np.pad(side, (0, sample_count - len(side))) for side in sides], axis=1)
        )
    car_repair = np.stack(read_channels(data_directory / "calls/car-repair.flac"), axis=1)
    return {"Harper Valley": harper_valley, "car repair": np.array_split(car_repair, CAR_REPAIR_CALL_COUNT)}


def write_recordings(calls: list[Samples], directory: Path) -> list[Path]:
    paths = [directory / f"{index}.wav" for index in range(len(calls))]
    for path, samples in zip(paths, calls, strict=True):
        with wave.open(str(path), "wb") as file:
            file.setparams((len(ROLES), 2, TELEPHONE_RATE_HZ, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
    return paths


def segment_recordings(stage: SegmentStage, paths: list[Path]) -> list[object]:
    runner = SegmentRunner(stage, lambda: 0, print)
    return [segment for path in paths for segment in runner.process_chunks(open_source(path, ROLES))]


def generate_arrivals(name: str, samples: Samples, chunk_seconds: float) -> Iterator[Arrival]:
    sample_count = round(chunk_seconds * TELEPHONE_RATE_HZ)
    for first in range(0, len(samples), sample_count):
        start = first / TELEPHONE_RATE_HZ
        for channel, role in enumerate(ROLES):
            data = samples[first : first + sample_count, channel].tobytes()
            chunk = AudioChunk(
                conversation=name,
                speaker=role,
                role=role,
                start=start,
                encoding="pcm16",
                rate=TELEPHONE_RATE_HZ,
                data=data,
            )
            yield Arrival(chunk, start + chunk_seconds)
    yield Arrival(EndChunk(conversation=name), start + chunk_seconds)


def build_batches(calls: list[Samples], chunk_seconds: float, batch_seconds: float) -> list[Batch]:
    batches: dict[int, Batch] = {}
    for index, samples in enumerate(calls):
        arrivals = generate_arrivals(str(index), samples, chunk_seconds)
        for number, group in groupby(arrivals, lambda arrival: int((arrival.at - 0.001) / batch_seconds)):
            batches.setdefault(number, {})[str(index)] = list(group)
    return list(batches.values())


def segment_batches(stage: SegmentStage, batches: list[Batch]) -> list[object]:
    states = {name: stage.create_state(name, 0) for name in batches[0]}
    segments = []
    for batch in batches:
        for state, outputs in stage([(states[name], arrivals) for name, arrivals in batch.items()]):
            states[state.conversation] = state
            segments += outputs
    return segments


def measure_cpu_seconds(run: Callable[[SegmentStage], object]) -> float:
    stage, start = SegmentStage(), time.process_time()
    run(stage)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds harper-valley/ and calls/")
    print("| Calls | Input | CPU ms per second of a stereo call |\n|---|---|---|")
    for set_name, calls in load_call_sets(parser.parse_args().data).items():
        with TemporaryDirectory() as directory:
            paths = write_recordings(calls, Path(directory))
            cpu_seconds = {"WAV files": measure_cpu_seconds(partial(segment_recordings, paths=paths))}
        for chunk_seconds, batch_seconds in LIVE_SCHEDULES:
            batches = build_batches(calls, chunk_seconds, batch_seconds)
            label = f"live, {chunk_seconds * 1000:g} ms chunks, a batch every {batch_seconds * 1000:g} ms"
            cpu_seconds[label] = measure_cpu_seconds(partial(segment_batches, batches=batches))
        audio_seconds = sum(map(len, calls)) / TELEPHONE_RATE_HZ
        for label, seconds in cpu_seconds.items():
            print(f"| {set_name} | {label} | {1000 * seconds / audio_seconds:.2f} |")


if __name__ == "__main__":
    main()

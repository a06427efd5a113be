"""Throughput on speech and transcripts, and word error rate, beside another checkout and faster-whisper.

    python -m benchmarks.throughput --data DIRECTORY --baseline CHECKOUT/.venv/bin/python

The systems alternate on blocks of clips, so that a change in the machine's speed affects all of them.
faster-whisper gets the reference utterances, and takes about the same time for each. By default its time is
extrapolated from an evenly spaced sample of them, and it has no word error rate.
"""

import argparse
import pickle
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import replace
from itertools import batched, count
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import psutil

from benchmarks import pipeline
from benchmarks.peers import FasterWhisper
from benchmarks.speech_sets import (
    SPEECH_PAD_SECONDS,
    Clip,
    compute_word_error_rate,
    load_car_repair,
    load_harper_valley,
    load_librispeech,
)
from benchmarks.transcripts import interleave_conversations

_BLOCK_CLIP_COUNT = 100
_TRANSCRIPT_TURN_COUNT, _BLOCK_TURN_COUNT = 600, 150
_WARM_UP_SECONDS = 20
_CURRENT, _BASELINE, _PEER = "this checkout", "baseline", "faster-whisper"

type Turn = tuple[float, float, str]


class PipelineProcess(psutil.Popen):
    """The pipeline of the erc-stream that is installed for `interpreter`, in a child process."""

    def __init__(self, interpreter: str) -> None:
        super().__init__(
            [interpreter, "-P", pipeline.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def get_turns(self, clips: list[Clip]) -> list[list[Turn]]:
        """Return the start, end and text of each turn of each of `clips`."""
        return self.send_request([SimpleNamespace(**vars(clip)) for clip in clips])

    def send_request(self, request: list) -> Any:
        """Return `pipeline.answer_request` of `request`."""
        pickle.dump(request, self.stdin)
        self.stdin.flush()
        return pickle.load(self.stdout)

    def get_cpu_seconds(self) -> float:
        """Return the CPU time so far, with that of its running and exited descendants."""
        return sum(sum(process.cpu_times()[:4]) for process in [self, *self.children(recursive=True)])


def slice_utterance(clip: Clip, start: float, end: float):
    first, last = max(start - SPEECH_PAD_SECONDS, 0), end + SPEECH_PAD_SECONDS
    return clip.samples[int(first * clip.rate_hz) : int(last * clip.rate_hz)]


def count_split_utterances(clips: list[Clip], all_turns: list[list[Turn]]) -> int:
    """Count the reference utterances that contain the midpoints of two or more turns."""
    return sum(
        sum(start < (turn_start + turn_end) / 2 < end for turn_start, turn_end, _ in turns) > 1
        for clip, turns in zip(clips, all_turns, strict=True)
        for start, end in clip.spans
    )


def compare_systems(
    name: str, clips: list[Clip], processes: dict[str, PipelineProcess], peer: FasterWhisper, sample_size: int
) -> None:
    """Print each system's figures on `clips`. `peer` runs on about `sample_size` utterances."""
    cpu_seconds, all_turns = Counter(), defaultdict(list)
    utterance_indices = count()
    for block in map(list, batched(clips, _BLOCK_CLIP_COUNT, strict=False)):
        for system, process in processes.items():
            start_seconds = process.get_cpu_seconds()
            all_turns[system] += process.get_turns(block)
            cpu_seconds[system] += process.get_cpu_seconds() - start_seconds
        for clip, turns in zip(block, all_turns[_CURRENT][-len(block) :], strict=True):
            if not clip.text:  # without a reference transcript, the pipeline's turns are the utterances
                clip.spans.extend((start, end) for start, end, _ in turns)
        stride = max(sum(len(clip.spans) for clip in clips) // sample_size, 1)
        start_seconds = time.process_time()
        all_turns[_PEER] += [
            [
                (*span, peer(slice_utterance(clip, *span)))
                for span in clip.spans
                if not next(utterance_indices) % stride
            ]
            for clip in block
        ]
        cpu_seconds[_PEER] += time.process_time() - start_seconds

    durations = [end - start for clip in clips for start, end in clip.spans]
    cpu_seconds[_PEER] *= len(durations) / sum(map(len, all_turns[_PEER]))
    print(f"{name}: {len(durations)} utterances, {sum(durations):.0f} s of speech")
    for system, seconds in cpu_seconds.items():
        figures = [f"{sum(durations) / seconds:5.1f} speech seconds per CPU second"]
        if clips[0].text and (system != _PEER or stride == 1):
            texts = [" ".join(text for *_, text in turns) for turns in all_turns[system]]
            figures.append(f"word error rate {compute_word_error_rate(clips, texts):.2f}")
        if clips[0].text and system != _PEER:
            figures.append(f"{count_split_utterances(clips, all_turns[system])} utterances split")
        if system != _CURRENT:
            figures.append(f"speedup of {_CURRENT} {seconds / cpu_seconds[_CURRENT]:.2f}x")
        print(f"  {system:<15}", "; ".join(figures), flush=True)


def compare_on_transcripts(processes: dict[str, PipelineProcess]) -> None:
    """Print each system's turns per CPU second on the first conversations of the service corpus."""
    chunks = sorted(interleave_conversations(_TRANSCRIPT_TURN_COUNT, "text"), key=lambda c: c.conversation)
    cpu_seconds, turn_counts = Counter(), Counter()
    for block in batched(map(msgspec.json.encode, chunks), _BLOCK_TURN_COUNT, strict=False):
        for system, process in processes.items():
            start_seconds = process.get_cpu_seconds()
            turn_counts[system] += process.send_request(list(block))
            cpu_seconds[system] += process.get_cpu_seconds() - start_seconds
    print(f"transcripts: {len(chunks)} turns")
    for system, seconds in cpu_seconds.items():
        print(f"  {system:<15} {turn_counts[system] / seconds:5.1f} turns per CPU second", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds librispeech/ and calls/")
    parser.add_argument("--baseline", help="the Python interpreter of another checkout's environment")
    parser.add_argument("--peer-utterances", type=int, default=14, help="of each set; 400 runs all of them")
    parser.add_argument("--max-clips", type=int, help="of each set, for a quick check")
    arguments = parser.parse_args()
    loaders = {
        "car repair": load_car_repair,
        "Harper Valley": load_harper_valley,
        "LibriSpeech": load_librispeech,
    }
    interpreters = {_CURRENT: sys.executable} | (
        {_BASELINE: arguments.baseline} if arguments.baseline else {}
    )
    with ExitStack() as stack:
        processes = {
            system: stack.enter_context(PipelineProcess(path)) for system, path in interpreters.items()
        }
        peer, clip = FasterWhisper(), load_car_repair(arguments.data)[0]
        for process in processes.values():
            process.get_turns([replace(clip, samples=slice_utterance(clip, 0, _WARM_UP_SECONDS))])
        for name, load_clips in loaders.items():
            clips = load_clips(arguments.data)[: arguments.max_clips]
            compare_systems(name, clips, processes, peer, arguments.peer_utterances)
        compare_on_transcripts(processes)


if __name__ == "__main__":
    main()

"""Check a GPU against the CPU, and measure its throughput and its live calls.

    python -m benchmarks.gpu --data DIRECTORY [--device cuda] [--parts agreement throughput live]

agreement   The transcripts and labels of real calls on the device and on the CPU. The exit status is 1 if
            they differ by more than int8 rounding explains.
throughput  One process, beside a batched transformers pipeline: Whisper, then a text classifier.
live        The most live calls that `serve` holds on the device: see `benchmarks.capacity`.
"""

import argparse
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import batched, cycle, islice
from pathlib import Path
from statistics import fmean, median
from time import monotonic

import jiwer
import torch
from transformers import pipeline

from benchmarks.pipeline import create_chunks
from benchmarks.speech_sets import (
    WHISPER_MODEL_ID,
    Clip,
    compute_word_error_rate,
    load_car_repair,
    load_harper_valley,
    load_librispeech,
    to_wideband_waveform,
)
from erc_stream import EmotionEvent, Engine, Event, TurnEvent
from erc_stream.config import DEFAULT_MAX_CALLS, DEFAULT_MODEL, AnalyseConfig
from erc_stream.errors import ErcError
from erc_stream.inference.devices import get_serving_dtype, pick_device
from erc_stream.inference.model_cache import fetch_model
from erc_stream.inference.transformers_logging import silence_transformers
from erc_stream.models.bundle import open_bundle
from erc_stream.pipeline.analyse.loading import AnalyseStageLoader
from erc_stream.pipeline.embedded.analyse_runner import AnalyseRunner
from erc_stream.pipeline.embedded.segment_runner import SegmentRunner
from erc_stream.pipeline.scheduling.scheduler import SchedulingPolicy
from erc_stream.pipeline.segment.stage import SegmentStage
from tests.support.output_filters import filter_by_type, normalize_words

PARTS = "agreement", "throughput", "live"

_MAX_WORD_DIFFERENCE_PERCENT = 5.0
_MAX_LABEL_DIFFERENCE_PERCENT = 5.0
_CHUNK_SECONDS = 1.0
_WARM_UP_CLIP_COUNT, _LATENCY_CLIP_COUNT = 200, 20
_PEER_BATCH_SIZE = 64

type TimedRun = Callable[[list[Clip]], tuple[float, list[str]]]
"""Returns the seconds that a system takes for the clips, and each clip's text."""


def raise_error(error: ErcError) -> None:
    raise error


def join_turn_texts(clips: list[Clip], events: Iterable[Event]) -> list[str]:
    texts = defaultdict(list)
    for turn in filter_by_type(TurnEvent, events):
        texts[turn.conversation].append(turn.text)
    return [" ".join(texts[clip.name]) for clip in clips]


def check_agreement(clips: list[Clip], engine: Engine, cpu_engine: Engine) -> bool:
    """Print how the events of `engine` differ from those of `cpu_engine`, and return whether they agree."""
    runs = [list(one.process(create_chunks(clips, _CHUNK_SECONDS))) for one in (cpu_engine, engine)]
    word_percent = 100 * jiwer.wer(
        *([normalize_words(text) for text in join_turn_texts(clips, events)] for events in runs)
    )
    expected, actual = (
        {(event.conversation, event.start): event for event in filter_by_type(EmotionEvent, events)}
        for events in runs
    )
    pairs = [(event, actual[key]) for key, event in expected.items() if key in actual]
    turn_count = len(expected.keys() | actual.keys())  # a turn that only one device has is a difference
    equal_count = sum((one.emotion, one.inputs) == (other.emotion, other.inputs) for one, other in pairs)
    label_percent = 100 * (1 - equal_count / turn_count)
    score_difference = fmean(
        [max(abs(one.scores[label] - other.scores[label]) for label in one.scores) for one, other in pairs]
        or [1.0]
    )
    has_passed = (
        word_percent <= _MAX_WORD_DIFFERENCE_PERCENT and label_percent <= _MAX_LABEL_DIFFERENCE_PERCENT
    )
    print(
        f"agreement with the CPU: {'passed' if has_passed else 'FAILED'}; {word_percent:.1f}% of words "
        f"and {label_percent:.1f}% of {turn_count} labels differ; a turn's scores by {score_difference:.3f}",
        flush=True,
    )
    return has_passed


def create_pipeline_run(engine: Engine) -> TimedRun:
    """Both stages in one process, as `analyze` runs them."""

    def run_pipeline(clips: list[Clip]) -> tuple[float, list[str]]:
        start_time = monotonic()
        events = list(engine.process(create_chunks(clips, _CHUNK_SECONDS)))
        return monotonic() - start_time, join_turn_texts(clips, events)

    return run_pipeline


def create_model_process_run(loader: AnalyseStageLoader) -> TimedRun:
    """The analyse stage alone, as in `serve` and on Kafka, where other processes segment the audio."""

    def run_analyse_stage(clips: list[Clip]) -> tuple[float, list[str]]:
        segment_runner = SegmentRunner(SegmentStage(), lambda: 0, raise_error)
        segments = list(segment_runner.process_chunks(create_chunks(clips, _CHUNK_SECONDS)))
        runner = AnalyseRunner(loader.load_stage_for_segments, lambda: 0, raise_error)
        batches, start_time = batched(segments, SchedulingPolicy().max_batch_size, strict=False), monotonic()
        events = [event for batch in batches for event in runner.process_segments(batch)]
        return monotonic() - start_time, join_turn_texts(clips, events)

    return run_analyse_stage


def create_transformers_run(device: str) -> TimedRun:
    """The peer gets the reference utterances, and runs neither a voice model nor a cause model."""
    torch.backends.cuda.enable_cudnn_sdp(False)  # as erc-stream does, so that the peer is not held back
    options = {"device": device, "dtype": get_serving_dtype(device), "batch_size": _PEER_BATCH_SIZE}
    recognize = pipeline("automatic-speech-recognition", str(fetch_model(WHISPER_MODEL_ID)), **options)
    encoder = fetch_model(open_bundle(DEFAULT_MODEL).config.encoder.base)
    classify = pipeline("text-classification", str(encoder), **options)

    def run_transformers(clips: list[Clip]) -> tuple[float, list[str]]:
        start_time = monotonic()
        waveforms = [to_wideband_waveform(clip.samples) for clip in clips]
        texts = [result["text"] for result in recognize(waveforms, generate_kwargs={"num_beams": 1})]
        classify(texts)
        return monotonic() - start_time, texts

    return run_transformers


def compare_throughput(clips: list[Clip], runs: dict[str, TimedRun], run_count: int) -> None:
    """Print the median figures of each of `runs` on `clips`, and their ratio to those of the first."""
    audio_seconds, peer_seconds = sum(len(clip.samples) / clip.rate_hz for clip in clips), None
    for name, run in runs.items():
        run(clips[:_WARM_UP_CLIP_COUNT])
        durations, texts = zip(*(run(clips) for _ in range(run_count)), strict=True)
        seconds = median(durations)
        peer_seconds = peer_seconds or seconds
        latency = median(run([clip])[0] for clip in clips[:_LATENCY_CLIP_COUNT])
        print(
            f"{name:<25} {audio_seconds / seconds:6.0f} audio seconds per second "
            f"({peer_seconds / seconds:.1f}x); {1000 * latency:.0f} ms for one utterance; "
            f"word error rate {compute_word_error_rate(clips, texts[0]):.2f}",
            flush=True,
        )


def measure_live_calls(data_directory: Path, device: str, capacity_flags: Sequence[str]) -> bool:
    """Run `benchmarks.capacity` on `device`, and return whether it succeeded."""
    command = [sys.executable, "-m", "benchmarks.capacity", "--data", data_directory, *capacity_flags]
    serve_flags = f"--device={device}", f"--max-connections={2 * DEFAULT_MAX_CALLS}"
    return subprocess.run([*command, "--", *serve_flags], check=False).returncode == 0


def run_recorded_parts(arguments: argparse.Namespace, device: str) -> bool:
    """Run the parts that need no server, and return whether they passed."""
    loader, has_passed = AnalyseStageLoader(AnalyseConfig(device=device, redact=False)), True
    engine, start_time = Engine.from_loader(loader), monotonic()
    engine.warm_up()
    print(f"{device}: loaded and warmed up in {monotonic() - start_time:.1f} s", flush=True)
    if "agreement" in arguments.parts:
        calls = [*load_car_repair(arguments.data), *load_harper_valley(arguments.data)][: arguments.sides]
        clips = [
            replace(clip, samples=clip.samples[: arguments.side_seconds * clip.rate_hz]) for clip in calls
        ]
        has_passed = check_agreement(clips, engine, Engine(device="cpu", redact=False))
    if "throughput" in arguments.parts:
        repeated = islice(cycle(load_librispeech(arguments.data)), arguments.utterances)
        runs = {
            "transformers": create_transformers_run(device),
            "erc-stream, both stages": create_pipeline_run(engine),
            "erc-stream, analyse stage": create_model_process_run(loader),
        }
        clips = [replace(clip, name=str(number)) for number, clip in enumerate(repeated)]
        compare_throughput(clips, runs, arguments.runs)
    return has_passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds librispeech/, calls/, harper-valley/")
    parser.add_argument("--device", default="cuda", help="cpu only checks that the benchmark runs")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sides", type=int, help="the call sides of `agreement`; default: all")
    parser.add_argument("--side-seconds", type=int, default=600, help="the most audio of each")
    parser.add_argument("--utterances", type=int, default=600, help="of `throughput`")
    parser.add_argument("--runs", type=int, default=3, help="of `throughput`")
    parser.add_argument("flags", nargs="*", help="after --, for `benchmarks.capacity`")
    arguments = parser.parse_args()
    device, results = pick_device(arguments.device), []
    if "live" in arguments.parts:  # first, while this process holds no GPU memory
        results.append(measure_live_calls(arguments.data, device, arguments.flags))
    if set(arguments.parts) != {"live"}:
        with silence_transformers():
            results.append(run_recorded_parts(arguments, device))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()

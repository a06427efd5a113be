"""The most live calls that hold a p95 latency under 1.5 s, as the median of three searches.

python -m benchmarks.capacity --data DIRECTORY [--cores 1] [--system kafka] [-- FLAGS OF serve OR worker]
python -m benchmarks.capacity --data DIRECTORY --executable CHECKOUT/.venv/bin/erc-stream
python -m benchmarks.capacity --data DIRECTORY --calls 1 --seconds 240 --sets car-repair

The last form measures fixed loads, and does not search. It needs Linux.
"""

import argparse
import os
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import inf, sqrt
from pathlib import Path
from statistics import median_low

from benchmarks.live_calls import (
    CALL_SETS,
    CallLoad,
    LiveSystem,
    LoadResult,
    Recording,
    load_call_audio,
    run_load,
    start_serve,
)

LATENCY_LIMIT_SECONDS = 1.5
_TARGET_UTILIZATION = 0.92
_MAX_GROWTH_FACTOR = 3.0
_PROBE_CALLS_PER_CORE, _PROBE_SECONDS = 6, 8.0


@dataclass(frozen=True)
class Trial:
    """`utilization` is the share of the cores that the system and the load generator used."""

    call_count: int
    has_passed: bool
    utilization: float
    memory_bytes: int = 0

    def extrapolate_capacity(self) -> int:
        """The calls that would nearly fill the cores at this trial's CPU time per call."""
        return max(int(self.call_count * _TARGET_UTILIZATION / max(self.utilization, 0.01)), 1)


def find_capacity(run_trial: Callable[[int], Trial], first_count: int, resolution: float) -> Trial | None:
    """Return a passed trial such that one with a share of `resolution` more calls, at most, has failed.

    From `first_count`, the steps double until one trial has passed and one has failed. Then it bisects.
    The result is None if one call fails.
    """
    best, failed_count, call_count = None, inf, first_count
    for step in count():
        trial = run_trial(call_count)
        best, failed_count = (trial, failed_count) if trial.has_passed else (best, call_count)
        passed_count, factor = best.call_count if best else 0, (1 + resolution) ** 2**step
        if failed_count <= max(passed_count + 1, passed_count * (1 + resolution)):
            break
        if best and failed_count < inf:
            estimate = sqrt(passed_count * failed_count)
        elif best:
            estimate = min(
                max(call_count * factor, best.extrapolate_capacity()), call_count * _MAX_GROWTH_FACTOR
            )
        else:
            estimate = call_count / min(factor, _MAX_GROWTH_FACTOR) + 1
        call_count = int(min(max(estimate, passed_count + 1), failed_count - 1))
    return best


def describe_result(call_count: int, result: LoadResult) -> str:
    latency = "aborted"
    if not result.is_aborted:
        median, p95 = result.compute_latency(50), result.compute_latency(95)
        latency = f"{len(result.turns)} turns, median {median:.3f} s, p95 {p95:.3f} s"
    return (
        f"{call_count} calls: {latency}; {result.system_cores:.2f} cores, and {result.generator_cores:.2f} "
        f"to generate the load; {result.peak_memory_bytes / 1e6:.0f} MB"
    )


def run_trial(
    system: LiveSystem, recordings: list[Recording], seconds: float, seed: int, call_count: int
) -> Trial:
    result = run_load(system, CallLoad(recordings, call_count, seconds, seed, LATENCY_LIMIT_SECONDS))
    print(f"  {describe_result(call_count, result)}", flush=True)
    utilization = (result.system_cores + result.generator_cores) / os.process_cpu_count()
    has_passed = result.compute_latency(95) < LATENCY_LIMIT_SECONDS
    return Trial(call_count, has_passed, utilization, result.peak_memory_bytes)


def measure_capacity(system: LiveSystem, recordings: list[Recording], arguments: argparse.Namespace) -> str:
    """Each search starts from the result of the one before it, and plays other parts of the recordings."""
    probe_count, trials = _PROBE_CALLS_PER_CORE * os.process_cpu_count(), []
    first_count = (
        arguments.guess
        or run_trial(system, recordings, _PROBE_SECONDS, 0, probe_count).extrapolate_capacity()
    )
    for seed in range(arguments.runs):
        run_seeded_trial = partial(run_trial, system, recordings, arguments.seconds, seed)
        trials.append(
            find_capacity(run_seeded_trial, first_count, arguments.resolution) or Trial(0, False, 0)
        )
        first_count = max(trials[-1].call_count, 1)
    counts = [trial.call_count for trial in trials]
    memory_bytes = max(trial.memory_bytes for trial in trials)
    return f"{median_low(counts)} calls (runs: {', '.join(map(str, counts))}), {memory_bytes / 1e6:.0f} MB"


@contextmanager
def start_system(arguments: argparse.Namespace) -> Iterator[LiveSystem]:
    if arguments.system == "serve":
        with start_serve(*arguments.flags, executable=arguments.executable) as system:
            yield system
        return
    from benchmarks.kafka_deployment import start_kafka_system

    with start_kafka_system(*arguments.flags) as kafka:
        yield LiveSystem(kafka.gateway_url, kafka.dashboard_url, list(kafka.processes.values()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds calls/ and harper-valley/")
    parser.add_argument("--sets", nargs="+", choices=CALL_SETS, default=CALL_SETS)
    parser.add_argument("--system", choices=("serve", "kafka"), default="serve")
    parser.add_argument("--executable", type=Path, help="the erc-stream of another checkout, for `serve`")
    parser.add_argument("--cores", type=int, help="for the system and the load generator; default: all")
    parser.add_argument("--runs", type=int, default=3, help="the searches for each set")
    parser.add_argument("--seconds", type=float, default=20, help="the length of each call")
    parser.add_argument("--resolution", type=float, default=0.08, help="as a share of the capacity")
    parser.add_argument("--guess", type=int, help="the calls of the first trial; default: by CPU time")
    parser.add_argument("--calls", type=int, nargs="+", help="measure these loads, and do not search")
    parser.add_argument("flags", nargs="*", help="after --, for `serve` or the Kafka workers")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    _, max_file_count = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_file_count, max_file_count))  # one socket a call
    if arguments.cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    with start_system(arguments) as system:
        call_sets = {name: load_call_audio(arguments.data, name) for name in arguments.sets}
        run_load(system, CallLoad(call_sets[arguments.sets[0]], 4, 4))  # the first run of each model is slow
        for name, recordings in call_sets.items():
            title = f"{arguments.executable or arguments.system}, {os.process_cpu_count()} cores, {name}"
            for call_count in arguments.calls or ():
                result = run_load(system, CallLoad(recordings, call_count, arguments.seconds))
                print(f"{title}, {describe_result(call_count, result)}", flush=True)
            if not arguments.calls:
                print(f"{title}: {measure_capacity(system, recordings, arguments)}", flush=True)


if __name__ == "__main__":
    main()

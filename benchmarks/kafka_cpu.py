"""The CPU time of a second of a live call, in `serve` and in each process of a Kafka deployment.

python -m benchmarks.kafka_cpu --data DIRECTORY [--calls 40] [--seconds 20]

Each process's share includes its fixed costs, so choose a load near the capacity.
"""

import argparse
import time
from collections.abc import Mapping
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.kafka_deployment import start_kafka_system
from benchmarks.live_calls import CALL_SETS, CallLoad, LiveSystem, load_call_audio, run_load, start_serve

_IDLE_SECONDS = 4.0


def measure_cpu(system: LiveSystem, processes: Mapping[str, psutil.Process], load: CallLoad) -> str:
    """Play `load`, and describe the CPU milliseconds that each of `processes` took per call and second."""
    parts = {name: LiveSystem("", "", [process]) for name, process in processes.items()}
    run_load(system, CallLoad(load.recordings, 2, 4))  # the first run of each model is slow
    idle_start_seconds = system.read_cpu_seconds()
    time.sleep(_IDLE_SECONDS)
    idle_cores = (system.read_cpu_seconds() - idle_start_seconds) / _IDLE_SECONDS
    start_seconds = {name: part.read_cpu_seconds() for name, part in parts.items()}
    result = run_load(system, load)
    milliseconds = {
        name: 1000 * (part.read_cpu_seconds() - start_seconds[name]) / load.call_count / load.seconds
        for name, part in parts.items()
    }
    shares = ", ".join(f"{name} {value:.1f}" for name, value in milliseconds.items())
    total, p95 = sum(milliseconds.values()), result.compute_latency(95)
    return f"{total:.1f} ms ({shares}); p95 {p95:.2f} s; {idle_cores:.2f} cores when idle"


def describe_chunk_delay(metrics_url: str) -> str:
    families = text_string_to_metric_families(httpx.get(metrics_url, trust_env=False).text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    delay, held = (
        1000 * values[name] / values["erc_delay_seconds_count"]
        for name in ("erc_delay_seconds_sum", "erc_held_seconds_total")
    )
    return f"A chunk is applied {delay:.0f} ms after the broker has it, and is held for {held:.0f} ms of that"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds calls/ and harper-valley/")
    parser.add_argument("--set", choices=CALL_SETS, default="car-repair")
    parser.add_argument("--calls", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=20, help="the length of each call")
    arguments = parser.parse_args()
    load = CallLoad(load_call_audio(arguments.data, arguments.set), arguments.calls, arguments.seconds)
    with start_serve() as system:
        print("serve:", measure_cpu(system, {"serve": system.processes[0]}, load), flush=True)
    with start_kafka_system() as kafka:
        system = LiveSystem(kafka.gateway_url, kafka.dashboard_url, list(kafka.processes.values()))
        print("Kafka:", measure_cpu(system, kafka.processes, load))
        print(describe_chunk_delay(kafka.segment_metrics_url))


if __name__ == "__main__":
    main()

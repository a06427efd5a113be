"""How many processes and threads `serve` uses, from the cores and the memory that it may use."""

import os
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, inf
from pathlib import Path

from erc_stream.config import read_thread_count

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
_CORES_PER_SHARD = 4  # with more threads, a model process would wait for the interpreter lock
_MAX_THREAD_COUNT = 8
_SHARD_MEMORY_BYTES = 1_500_000_000  # with the multilingual models, and the states of its calls
_SEGMENT_PROCESS_MEMORY_BYTES = 500_000_000
_RESERVED_CORE_COUNT = 2  # with a GPU: for the server's process and the model process
_MIN_SEGMENT_PROCESS_CORE_COUNT = 3


@dataclass(frozen=True)
class ProcessLayout:
    """Where the stages run. A count of 0 runs that stage in a thread of the server's process.

    Attributes:
        model_process_count: The processes that each load the models and run the analyse stage.
        segment_process_count: The processes that run the segment stage, for each of those.
        thread_count: The batches that a model process runs at once, on one core each.
    """

    model_process_count: int = 0
    segment_process_count: int = 0
    thread_count: int = 1


@dataclass(frozen=True)
class Resources:
    """What this process and its children may use."""

    core_count: int
    memory_bytes: float
    has_gpu: bool = False


def choose_layout(
    resources: Resources, model_process_count: int | None = None, segment_process_count: int | None = None
) -> ProcessLayout:
    """Return the layout for `resources`. A count that is not None overrides the default."""
    core_count, memory_bytes = resources.core_count, resources.memory_bytes
    if model_process_count is None and resources.has_gpu:
        model_process_count = min(core_count - 1, 1)
    elif model_process_count is None:
        max_count = max(memory_bytes / _SHARD_MEMORY_BYTES, 1)
        model_process_count = int(min(ceil(core_count / _CORES_PER_SHARD), max_count, core_count - 1))
    shard_count = max(model_process_count, 1)
    shard_core_count = ceil(core_count / shard_count)

    if segment_process_count is None and core_count < _MIN_SEGMENT_PROCESS_CORE_COUNT:
        segment_process_count = 0
    elif segment_process_count is None and resources.has_gpu:
        max_count = memory_bytes / shard_count / _SEGMENT_PROCESS_MEMORY_BYTES
        segment_process_count = int(max(min(shard_core_count - _RESERVED_CORE_COUNT, max_count), 1))
    elif segment_process_count is None:
        segment_process_count = ceil(shard_core_count / _CORES_PER_SHARD)

    thread_count = 1
    if model_process_count and not resources.has_gpu:
        thread_count = read_thread_count() or min(shard_core_count, _MAX_THREAD_COUNT)
    return ProcessLayout(model_process_count, segment_process_count, thread_count)


def detect_resources(*, has_gpu: bool, cgroup_directory: Path = _CGROUP_DIRECTORY) -> Resources:
    """Return the cores of this process's affinity and the machine's memory, within a container's limits."""
    core_count, memory_bytes = os.process_cpu_count() or 1, inf
    with suppress(AttributeError, ValueError, OSError):  # Windows has no `sysconf`
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # without a limit, each file holds "max"
        memory_bytes = min(memory_bytes, int((cgroup_directory / "memory.max").read_text()))
    with suppress(OSError, ValueError):
        quota, period = map(int, (cgroup_directory / "cpu.max").read_text().split())
        core_count = min(core_count, ceil(quota / period))
    return Resources(core_count, memory_bytes, has_gpu)

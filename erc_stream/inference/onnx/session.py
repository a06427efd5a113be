"""Create ONNX Runtime sessions."""

from functools import cache
from pathlib import Path
from threading import Lock

import onnxruntime

from erc_stream.errors import ModelError, get_first_line

_ALLOCATOR_LOCK = Lock()  # registering a second allocator raises an error


@cache
def _register_shared_allocator() -> None:
    """Without an arena, page faults take a third of the time. One arena per session wastes memory."""
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory_info = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory_info, onnxruntime.OrtArenaCfg({}))


def open_session(path: Path, thread_count: int = 1) -> onnxruntime.InferenceSession:
    """Open the graph at `path`. Runs may be concurrent; each uses `thread_count - 1` extra threads."""
    options = onnxruntime.SessionOptions()
    options.inter_op_num_threads, options.intra_op_num_threads = 1, thread_count
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    options.enable_mem_pattern = False
    with _ALLOCATOR_LOCK:
        _register_shared_allocator()
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise ModelError(f"{path.parent}: {get_first_line(error)}; delete it to rebuild it") from error

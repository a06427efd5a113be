"""Record a function's GPU kernels once as a CUDA graph, and launch them all with one call."""

from collections.abc import Callable
from threading import Lock

import torch

from erc_stream.errors import ModelError, get_first_line

type CaptureFunction = Callable[[Callable[[], None]], Callable[[], None]]
"""Maps a function to one with the same effects on tensors. See `CudaGraphPool.capture_function`."""

# A process can capture one graph at a time. A replay takes the lock too, since both use the state of the
# device's random generator.
_GRAPH_LOCK = Lock()


class CudaGraphPool:
    """Graphs on `device` that share the memory of their intermediate tensors.

    They can be replayed in any order, since none keeps a result in that memory, but only on one stream.
    Release them together: they may share one cuBLAS workspace, which torch frees with any of them.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._pool = torch.cuda.graph_pool_handle()

    def capture_function(self, function: Callable[[], None]) -> Callable[[], None]:
        """Run `function` once, capture it, and return a function that replays its kernels.

        A replay runs no Python. So `function` must read its inputs from tensors that outlive the graph, write
        its results into such tensors in place, and neither copy to or from the host nor wait for the device.

        Raises:
            ModelError: The capture failed.
        """
        with _GRAPH_LOCK, torch.cuda.device(self._device):
            graph = torch.cuda.CUDAGraph()
            try:
                # A first call creates handles and loads kernels, which a capture forbids.
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    function()
                # The default mode, "global", would fail if another model allocated memory in another thread.
                with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                    function()
            except RuntimeError as error:
                raise ModelError(
                    f"cannot capture a CUDA graph on {self._device} ({get_first_line(error)}): "
                    "check the GPU's free memory and its driver, or set ERC_DEVICE=cpu"
                ) from error

        def replay_graph() -> None:
            with _GRAPH_LOCK:
                graph.replay()

        return replay_graph

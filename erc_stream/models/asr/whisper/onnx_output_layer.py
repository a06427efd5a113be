"""The decoder's output layer on ONNX Runtime: from its states to logits, or to the best tokens."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from erc_stream.inference.onnx.session import open_session
from erc_stream.models.asr.whisper.backend import list_best_tokens
from erc_stream.models.asr.whisper.checkpoint import WhisperCheckpoint


class OnnxOutputLayer:
    """The output layer of `checkpoint`, whose graphs are in `directory`, on `thread_count` threads."""

    def __init__(self, checkpoint: WhisperCheckpoint, directory: Path, thread_count: int) -> None:
        self._suppressed_tokens = np.array(checkpoint.generation_config.suppress_tokens, np.int64)
        self._logits_graph = open_session(directory / "logits.onnx", thread_count)

    def compute_logits(self, states: NDArray[np.float32]) -> NDArray[np.float32]:
        """Map `states`, [rows, width], to [rows, vocabulary]."""
        logits: NDArray[np.float32] = self._logits_graph.run(None, {"x": states})[0]
        return logits

    def select_tokens(self, states: NDArray[np.float32]) -> list[tuple[int, float]]:
        """Return each row's most probable token that is not suppressed, and its log-probability."""
        logits = self.compute_logits(states)
        logits[:, self._suppressed_tokens] = -np.inf
        return list_best_tokens(logits)

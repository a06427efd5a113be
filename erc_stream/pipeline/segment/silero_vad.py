"""Utterance-level VAD with Silero. It rejects the music, tones and loud noise that pass WebRTC VAD."""

from importlib.metadata import distribution
from math import inf
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file

from erc_stream.errors import ModelError, get_first_line
from erc_stream.media.audio import Samples, Waveform, normalize_peak
from erc_stream.records.segments import SAMPLE_RATE

SPEECH_ONSET_PROBABILITY = 0.7
SPEECH_OFFSET_PROBABILITY = 0.35
EDGE_WINDOW_COUNT = 28  # 0.9 s
GRAPH_PATH = Path(__file__).with_suffix(".onnx")
"""The binary form of `silero_vad.onnxtxt`. Parsing that at run time would import onnx, which takes 0.15 s."""
_HOP_SAMPLES = 512
_CONTEXT_SAMPLES = 64
_HOP_SECONDS = _HOP_SAMPLES / SAMPLE_RATE
_MIN_ONSET_WINDOW_COUNT = 3
_MIN_PREFIX_WINDOW_COUNT = 14  # an utterance's padding and its first syllable
_PREFIX_MARGIN_WINDOW_COUNT = 3
_INITIAL_STATE = (np.zeros((1, 1, 128), np.float32),) * 2

type LstmState = tuple[Waveform, ...]


class SileroVad:
    """A stateless VAD that runs once per closed utterance.

    Args:
        edge_window_count: If this many 32 ms windows at each end contain speech, the middle is not evaluated.
    """

    def __init__(self, edge_window_count: int = EDGE_WINDOW_COUNT) -> None:
        self._edge_window_count = edge_window_count
        # The session may refer to the weights' memory, so they are retained.
        self._weights = {
            name: onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(weight))
            for name, weight in _load_weights().items()
        }
        options = onnxruntime.SessionOptions()
        options.inter_op_num_threads = options.intra_op_num_threads = 1
        options.add_external_initializers(list(self._weights), list(self._weights.values()))
        self._session = onnxruntime.InferenceSession(GRAPH_PATH, options, ["CPUExecutionProvider"])

    def __call__(self, samples: Samples, sufficient_end: float = inf) -> tuple[float, float] | None:
        """Return the start and end of the speech, in seconds, or None without speech.

        Args:
            samples: The audio, at 16 kHz.
            sufficient_end: Evaluation may stop once speech lasts until this time, in seconds. The result's
                end is then between this time and the end of the speech.
        """
        # The model's output lags its input, so a word at the very end needs three more windows.
        padded = np.zeros(_CONTEXT_SAMPLES + len(samples) + 3 * _HOP_SAMPLES, np.float32)
        padded[_CONTEXT_SAMPLES : _CONTEXT_SAMPLES + len(samples)] = normalize_peak(samples)
        windows = sliding_window_view(padded, _CONTEXT_SAMPLES + _HOP_SAMPLES)[::_HOP_SAMPLES]
        sufficient_index = int(min(sufficient_end / _HOP_SECONDS, len(windows)))
        indices = self._find_speech_at_edges(windows, sufficient_index) or self._find_speech_windows(
            windows, sufficient_index
        )
        return (
            (indices[0] * _HOP_SAMPLES / SAMPLE_RATE, (indices[-1] + 1) * _HOP_SAMPLES / SAMPLE_RATE)
            if indices
            else None
        )

    def compute_probabilities(
        self, windows: Waveform, state: LstmState = _INITIAL_STATE
    ) -> tuple[list[float], LstmState]:
        """Return the speech probability of each window, and the state after the last.

        Args:
            windows: Consecutive windows: [windows, 576 samples].
            state: The state after the previous window.
        """
        inputs = {"windows": np.ascontiguousarray(windows), "hidden": state[0], "cell": state[1]}
        probabilities, *next_state = self._session.run(None, inputs)
        if not np.isfinite(probabilities).all():
            raise FloatingPointError("Silero VAD returned a probability that is not finite")
        return probabilities.ravel().tolist(), tuple(next_state)

    def _find_speech_at_edges(self, windows: Waveform, sufficient_index: int) -> list[int]:
        """Return the first and last speech window if both edges have speech. The middle is irrelevant."""
        tail_index = len(windows) - self._edge_window_count
        if tail_index <= 1.5 * self._edge_window_count:
            return []
        if not (head_indices := self._find_speech_windows(windows[: self._edge_window_count], 0)):
            return []
        tail_indices = self._find_speech_windows(windows[tail_index:], sufficient_index - tail_index)
        return [head_indices[0], tail_index + tail_indices[-1]] if tail_indices else []

    def _find_speech_windows(self, windows: Waveform, sufficient_index: int) -> list[int]:
        """Evaluate a prefix of `windows`, and the rest unless its speech reaches `sufficient_index`."""
        prefix_count = max(sufficient_index + _PREFIX_MARGIN_WINDOW_COUNT, _MIN_PREFIX_WINDOW_COUNT)
        probabilities, state = self.compute_probabilities(windows[:prefix_count])
        indices = _select_speech_windows(probabilities)
        if prefix_count >= len(windows) or (indices and indices[-1] >= sufficient_index):
            return indices
        return _select_speech_windows(
            probabilities + self.compute_probabilities(windows[prefix_count:], state)[0]
        )


def _select_speech_windows(probabilities: list[float]) -> list[int]:
    """Return the indices of the windows over the offset probability, if enough exceed the onset's."""
    if sum(value > SPEECH_ONSET_PROBABILITY for value in probabilities) < _MIN_ONSET_WINDOW_COUNT:
        return []
    return [index for index, value in enumerate(probabilities) if value > SPEECH_OFFSET_PROBABILITY]


def _load_weights() -> dict[str, Waveform]:
    """Return the published weights under the graph's names, in its shapes."""
    # Importing silero_vad would import torch and limit it to one thread, so only its weights file is used.
    tensors = load_file(
        str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors"))
    )
    # PyTorch orders an LSTM's gates as input, forget, cell, output; ONNX as input, output, forget, cell.
    gate_rows = np.arange(512).reshape(4, -1)[[0, 3, 1, 2]].ravel()
    weights = {
        "stft_weight": tensors["stft_conv.weight"][..., None],
        "lstm_input_weight": tensors["lstm_cell.weight_ih"][None, gate_rows],
        "lstm_hidden_weight": tensors["lstm_cell.weight_hh"][None, gate_rows],
        "lstm_bias": np.hstack([tensors[f"lstm_cell.bias_{kind}"][None, gate_rows] for kind in ("ih", "hh")]),
        "output_weight": tensors["final_conv.weight"][0],
        "output_bias": tensors["final_conv.bias"],
    }
    for layer in ("conv1", "conv2", "conv3", "conv4"):
        weights[f"{layer}_weight"] = tensors[f"{layer}.weight"][..., None]
        weights[f"{layer}_bias"] = tensors[f"{layer}.bias"]
    return weights


def check_silero_vad(silero_vad: SileroVad) -> None:
    """Raise `ModelError` if `silero_vad` fails on a known-good input, which no record can have caused."""
    try:
        silero_vad(np.zeros(SAMPLE_RATE // 2, np.int16))
    except Exception as error:
        raise ModelError(
            f"Silero VAD fails on a known-good input ({get_first_line(error)}); "
            "restart, and reinstall silero-vad and onnxruntime if it fails again"
        ) from error

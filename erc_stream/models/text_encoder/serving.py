"""The text encoder for inference, with merged adapters: int8 ONNX on a CPU, torch on a GPU."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from erc_stream.inference.build_process import run_in_subprocess
from erc_stream.inference.devices import get_serving_dtype
from erc_stream.inference.model_cache import compute_weights_fingerprint, fetch_model, get_or_build_artifact
from erc_stream.inference.onnx import EXPORTER_VERSION
from erc_stream.inference.onnx.session import open_session
from erc_stream.inference.thread_pool import get_worker_count, parallel_map
from erc_stream.models.bundle import ADAPTERS_FILE, Bundle
from erc_stream.models.emotion_cause_model import TextEncoder
from erc_stream.models.text_encoder.embedding_table import EmbeddingTable, write_embedding_table
from erc_stream.models.text_encoder.tokenizer import TokenizedTurn, TurnTokenizer

if TYPE_CHECKING:
    from erc_stream.models.text_encoder.lora_encoder import LoraTextEncoder

_TOKENS_PER_PASS = 192
_MIN_TOKENS_PER_THREAD = 24  # with fewer, reading the weights dominates a pass
_GRAPH_FILE = "encoder.onnx"
_LAYOUT_VERSION = 2  # increment it when the cached files or the graph's inputs change, and the vectors do not


def load_text_encoder(bundle: Bundle, device: str) -> TextEncoder:
    """Load the text encoder of `bundle` with the fastest backend for `device`."""
    return (
        OnnxTextEncoder(bundle)
        if device == "cpu"
        else load_merged_encoder(bundle).to(device, get_serving_dtype(device))
    )


def load_merged_encoder(bundle: Bundle) -> LoraTextEncoder:
    """Load the text encoder of `bundle` in torch and float32, with its adapters merged."""
    # torch, peft and transformers take seconds to import, and a cached int8 encoder needs none.
    from erc_stream.models.text_encoder.lora_encoder import LoraTextEncoder
    from erc_stream.models.weights import read_weights

    encoder = LoraTextEncoder(bundle.config.encoder)
    encoder.load_adapters(read_weights(bundle.directory / ADAPTERS_FILE))
    encoder.merge_adapters()
    return encoder.requires_grad_(False).eval()


class OnnxTextEncoder:
    """The encoder on ONNX Runtime, exported on first use. A turn's vector is the same in any batch."""

    def __init__(self, bundle: Bundle) -> None:
        base_directory = fetch_model(bundle.config.encoder.base)
        base_fingerprint = compute_weights_fingerprint(base_directory)
        version = f"v{EXPORTER_VERSION}.{_LAYOUT_VERSION}"
        directory = get_or_build_artifact(
            f"text-int8-{version}-{bundle.compute_encoder_fingerprint()}-{base_fingerprint}",
            partial(run_in_subprocess, f"{__name__}:_export_encoder", bundle),
        )
        self._session = open_session(directory / _GRAPH_FILE)
        self._tokenize = TurnTokenizer(base_directory, bundle.config.encoder)
        self._hidden_size = bundle.config.graph.text_size
        self._embedding_table = EmbeddingTable(directory, self._hidden_size)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return one vector for each of `texts`: [turns, hidden size]."""
        turns = self._tokenize(texts)
        vectors = np.empty((len(turns), self._hidden_size), dtype=np.float32)

        def encode_group(group: list[int]) -> None:
            vectors[group] = self._encode_tokens([turns[index] for index in group])

        parallel_map(encode_group, _group_by_length([len(turn.ids) for turn in turns]))
        return vectors

    def _encode_tokens(self, turns: list[TokenizedTurn]) -> list[NDArray[np.float32]]:
        lengths = np.array([len(turn.ids) for turn in turns], np.int32)
        token_mask = np.arange(lengths.max()) < lengths[:, None]
        inputs = {
            "word_embeddings": self._embedding_table.read_rows(id_ for turn in turns for id_ in turn.ids),
            "position_ids": token_mask.nonzero()[1],
            "padded_indices": token_mask.cumsum().reshape(token_mask.shape) - 1,
            "token_indices": np.flatnonzero(token_mask),
            "last_positions": lengths - 1,
        }
        [states] = self._session.run(None, inputs)
        return [
            turn_states[turn.context_length :].mean(axis=0)
            for turn, turn_states in zip(turns, np.split(states, lengths.cumsum()[:-1]), strict=True)
        ]


def _group_by_length(lengths: Sequence[int]) -> list[list[int]]:
    """Group the indices of `lengths` by similar length, with about equal token counts per group."""
    order = np.argsort(lengths)
    thread_count = min(get_worker_count(), sum(lengths) // _MIN_TOKENS_PER_THREAD)
    pass_count = max(math.ceil(sum(lengths) / _TOKENS_PER_PASS), thread_count)
    group_indices = (np.take(lengths, order).cumsum() - 1) * pass_count // sum(lengths)
    return [order[group_indices == index].tolist() for index in np.unique(group_indices)]


def _export_encoder(bundle: Bundle, output_directory: Path) -> None:
    from erc_stream.models.text_encoder.centering import center_activations
    from erc_stream.models.text_encoder.onnx_export import write_graph

    encoder = load_merged_encoder(bundle)
    center_activations(encoder)
    write_graph(encoder, output_directory / _GRAPH_FILE)
    write_embedding_table(fetch_model(bundle.config.encoder.base), output_directory)

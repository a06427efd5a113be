"""The conversation graph for inference: ONNX on a CPU, and torch on a GPU."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from erc_stream.inference.onnx.session import open_session
from erc_stream.inference.onnx.traced_network import NETWORK_FILE, get_or_trace_network
from erc_stream.models.bundle import TEXT_BUNDLE, Bundle
from erc_stream.models.graph.arrays import FloatArray, GraphArrays, GraphBackend, GraphBatch, IndexArray

DISTANT_CAUSES_FILE = "distant-causes.onnx"

# The papers' architectures loop over tensor values in Python, which a trace cannot record.
_TRACEABLE_ARCHITECTURES = ("live",)


def load_graph_backend(bundle: Bundle, device: str) -> GraphBackend:
    """Load the graph of `bundle` with the backend that starts fastest on `device`."""
    if device == "cpu" and bundle.config.graph.architecture in _TRACEABLE_ARCHITECTURES:
        return OnnxGraph(bundle)
    from erc_stream.models.graph.architectures import load_graph

    return load_graph(bundle).to(device).eval()


class OnnxGraph:
    """The graph of `bundle` on ONNX Runtime, exported on first use. It is a `GraphBackend`."""

    def __init__(self, bundle: Bundle) -> None:
        config = bundle.config.graph
        key_parts = TEXT_BUNDLE.read_network_identity(bundle, config)
        directory = get_or_trace_network(
            "graph", "erc_stream.models.graph.onnx_export:export_graph", bundle, key_parts
        )
        self._session = open_session(directory / NETWORK_FILE)
        self._distant_session = (
            open_session(directory / DISTANT_CAUSES_FILE) if config.predicts_reason else None
        )
        self._output_names = [node.name for node in self._session.get_outputs()]
        self.modality_sizes = config.modality_sizes
        _, depth, width = next(node.shape for node in self._session.get_inputs() if node.name == "past")
        self.node_shape: tuple[int, int] = depth, width

    def disable_gradients(self) -> AbstractContextManager[object]:
        return nullcontext()

    def predict(self, batch: GraphBatch) -> GraphArrays:
        inputs = {"past": batch.past, "edges": batch.edges}
        for name, size in self.modality_sizes.items():
            turn_indices, vectors = batch.modalities.get(name) or ((), np.empty((0, size)))
            inputs[f"{name}_turn_indices"] = np.asarray(turn_indices, np.int64)
            inputs[f"{name}_vectors"] = np.asarray(vectors, np.float32)
        return GraphArrays(**dict(zip(self._output_names, self._session.run(None, inputs), strict=True)))

    def predict_distant_causes(
        self, sources: FloatArray, targets: FloatArray, same_speaker: IndexArray
    ) -> FloatArray:
        if self._distant_session is None:
            raise NotImplementedError("a graph without `predicts_reason` scores no cause beyond its window")
        inputs = {"sources": sources, "targets": targets, "same_speaker": same_speaker}
        logits: FloatArray = self._distant_session.run(None, inputs)[0]
        return logits

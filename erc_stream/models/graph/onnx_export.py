"""Export a conversation graph to ONNX. `serving.OnnxGraph` runs the result."""

from pathlib import Path

import torch
from torch import Tensor

from erc_stream.inference.onnx.traced_network import NETWORK_FILE
from erc_stream.inference.onnx.tracing import NamedTensors, create_example_tensor, trace_network
from erc_stream.models.bundle import Bundle
from erc_stream.models.graph.architectures import load_graph
from erc_stream.models.graph.arrays import GraphArrays, build_edges
from erc_stream.models.graph.base import ConversationGnn, ModalityInput
from erc_stream.models.graph.edges import Edges
from erc_stream.models.graph.serving import DISTANT_CAUSES_FILE

# (each conversation's past and new speakers, the indices of the new turns that have each modality)
_EXAMPLES: tuple[tuple[list[tuple[str, str]], list[int]], ...] = (
    ([("aba", "bba"), ("c", "dc")], [0, 2, 3]),
    ([("ab" * 8, "cab"), ("", "abb" * 6)], list(range(21))),
    ([("", "a")], []),
)


def export_graph(bundle: Bundle, output_directory: Path) -> None:
    """Write the graph of `bundle` into `output_directory`."""
    graph, window = load_graph(bundle), bundle.config.graph.window

    def run_graph(inputs: NamedTensors) -> NamedTensors:
        modalities = {
            name: ModalityInput(inputs[f"{name}_turn_indices"], inputs[f"{name}_vectors"])
            for name in graph.modality_sizes
        }
        output = graph(graph.standardize_inputs(modalities), inputs["past"], Edges(*inputs["edges"].unbind()))
        # A copy, since two outputs that are one tensor would get one name.
        return {
            name: value.clone()
            for name in GraphArrays._fields
            if (value := getattr(output, name)) is not None
        }

    examples = [_create_example(graph, window, *example) for example in _EXAMPLES]
    trace_network(graph, run_graph, examples, output_directory / NETWORK_FILE)
    if bundle.config.graph.predicts_reason:
        pair_examples = [
            {
                "sources": create_example_tensor(pair_count, *graph.node_shape),
                "targets": create_example_tensor(pair_count, *graph.node_shape).flip(-1),
                "same_speaker": torch.arange(pair_count) % 2,
            }
            for pair_count in (3, 1)
        ]
        trace_network(
            graph,
            lambda inputs: {"causes": graph.score_distant_causes(**inputs)},
            pair_examples,
            output_directory / DISTANT_CAUSES_FILE,
        )


def _create_example(
    graph: ConversationGnn, window: int, speakers: list[tuple[str, str]], turn_indices: list[int]
) -> dict[str, Tensor]:
    inputs = {
        "past": create_example_tensor(sum(len(past) for past, _ in speakers), *graph.node_shape),
        "edges": torch.from_numpy(build_edges(speakers, window)),
    }
    for name, size in graph.modality_sizes.items():
        inputs[f"{name}_turn_indices"] = torch.tensor(turn_indices, dtype=torch.long)
        inputs[f"{name}_vectors"] = create_example_tensor(len(turn_indices), size)
    return inputs

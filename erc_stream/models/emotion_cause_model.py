"""The forward pass of every model: from cached past nodes and new turns to the graph's output."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Final

import numpy as np

from erc_stream.errors import ModelError
from erc_stream.models.graph.arrays import FloatArray, GraphBackend, GraphBatch, IndexArray, build_edges
from erc_stream.models.text_encoder.tokenizer import prepend_context
from erc_stream.models.turns import Node, TurnInput

if TYPE_CHECKING:
    from torch import Tensor

    from erc_stream.models.graph.base import ConversationGnn, GraphOutput
    from erc_stream.models.graph.edges import Edges

ConversationBatch = Sequence[tuple[Sequence[Node], Sequence[TurnInput]]]
type TextEncoder = Callable[[Sequence[str]], FloatArray | Tensor]

_MAX_CONTEXT_TEXT_LENGTH = 300


def memoize_encoder(encode: TextEncoder) -> TextEncoder:
    """Return an encoder that runs `encode` once per text. It keeps every vector, so it is for one batch."""
    vectors: dict[str, FloatArray] = {}

    def encode_new_texts(texts: Sequence[str]) -> FloatArray:
        if new_texts := [text for text in texts if text not in vectors]:
            rows = encode(new_texts)
            vectors.update(
                zip(new_texts, rows if isinstance(rows, np.ndarray) else rows.numpy(force=True), strict=True)
            )
        return np.stack([vectors[text] for text in texts])

    return encode_new_texts


class EmotionCauseModel[Graph: GraphBackend = ConversationGnn]:
    """A text encoder, run once per turn, followed by a causal graph network.

    Args:
        encode: Maps texts to [turns, text size].
        graph: The graph network. Only training needs it to be a torch module.
        window: How many past turns a turn attends to.
        ignored_modalities: Inputs of `graph` that are always treated as missing.
        context_turns: How many previous turns `encode` reads. At most `window` are available.
    """

    def __init__(
        self,
        encode: TextEncoder,
        graph: Graph,
        window: int,
        ignored_modalities: Sequence[str] = (),
        context_turns: int = 0,
    ) -> None:
        self.encode = encode
        self.graph: Final = graph
        self.window = window
        self.context_turns = min(context_turns, window)
        self.modalities = tuple(name for name in graph.modality_sizes if name not in ignored_modalities)

    def __call__(
        self: EmotionCauseModel[ConversationGnn], batch: ConversationBatch
    ) -> tuple[GraphOutput, Edges]:
        """Run `batch` with gradients, for training."""
        return self.graph.run_batch(self.encode_batch(batch))

    def encode_batch(self, batch: ConversationBatch) -> GraphBatch:
        """Encode `batch`: (past nodes, new turns) per conversation, with at least one new turn in total."""
        turns = [turn for _, new in batch for turn in new]
        speakers = [([n.speaker for n in past], [t.speaker for t in new]) for past, new in batch]
        past = self._unpack_nodes([node for nodes, _ in batch for node in nodes])
        modalities = self._encode_modalities(turns, self.build_encoder_inputs(batch))
        return GraphBatch(modalities, past, build_edges(speakers, self.window))

    def build_encoder_inputs(self, batch: ConversationBatch) -> list[str]:
        """Return the argument of `encode` for each new turn of `batch`."""
        if not self.context_turns:
            return [turn.text for _, new in batch for turn in new]
        texts = []
        for past, new in batch:
            history: list[Node | TurnInput] = [*past]
            for turn in new:
                context = [
                    (previous.speaker == turn.speaker, previous.text[-_MAX_CONTEXT_TEXT_LENGTH:])
                    for previous in history[-self.context_turns :]
                ]
                texts.append(prepend_context(turn.text, context))
                history.append(turn)
        return texts

    def pack_node(self, turn: TurnInput, values: FloatArray, reason_probability: float) -> Node:
        """Serialize `values`, a row of `GraphOutput.nodes`, as the node of `turn`.

        It stays float32: rounding would make a prediction depend on the batch boundaries.
        """
        return Node(
            turn.speaker,
            values.astype("<f4").tobytes(),
            turn.text[-_MAX_CONTEXT_TEXT_LENGTH:] if self.context_turns else "",
            0.0 if turn.is_agent else reason_probability,
        )

    def score_distant_causes(self, pairs: Sequence[tuple[Node, Node]]) -> FloatArray:
        """Return the cause logit of each (earlier node, later node) in `pairs`, which is not empty."""
        sources, targets = (self._unpack_nodes(nodes) for nodes in zip(*pairs, strict=True))
        same_speaker = np.array([source.speaker == target.speaker for source, target in pairs], np.int64)
        return self.graph.predict_distant_causes(sources, targets, same_speaker)

    def get_modalities(self, turn: TurnInput) -> tuple[str, ...]:
        """Return the modalities of `turn` that the model uses."""
        is_present = {
            "text": bool(turn.text.strip()),
            "voice": turn.voice is not None,
            "face": turn.face is not None,
        }
        return tuple(name for name in self.modalities if is_present[name])

    def _encode_modalities(
        self, turns: Sequence[TurnInput], texts: Sequence[str]
    ) -> dict[str, tuple[IndexArray, FloatArray | Tensor]]:
        inputs, turn_modalities = {}, [self.get_modalities(turn) for turn in turns]
        for name, size in self.graph.modality_sizes.items():
            turn_indices = [index for index, names in enumerate(turn_modalities) if name in names]
            values = [getattr(turns[index], name) for index in turn_indices]
            if not values:
                continue
            if name == "text":
                rows: dict[str, int] = {}  # each distinct text is encoded once
                row_indices = [rows.setdefault(texts[index], len(rows)) for index in turn_indices]
                vectors = self.encode(list(rows))[row_indices]
            elif all(value.shape == (size,) for value in values):
                vectors = np.array(values, np.float32)
            else:
                raise ModelError(
                    f"this model takes {name} vectors of {size} values; "
                    f"use the {name} model that it was trained with"
                )
            inputs[name] = np.array(turn_indices, np.int64), vectors
        return inputs

    def _unpack_nodes(self, nodes: Sequence[Node]) -> FloatArray:
        depth, width = self.graph.node_shape
        expected_byte_count = depth * width * np.dtype("<f4").itemsize
        for node in nodes:
            if len(node.values) != expected_byte_count:
                raise ModelError(
                    f"cached node has {len(node.values)} bytes, expected {expected_byte_count}: "
                    "it is from another model; restart the conversation"
                )
        values = np.frombuffer(b"".join(node.values for node in nodes), dtype="<f4")
        return values.astype(np.float32).reshape(len(nodes), depth, width)

"""A text bundle's `config.json`: the model's dimensions and decision thresholds."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

PositiveInt = Annotated[int, msgspec.Meta(gt=0)]
NonNegativeInt = Annotated[int, msgspec.Meta(ge=0)]
Architecture = Literal["live", "hcifn-sd", "mer-hgraph", "ter-ca-wgnn", "multicausenet"]


class EncoderConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A BERT, RoBERTa or XLM-RoBERTa encoder, and its LoRA adapters.

    Attributes:
        base: A Hugging Face model name, or a directory.
        rank: The rank of each adapter.
        adapted_layers: How many of the top layers have adapters.
        max_tokens: The token limit of a turn, including special tokens.
        context_turns: How many previous turns the encoder reads before the turn.
        context_tokens: The token limit of those turns together. The newest tokens are kept.
    """

    base: str = "FacebookAI/roberta-base"
    rank: PositiveInt = 16
    adapted_layers: PositiveInt = 9
    max_tokens: PositiveInt = 128
    context_turns: NonNegativeInt = 0
    context_tokens: PositiveInt = 48

    @property
    def public_name(self) -> str:
        """`base` without its parent directories, so that a model card discloses no local path."""
        path = Path(self.base)
        return path.name if path.is_absolute() else self.base


class GraphConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The graph's dimensions. A modality of size 0 is not an input. `window` counts past turns.

    Attributes:
        standardizes_text: Whether text vectors become z-scores, as voice and face vectors do. An encoder
            whose vectors are all nearly parallel, such as E5, needs it.
        predicts_reason: Whether the live architecture scores each turn as the reason for the call.
        multiplies_previous_turn: Whether its emotion logits have a bilinear term in the turn and the
            previous one. Praise after bad news is such a product.
    """

    text_size: PositiveInt = 768
    voice_size: NonNegativeInt = 0
    face_size: NonNegativeInt = 0
    width: PositiveInt = 192
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    window: PositiveInt = 12
    architecture: Architecture = "live"
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.1
    standardizes_text: bool = False
    predicts_reason: bool = False
    multiplies_previous_turn: bool = False

    @property
    def modality_sizes(self) -> dict[str, int]:
        """The vector size of each input modality."""
        sizes = {"text": self.text_size, "voice": self.voice_size, "face": self.face_size}
        return {name: size for name, size in sizes.items() if size}


class ModelConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The config of a whole model.

    Attributes:
        cause_threshold: The minimum confidence of a cause, or None if trained without cause labels.
        given_threshold: Replaces `cause_threshold` in evaluations where the gold emotions are given.
        temperature: The divisor of the emotion logits.
        corpus_only: The modalities that were trained on a corpus's own features, which cannot be
            computed live.
        languages: The ISO 639-1 codes of the languages that the model reads.
        upset_threshold: The total probability of the upset labels from which a turn gets one of them, or
            None if a turn always gets the most probable label.
    """

    description: str = ""
    encoder: EncoderConfig = EncoderConfig()
    graph: GraphConfig = GraphConfig()
    cause_threshold: float | None = None
    given_threshold: float = 0.5
    temperature: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    corpus_only: tuple[str, ...] = ()
    languages: tuple[str, ...] = ("en",)
    upset_threshold: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None

    @property
    def live_inputs(self) -> tuple[str, ...]:
        """The modalities that are read when the model is served."""
        return tuple(name for name in self.graph.modality_sizes if name not in self.corpus_only)

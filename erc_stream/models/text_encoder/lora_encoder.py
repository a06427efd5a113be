"""The text encoder in torch, with LoRA adapters: for training, and for serving on a GPU."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from transformers import AutoModel, PreTrainedModel

from erc_stream.errors import ModelError
from erc_stream.inference.model_cache import fetch_model
from erc_stream.inference.transformers_logging import silence_transformers
from erc_stream.models.config import EncoderConfig
from erc_stream.models.text_encoder.tokenizer import TokenizedTurn, TurnTokenizer

_MIN_ROW_TOKENS = 64
_CPU_ROWS_PER_PASS = 16
_GPU_ROWS_PER_PASS = 128  # a smaller pass takes longer to launch than to run


class LoraTextEncoder(nn.Module):
    """Maps each turn to the mean of its token states.

    Turns are short and vary in length, so several share a row under a block-diagonal attention mask.
    The result equals that of one row per turn, without computing padding.
    """

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        directory = fetch_model(config.base)
        self.tokenize = TurnTokenizer(directory, config)
        base = _load_base_model(directory)
        self.hidden_size: int = base.config.hidden_size
        # RoBERTa counts positions from after its padding id, and BERT from zero.
        self.first_position: int = getattr(base.embeddings, "padding_idx", -1) + 1
        self.layer_count: int = base.config.num_hidden_layers
        lora_config = LoraConfig(
            r=config.rank,
            lora_alpha=2 * config.rank,
            target_modules=["query", "key", "value", "dense"],
            layers_to_transform=list(
                range(max(0, self.layer_count - config.adapted_layers), self.layer_count)
            ),
        )
        self.model: Any = get_peft_model(base, lora_config)

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Return one vector for each of `texts`: [turns, hidden size]."""
        turns = self.tokenize(texts)
        return self.encode_upper_layers(turns, self.encode_lower_layers(turns, 0), 0)

    def encode_lower_layers(self, turns: Sequence[TokenizedTurn], layer_count: int) -> list[Tensor]:
        """Return the token states of each of `turns` after `layer_count` layers: [tokens, hidden size]."""
        states = self.embed_tokens([turn.ids for turn in turns])
        return _run_layers(
            self.model.encoder.layer[:layer_count], torch.split(states, [len(turn.ids) for turn in turns])
        )

    def embed_tokens(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        """Return the concatenated embeddings of the token id `sequences`: [tokens, hidden size]."""
        device = next(self.parameters()).device
        ids = torch.tensor([[token for sequence in sequences for token in sequence]], device=device)
        positions = torch.tensor(
            [[position for sequence in sequences for position in range(len(sequence))]], device=device
        )
        states: Tensor = self.model.embeddings(
            input_ids=ids, position_ids=positions + self.first_position, token_type_ids=torch.zeros_like(ids)
        )
        return states[0]

    def encode_upper_layers(
        self, turns: Sequence[TokenizedTurn], lower_states: Sequence[Tensor], layer_count: int
    ) -> Tensor:
        """Run the `lower_states` of `turns` through the layers above `layer_count`, and mean-pool each."""
        upper_states = _run_layers(self.model.encoder.layer[layer_count:], lower_states)
        return torch.stack(
            [
                states[turn.context_length :].float().mean(dim=0)
                for turn, states in zip(turns, upper_states, strict=True)
            ]
        )

    def get_adapter_weights(self, layers: slice = slice(None)) -> dict[str, Tensor]:
        """Return the adapter weights of the encoder layers in the slice `layers`, by name."""
        layer_parameters = set(self.model.encoder.layer[layers].parameters())
        return {
            name: p for name, p in self.model.named_parameters() if "lora_" in name and p in layer_parameters
        }

    def load_adapters(self, weights: Mapping[str, Tensor]) -> None:
        """Load `weights` from `get_adapter_weights`. Raise `ModelError` if a name or shape differs."""
        shapes = {name: weight.shape for name, weight in weights.items()}
        if shapes != {name: weight.shape for name, weight in self.get_adapter_weights().items()}:
            raise ModelError(
                "the bundle's adapters do not fit its encoder; "
                "restore the config.json that it was trained with"
            )
        self.model.load_state_dict(weights, strict=False)

    def merge_adapters(self) -> None:
        """Merge the adapters into the base weights, which removes their inference cost."""
        self.model = self.model.merge_and_unload()


def _run_layers(layers: Sequence[nn.Module], turns: Sequence[Tensor]) -> list[Tensor]:
    """Run turns' token states, each [tokens, size], through layers."""
    if not layers:
        return list(turns)
    lengths = [len(turn) for turn in turns]
    states = torch.cat(list(turns))
    turn_indices = _pack_turns(lengths).to(states.device)
    # A stable sort lists each turn's token indices in order, and then the padding's.
    token_indices = turn_indices.flatten().argsort(stable=True)[: len(states)]
    packed = states.new_zeros(turn_indices.numel(), states.shape[1]).index_copy(0, token_indices, states)
    outputs, rows_per_pass = [], _GPU_ROWS_PER_PASS if states.is_cuda else _CPU_ROWS_PER_PASS
    for start in range(0, len(turn_indices), rows_per_pass):
        pass_indices = turn_indices[start : start + rows_per_pass]
        rows = packed.view(*turn_indices.shape, -1)[start : start + rows_per_pass]
        mask = (pass_indices[:, None, :, None] == pass_indices[:, None, None, :]).to(rows.dtype).log()
        for layer in layers:
            rows = layer(rows, mask)
        outputs.append(rows.flatten(0, 1))
    return list(torch.split(torch.cat(outputs)[token_indices], lengths))


def _pack_turns(lengths: Sequence[int]) -> Tensor:
    """Pack turns into rows, first-fit decreasing, and return each token's turn index: [rows, tokens].

    Padding has the index `len(lengths)`.
    """
    width = max(min(_MIN_ROW_TOKENS, sum(lengths)), *lengths)
    rows: list[list[int]] = []
    for turn_index, length in sorted(enumerate(lengths), key=lambda turn: -turn[1]):
        row = next((row for row in rows if len(row) + length <= width), None)
        if row is None:
            rows.append(row := [])
        row += [turn_index] * length
    return torch.tensor([row + [len(lengths)] * (width - len(row)) for row in rows])


def _load_base_model(directory: Path) -> PreTrainedModel:
    try:
        with silence_transformers():
            # Drawing dropout masks is a large share of a CPU step, and adapters overfit little.
            base: PreTrainedModel = AutoModel.from_pretrained(
                directory,
                use_safetensors=True,
                dtype=torch.float32,
                attn_implementation="eager",  # in bfloat16, on short rows, fused attention is slower
                hidden_dropout_prob=0.0,
                attention_probs_dropout_prob=0.0,
            )
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(
            f"{directory}: not a BERT or RoBERTa encoder with safetensors weights; choose one that is"
        ) from error
    return base

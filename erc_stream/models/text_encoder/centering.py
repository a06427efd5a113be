"""Center an encoder's activations for int8 quantization, without changing its outputs."""

from typing import Any

import torch
from torch import Tensor

from erc_stream.models.text_encoder.lora_encoder import LoraTextEncoder

# The offsets hardly depend on the text, so a few arbitrary sentences suffice.
_CALIBRATION_TEXTS = (
    "Good morning, I'm calling about the order that I placed on Tuesday.",
    "No, that isn't what we agreed! Why would anyone do that?",
    "well i suppose we could try again next week if the weather is better",
    "Thank you so much. She'll be delighted to hear it.",
)


@torch.no_grad()
def center_activations(encoder: LoraTextEncoder) -> None:
    """Fold the constant part of each layer norm's output into the following biases of `encoder`.

    In RoBERTa a few dimensions are about 20 for every token, and the rest about 0.25. Scaled to
    fit those few, int8 rounds most of the rest to one or two steps. With c the median output, the
    norm now gives x - c, each matrix W that reads it adds W c, and the residual branch adds c.
    """
    blocks: list[tuple[Any, list[Any], Any]] = []  # (layer norm, its consumers, the residual branch)
    norm = encoder.model.embeddings.LayerNorm
    for layer in encoder.model.encoder.layer:
        attention, attention_output = layer.attention.self, layer.attention.output
        blocks.append((norm, [attention.query, attention.key, attention.value], attention_output.dense))
        blocks.append((attention_output.LayerNorm, [layer.intermediate.dense], layer.output.dense))
        norm = layer.output.LayerNorm

    outputs: dict[object, Tensor] = {}
    hooks = [
        norm.register_forward_hook(lambda module, _, output: outputs.update({module: output}))
        for norm, _, _ in blocks
    ]
    encoder(_CALIBRATION_TEXTS)
    for hook in hooks:
        hook.remove()

    for norm, consumers, residual in blocks:
        c = outputs[norm].flatten(0, -2).median(dim=0).values
        norm.bias -= c
        residual.bias += c
        for consumer in consumers:
            consumer.bias += consumer.weight @ c

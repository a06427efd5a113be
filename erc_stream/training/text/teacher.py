"""A large encoder that reads each turn after all earlier ones, and gives soft labels to a smaller model."""

import random
import string
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from erc_stream.models.config import EncoderConfig
from erc_stream.models.graph.standardizer import Standardizer
from erc_stream.training.data.conversations import Conversation
from erc_stream.training.data.feature_cache import get_or_compute_features
from erc_stream.training.lr_schedule import compute_lr_factor
from erc_stream.training.text.text_embeddings import TrainableTextEncoder

TEACHER_VERSION = 1
"""Part of the cache name of a teacher's scores. Increment it when the training procedure changes."""

_MAX_SEQUENCE_TOKENS = 512
_MIN_TOKENS_PER_BATCH = 256
_STANDARDIZER_BATCH_COUNT = 6
_EPOCH_COUNT = 2
_LEARNING_RATE = 5e-4
_WARMUP_FRACTION = 0.06


class _TokenSequence(NamedTuple):
    """Consecutive turns of one conversation, as one input of the encoder."""

    turns: Conversation
    token_ids: list[list[int]]  # by turn

    @property
    def token_count(self) -> int:
        return sum(map(len, self.token_ids))


class Teacher:
    """An emotion classifier whose input is a whole conversation, under a block-causal attention mask.

    A token attends to its own turn and to all earlier turns. Each turn is therefore encoded once with its
    whole past, where a window per turn would encode it again for every later turn.

    Args:
        config: The base model and its adapters, all of which are trained.
        labels: The class order.
        device: The torch device.
    """

    def __init__(self, config: EncoderConfig, labels: Sequence[str], device: str) -> None:
        self._base = TrainableTextEncoder(config, None, config.adapted_layers, device)
        self._encoder, self._labels, self._device = self._base.encoder, labels, device
        size = self._encoder.hidden_size
        self._standardizer = Standardizer(size).to(device)
        self._head = nn.Linear(size, len(labels)).to(device)

    def fit(
        self, conversations: Sequence[Conversation], on_step_end: Callable[[int, int, float], None]
    ) -> Tensor:
        """Train on `conversations`, and call `on_step_end(step, step_count, loss)` after each step.

        Returns:
            The label probabilities of all turns, in order: [turns, labels]. Each turn's are those of its last
            training step. They cost no further pass, and precede that step's update, so they memorize less of
            the gold label.
        """
        sequences, rng = list(self._split_conversations(conversations)), random.Random(0)
        self._cache_frozen_states(sequences)
        batches = [
            batch
            for _ in range(_EPOCH_COUNT)
            for batch in _group_sequences(rng.sample(sequences, len(sequences)))
        ]
        with torch.no_grad():
            self._standardizer.fit(
                torch.cat(list(map(self._encode_turns, batches[:_STANDARDIZER_BATCH_COUNT])))
            )
        weights = [*self._base.trainable_weights.values(), *self._head.parameters()]
        optimizer = torch.optim.AdamW(weights, fused=True)
        scores: dict[int, Tensor] = {}  # by the `id` of a sequence
        for step, batch in enumerate(batches, 1):
            progress = (step - 0.5) / len(batches)
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * compute_lr_factor(progress, _WARMUP_FRACTION)
            turns, logits = (
                [turn for sequence in batch for turn in sequence.turns],
                self._compute_logits(batch),
            )
            parts = torch.split(logits.detach().softmax(dim=1), [len(sequence.turns) for sequence in batch])
            scores.update(zip(map(id, batch), parts, strict=True))
            targets = logits.new_tensor([turn.compute_target(self._labels) for turn in turns if turn.emotion])
            loss = nn.functional.cross_entropy(logits[[bool(turn.emotion) for turn in turns]], targets)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            on_step_end(step, len(batches), loss.item())
        return torch.cat([scores[id(sequence)] for sequence in sequences]).cpu()

    def _split_conversations(self, conversations: Sequence[Conversation]) -> Iterator[_TokenSequence]:
        """Yield `conversations` in parts that the encoder can read. A letter names each turn's speaker."""
        for conversation in conversations:
            speakers = list(dict.fromkeys(turn.speaker for turn in conversation))
            letters = dict(zip(speakers, string.ascii_uppercase, strict=False))
            texts = [
                f"{letters.get(turn.speaker, '')}: {(turn.text, *turn.text_variants)[-1]}"
                for turn in conversation
            ]
            sequence = _TokenSequence((), [])
            for turn, (ids, _) in zip(conversation, self._encoder.tokenize(texts), strict=True):
                if sequence.token_count + len(ids) > _MAX_SEQUENCE_TOKENS:
                    yield sequence
                    sequence = _TokenSequence((), [])
                # Only the first turn keeps the start token.
                sequence.token_ids.append(ids[1:] if sequence.turns else ids)
                sequence = sequence._replace(turns=(*sequence.turns, turn))
            yield sequence

    def _compute_logits(self, batch: Sequence[_TokenSequence]) -> Tensor:
        logits: Tensor = self._head(self._standardizer(self._encode_turns(batch)))
        return logits

    def _encode_turns(self, batch: Sequence[_TokenSequence]) -> Tensor:
        """Return the mean token state of each turn of `batch`: [turns, size]."""
        values = np.frombuffer(b"".join(self._cache_frozen_states(batch)), np.float16)
        states = torch.tensor(values, device=self._device).float().view(-1, self._encoder.hidden_size)
        states = self._run_layers(slice(self._base.frozen_layer_count, None), states, batch)
        turn_lengths = [len(ids) for sequence in batch for ids in sequence.token_ids]
        return torch.stack([turn.mean(dim=0) for turn in torch.split(states, turn_lengths)])

    def _cache_frozen_states(self, sequences: Sequence[_TokenSequence]) -> list[bytes]:
        """Return the float16 token states of each of `sequences` after the frozen layers."""
        sequences_by_key = {str(sequence.token_ids): sequence for sequence in sequences}

        @torch.no_grad()
        def compute_states(keys: list[str]) -> list[bytes]:
            results = []
            for batch in _group_sequences([sequences_by_key[key] for key in keys]):
                embeddings = self._encoder.embed_tokens(
                    [[token for ids in sequence.token_ids for token in ids] for sequence in batch]
                )
                states = (
                    self._run_layers(slice(self._base.frozen_layer_count), embeddings, batch).half().cpu()
                )
                parts = torch.split(states, [sequence.token_count for sequence in batch])
                results += [part.numpy().tobytes() for part in parts]
            return results

        keys = [str(sequence.token_ids) for sequence in sequences]
        return get_or_compute_features(f"teacher-{self._base.cache_name}", keys, compute_states)

    def _run_layers(self, layers: slice, states: Tensor, batch: Sequence[_TokenSequence]) -> Tensor:
        """Run the concatenated token `states` of `batch`, [tokens, size], through `layers`."""
        turn_indices = torch.repeat_interleave(
            torch.tensor([len(ids) for sequence in batch for ids in sequence.token_ids])
        )
        sequence_indices = torch.repeat_interleave(torch.tensor([sequence.token_count for sequence in batch]))
        is_visible = (turn_indices[:, None] >= turn_indices) & (sequence_indices[:, None] == sequence_indices)
        mask, states = is_visible.float().log().to(self._device)[None, None], states[None]
        with self._base.create_autocast_context():
            for layer in self._encoder.model.encoder.layer[layers]:
                states = layer(states, mask)
        return states[0].float()


def _group_sequences(sequences: Sequence[_TokenSequence]) -> list[list[_TokenSequence]]:
    batches: list[list[_TokenSequence]] = []
    for sequence in sequences:
        if not batches or sum(included.token_count for included in batches[-1]) >= _MIN_TOKENS_PER_BATCH:
            batches.append([])
        batches[-1].append(sequence)
    return batches

"""The training conversations of several corpora, sampled, augmented and batched into steps."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from erc_stream.errors import InputError
from erc_stream.models.turns import TurnInput
from erc_stream.training.data.conversations import Conversation, LabeledTurn, split_long_conversations
from erc_stream.training.data.deduplication import merge_duplicate_conversations, remove_held_out_overlap
from erc_stream.training.data.excerpts import extract_excerpt, find_routine_spans
from erc_stream.training.data.text_augmentation import augment_texts
from erc_stream.training.text.recipes import Recipe

_MAX_LABEL_COUNT = 100
_MAX_PREFIXED_TURN_COUNT = 4
_MAX_PREFIX_TURN_COUNT = 6


class TrainingExample(NamedTuple):
    """One conversation in a step: its gold turns, its augmented inputs and its corpus's logit adjustment."""

    truth: Conversation
    inputs: list[TurnInput]
    prior_shift: list[float]


class TrainingSet:
    """The training conversations that do not overlap any dev or test conversation.

    Label priors differ between corpora: 43% of RECCON is joy. Each example carries the log ratio of its
    corpus's prior to the first corpus's. The loss adds it to the logits (logit adjustment), so the model
    does not learn the prior from a corpus's style.

    Args:
        recipe: Supplies the labels and the sampling and augmentation settings.
        train: The training conversations, by corpus name.
        held_out: All dev and test conversations.
    """

    def __init__(
        self,
        recipe: Recipe,
        train: Mapping[str, Sequence[Conversation]],
        held_out: Sequence[Conversation],
    ) -> None:
        self._recipe = recipe
        if recipe.uses_excerpts:
            abridged_names = (name for name in train if name not in recipe.unabridged_corpora)
            train = {**train, **{name: list(map(extract_excerpt, train[name])) for name in abridged_names}}
        deduplicated = {
            name: remove_held_out_overlap(list(split_long_conversations(train[name])), held_out)
            for name in train
        }
        self.corpora = {
            name: conversations
            for name, conversations in merge_duplicate_conversations(deduplicated).items()
            if conversations
        }
        if not self.corpora:
            raise InputError("every training conversation is also in dev or test; make the splits disjoint")
        self.labels = _resolve_labels(_count_labels(self.iter_turns()), recipe.labels)
        if unknown_labels := {turn.secondary_emotion for turn in self.iter_turns()} - {None, *self.labels}:
            raise InputError(
                f'"also" has the label "{unknown_labels.pop()}", which no turn has as its "emotion"'
            )
        priors = {
            name: _compute_log_prior(
                _count_labels(turn for turns in conversations for turn in turns), self.labels
            )
            for name, conversations in self.corpora.items()
        }
        reference_prior = next(iter(priors.values()))
        self._prior_shifts = {
            name: [
                log_prior - (1 - recipe.class_balance) * reference if recipe.adjusts_logits else 0.0
                for log_prior, reference in zip(prior, reference_prior, strict=True)
            ]
            for name, prior in priors.items()
        }

    def iter_turns(self) -> Iterator[LabeledTurn]:
        return (
            turn
            for conversations in self.corpora.values()
            for conversation in conversations
            for turn in conversation
        )

    def build_steps(self, epoch: int) -> list[list[TrainingExample]]:
        """Return the batches of `epoch` (1-based), which depend only on the seed and the epoch.

        The texts do not depend on the seed, so runs with other seeds reuse the feature cache.
        """
        rng = random.Random(f"{self._recipe.seed}:{epoch}")
        cycle_index = (epoch - 1) % self._recipe.augmentation_cycle_epochs
        examples = [
            TrainingExample(
                conversation, self._build_inputs(conversation, cycle_index, rng), self._prior_shifts[name]
            )
            for name in self.corpora
            for conversation in self._sample_corpus(name, cycle_index)
        ]
        if self._recipe.routine_prefix_probability:
            examples = _add_routine_prefixes(examples, self._recipe.routine_prefix_probability, rng)
        rng.shuffle(examples)

        steps: list[list[TrainingExample]] = [[]]
        for example in examples:
            if sum(len(included.truth) for included in steps[-1]) >= self._recipe.turns_per_step:
                steps.append([])
            steps[-1].append(example)
        return steps

    def _sample_corpus(self, name: str, cycle_index: int) -> Iterator[Conversation]:
        """Yield the sample of corpus `name` for `cycle_index`. It starts where the previous one ended."""
        conversations = random.Random(name).sample(self.corpora[name], len(self.corpora[name]))
        turn_count = sum(map(len, conversations))
        turn_budget, turn_offset = self._recipe.turns_per_epoch.get(name, turn_count), 0
        for conversation in conversations:
            if (turn_offset - cycle_index * turn_budget) % turn_count < turn_budget:
                yield conversation
            turn_offset += len(conversation)

    def _build_inputs(
        self, conversation: Conversation, cycle_index: int, rng: random.Random
    ) -> list[TurnInput]:
        text_rng = random.Random(f"{cycle_index}:{[turn.text for turn in conversation]}")
        texts = [text_rng.choice((turn.text, *turn.text_variants)) for turn in conversation]
        augmented_texts = augment_texts(texts, self._recipe.text_augmentation_probability, text_rng)
        # Modality dropout is per conversation, since a call may lack video and a chat lacks audio.
        dropped_modalities = {
            name: None for name in ("voice", "face") if rng.random() < self._recipe.modality_dropout
        }
        return [
            replace(turn, text=text, **dropped_modalities).to_turn_input()
            for turn, text in zip(conversation, augmented_texts, strict=True)
        ]


def _add_routine_prefixes(
    examples: list[TrainingExample], probability: float, rng: random.Random
) -> list[TrainingExample]:
    """With `probability`, put unlabelled routine turns of other `examples` before each short example.

    Otherwise the graph would learn sarcasm, which only short examples show, for a call's first turns alone.
    """
    routine_runs = [
        example.inputs[span] for example in examples for span in find_routine_spans(example.truth)
    ]
    results = []
    for example in examples:
        if routine_runs and len(example.truth) <= _MAX_PREFIXED_TURN_COUNT and rng.random() < probability:
            prefix = rng.choice(routine_runs)[:_MAX_PREFIX_TURN_COUNT]
            truth = (*(LabeledTurn(turn.speaker, turn.text, None) for turn in prefix), *example.truth)
            example = example._replace(truth=truth, inputs=prefix + example.inputs)
        results.append(example)
    return results


def _count_labels(turns: Iterable[LabeledTurn]) -> Counter[str]:
    return Counter(turn.emotion for turn in turns if turn.emotion)


def _resolve_labels(counts: Counter[str], recipe_labels: tuple[str, ...]) -> tuple[str, ...]:
    data_labels = tuple(label for label, _ in counts.most_common())
    if recipe_labels and (unknown_labels := [label for label in data_labels if label not in recipe_labels]):
        raise InputError(
            f'this recipe has no label "{unknown_labels[0]}": use {", ".join(recipe_labels)}, '
            'or train the recipe "custom"'
        )
    if not recipe_labels and not 2 <= len(data_labels) <= _MAX_LABEL_COUNT:
        raise InputError(
            f"training needs from 2 to {_MAX_LABEL_COUNT} labels, and there are {len(data_labels)}: "
            'check the "emotion" column'
        )
    return recipe_labels or data_labels


def _compute_log_prior(counts: Counter[str], labels: Sequence[str]) -> list[float]:
    return [math.log((counts[label] + 1) / (counts.total() + len(labels))) for label in labels]

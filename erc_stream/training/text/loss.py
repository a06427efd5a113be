"""The training loss: emotions and the reason on nodes, and causes on edges."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from erc_stream.models.emotion_cause_model import EmotionCauseModel
from erc_stream.models.graph.base import ConversationGnn
from erc_stream.training.data.conversations import LabeledTurn
from erc_stream.training.data.training_set import TrainingExample
from erc_stream.training.text.recipes import Recipe

_DISTILLATION_TEMPERATURE = 2.0
_CONTRASTIVE_TEMPERATURE = 0.2


def compute_step_loss(
    model: EmotionCauseModel, step: Sequence[TrainingExample], labels: Sequence[str], recipe: Recipe
) -> Tensor:
    """Return the loss of `model` on the batch `step`, per labelled turn.

    `labels` gives the class order, and `recipe` the weights of the loss terms. The cause loss covers only
    emotional turns with cause labels.
    """
    output, edges = model([((), example.inputs) for example in step])
    turns = [turn for example in step for turn in example.truth]
    device = output.emotions.device

    labeled_indices = [index for index, turn in enumerate(turns) if turn.emotion]
    targets = torch.tensor([labels.index(turn.emotion) for turn in turns if turn.emotion], device=device)
    prior_shifts = torch.tensor(
        [example.prior_shift for example in step for _ in example.truth], device=device
    )
    main_logits, *auxiliary_logits = (
        (logits + prior_shifts)[labeled_indices] for logits in (output.emotions, *output.auxiliary_emotions)
    )
    soft_targets = main_logits.new_tensor([turn.compute_target(labels) for turn in turns if turn.emotion])
    label_weights = main_logits.new_tensor([dict(recipe.label_weights).get(label, 1.0) for label in labels])
    loss = functional.cross_entropy(main_logits, soft_targets, label_weights)
    if recipe.contrastive_weight:
        loss = loss + recipe.contrastive_weight * compute_contrastive_loss(
            output.nodes[labeled_indices, 0], targets
        )
    for head_logits in auxiliary_logits:
        student, teacher = (
            (logits / _DISTILLATION_TEMPERATURE).log_softmax(dim=1)
            for logits in (head_logits, main_logits.detach())
        )
        divergence = functional.kl_div(teacher, student, reduction="batchmean", log_target=True)
        loss = loss + recipe.auxiliary_weight * functional.cross_entropy(head_logits, targets)
        loss = loss + recipe.distillation_weight * divergence
    if output.causes is None:
        return loss

    edge_targets = zip(edges.target.tolist(), edges.distance.tolist(), strict=True)
    pairs = [(turns[target], distance) for target, distance in edge_targets]
    cause_loss = _compute_cause_loss(output.causes, pairs)
    if output.reasons is not None:
        cause_loss = cause_loss + _compute_binary_loss(output.reasons, [turn.is_reason for turn in turns])
        cause_loss = cause_loss + _compute_distant_cause_loss(model.graph, output.nodes, step, model.window)
    return loss + recipe.cause_weight * cause_loss / len(labeled_indices)


def _compute_binary_loss(logits: Tensor, targets: Sequence[bool | None]) -> Tensor:
    """Return the summed cross-entropy of `logits` over the `targets` that are not None."""
    return functional.binary_cross_entropy_with_logits(
        logits,
        logits.new_tensor([bool(target) for target in targets]),
        weight=logits.new_tensor([target is not None for target in targets]),
        reduction="sum",
    )


def _compute_cause_loss(logits: Tensor, pairs: Sequence[tuple[LabeledTurn, int]]) -> Tensor:
    """Return the summed loss of `logits`, one for each (turn, distance to the candidate) in `pairs`."""
    return _compute_binary_loss(
        logits,
        [
            distance in turn.causes if turn.causes is not None and turn.is_emotional else None
            for turn, distance in pairs
        ],
    )


def _compute_distant_cause_loss(
    graph: ConversationGnn, nodes: Tensor, step: Sequence[TrainingExample], window: int
) -> Tensor:
    """Return the cause loss of each gold reason turn, for the turns more than `window` after it."""
    edges, pairs, offset = [], [], 0
    for turns in (example.truth for example in step):
        source = next((index for index, turn in enumerate(turns) if turn.is_reason), len(turns))
        for target in range(source + window + 1, len(turns)):
            edges.append((offset + source, offset + target, turns[source].speaker == turns[target].speaker))
            pairs.append((turns[target], target - source))
        offset += len(turns)
    sources, targets, same_speaker = torch.tensor(edges, dtype=torch.long, device=nodes.device).view(-1, 3).T
    return _compute_cause_loss(
        graph.score_distant_causes(nodes[sources], nodes[targets], same_speaker), pairs
    )


def compute_contrastive_loss(vectors: Tensor, labels: Tensor) -> Tensor:
    """Return the supervised contrastive loss of `vectors` [turns, size] with class indices `labels`."""
    normalized = functional.normalize(vectors, dim=1)
    is_self = torch.eye(len(normalized), dtype=torch.bool, device=normalized.device)
    log_probabilities = (
        (normalized @ normalized.T / _CONTRASTIVE_TEMPERATURE).masked_fill(is_self, -1e4).log_softmax(dim=1)
    )
    is_positive = (labels[:, None] == labels) & ~is_self
    return -((log_probabilities * is_positive).sum(dim=1) / is_positive.sum(dim=1).clamp(min=1)).mean()

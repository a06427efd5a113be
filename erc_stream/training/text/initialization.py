"""Model initialization from a pretrained encoder or a bundle, sized for the training data."""

from typing import NamedTuple, cast

import torch
from msgspec.structs import replace

from erc_stream.errors import InputError
from erc_stream.models.bundle import ADAPTERS_FILE, Bundle, open_bundle
from erc_stream.models.config import GraphConfig, ModelConfig
from erc_stream.models.graph.architectures import build_graph, load_graph
from erc_stream.models.graph.base import ConversationGnn
from erc_stream.models.graph.standardizer import Standardizer
from erc_stream.models.weights import read_weights
from erc_stream.training.data.training_set import TrainingSet
from erc_stream.training.text.recipes import Recipe
from erc_stream.training.text.text_embeddings import TrainableTextEncoder

# Until recordings teach otherwise, no voice or face is evidence for a label that the base bundle lacks.
_NEW_LABEL_FUSION_LOGIT = -10.0
_OPTIONAL_HEAD_FIELDS = ("predicts_reason", "multiplies_previous_turn")


class InitialModel(NamedTuple):
    config: ModelConfig
    encoder: TrainableTextEncoder
    graph: ConversationGnn


def initialize_model(recipe: Recipe, training_set: TrainingSet, device: str) -> InitialModel:
    """Build the model for `recipe` and `training_set`, with all compatible weights of the base bundle."""
    torch.manual_seed(recipe.seed)
    bundle = open_bundle(recipe.base_bundle) if recipe.base_bundle else None
    encoder_config = recipe.model.encoder
    encoder_config = (
        bundle.config.encoder if bundle else replace(encoder_config, adapted_layers=recipe.tuned_layers)
    )
    adapters = read_weights(bundle.directory / ADAPTERS_FILE) if bundle else None
    encoder = TrainableTextEncoder(encoder_config, adapters, recipe.tuned_layers, device)

    graph_source = bundle if recipe.reuse_graph else None
    graph_config = recipe.model.graph
    if graph_source:
        graph_config = _extend_graph_config(graph_source.config.graph, graph_config)
    if graph_source and training_set.labels[0] != graph_source.labels[0]:
        # Late fusion redistributes the probability of label 0, which now has another meaning.
        graph_config = replace(graph_config, voice_size=0, face_size=0)
    corpus_only = set(graph_source.config.corpus_only if graph_source else ()) & {
        *graph_config.modality_sizes
    }
    features_by_modality = {}
    for name in recipe.modalities:
        turns_with_features = [turn for turn in training_set.iter_turns() if getattr(turn, name) is not None]
        feature_formats = {(len(getattr(turn, name)), turn.clip is None) for turn in turns_with_features}
        if len(feature_formats) > 1:
            raise InputError(f"these corpora have different {name} features: train on one kind at a time")
        for size, from_corpus in feature_formats:
            features_by_modality[name] = torch.tensor([getattr(turn, name) for turn in turns_with_features])
            graph_config = replace(graph_config, **{f"{name}_size": size})
            corpus_only = corpus_only | {name} if from_corpus else corpus_only - {name}
    graph_config = replace(graph_config, text_size=encoder.encoder.hidden_size)

    graph = build_graph(graph_config, len(training_set.labels))
    for name, vectors in features_by_modality.items():
        cast(Standardizer, graph.standardizers[name]).fit(vectors)
    if graph_source:
        _copy_bundle_weights(graph, graph_config, training_set.labels, graph_source)
    config = replace(
        recipe.model, encoder=encoder_config, graph=graph_config, corpus_only=tuple(sorted(corpus_only))
    )
    return InitialModel(config, encoder, graph.to(device))


def _extend_graph_config(bundle_config: GraphConfig, recipe_config: GraphConfig) -> GraphConfig:
    """Return `bundle_config` with the recipe's dropout, and with the optional heads of both configs."""
    return replace(
        bundle_config,
        dropout=recipe_config.dropout,
        **{name: True for name in _OPTIONAL_HEAD_FIELDS if getattr(recipe_config, name)},
    )


@torch.no_grad()
def _copy_bundle_weights(
    graph: ConversationGnn, graph_config: GraphConfig, labels: tuple[str, ...], bundle: Bundle
) -> None:
    """Copy the weights of `bundle` into `graph`. Shared labels keep their rows in each classifier."""
    source_weights = load_graph(bundle).state_dict()
    # A weight whose shape changes with the label count belongs to a classifier.
    extra_label_weights = build_graph(graph_config, len(labels) + 1).state_dict()
    for name, weight in graph.state_dict().items():
        if name not in source_weights:
            continue
        if weight.shape == extra_label_weights[name].shape == source_weights[name].shape:
            weight.copy_(source_weights[name])
        elif (
            weight.shape != extra_label_weights[name].shape
            and weight.shape[1:] == source_weights[name].shape[1:]
        ):
            for row, label in enumerate(labels):
                if label in bundle.labels:
                    weight[row] = source_weights[name][bundle.labels.index(label)]
                elif name.endswith("neutral_redistribution.bias"):
                    weight[row] = _NEW_LABEL_FUSION_LOGIT

"""Evaluation of a trained bundle on corpora."""

from collections.abc import Mapping, Sequence

from erc_stream.models.bundle import Bundle, open_bundle
from erc_stream.models.predictor import load_predictor
from erc_stream.training.data.conversations import Conversation
from erc_stream.training.data.media_features import FeatureSource
from erc_stream.training.data.splits import map_to_model_labels
from erc_stream.training.evaluation.metrics import Scores, evaluate_predictor


def evaluate_bundle(
    model: str, corpora: Mapping[str, Sequence[Conversation]], device: str
) -> tuple[Bundle, dict[str, Scores]]:
    """Return the bundle `model` (a name or a directory) and its scores on `corpora`, run on `device`."""
    bundle, predictor = open_bundle(model), load_predictor(model, device, corpus_features=True)
    all_conversations = [conversation for corpus in corpora.values() for conversation in corpus]
    feature_source = FeatureSource(
        all_conversations, bundle.config.live_inputs, bundle.config.corpus_only, device
    )
    return bundle, {
        name: evaluate_predictor(
            predictor, feature_source.attach_features(map_to_model_labels(conversations, bundle.labels))
        )
        for name, conversations in corpora.items()
    }

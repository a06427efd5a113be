"""The `erc-stream fuse` pipeline: add voice and face inputs to a text bundle."""

import random
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from msgspec.structs import replace

from erc_stream.errors import InputError
from erc_stream.models.bundle import ADAPTERS_FILE, GRAPH_FILE, Bundle, write_bundle_metadata
from erc_stream.models.face.classifier import load_face_classifier
from erc_stream.models.graph.causal_transformer import CausalGraphTransformer
from erc_stream.models.predictor import Predictor
from erc_stream.models.turns import NEUTRAL
from erc_stream.models.voice.classifier import load_voice_classifier
from erc_stream.models.weights import read_weights, write_weights
from erc_stream.text.redaction import RedactionConfig
from erc_stream.training.data.conversations import Conversation, Split
from erc_stream.training.data.redaction import redact_conversations
from erc_stream.training.evaluation.metrics import predict_corpus
from erc_stream.training.face.ferplus import read_ferplus
from erc_stream.training.fusion.metrics import EFFECT_COLUMNS, measure_fusion_effects
from erc_stream.training.fusion.modality_samples import ModalitySamples, classify_faces, classify_voices
from erc_stream.training.fusion.model_card import write_fused_card
from erc_stream.training.fusion.training_loop import DEFAULT_STEP_COUNT, TextLogits, fit_late_fusion
from erc_stream.training.model_card import Table
from erc_stream.training.text.train import load_cached_predictor
from erc_stream.training.voice.train import VoiceDataPaths

_MAX_CONVERSATION_COUNT = 200


class SampleSplits(NamedTuple):
    """One modality's samples for training, and for the table in the model card."""

    train: ModalitySamples
    evaluation: ModalitySamples


def extract_modality_samples(
    voice_paths: VoiceDataPaths | None, ferplus_directory: Path | None, evaluation_split: Split, device: str
) -> dict[str, SampleSplits]:
    """Run the serving classifiers on the voice and face datasets, and return the samples by modality.

    Args:
        voice_paths: The speech datasets, or None to omit the voice.
        ferplus_directory: FER+, or None to omit the face.
        evaluation_split: The split to extract in addition to `train`.
        device: The torch device.
    """
    samples = {}
    if voice_paths:
        clips, voice_classifier = voice_paths.read_clips(), load_voice_classifier(device)
        train_clips = [clip for clip in clips if clip.split == "train"]
        evaluation_clips = [clip for clip in clips if clip.split == evaluation_split]
        samples["voice"] = SampleSplits(
            classify_voices(voice_classifier, train_clips, augment=True),
            classify_voices(voice_classifier, evaluation_clips, augment=False),
        )
    if ferplus_directory:
        faces, face_classifier = read_ferplus(ferplus_directory), load_face_classifier(device)
        if face_classifier is None:
            raise InputError("ERC_FACE_MODEL disables the face model: unset it, or omit --ferplus")
        samples["face"] = SampleSplits(
            classify_faces(face_classifier, faces["train"]),
            classify_faces(face_classifier, faces[evaluation_split]),
        )
    return samples


def check_fusable(bundle: Bundle) -> None:
    """Raise `InputError` unless `bundle` has the live architecture and neutral as its first label."""
    if bundle.config.graph.architecture != "live" or bundle.labels[0] != NEUTRAL:
        raise InputError(
            f'{bundle.name}: only a live model whose first label is "{NEUTRAL}" can be fused; '
            "train any other model on a corpus with recordings"
        )


def fuse_bundle(
    bundle: Bundle,
    corpus: str,
    conversations: Mapping[Split, Sequence[Conversation]],
    samples: Mapping[str, SampleSplits],
    output_directory: Path,
    *,
    evaluation_split: Split,
    device: str,
    redact: bool | RedactionConfig = True,
    step_count: int = DEFAULT_STEP_COUNT,
    predictor: Predictor | None = None,
) -> Table:
    """Write a copy of `bundle` with new voice and face inputs, and return the table of their effects.

    Args:
        bundle: A bundle that passes `check_fusable`.
        corpus: The corpus's name, for the model card.
        conversations: The corpus's `train` split and its `evaluation_split`.
        samples: The result of `extract_modality_samples`.
        output_directory: An existing directory for the new bundle.
        evaluation_split: The split on which the effects are measured.
        device: The torch device.
        redact: What to mask in `conversations`, as in training and serving.
        step_count: The number of optimizer steps per modality.
        predictor: The predictor of `bundle`, if it is already loaded.
    """
    torch.manual_seed(0)
    predictor = predictor or load_cached_predictor(str(bundle.directory), device)
    train_logits = _compute_text_logits(predictor, conversations["train"], redact)
    evaluation_logits = _compute_text_logits(predictor, conversations[evaluation_split], redact)
    sizes = {
        f"{name}_size": samples[name].train.vectors.shape[1] if name in samples else 0
        for name in ("voice", "face")
    }
    graph_config = replace(bundle.config.graph, **sizes)
    graph = CausalGraphTransformer(graph_config, len(bundle.labels))
    text_weights = {
        name: weight
        for name, weight in read_weights(bundle.directory / GRAPH_FILE).items()
        if not name.startswith(("late_fusion.", "standardizers.voice.", "standardizers.face."))
    }
    graph.load_state_dict(text_weights, strict=False)

    table = [EFFECT_COLUMNS]
    for modality, splits in samples.items():
        fit_late_fusion(graph, modality, train_logits, splits.train, step_count)
        table += measure_fusion_effects(graph, modality, evaluation_logits, splits.evaluation)

    shutil.copyfile(bundle.directory / ADAPTERS_FILE, output_directory / ADAPTERS_FILE)
    write_weights(output_directory / GRAPH_FILE, graph.state_dict())
    config = replace(bundle.config, graph=graph_config, corpus_only=())
    write_bundle_metadata(output_directory, config, bundle.labels)
    write_fused_card(
        bundle, output_directory, table, modalities=list(samples), corpus=corpus, split=evaluation_split
    )
    return table


def _compute_text_logits(
    predictor: Predictor, conversations: Sequence[Conversation], redact: bool | RedactionConfig
) -> TextLogits:
    """Return the text-only logits of the labelled turns in a fixed sample of `conversations`."""
    sampled = random.Random(0).sample(conversations, min(len(conversations), _MAX_CONVERSATION_COUNT))
    text_only = [
        tuple(replace(turn, voice=None, face=None) for turn in turns)
        for turns in redact_conversations(sampled, redact)
    ]
    labeled = [
        turn for turn in predict_corpus(predictor, text_only) if turn.truth.emotion in predictor.labels
    ]
    if not labeled:
        raise InputError(f"no turn has a label of this model: use {', '.join(predictor.labels)}")
    probabilities = torch.tensor([list(turn.prediction.scores.values()) for turn in labeled])
    logits = predictor.temperature * probabilities.clamp(min=1e-12).log()
    return TextLogits(logits, predictor.labels, predictor.temperature, predictor.upset_threshold)

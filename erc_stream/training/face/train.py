"""The `erc-stream train-face` pipeline: read FER+, train, evaluate and write the model card."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from erc_stream.errors import InputError
from erc_stream.models.bundle import write_bundle_metadata
from erc_stream.models.face import classifier as face
from erc_stream.models.face.config import FACE_BUNDLE
from erc_stream.models.weights import write_weights
from erc_stream.training.face.ferplus import LABELS, read_ferplus
from erc_stream.training.face.metrics import evaluate_face_classifier
from erc_stream.training.face.model_card import format_face_card
from erc_stream.training.face.near_duplicates import find_near_duplicates
from erc_stream.training.face.training_loop import FaceRecipe, train_network
from erc_stream.training.model_card import Table, write_model_card
from erc_stream.training.output_directory import prepare_output_directory

_MIN_TRAINING_FACE_COUNT = 8


def train_face_bundle(
    ferplus_directory: Path,
    recipe: FaceRecipe,
    output_directory: Path,
    *,
    device: str,
    report_progress: Callable[[str], None],
) -> Table:
    """Train a face bundle, saving it after each epoch, and return the scores in its model card.

    Args:
        ferplus_directory: FER+, in either layout of `read_ferplus`.
        recipe: The hyperparameters.
        output_directory: A new or empty directory for the bundle.
        device: The torch device.
        report_progress: Receives one line of text per phase and epoch.
    """
    prepare_output_directory(output_directory)
    report_progress("reading the faces")
    held_out = read_ferplus(ferplus_directory)
    train = held_out.pop("train")
    held_out_images = np.concatenate([faces.images for faces in held_out.values()])
    is_duplicate = find_near_duplicates(
        torch.from_numpy(train.images), torch.from_numpy(held_out_images)
    ).numpy()
    train = train.select_faces(~is_duplicate)
    if len(train) < _MIN_TRAINING_FACE_COUNT:
        raise InputError(
            f"{ferplus_directory}: only {len(train)} training faces are in no other split; add more"
        )

    write_bundle_metadata(output_directory, recipe.config, LABELS, FACE_BUNDLE)
    for epoch, network in enumerate(train_network(train, recipe, device), 1):
        write_weights(
            output_directory / FACE_BUNDLE.weights_file,
            {name: tensor.contiguous() for name, tensor in network.state_dict().items()},
        )
        report_progress(f"epoch {epoch}/{recipe.epochs}, on {len(train):,} faces")

    scores = evaluate_face_classifier(face.ExpressionClassifier(output_directory, device), held_out)
    card = format_face_card(
        recipe, scores, train_count=len(train), duplicate_count=int(is_duplicate.sum()), device=device
    )
    command: list[list[object]] = [
        ["erc-stream", "train-face", "--ferplus", "data/ferplus", "--out", "face"],
        ["--epochs", recipe.epochs, "--seed", recipe.seed],
        [argument for width in recipe.config.widths for argument in ("--width", width)],
    ]
    write_model_card(output_directory, card, command)
    return scores

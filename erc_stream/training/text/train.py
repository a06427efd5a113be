"""The `erc-stream train` pipeline: read corpora, train, calibrate, evaluate and write the model card."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from erc_stream.models.bundle import open_bundle, write_bundle_metadata
from erc_stream.models.config import ModelConfig
from erc_stream.models.emotion_cause_model import EmotionCauseModel
from erc_stream.models.predictor import Predictor, load_predictor
from erc_stream.training.data.conversations import Conversation, Split
from erc_stream.training.data.splits import Splits, list_held_out, read_splits
from erc_stream.training.data.training_set import TrainingSet
from erc_stream.training.evaluation.metrics import evaluate_predictor
from erc_stream.training.evaluation.tables import build_score_table
from erc_stream.training.output_directory import prepare_output_directory
from erc_stream.training.text.calibration import (
    DEFAULT_CAUSE_THRESHOLD,
    MIN_DEV_TURN_COUNT,
    calibrate_predictor,
    describe_calibration,
)
from erc_stream.training.text.checkpoint import CHECKPOINT_FILE, compute_run_digest
from erc_stream.training.text.distillation import add_teacher_scores
from erc_stream.training.text.model_card import write_text_card
from erc_stream.training.text.recipes import Recipe
from erc_stream.training.text.run import TrainingReport, TrainingRun
from erc_stream.training.text.text_embeddings import load_cached_text_encoder
from erc_stream.training.text.training_loop import Trainer, TrainerCallback


def train_bundle(run: TrainingRun, recipe: Recipe, callback: TrainerCallback) -> TrainingReport:
    """Train a bundle, and return the scores in its model card.

    Test splits are read before training only to remove their overlap with the training data.

    Args:
        run: The corpora, the output directory and the options.
        recipe: The hyperparameters.
        callback: Receives progress.
    """
    prepare_run_directory(run)
    corpora = read_splits(recipe, run.paths, run.device, run.redact)
    training_set = _build_training_set(recipe, corpora)
    if recipe.teacher:
        name, conversations = next(iter(training_set.corpora.items()))
        training_set.corpora[name] = add_teacher_scores(
            conversations, recipe.teacher, training_set.labels, run.device, partial(callback.on_step_end, 0)
        )
    selection_corpora = [corpus for corpus in corpora if corpus in recipe.selection_corpora] or list(corpora)
    dev = {corpus: corpora[corpus]["dev"] for corpus in selection_corpora}

    def compute_unredacted_digest() -> str:
        unredacted_corpora = read_splits(recipe, run.paths, run.device, redact=False)
        return compute_run_digest(recipe, _build_training_set(recipe, unredacted_corpora))

    epoch = Trainer(recipe, training_set, dev, run.device).run(
        run.output_directory, callback, resume=run.resume, compute_unredacted_digest=compute_unredacted_digest
    )

    predictor, notes = calibrate_bundle(run.output_directory, dev, recipe.model, run.device)
    scored_splits: tuple[Split, ...] = ("dev", "test") if run.test else ("dev",)
    scores = {
        f"{corpus} {split}": evaluate_predictor(predictor, corpora[corpus][split])
        for corpus in selection_corpora
        for split in scored_splits
        if corpora[corpus][split]
    }
    notes.append("The epoch was selected on dev, so the dev scores are optimistic.")
    notes += [
        f"The scores of {title} rest on {column.turns} turns, which is too few to rely on."
        for title, column in scores.items()
        if column.turns < MIN_DEV_TURN_COUNT
    ]
    report = TrainingReport(epoch, [build_score_table(scores)], notes, scores)
    finish_run(run, recipe, training_set, report)
    return report


def prepare_run_directory(run: TrainingRun) -> None:
    """Create `run.output_directory`, which must be empty unless the run resumes."""
    hint = "specify a new directory, or continue its run with --resume"
    prepare_output_directory(run.output_directory, resume=run.resume, hint=hint)


def calibrate_bundle(
    directory: Path, dev: Mapping[str, Sequence[Conversation]], defaults: ModelConfig, device: str
) -> tuple[Predictor, list[str]]:
    """Fit and save a trained bundle's temperature and thresholds. Return its predictor, and what was fitted.

    Args:
        directory: The bundle.
        dev: The dev conversations, by corpus name.
        defaults: Supplies the cause thresholds if `dev` has too few turns to fit them.
        device: The torch device.
    """
    bundle = open_bundle(str(directory.resolve()))
    predictor = load_cached_predictor(str(bundle.directory), device)
    if predictor.predicts_causes:
        predictor = dataclasses.replace(
            predictor,
            cause_threshold=defaults.cause_threshold or DEFAULT_CAUSE_THRESHOLD,
            given_threshold=defaults.given_threshold,
        )
    conversations = [conversation for corpus in dev.values() for conversation in corpus]
    predictor = calibrate_predictor(predictor, conversations)
    config = replace(
        bundle.config,
        cause_threshold=predictor.cause_threshold,
        given_threshold=predictor.given_threshold,
        temperature=predictor.temperature,
        upset_threshold=predictor.upset_threshold,
    )
    write_bundle_metadata(bundle.directory, config, bundle.labels)
    return predictor, describe_calibration(predictor, conversations)


def finish_run(run: TrainingRun, recipe: Recipe, training_set: TrainingSet, report: TrainingReport) -> None:
    """Write the model card, and delete the checkpoint. The arguments are those of `write_text_card`."""
    write_text_card(run, recipe, training_set.corpora, report)
    (run.output_directory / CHECKPOINT_FILE).unlink()


def load_cached_predictor(directory: str, device: str) -> Predictor:
    """Return the serving predictor of the bundle in `directory`, with text vectors cached on disk."""
    predictor = load_predictor(directory, device)
    model = EmotionCauseModel(
        load_cached_text_encoder(open_bundle(directory), device),
        predictor.model.graph,
        predictor.window,
        context_turns=predictor.model.context_turns,
    )
    return dataclasses.replace(predictor, model=model)


def _build_training_set(recipe: Recipe, corpora: Mapping[str, Splits]) -> TrainingSet:
    return TrainingSet(
        recipe, {name: splits["train"] for name, splits in corpora.items()}, list_held_out(corpora)
    )

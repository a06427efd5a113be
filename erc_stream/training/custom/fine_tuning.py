"""The `erc-stream train custom` pipeline: fine-tune a bundle, and compare it with what it was before."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from erc_stream.errors import InputError
from erc_stream.models.bundle import Bundle, open_bundle
from erc_stream.models.predictor import Predictor, load_predictor
from erc_stream.training.custom.corrections import (
    CORRECTIONS_CORPUS,
    count_changed_labels,
    prepare_corrected_calls,
)
from erc_stream.training.custom.held_out import hold_out_test_and_dev, split_conversations
from erc_stream.training.custom.rehearsal import RehearsalTrainingSet, build_rehearsal_set
from erc_stream.training.custom.report import describe_changes, describe_comparison
from erc_stream.training.data.conversations import Conversation, Split
from erc_stream.training.data.splits import Splits, list_held_out, read_splits
from erc_stream.training.data.training_set import TrainingSet
from erc_stream.training.evaluation.comparison import compare_predictions
from erc_stream.training.evaluation.metrics import predict_conversations
from erc_stream.training.evaluation.tables import build_comparison_table
from erc_stream.training.model_card import Table
from erc_stream.training.text.calibration import MIN_DEV_TURN_COUNT, count_dev_turns
from erc_stream.training.text.recipes import Recipe
from erc_stream.training.text.run import TrainingReport, TrainingRun
from erc_stream.training.text.train import calibrate_bundle, finish_run, prepare_run_directory
from erc_stream.training.text.training_loop import Trainer, TrainerCallback

_MAX_LABEL_COUNT = 100
# With one step per epoch, a new label gets too few updates to separate from the others.
_MIN_STEPS_PER_EPOCH = 4
_MIN_TURNS_PER_STEP = 8


def fine_tune_bundle(
    run: TrainingRun,
    recipe: Recipe,
    callback: TrainerCallback,
    corrected_calls: Sequence[Conversation] = (),
    *,
    replace_labels: bool = False,
) -> TrainingReport:
    """Fine-tune `recipe.base_bundle`, keeping whatever the data does not cover, and return the comparison.

    Args:
        run: The corpora, the output directory and the options.
        recipe: The hyperparameters.
        callback: Receives progress.
        corrected_calls: Redacted calls in which only the turns that supervisors corrected have labels.
        replace_labels: Whether to drop the base bundle's labels that the data lacks. Corpora that share no
            label with the bundle imply it.
    """
    prepare_run_directory(run)
    base = open_bundle(str(recipe.base_bundle))
    corpora = read_splits(recipe, run.paths, run.device, run.redact, hold_out_test_and_dev)
    if corrected_calls:
        train, test = split_conversations(corrected_calls)
        corpora[CORRECTIONS_CORPUS] = {"train": train, "dev": [], "test": test}
        run = dataclasses.replace(run, extra_options=("--history", "history.db"))
    if replace_labels:
        run = dataclasses.replace(run, extra_options=(*run.extra_options, "--replace-labels"))

    turns = [turn for splits in corpora.values() for conversation in splits["train"] for turn in conversation]
    label_counts = Counter(turn.emotion for turn in turns if turn.emotion)
    is_other_taxonomy = not corrected_calls and label_counts.keys().isdisjoint(base.labels)
    recipe = replace(
        recipe,
        labels=_resolve_labels(base, label_counts, replace_labels or is_other_taxonomy),
        model=replace(base.config, description=recipe.model.description, graph=recipe.model.graph),
        turns_per_step=min(
            recipe.turns_per_step, max(_MIN_TURNS_PER_STEP, len(turns) // _MIN_STEPS_PER_EPOCH)
        ),
        # The label prior of corrections is that of the model's errors, so it is no reference.
        adjusts_logits=not corrected_calls,
    )
    before = load_predictor(str(recipe.base_bundle), run.device)
    training_set = _build_training_set(recipe, corpora, dataclasses.replace(before, temperature=1.0))
    dev = {name: splits["dev"] for name, splits in corpora.items() if splits["dev"]}
    selects_epoch = sum(count_dev_turns(corpus).labeled for corpus in dev.values()) >= MIN_DEV_TURN_COUNT
    trainer = Trainer(recipe, training_set, dev if selects_epoch else {}, run.device)
    epoch = trainer.run(run.output_directory, callback, resume=run.resume)

    after, calibration_notes = calibrate_bundle(run.output_directory, dev, recipe.model, run.device)
    tables, notes = _compare_predictors(before, after, corpora, "test" if run.test else "dev")
    changes = describe_changes(base, open_bundle(str(run.output_directory.resolve())), label_counts)
    report = TrainingReport(epoch, tables, [*notes, *changes, *calibration_notes])
    finish_run(run, recipe, training_set, report)
    return report


def _resolve_labels(base: Bundle, label_counts: Counter[str], replace_labels: bool) -> tuple[str, ...]:
    """Return the base bundle's labels in its order, which late fusion depends on, and then the new ones."""
    labels = (
        *(label for label in base.labels if label in label_counts or not replace_labels),
        *(label for label, _ in label_counts.most_common() if label not in base.labels),
    )
    if not 2 <= len(labels) <= _MAX_LABEL_COUNT:
        raise InputError(
            f"a bundle has from 2 to {_MAX_LABEL_COUNT} labels, and this one would have {len(labels)}: "
            'check the "emotion" column'
        )
    return labels


def _build_training_set(recipe: Recipe, corpora: Mapping[str, Splits], teacher: Predictor) -> TrainingSet:
    train = {name: splits["train"] for name, splits in corpora.items()}
    if CORRECTIONS_CORPUS in train:
        train[CORRECTIONS_CORPUS] = prepare_corrected_calls(train[CORRECTIONS_CORPUS], teacher, recipe.labels)
    turn_count = sum(len(turns) for conversations in train.values() for turns in conversations)
    rehearsal = build_rehearsal_set(teacher, recipe.labels, turn_count)
    return RehearsalTrainingSet(recipe, train, list_held_out(corpora), rehearsal, teacher.labels)


def _compare_predictors(
    before: Predictor, after: Predictor, corpora: Mapping[str, Splits], split: Split
) -> tuple[list[Table], list[str]]:
    """Return a table and notes for each of `corpora` that has labelled conversations in `split`."""
    tables, notes = [], []
    for name, splits in corpora.items():
        conversations = [turns for turns in splits[split] if any(turn.emotion for turn in turns)]
        if not conversations:
            notes.append(f"No comparison on {name}, whose {split} split is empty.")
            continue
        predictions = (
            predict_conversations(before, conversations),
            predict_conversations(after, conversations),
        )
        comparison = compare_predictions(*predictions)
        tables.append(build_comparison_table(f"{name}, {split}", comparison))
        notes.append(describe_comparison(name, comparison))
        if name == CORRECTIONS_CORPUS:
            changed_count, turn_count = count_changed_labels(*predictions)
            notes.append(
                "Corrections are the model's errors, so a gain on them overstates the gain on all turns. "
                f"In the same calls, {changed_count:,} of {turn_count:,} uncorrected turns changed label."
            )
    if tables:
        notes.insert(0, "Scores are in percent, with 95% confidence intervals in brackets.")
    if tables and split == "dev":
        notes.append("Dev selects the epoch and the thresholds, so the new bundle's scores are optimistic.")
    return tables, notes

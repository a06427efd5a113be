"""The text bundle's model card."""

from collections.abc import Mapping, Sequence

from erc_stream.models.bundle import Bundle, open_bundle
from erc_stream.training.data.conversations import Conversation
from erc_stream.training.data.corpora import get_corpus
from erc_stream.training.model_card import format_markdown_table, write_model_card
from erc_stream.training.text.command import build_command
from erc_stream.training.text.recipes import Recipe
from erc_stream.training.text.run import TrainingReport, TrainingRun

_CARD_TEMPLATE = """\
# {bundle.name}

{bundle.config.description}.

- Labels: {labels}.
- Encoder: `{encoder}`, with rank-{bundle.config.encoder.rank} LoRA adapters. The encoder is not in this
  directory, and has its own licence.
- Graph: `{graph.architecture}`, causal (past-only), over the {graph.window} turns before each turn.
- Reads: {inputs}.
- Languages: {languages}.
- Decision: {decision}.
- Causes: {causes}.

## Data

{start}Licences are as the sources state them, and the strictest one limits how this bundle may be used.
A public set's labels are the work of its authors and annotators.

{data}

These counts leave out conversations that share an utterance with any dev or test split. A conversation that
two sets hold is counted under the first, and is trained on with both text variants.

## Scores

In percent, from {scored_inputs}, past-only, through the serving path on `{device}`.
One run, with seed {recipe.seed}; the weights are those of epoch {report.epoch} of {epochs}.
Pair F1 uses predicted emotions, and a cause in a later turn is a false negative.
"Emotions given" uses the gold labels to select the emotional turns.

{scores}

{notes}

## Limits

- The scores hold for text like the sets above, and will be lower on other text.
- An emotion predicts how annotators would label the text, not a measure of what a person
  feels.
- A cause is never more than {graph.window} turns back{reason_exception}.
- On other kinds of conversation, emotion confidences may not be calibrated.
"""


def write_text_card(
    run: TrainingRun, recipe: Recipe, train: Mapping[str, Sequence[Conversation]], report: TrainingReport
) -> None:
    """Write the model card of the trained and calibrated bundle in `run.output_directory`.

    Args:
        run: The run's arguments.
        recipe: The hyperparameters.
        train: The training conversations, by corpus name.
        report: The scores and notes.
    """
    bundle = open_bundle(str(run.output_directory.resolve()))
    threshold = bundle.config.cause_threshold
    dataset_rows = [["Set", "Licence", "Turns", "Turns per epoch"]]
    for name, conversations in train.items():
        turn_count = sum(map(len, conversations))
        turns_per_epoch = min(turn_count, recipe.turns_per_epoch.get(name, turn_count))
        corpus = get_corpus(name)
        dataset_rows.append([corpus.credit, corpus.license, f"{turn_count:,}", f"{turns_per_epoch:,}"])
    body = _CARD_TEMPLATE.format(
        bundle=bundle,
        graph=bundle.config.graph,
        recipe=recipe,
        encoder=bundle.config.encoder.public_name,
        inputs=_describe_inputs(bundle),
        scored_inputs=" and ".join(bundle.config.graph.modality_sizes),
        start=_describe_base_bundle(recipe) + _describe_teacher(recipe),
        epochs=recipe.epochs + recipe.graph_epochs,
        languages=", ".join(bundle.config.languages),
        decision=_describe_decision(bundle),
        reason_exception=", unless it is the reason for the call"
        if bundle.config.graph.predicts_reason
        else "",
        labels=", ".join(bundle.labels),
        causes="none" if threshold is None else f"reported at confidence >= {threshold}",
        data=format_markdown_table(dataset_rows),
        scores="\n\n".join(map(format_markdown_table, report.tables)),
        notes="\n".join(f"- {note}" for note in report.notes),
        report=report,
        device=run.device,
    )
    write_model_card(run.output_directory, body, build_command(run, recipe))


def _describe_decision(bundle: Bundle) -> str:
    if (threshold := bundle.config.upset_threshold) is None:
        return "the most probable label"
    return f"upset from a total probability of {threshold}, and then the most probable kind"


def _describe_inputs(bundle: Bundle) -> str:
    live_inputs, corpus_only_inputs = (
        ", ".join(bundle.config.live_inputs),
        " and ".join(bundle.config.corpus_only),
    )
    if not corpus_only_inputs:
        return live_inputs
    return (
        f"{live_inputs}. It was trained with a corpus's own {corpus_only_inputs} features,\n"
        "  which cannot be computed live, and is served without them"
    )


def _describe_teacher(recipe: Recipe) -> str:
    if recipe.teacher is None:
        return ""
    return (
        f"The first set also has soft labels from a teacher: `{recipe.teacher.public_name}`,\n"
        "trained on that set with all earlier turns in its input.\n\n"
    )


def _describe_base_bundle(recipe: Recipe) -> str:
    if recipe.base_bundle is None:
        return ""
    base_bundle = open_bundle(recipe.base_bundle)
    return (
        f"Training started from the bundle `{base_bundle.name}` ({base_bundle.config.description}).\n"
        "The data and licences in its card apply here too.\n\n"
    )

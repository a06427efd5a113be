"""`erc-stream train`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from erc_services.cli.options.engine import DeviceOption
from erc_services.cli.options.groups import option_group
from erc_services.cli.options.history import HistoryOption, open_existing_history
from erc_services.cli.options.redaction import RedactionOptions
from erc_services.cli.options.training import OptionalCorporaOption, OutputDirectoryOption, SeedOption
from erc_services.cli.output.terminal import print_line
from erc_services.cli.output.training import print_bundle_usage, print_table
from erc_services.conversations.text import strip_control_characters
from erc_stream.config import DEFAULT_DEVICE
from erc_stream.errors import InputError

if TYPE_CHECKING:
    from rich.progress import Progress

    from erc_stream.training.data.conversations import Conversation
    from erc_stream.training.evaluation.metrics import Scores

_DEFAULT_NOTE = "Default: the recipe's."


@option_group
class _RecipeOverrides:
    """Keyword arguments of `resolve_recipe`. None keeps the recipe's value."""

    start: Annotated[
        str | None, Option("--from", metavar="BUNDLE", help=f"A bundle to fine-tune. {_DEFAULT_NOTE}")
    ] = None
    encoder: Annotated[
        str | None,
        Option(help="Start from this BERT, RoBERTa or XLM-RoBERTa encoder: a hub id or a directory."),
    ] = None
    seed: SeedOption = 0
    epochs: Annotated[
        int | None, Option(min=0, help=f"Maximum epochs of encoder and graph together. {_DEFAULT_NOTE}")
    ] = None
    graph_epochs: Annotated[
        int | None, Option(min=0, help=f"Maximum further epochs, with the encoder frozen. {_DEFAULT_NOTE}")
    ] = None
    tuned_layers: Annotated[
        int | None, Option(min=1, help=f"How many of the encoder's top layers to fine-tune. {_DEFAULT_NOTE}")
    ] = None


def run_train(
    context: Context,
    recipe_name: Annotated[
        str,
        Argument(
            metavar="RECIPE",
            help="custom, to fine-tune a bundle on your own labels; "
            "support-turns, support, support-chats or support-graph; "
            "general, general-graph or general-distilled; "
            "or a published architecture: hcifn-sd, mer-hgraph, ter-ca-wgnn or multicausenet.",
        ),
    ],
    *,
    corpora: OptionalCorporaOption = None,
    history: HistoryOption = "",
    output_directory: OutputDirectoryOption,
    overrides: _RecipeOverrides,
    replace_labels: Annotated[
        bool, Option("--replace-labels", help="With custom, drop the bundle's labels that your data lacks.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Continue from the last checkpoint.")] = False,
    test: Annotated[bool, Option(help="Evaluate on the test splits for the model card.")] = True,
    device: DeviceOption = DEFAULT_DEVICE,
    redaction_options: RedactionOptions,
) -> None:
    """Train a bundle that --model DIR serves, on labelled corpora or on the corrections in a history."""
    from erc_stream.training.data.corpora import parse_corpus_paths
    from erc_stream.training.text.recipes import resolve_recipe

    recipe = resolve_recipe(recipe_name, **asdict(overrides))
    redaction, paths = redaction_options.build_config(), parse_corpus_paths(corpora or ())
    is_fine_tuning = recipe_name == "custom" and recipe.base_bundle is not None
    source = context.get_parameter_source("history")
    if source and source.name == "ENVIRONMENT" and (paths or not is_fine_tuning):
        history = ""  # ERC_HISTORY is set for other commands, and must not add data to a named corpus
    if not is_fine_tuning and (history or replace_labels):
        raise InputError("--history and --replace-labels need the recipe custom, without --encoder")
    if not paths and not history:
        raise InputError("no training data: give --corpus PATH, or --history with the recipe custom")
    corrected_calls = _read_corrected_calls(history) if history else []

    from rich.console import Console
    from rich.progress import Progress

    from erc_stream.inference.devices import pick_device
    from erc_stream.training.custom.fine_tuning import fine_tune_bundle
    from erc_stream.training.text.run import TrainingRun
    from erc_stream.training.text.train import train_bundle

    run = TrainingRun(recipe_name, paths, output_directory, pick_device(device), resume, test, redaction)
    console = Console(stderr=True, highlight=False)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        callback = _ProgressCallback(progress, recipe.epochs + recipe.graph_epochs)
        report = (
            fine_tune_bundle(run, recipe, callback, corrected_calls, replace_labels=replace_labels)
            if is_fine_tuning
            else train_bundle(run, recipe, callback)
        )
    for table in report.tables:
        print_table(table, first_heading=table[0][0])
    for note in report.notes:
        print_line(note)
    print_bundle_usage(output_directory, "--model ")


def _read_corrected_calls(location: str) -> list[Conversation]:
    """Return the corrected calls in the history at `location`, of which there must be at least one."""
    from erc_services.cli.corrections import convert_corrected_call
    from erc_services.history.actions import read_corrected_calls
    from erc_services.history.filters import ALL_CALLS

    with open_existing_history(location) as history:
        calls = [convert_corrected_call(call) for call in read_corrected_calls(history, ALL_CALLS)]
    if not calls:
        raise InputError("the history has no corrections: correct emotions or causes in the dashboard first")
    return calls


class _ProgressCallback:
    """Updates a progress bar after each step, and prints a line after each epoch, which a log file keeps."""

    def __init__(self, progress: Progress, epoch_count: int) -> None:
        self._progress, self._epoch_count = progress, epoch_count
        self._task = progress.add_task("loading", total=None)

    def on_step_end(self, epoch: int, step: int, step_count: int, loss: float) -> None:
        stage = f"epoch {epoch}/{self._epoch_count}" if epoch else f"teacher, step {step}/{step_count}"
        self._progress.update(
            self._task,
            description=f"{stage}, loss {loss:.2f}",
            completed=max(0, epoch - 1 + step / step_count),
            total=self._epoch_count,
        )

    def on_epoch_end(self, epoch: int, dev_scores: Mapping[str, Scores]) -> None:
        metrics = [
            f"{name} weighted F1 {scores.weighted_f1:.1f}"
            + (f", pair F1 {scores.causes.pair_f1:.1f}" if scores.causes else "")
            for name, scores in dev_scores.items()
        ]
        line = f"epoch {epoch}/{self._epoch_count}" + (f", dev: {'; '.join(metrics)}" if metrics else "")
        self._progress.console.print(strip_control_characters(line), soft_wrap=True, markup=False)

"""`erc-stream evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from erc_services.cli.options.engine import DeviceOption, ModelOption
from erc_services.cli.options.redaction import RedactionOptions
from erc_services.cli.options.training import CorporaOption
from erc_services.cli.output.training import print_table
from erc_stream.config import DEFAULT_DEVICE, DEFAULT_MODEL
from erc_stream.errors import InputError


def run_evaluate(
    *,
    corpora: CorporaOption,
    model: ModelOption = DEFAULT_MODEL,
    split: Annotated[Literal["train", "dev", "test"], Option(help="The split to evaluate.")] = "test",
    device: DeviceOption = DEFAULT_DEVICE,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object per corpus.")] = False,
    plot_path: Annotated[
        Path | None,
        Option(
            "--picture",
            metavar="FILE",
            help="Plot the confusion matrix and the calibration in a .png, .svg or .pdf file.",
        ),
    ] = None,
    redaction_options: RedactionOptions,
) -> None:
    """Evaluate a bundle on labelled corpora, as it is served."""
    from erc_stream.training.data.corpora import parse_corpus_paths, read_corpus
    from erc_stream.training.data.redaction import redact_conversations

    if plot_path and plot_path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--picture {plot_path}: name a .png, .svg or .pdf file")
    redaction, paths = redaction_options.build_config(), parse_corpus_paths(corpora)
    conversations = {
        name: redact_conversations(read_corpus(name, path, split), redaction) for name, path in paths.items()
    }

    import msgspec

    from erc_stream.inference.devices import pick_device
    from erc_stream.training.evaluation.bundle_evaluation import evaluate_bundle
    from erc_stream.training.evaluation.tables import build_label_table, build_score_table

    bundle, scores_by_corpus = evaluate_bundle(model, conversations, pick_device(device))
    splits = {name: split if path.is_dir() else "all" for name, path in paths.items()}
    scores_by_heading = {f"{name} {splits[name]}": scores for name, scores in scores_by_corpus.items()}
    if as_json:
        for name, scores in scores_by_corpus.items():
            row = {"model": bundle.name, "corpus": name, "split": splits[name], **msgspec.to_builtins(scores)}
            print(msgspec.json.encode(row).decode())
    else:
        print_table(build_score_table(scores_by_heading, by_label=False))
        for heading, scores in scores_by_heading.items():
            print_table(build_label_table(scores), first_heading=heading)
    if plot_path:
        from erc_stream.training.evaluation.plots import plot_scores

        plot_scores(scores_by_heading, plot_path)

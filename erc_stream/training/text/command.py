"""The command that repeats a training run, for the model card."""

from collections.abc import Sequence
from pathlib import Path

from erc_stream.text.redaction import ALL_KINDS, RedactionConfig
from erc_stream.training.text.recipes import Recipe
from erc_stream.training.text.run import TrainingRun


def build_command(run: TrainingRun, recipe: Recipe) -> list[Sequence[object]]:
    """Return the arguments of `run` and `recipe` without local paths, for `write_model_card`."""
    bundle_name = run.output_directory.resolve().name
    base_options = (
        ["--from", Path(recipe.base_bundle).name]
        if recipe.base_bundle
        else ["--encoder", recipe.model.encoder.public_name]
    )
    epoch_options = ["--epochs", recipe.epochs, "--graph-epochs", recipe.graph_epochs]
    return [
        ["erc-stream", "train", run.recipe_name, "--out", bundle_name, *base_options, "--seed", recipe.seed],
        [*epoch_options, "--tuned-layers", recipe.tuned_layers, *run.extra_options],
        [argument for corpus in run.paths for argument in ("--corpus", f"{corpus}=data/{corpus}")],
        _format_redaction_options(run.redact),
    ]


def _format_redaction_options(redact: bool | RedactionConfig) -> list[str]:
    """Return the options for `redact`. Patterns and phrases may be private, so only their files are named."""
    if isinstance(redact, bool):
        return [] if redact else ["--no-redact"]
    kinds = [kind for kind in ALL_KINDS if kind in redact.kinds]
    return [
        *(["--redact-kinds", ",".join(kinds)] if len(kinds) < len(ALL_KINDS) else []),
        *(["--redact-patterns", "patterns.txt"] if redact.patterns else []),
        *(["--redact-allow", "allowed.txt"] if redact.allow_list else []),
    ]

"""The arguments and the result of a training run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from erc_stream.text.redaction import RedactionConfig
from erc_stream.training.evaluation.metrics import Scores
from erc_stream.training.model_card import Table


@dataclass(frozen=True)
class TrainingRun:
    """What a run reads and writes.

    Attributes:
        recipe_name: The recipe's name, for the command in the model card.
        paths: Each corpus's file or directory, by corpus name.
        output_directory: The directory for the bundle.
        device: The torch device.
        resume: Whether to continue from the checkpoint in `output_directory`.
        test: Whether to score the test splits, once, when the bundle is final.
        redact: What to mask in every split, as in served text.
        extra_options: Further arguments for the command in the model card.
    """

    recipe_name: str
    paths: Mapping[str, Path]
    output_directory: Path
    device: str
    resume: bool = False
    test: bool = True
    redact: bool | RedactionConfig = True
    extra_options: tuple[str, ...] = ()


@dataclass(frozen=True)
class TrainingReport:
    """What the terminal and the model card show.

    Attributes:
        epoch: The epoch whose weights were saved.
        tables: The formatted scores.
        notes: Sentences on how to read `tables`, and on what was fitted.
        scores: The scores in `tables`, by column title. Empty for a comparison with the base bundle.
    """

    epoch: int
    tables: list[Table]
    notes: list[str]
    scores: dict[str, Scores] = field(default_factory=dict)

"""Sentences that tell the user what fine-tuning changed."""

from collections.abc import Collection, Iterable

from erc_stream.models.bundle import Bundle
from erc_stream.pipeline.analyse.valence import KNOWN_LABELS
from erc_stream.training.evaluation.comparison import MIN_CONVERSATION_COUNT, Comparison


def describe_comparison(title: str, comparison: Comparison) -> str:
    """Return the size of the held-out set `title`, and the verdict of `comparison`."""
    size = (
        f"Held out of {title}: {comparison.turn_count:,} labelled turns "
        f"in {comparison.conversation_count:,} conversations."
    )
    if comparison.conversation_count < MIN_CONVERSATION_COUNT:
        return (
            f"{size} That is too few to tell whether the new bundle is better: "
            f"F1 scores and a verdict need {MIN_CONVERSATION_COUNT} conversations."
        )
    verdicts = {metric.verdict for metric in comparison.metrics.values()}
    if {"better", "worse"} <= verdicts:
        return f"{size} The new bundle is better by one metric and WORSE by another."
    if "worse" in verdicts:
        return f"{size} The new bundle is WORSE than the base bundle."
    if "better" in verdicts:
        return f"{size} The new bundle is better than the base bundle."
    return f"{size} The interval of every change includes 0, so no gain is shown."


def describe_changes(base: Bundle, tuned: Bundle, data_labels: Collection[str]) -> list[str]:
    """Return what `tuned` kept from `base`, added and dropped. `data_labels` are the training data's."""
    new_labels = [label for label in tuned.labels if label not in base.labels]
    dropped_inputs = [name for name in base.config.live_inputs if name not in tuned.config.live_inputs]
    lists: dict[str, Iterable[str]] = {
        "Labels kept from the base bundle, without examples in your data": [
            label for label in tuned.labels if label not in data_labels
        ],
        "New labels": new_labels,
        "Labels with a valence of 0, which the default alert rules ignore": [
            label for label in new_labels if label not in KNOWN_LABELS
        ],
        "Dropped labels": [label for label in base.labels if label not in tuned.labels],
        f'Dropped inputs, which need the label "{base.labels[0]}"': dropped_inputs,
    }
    return [f"{heading}: {', '.join(names)}." for heading, names in lists.items() if names]

"""Score tables for the terminal and for model cards."""

from erc_stream.training.evaluation.comparison import Comparison, Estimate
from erc_stream.training.evaluation.metrics import Scores


def _format_metrics(scores: Scores, by_label: bool) -> dict[str, str]:
    """Return the formatted metrics by name, with each baseline directly after its metric."""
    metrics = {
        "Emotions, weighted F1": scores.weighted_f1,
        "Baseline: majority class": scores.majority_rule_f1,
        "Emotions, macro F1": scores.macro_f1,
        "Emotions, accuracy": scores.accuracy,
    }
    if scores.causes is not None:
        metrics |= {
            "Causes, pair F1": scores.causes.pair_f1,
            "Baseline: an emotional turn causes itself": scores.causes.itself_rule_f1,
            "Baseline: the previous turn is the cause": scores.causes.previous_rule_f1,
            "Causes in another turn, pair F1": scores.causes.other_turn_f1,
            "Cause turns, F1": scores.causes.cause_f1,
            "Causes with emotions given, positive F1": scores.causes.given_f1,
        }
    return {
        "Turns": f"{scores.turns:,}",
        **{name: f"{value:.1f}" for name, value in metrics.items()},
        "Calibration error, 0 to 1": f"{scores.calibration_error:.3f}",
        **{
            f"F1 of {label}": f"{label_scores.f1:.1f}"
            for label, label_scores in scores.labels.items()
            if by_label
        },
    }


def build_label_table(scores: Scores) -> list[list[str]]:
    """Return a header row, then the support, precision, recall and F1 of each label in `scores`."""
    rows = [
        [
            label,
            f"{label_scores.turns:,}",
            *(f"{value:.1f}" for value in (label_scores.precision, label_scores.recall, label_scores.f1)),
        ]
        for label, label_scores in scores.labels.items()
    ]
    return [["", "turns", "precision", "recall", "F1"], *rows]


def build_score_table(columns: dict[str, Scores], *, by_label: bool = True) -> list[list[str]]:
    """Return a header row, then one row per metric. A metric that a column lacks is blank.

    Args:
        columns: The scores, by column title.
        by_label: Whether to include each label's F1.
    """
    cells = [_format_metrics(scores, by_label) for scores in columns.values()]
    names = dict.fromkeys(name for column in sorted(cells, key=len, reverse=True) for name in column)
    return [["", *columns], *([name, *(column.get(name, "") for column in cells)] for name in names)]


def build_comparison_table(title: str, comparison: Comparison) -> list[list[str]]:
    """Return a header row that starts with `title`, then each metric of `comparison` with its intervals."""
    rows = [
        [name, _format_estimate(before), _format_estimate(after), _format_estimate(change, "+")]
        for name, (before, after, change) in comparison.metrics.items()
    ]
    return [[title, "before", "after", "change"], *rows]


def _format_estimate(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.value:{sign}.1f} ({estimate.lower:{sign}.0f} to {estimate.upper:{sign}.0f})"

"""Plots of scores: a confusion matrix and a reliability diagram per corpus."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from erc_stream.errors import InputError
from erc_stream.training.evaluation.metrics import Scores


def plot_scores(scores_by_corpus: Mapping[str, Scores], path: Path) -> None:
    """Plot `scores_by_corpus` to `path`, whose suffix selects the image format."""
    size_inches = min(max(5.0, 0.55 * max(len(scores.labels) for scores in scores_by_corpus.values())), 20.0)
    figure = Figure(figsize=(2.1 * size_inches, size_inches * len(scores_by_corpus)), layout="constrained")
    rows = figure.subplots(len(scores_by_corpus), 2, squeeze=False)
    for (confusion_axes, reliability_axes), (name, scores) in zip(
        rows, scores_by_corpus.items(), strict=True
    ):
        confusion_axes.set_title(f"{name}: weighted F1 {scores.weighted_f1:.1f}", parse_math=False)
        _draw_confusion(confusion_axes, scores)
        _draw_reliability(reliability_axes, scores)
    try:
        figure.savefig(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; specify a writable file") from error


def _draw_confusion(axes: Axes, scores: Scores) -> None:
    counts = np.array([list(row.values()) for row in scores.confusion.values()])
    row_fractions = counts / counts.sum(axis=1, keepdims=True)
    axes.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if row_fractions[row, column] > 0.5 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=color)
    predicted = list(next(iter(scores.confusion.values())))
    axes.set_xticks(range(len(predicted)), predicted, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(counts)), list(scores.confusion), parse_math=False)
    axes.set(xlabel="predicted", ylabel="true (row-normalized shading)")


def _draw_reliability(axes: Axes, scores: Scores) -> None:
    bins = scores.reliability
    axes.plot([0, 1], [0, 1], color="grey", linestyle="dashed")
    axes.plot(
        [interval.confidence for interval in bins], [interval.accuracy for interval in bins], marker="o"
    )
    for interval in bins:
        axes.annotate(
            str(interval.turns),
            (interval.confidence, interval.accuracy),
            xytext=(5, -12),
            textcoords="offset points",
        )
    title = f"calibration error {scores.calibration_error:.3f}"
    axes.set(title=title, xlabel="confidence (with turn count per bin)", ylabel="accuracy", aspect="equal")

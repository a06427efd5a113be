"""Evaluation of a voice bundle on held-out speakers, through the serving classifier."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from erc_stream.media.audio import Samples, to_waveform
from erc_stream.models.voice.classifier import VoiceEmotionClassifier
from erc_stream.training.data.audio_augmentation import scale_to_peak_db, simulate_telephone_channel
from erc_stream.training.model_card import Table
from erc_stream.training.voice.crema_d import LABELS
from erc_stream.training.voice.datasets import SpeechClip

_NEGATIVE_LABELS = ("anger", "disgust", "fear", "sadness")
_CLIPPING_PEAK_DB, _QUIET_PEAK_DB = 6.0, -30.0
_DEMOGRAPHIC_GROUPS: dict[str, Callable[[SpeechClip], bool]] = {
    "all": lambda clip: True,
    "women": lambda clip: clip.sex == "female",
    "men": lambda clip: clip.sex == "male",
    "under 30": lambda clip: clip.age < 30,
    "30 to 49": lambda clip: 30 <= clip.age < 50,
    "50 and over": lambda clip: clip.age >= 50,
}


class _ClipResult(NamedTuple):
    clip: SpeechClip
    predicted_label: str
    anger_log_probability: float


def evaluate_voice_classifier(classifier: VoiceEmotionClassifier, clips: Sequence[SpeechClip]) -> Table:
    """Return the metrics of `classifier` on `clips`, in percent, with clip and speaker counts."""

    def classify_clips(
        selected_clips: Sequence[SpeechClip], peak_db: float | None = None
    ) -> list[_ClipResult]:
        utterances = [simulate_telephone_channel(_set_peak(clip.samples, peak_db)) for clip in selected_clips]
        return [
            _ClipResult(clip, LABELS[vector.argmax()], float(vector[LABELS.index("anger")]))
            for clip, vector in zip(selected_clips, classifier(utterances), strict=True)
            if vector is not None
        ]

    results = classify_clips(clips)
    acted = [result for result in results if result.clip.votes]
    rows = [["Metric", "%", "Clips", "Speakers"]]
    for name, is_in_group in _DEMOGRAPHIC_GROUPS.items():
        if group := [result for result in acted if is_in_group(result.clip)]:
            accuracy = balanced_accuracy_score(
                [result.clip.label for result in group], [result.predicted_label for result in group]
            )
            rows.append(_format_row(f"Unweighted accuracy, {name}", accuracy, group))
    by_label = {label: [result for result in acted if result.clip.label == label] for label in LABELS}
    rows += [_format_rate_row(f"Recall of {label}", [label], group) for label, group in by_label.items()]

    neutral_clips, anger_clips = ([clip for clip, _, _ in by_label[label]] for label in ("neutral", "anger"))
    loud, quiet = (
        classify_clips(neutral_clips, _CLIPPING_PEAK_DB),
        classify_clips(anger_clips, _QUIET_PEAK_DB),
    )
    auc = roc_auc_score(
        [False] * len(loud) + [True] * len(quiet), [result.anger_log_probability for result in loud + quiet]
    )
    rows += [
        _format_rate_row("Neutral classified as anger, as recorded", ["anger"], by_label["neutral"]),
        _format_rate_row("Neutral classified as anger, amplified to clipping", ["anger"], loud),
        _format_rate_row(f"Recall of anger, with its peak at {_QUIET_PEAK_DB:g} dB", ["anger"], quiet),
        _format_row("AUC, attenuated anger against clipped neutral", auc, loud + quiet),
    ]
    for source in dict.fromkeys(clip.source for clip, _, _ in results if not clip.votes):
        group = [result for result in results if result.clip.source == source]
        rows.append(
            _format_rate_row(f"Ordinary speech classified as negative, {source}", _NEGATIVE_LABELS, group)
        )
    return rows


def _set_peak(samples: Samples, peak_db: float | None) -> Samples:
    return samples if peak_db is None else scale_to_peak_db(to_waveform(samples), peak_db)


def _format_rate_row(name: str, labels: Sequence[str], results: Sequence[_ClipResult]) -> list[str]:
    return _format_row(name, float(np.mean([label in labels for _, label, _ in results])), results)


def _format_row(name: str, value: float, results: Sequence[_ClipResult]) -> list[str]:
    return [
        name,
        f"{100 * value:.1f}",
        f"{len(results):,}",
        str(len({result.clip.speaker for result in results})),
    ]

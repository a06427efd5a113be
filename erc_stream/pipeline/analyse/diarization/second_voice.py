"""Check that an utterance on a one-person channel has the voice that the channel began with."""

import math
from collections.abc import Sequence

import numpy as np

from erc_stream.pipeline.analyse.diarization.spans import Span, merge_spans, normalize_vector
from erc_stream.pipeline.analyse.diarization.state import VoiceProfile, VoiceStatistics

_ENROLLMENT_SECONDS = 1.5
_MAX_VOICE_SECONDS = 60.0  # past it, older speech decays
_HALF_RELIABILITY_SECONDS = 1.0
_MIN_SIMILARITY = 0.375
# Shouting changes a voice more than the model allows for, so louder speech needs less similarity.
_SHOUTING_RANGE_DB = (4.0, 14.0)
_SIMILARITY_PER_DB = 0.03
_WINDOW_SECONDS = 3.0
_MIN_WINDOW_SIMILARITY = 0.22
_REPORT_SIMILARITY = 0.33
_REPORT_EVIDENCE = 0.35


def check_voice(profile: VoiceProfile, spans: Sequence[Span]) -> bool:
    """Return whether the utterance with `spans` has only the channel's own voice, and update `profile`."""
    utterance = merge_spans(spans)
    if profile.own.seconds < _ENROLLMENT_SECONDS:
        _add_speech(profile.own, utterance)
        return True
    similarity = _score_own_voice(profile.own, utterance)
    is_own = similarity > _MIN_SIMILARITY and (
        not profile.other.seconds or similarity > _compute_similarity(profile.other, utterance)
    )
    # Another person may speak in only a part of a long utterance.
    worst = min(
        [similarity, *(_score_own_voice(profile.own, window) for window in _divide_into_windows(spans))]
    )
    is_mixed = is_own and worst < _MIN_WINDOW_SIMILARITY
    if not is_own:
        _add_speech(profile.other, utterance)
    elif not is_mixed and _compute_similarity(profile.own, utterance) > _MIN_SIMILARITY:
        _add_speech(profile.own, utterance)  # not what passed only as shouting
    evidence = (_REPORT_SIMILARITY - worst) * min(utterance.seconds, _WINDOW_SECONDS)
    profile.second_voice_evidence = max(
        profile.second_voice_evidence + max(evidence, -_REPORT_EVIDENCE / 4), 0.0
    )
    profile.is_reported |= profile.second_voice_evidence >= _REPORT_EVIDENCE
    return is_own and not is_mixed


def _score_own_voice(voice: VoiceStatistics, span: Span) -> float:
    low_db, high_db = _SHOUTING_RANGE_DB
    excess_db = min(max(span.level_db - voice.level_db, low_db), high_db) - low_db
    return _compute_similarity(voice, span) + _SIMILARITY_PER_DB * excess_db


def _compute_similarity(voice: VoiceStatistics, span: Span) -> float:
    """Return the cosine, corrected for its attenuation by the noise in short speech."""
    cosine = float(normalize_vector(np.frombuffer(voice.embedding, np.float32)) @ span.direction)
    return cosine / math.sqrt(_compute_reliability(span.seconds) * _compute_reliability(voice.seconds))


def _compute_reliability(seconds: float) -> float:
    return seconds / (seconds + _HALF_RELIABILITY_SECONDS)


def _add_speech(voice: VoiceStatistics, span: Span) -> None:
    embedding = _compute_reliability(span.seconds) * span.direction
    if voice.embedding:
        embedding += np.frombuffer(voice.embedding, np.float32)
    seconds = voice.seconds + span.seconds
    voice.level_db += (span.level_db - voice.level_db) * span.seconds / seconds
    voice.seconds = min(seconds, _MAX_VOICE_SECONDS)
    voice.embedding = (embedding * np.float32(voice.seconds / seconds)).astype(np.float32).tobytes()


def _divide_into_windows(spans: Sequence[Span]) -> list[Span]:
    """Return the windows of at least `_WINDOW_SECONDS` that begin at each of `spans`."""
    end_times = np.cumsum([span.seconds for span in spans])
    lasts = end_times.searchsorted(end_times - [span.seconds for span in spans] + _WINDOW_SECONDS)
    return [merge_spans(spans[first : last + 1]) for first, last in enumerate(lasts) if last < len(spans)]

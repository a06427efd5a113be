"""Soft labels from a `Teacher`, which are computed once per training corpus and cached."""

import hashlib
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from erc_stream.inference.model_cache import compute_weights_fingerprint, fetch_model
from erc_stream.models.config import EncoderConfig
from erc_stream.training.data.conversations import Conversation
from erc_stream.training.data.feature_cache import get_or_compute_features
from erc_stream.training.text.teacher import TEACHER_VERSION, Teacher


def add_teacher_scores(
    conversations: Sequence[Conversation],
    config: EncoderConfig,
    labels: Sequence[str],
    device: str,
    on_step_end: Callable[[int, int, float], None],
) -> list[Conversation]:
    """Return `conversations` with the `teacher_scores` of a teacher that is trained on them.

    The other arguments are those of `Teacher` and `Teacher.fit`. The scores are cached, so a resumed run
    and a run with another seed train no teacher.
    """

    def compute_scores(_: list[str]) -> list[bytes]:
        torch.manual_seed(0)
        return [Teacher(config, labels, device).fit(conversations, on_step_end).numpy().tobytes()]

    base_fingerprint = compute_weights_fingerprint(fetch_model(config.base))
    key = hashlib.sha256(msgspec.json.encode([base_fingerprint, config, labels], order="deterministic"))
    for turn in (turn for conversation in conversations for turn in conversation):
        key.update(msgspec.json.encode([turn.speaker, turn.text, turn.text_variants, turn.emotion]))
    [values] = get_or_compute_features(
        f"teacher-scores-v{TEACHER_VERSION}", [key.hexdigest()], compute_scores
    )
    rows = iter(np.frombuffer(values, np.float32).reshape(-1, len(labels)).tolist())
    return [
        tuple(replace(turn, teacher_scores=tuple(next(rows))) for turn in conversation)
        for conversation in conversations
    ]

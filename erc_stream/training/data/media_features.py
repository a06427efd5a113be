"""Voice and face features of labelled turns, computed with the serving models or supplied by a corpus."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from erc_stream.config import read_face_bundle, read_voice_bundle
from erc_stream.errors import InputError
from erc_stream.models.face.classifier import ExpressionClassifier
from erc_stream.models.voice import classifier as voice
from erc_stream.training.data.clip_extraction import extract_audio, extract_frames
from erc_stream.training.data.conversations import Clip, Conversation, Features, LabeledTurn
from erc_stream.training.data.feature_cache import get_or_compute_features

_FeatureExtractor = Callable[[str, Sequence[Clip]], Sequence[NDArray[np.float32] | None]]

_MODALITIES = ("voice", "face")

_logger = logging.getLogger(__name__)


def compute_clip_features(modality: str, clips: Sequence[Clip], device: str) -> dict[Clip, Features]:
    """Return the cached `modality` ("voice" or "face") features of the `clips` that have any.

    An unreadable recording is logged and skipped, so its turns use text only.
    """
    bundle_directory = read_voice_bundle() if modality == "voice" else read_face_bundle()
    if bundle_directory is None or not clips:
        return {}
    clips_by_path: defaultdict[str, dict[str, Clip]] = defaultdict(dict)
    for clip in clips:
        clips_by_path[clip.path][_build_cache_key(clip)] = clip
    digest = hashlib.sha256(
        b"".join(path.read_bytes() for path in sorted(bundle_directory.glob("*.safetensors")))
    )

    @cache
    def load_extractor() -> _FeatureExtractor:
        if modality == "voice":
            voice_classifier = voice.load_voice_classifier(device)
            return lambda path, batch: voice_classifier(extract_audio(path, batch))
        face_classifier = ExpressionClassifier(bundle_directory, device)
        return lambda path, batch: face_classifier(extract_frames(path, batch))

    def compute_batch(keys: list[str], path: str) -> list[bytes]:
        vectors = load_extractor()(path, [clips_by_path[path][key] for key in keys])
        return [b"" if vector is None else vector.astype(np.float32).tobytes() for vector in vectors]

    clip_features = {}
    for path, clips_by_key in clips_by_path.items():
        try:
            values = get_or_compute_features(
                f"{modality}-{digest.hexdigest()[:16]}", list(clips_by_key), partial(compute_batch, path=path)
            )
        except InputError as error:
            _logger.warning("%s; skipping its %s features", error, modality)
            continue
        for clip, value in zip(clips_by_key.values(), values, strict=True):
            if value:
                clip_features[clip] = tuple(np.frombuffer(value, np.float32).tolist())
    return clip_features


def _build_cache_key(clip: Clip) -> str:
    """Return a key that changes when the recording is modified."""
    path = Path(clip.path)
    if not path.is_file():
        raise InputError(f'{path}: no such recording; "media" must be relative to the CSV file\'s directory')
    stat = path.stat()
    return f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {clip.start} {clip.end} {clip.channel}"


class FeatureSource:
    """Supplies turns with the voice and face features that a model takes, and removes all others.

    An utterance that occurs in several corpora gets the clip and features that any of them supplies.

    Args:
        conversations: All conversations that will be passed to `attach_features`.
        media_modalities: The modalities to compute from the turns' clips.
        corpus_modalities: The modalities for which the corpus's features are kept.
        device: The torch device of the voice and face models.
    """

    def __init__(
        self,
        conversations: Iterable[Conversation],
        media_modalities: Collection[str],
        corpus_modalities: Collection[str],
        device: str,
    ) -> None:
        turns = [turn for conversation in conversations for turn in conversation]
        self._corpus_modalities = corpus_modalities
        self._media_turns_by_id = {
            turn.utterance_id: turn for turn in turns if turn.utterance_id and (turn.clip or turn.voice)
        }
        clips = list(dict.fromkeys(turn.clip for turn in turns if turn.clip))
        self._clip_features = {
            name: compute_clip_features(name, clips, device)
            for name in _MODALITIES
            if name in media_modalities
        }

    def attach_features(self, conversations: Sequence[Conversation]) -> list[Conversation]:
        """Return `conversations` with each turn's `clip`, `voice` and `face` set."""
        return [tuple(map(self._attach_turn_features, conversation)) for conversation in conversations]

    def _attach_turn_features(self, turn: LabeledTurn) -> LabeledTurn:
        source = self._media_turns_by_id.get(turn.utterance_id or "", turn)
        features: dict[str, Features | None] = {
            name: getattr(source, name) if name in self._corpus_modalities else None for name in _MODALITIES
        }
        if source.clip:
            features |= {
                name: clip_features.get(source.clip) for name, clip_features in self._clip_features.items()
            }
        return replace(turn, clip=source.clip, **features)


def create_training_feature_source(
    conversations: Sequence[Conversation], modalities: Collection[str], device: str
) -> FeatureSource:
    """Return a source of `modalities` that prefers clips, since corpus features cannot be served."""
    if any(turn.clip for conversation in conversations for turn in conversation):
        return FeatureSource(conversations, modalities, (), device)
    return FeatureSource(conversations, (), modalities, device)

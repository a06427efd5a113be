"""Facial expression classification from a few frames of a turn. No frame or face is stored."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from erc_stream.config import read_face_bundle
from erc_stream.errors import InputError, check_model
from erc_stream.media.images import decode_image, open_image
from erc_stream.models.bundle import Bundle
from erc_stream.models.face.config import FACE_BUNDLE, FACE_SIZE_PIXELS, FaceConfig, FaceCrop
from erc_stream.models.onnx_network import open_network_session
from erc_stream.records.segments import MAX_FRAME_COUNT

type _Network = Callable[[NDArray[np.uint8]], NDArray[np.float32]]

_BATCH_SIZE = 64

_log = logging.getLogger(__name__)


class ExpressionClassifier:
    """The face bundle in `directory`, loaded on `device`. Its outputs are log-probabilities of `labels`."""

    def __init__(self, directory: Path, device: str) -> None:
        bundle = FACE_BUNDLE.read_metadata(directory)
        self.labels, self.label_count = bundle.labels, len(bundle.labels)
        self._run_network = (
            _load_onnx_network(bundle) if device == "cpu" else _load_torch_network(bundle, device)
        )

    @cached_property
    def _detect_faces(self) -> Callable[[Image], list[FaceCrop]]:
        """Loaded at the first frame, so that a process that only gets audio never loads OpenCV."""
        from erc_stream.models.face.detector import FaceDetector

        return FaceDetector()

    def __call__(self, turns: Sequence[Sequence[bytes]]) -> list[NDArray[np.float32] | None]:
        """Average the probabilities over each of `turns`, which is a sequence of JPEG or PNG frames.

        A turn's result is None if no frame has a face, or if any frame has several.
        """
        faces_by_turn = [self._crop_single_faces(frames[:MAX_FRAME_COUNT]) for frames in turns]
        rows = iter(self._classify_with_check([face for faces in faces_by_turn for face in faces]))
        return [
            np.log(np.exp([next(rows) for _ in faces]).mean(axis=0)) if faces else None
            for faces in faces_by_turn
        ]

    def classify_faces(self, faces: Sequence[FaceCrop]) -> NDArray[np.float32]:
        """Return [faces, labels] for cropped `faces`."""
        rows = np.empty((len(faces), self.label_count), np.float32)
        for start in range(0, len(faces), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            rows[batch] = self._run_network(np.stack(faces[batch]))
        return rows

    def _classify_with_check(self, faces: Sequence[FaceCrop]) -> NDArray[np.float32]:
        """On failure, check the network on a blank crop: a test frame without a face never reaches it."""
        try:
            return np.asarray_chkfinite(self.classify_faces(faces))
        except Exception:
            blank_crop = np.zeros((FACE_SIZE_PIXELS, FACE_SIZE_PIXELS), np.uint8)
            check_model("face", lambda: np.asarray_chkfinite(self.classify_faces([blank_crop])))
            raise

    def _crop_single_faces(self, frames: Sequence[bytes]) -> list[FaceCrop]:
        """Return no face if any frame has several: another frame's single face may be the wrong person's."""
        faces = []
        for frame in frames:
            try:
                grayscale = decode_image(open_image(frame), "L")
            except InputError as error:
                _log.warning("a frame was skipped: %s", error)
                continue
            detected_faces = self._detect_faces(grayscale)
            if len(detected_faces) > 1:
                return []
            faces += detected_faces
        return faces


def _load_onnx_network(bundle: Bundle[FaceConfig]) -> _Network:
    session = open_network_session(FACE_BUNDLE, bundle, "erc_stream.models.face.network:export_network")
    return lambda faces: session.run(None, {"faces": faces})[0]


def _load_torch_network(bundle: Bundle[FaceConfig], device: str) -> _Network:
    from erc_stream.models.face.network import FaceNetwork

    return FaceNetwork(bundle).to(device).eval().classify_faces


def load_face_classifier(device: str) -> ExpressionClassifier | None:
    """Load the bundle of `read_face_bundle` on `device`, or return None if the face model is disabled."""
    directory = read_face_bundle()
    return ExpressionClassifier(directory, device) if directory else None

"""Face detection, with crops that match those of FER2013."""

from math import sqrt
from pathlib import Path
from threading import Lock

import cv2
import cv2.data
import numpy as np
from PIL import Image

from erc_stream.models.face.config import FACE_SIZE_PIXELS, FaceCrop

# On FER2013's own images this cascade's median box is the image, to 2% in size and 1% in position.
_CASCADE_FILE = "haarcascade_frontalface_alt2.xml"
# Every frame is resized to this area, which bounds the cost. The cascade's smallest face is 20 pixels.
_SEARCH_AREA_PIXELS = 200 * 150
_MARGIN_PIXELS = 10  # lets a face touch the frame's edge, or fill the frame
_SCALE_FACTOR = 1.2
_MIN_DETECTION_COUNT = 4
_MAX_ASPECT_RATIO = 8


class FaceDetector:
    """OpenCV's Viola-Jones detector, whose weights come in its package."""

    def __init__(self) -> None:
        cv2.setNumThreads(1)  # its thread pool would busy-wait on the cores that run ASR
        self._cascade = cv2.CascadeClassifier(Path(cv2.data.haarcascades, _CASCADE_FILE))
        self._lock = Lock()  # a cascade reuses its buffers, so it is not thread-safe

    def __call__(self, grayscale: Image.Image) -> list[FaceCrop]:
        """Return a crop of each frontal face in the image `grayscale`."""
        if min(grayscale.size) < FACE_SIZE_PIXELS / 2 or max(grayscale.size) > _MAX_ASPECT_RATIO * min(
            grayscale.size
        ):
            return []
        scale = min(sqrt(_SEARCH_AREA_PIXELS / (grayscale.width * grayscale.height)), 2.0)
        resized = grayscale.resize(
            (round(grayscale.width * scale), round(grayscale.height * scale)), Image.Resampling.BOX
        )
        with self._lock:
            boxes = self._cascade.detectMultiScale(
                np.pad(np.asarray(resized), _MARGIN_PIXELS, mode="edge"),
                _SCALE_FACTOR,
                minNeighbors=_MIN_DETECTION_COUNT - 1,
            )
        return [
            _crop_face(
                grayscale, (left - _MARGIN_PIXELS) / scale, (top - _MARGIN_PIXELS) / scale, side / scale
            )
            for left, top, side, _ in boxes
        ]


def _crop_face(grayscale: Image.Image, left: float, top: float, side: float) -> FaceCrop:
    """Crop and resize a square box. One that extends beyond the frame is shifted inside it."""
    side = min(side, *grayscale.size)
    left, top = min(max(left, 0), grayscale.width - side), min(max(top, 0), grayscale.height - side)
    box = left, top, min(left + side, grayscale.width), min(top + side, grayscale.height)
    return np.asarray(grayscale.resize((FACE_SIZE_PIXELS, FACE_SIZE_PIXELS), Image.Resampling.LANCZOS, box))

"""The local camera, through OpenCV. It runs in the process that records the microphone."""

from collections.abc import Iterator
from pathlib import Path
from time import monotonic

import cv2
import numpy as np

from erc_stream.errors import InputError
from erc_stream.media.video_frames import FRAMES_PER_SECOND, encode_jpeg


class Camera:
    """An open camera. `device` is an index from 0, or the path of a device or pipe."""

    def __init__(self, device: int | str) -> None:
        if isinstance(device, str) and not (Path(device).is_char_device() or Path(device).is_fifo()):
            raise InputError(f'"{device}" is not a camera: give its number, or a path such as /dev/video0')
        self._capture = cv2.VideoCapture(device if isinstance(device, int) else str(Path(device).resolve()))
        if not self._capture.grab():
            raise InputError(
                f'cannot open camera "{device}": check that it is connected, allowed and not in use, '
                "or choose another with --camera-input"
            )

    def read_frames(self) -> Iterator[bytes]:
        """Yield `FRAMES_PER_SECOND` JPEGs per second until the camera disconnects.

        The other frames are grabbed and discarded, so that the driver's buffer never holds a stale one.
        """
        interval_index = None
        while self._capture.grab():
            if interval_index != (interval_index := int(monotonic() * FRAMES_PER_SECOND)):
                is_decoded, bgr_frame = self._capture.retrieve()
                if is_decoded:
                    yield encode_jpeg(np.asarray(cv2.cvtColor(bgr_frame, cv2.COLOR_BGR2GRAY), np.uint8))

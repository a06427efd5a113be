"""Sample frames from a file's video stream."""

from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from erc_stream.media.chunker import Speaker
from erc_stream.media.video_frames import FRAMES_PER_SECOND, MAX_SIDE_PIXELS, encode_jpeg
from erc_stream.records.chunks import VideoChunk

_MAX_PIXELS = 8_192 * 4_352
# From this frame rate, the reference frames alone cover every sampling interval.
_MIN_FPS_FOR_FRAME_SKIPPING = 15
# A frame further than this from the interleaved audio cannot belong to an open turn.
_MAX_AUDIO_SKEW_SECONDS = 10.0
_STILL_IMAGE_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image


def find_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the first video stream of `container`, except cover art, which does not show the speaker."""
    return next(
        (stream for stream in container.streams.video if not stream.disposition & _STILL_IMAGE_DISPOSITIONS),
        None,
    )


class VideoTrack:
    """Decodes `stream` into `FRAMES_PER_SECOND` oriented grayscale frames per second of `speaker`."""

    def __init__(self, stream: av.VideoStream, conversation: str, speaker: Speaker) -> None:
        self.stream, self._conversation, self._speaker = stream, conversation, speaker
        self.decoded = False
        self._interval_index: int | None = None
        if stream.cctx:
            stream.cctx.options = {"max_pixels": str(_MAX_PIXELS)}
            if (stream.average_rate or 0) >= _MIN_FPS_FOR_FRAME_SKIPPING:
                stream.cctx.skip_frame = "NONREF"

    def decode_packet(
        self, packet: av.Packet[av.VideoStream], time_origin: float, audio_time: float
    ) -> Iterator[VideoChunk]:
        """Yield the sampled frames of `packet`.

        Args:
            packet: The next packet of `stream`.
            time_origin: The container's timestamp at which the conversation began, in seconds.
            audio_time: The media time up to which audio has been decoded.
        """
        try:
            for frame in packet.decode() if self.stream.cctx else ():
                if frame.time is None:
                    continue
                self.decoded, start = True, frame.time - time_origin
                interval_index = int(start * FRAMES_PER_SECOND)
                if (
                    interval_index != self._interval_index
                    and start >= 0
                    and abs(start - audio_time) < _MAX_AUDIO_SKEW_SECONDS
                ):
                    self._interval_index, (speaker, role) = interval_index, self._speaker
                    data = encode_jpeg(_apply_display_matrix(frame, self._downscale_frame(frame)))
                    yield VideoChunk(
                        conversation=self._conversation, speaker=speaker, role=role, start=start, data=data
                    )
        except av.FFmpegError:  # a recording often begins between two key frames
            return

    def _downscale_frame(self, frame: av.VideoFrame) -> NDArray[np.uint8]:
        """Scale `frame` to square pixels, because the face detector is not trained on stretched faces."""
        sides = frame.width * float(self.stream.sample_aspect_ratio or 1), frame.height
        width, height = (max(round(side * min(MAX_SIDE_PIXELS / max(sides), 1)), 1) for side in sides)
        scaled = frame.reformat(width, height, "gray", interpolation="AREA", threads=1)
        return np.asarray(scaled.to_ndarray(), np.uint8)


def _apply_display_matrix(frame: av.VideoFrame, grayscale: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Rotate and flip `grayscale`. `frame.rotation` would report a mirrored frame as a 180° rotation."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return grayscale
    x_scale, y_shear, _, x_shear, y_scale, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    if abs(y_shear) > abs(x_scale):
        grayscale, x_scale, y_scale = grayscale.T, x_shear, y_shear
    return grayscale[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1]

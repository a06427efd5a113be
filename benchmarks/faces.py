"""CPU time of a frame, from JPEG to vector: `python -m benchmarks.faces VIDEO...`, with one face in view."""

import sys
from io import BytesIO
from time import process_time

from PIL import Image, ImageOps

from erc_stream.media.images import encode_frame
from erc_stream.models.face.classifier import load_face_classifier
from erc_stream.records.chunks import VideoChunk
from erc_stream.records.segments import MAX_FRAME_COUNT
from erc_stream.sources.files import open_source

_REPEAT_COUNT = 5


def main(paths: list[str]) -> None:
    classifier = load_face_classifier("cpu")
    chunks = [chunk for path in paths for chunk in open_source(path, ["customer"])]
    images = [Image.open(BytesIO(chunk.data)) for chunk in chunks if isinstance(chunk, VideoChunk)]
    for size in [(640, 480), (960, 540)]:
        frames = [encode_frame(ImageOps.fit(image, size)) for image in images]
        face_count = sum(vector is not None for vector in classifier([[frame] for frame in frames]))
        start_time = process_time()
        for first in [*range(0, len(frames), MAX_FRAME_COUNT)] * _REPEAT_COUNT:
            classifier([frames[first : first + MAX_FRAME_COUNT]])
        frame_milliseconds = 1000 * (process_time() - start_time) / _REPEAT_COUNT / len(frames)
        print(
            f"{size[0]} x {size[1]}: {frame_milliseconds:.1f} ms of CPU a frame; "
            f"one face in {face_count} of {len(frames)}"
        )


if __name__ == "__main__":
    main(sys.argv[1:])

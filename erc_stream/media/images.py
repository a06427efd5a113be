"""Validate and decode a video chunk's image, and re-encode it as a JPEG frame of bounded size."""

from io import BytesIO

from PIL import Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from erc_stream.errors import InputError
from erc_stream.records.segments import MAX_FRAME_BYTES

MAX_IMAGE_BYTES = 16_000_000
MAX_IMAGE_PIXELS = 4_096 * 4_096
_MAX_SIDE_PIXELS = 960  # a face of 5% of the image's width keeps 48 pixels
_JPEG_QUALITIES = (85, 65, 45)
_INVALID_IMAGE_MESSAGE = "a video chunk's data is not a whole JPEG or PNG image"


def open_image(data: bytes) -> Image.Image:
    """Parse only the header of JPEG or PNG `data`. Raises `InputError` if it is invalid or too large."""
    if len(data) > MAX_IMAGE_BYTES:
        raise InputError(f"a video chunk's image is over {MAX_IMAGE_BYTES // 10**6} MB: send smaller frames")
    try:
        image = (PngImageFile if data.startswith(b"\x89PNG") else JpegImageFile)(BytesIO(data))
    except Exception:  # Pillow raises many exception types, whose messages may quote the data
        raise InputError(_INVALID_IMAGE_MESSAGE) from None
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise InputError("a video chunk's image has more pixels than 4096 x 4096: send smaller frames")
    return image


def decode_image(image: Image.Image, mode: str) -> Image.Image:
    """Decode `image` to the 8-bit Pillow `mode`, and apply its EXIF orientation."""
    try:
        if image.mode == "I;16":
            image = image.point(lambda value: value / 256)
        return ImageOps.exif_transpose(image).convert(mode)
    except Exception:
        raise InputError(_INVALID_IMAGE_MESSAGE) from None


def encode_frame(image: Image.Image) -> bytes:
    """Encode `image` as an oriented JPEG of at most `MAX_FRAME_BYTES`, without metadata.

    Quality is reduced before resolution, because small faces need the resolution.
    """
    image, max_side = decode_image(image, "RGB"), _MAX_SIDE_PIXELS
    while True:
        image.thumbnail((max_side, max_side), Image.Resampling.BILINEAR, reducing_gap=1.0)
        for quality in _JPEG_QUALITIES:
            frame = BytesIO()
            image.save(frame, "JPEG", quality=quality, comment=b"")
            if frame.tell() <= MAX_FRAME_BYTES:
                return frame.getvalue()
        max_side = max(image.size) * 3 // 4

"""Decoding and re-encoding of video frames."""

from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from erc_stream.errors import InputError
from erc_stream.media.images import encode_frame, open_image
from tests.media.images import create_noise_image, encode_image


@settings(max_examples=150)
@given(st.sampled_from(["JPEG", "PNG"]), st.integers(0, 700), st.binary(min_size=1, max_size=4))
def test_a_damaged_image_gives_a_frame_or_a_reason(image_format, offset, corruption):
    data = encode_image(create_noise_image(16, 16), image_format)
    try:
        frame = encode_frame(open_image(data[:offset] + corruption + data[offset + len(corruption) :]))
    except InputError as error:
        assert "video chunk" in str(error)
    else:
        assert Image.open(BytesIO(frame)).format == "JPEG"


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "I;16"])
def test_every_kind_of_png_keeps_its_brightness(mode):
    grayscale = (
        Image.new("I;16", (9, 9), 100 * 256) if mode == "I;16" else Image.new("L", (9, 9), 100).convert(mode)
    )
    assert (
        Image.open(BytesIO(encode_frame(open_image(encode_image(grayscale, "PNG"))))).getpixel((4, 4))
        == (100,) * 3
    )


def test_a_frame_is_upright_large_enough_for_a_small_face_and_without_metadata():
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "a secret"
    data = encode_frame(
        open_image(encode_image(Image.new("RGB", (1920, 1080)), exif=exif, comment="a secret"))
    )
    assert Image.open(BytesIO(data)).size == (540, 960)
    assert b"secret" not in data

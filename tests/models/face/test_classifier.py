import shutil
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageEnhance

from erc_stream.config import SHIPPED_FACE_BUNDLE
from erc_stream.errors import ModelError
from erc_stream.models.face.classifier import load_face_classifier
from erc_stream.models.face.detector import FaceDetector
from tests.support.faces import create_face_image, encode_image, load_portrait

ONE_FACE, TWO_FACES, NO_FACE = (
    encode_image(create_face_image(170)),
    encode_image(create_face_image(10, 330)),
    encode_image(create_face_image()),
)


@pytest.fixture(scope="module")
def classifier():
    return load_face_classifier("cpu")


def test_a_calm_face_gives_log_probabilities_with_neutral_on_top(classifier):
    [vector] = classifier([[ONE_FACE]])
    assert (vector.dtype, vector.shape) == (np.float32, (classifier.label_count,))
    assert np.exp(vector).sum() == pytest.approx(1, abs=1e-5)
    assert classifier.labels[vector.argmax()] == "neutral"


def test_no_face_or_several_in_any_frame_gives_nothing(classifier):
    assert classifier([[], [NO_FACE], [TWO_FACES], [ONE_FACE, ONE_FACE, TWO_FACES]]) == [None] * 4


def test_a_turn_is_the_mean_of_its_faces_whatever_shares_its_batch(classifier):
    other = encode_image(create_face_image(20, height=250))
    [first], [second] = classifier([[ONE_FACE]]), classifier([[other]])
    _, both, nothing, again = classifier([[other], [ONE_FACE, NO_FACE, other], [TWO_FACES], [ONE_FACE]])
    assert np.exp(both) == pytest.approx((np.exp(first) + np.exp(second)) / 2, abs=1e-4)
    assert nothing is None
    assert again == pytest.approx(first, abs=1e-4)


def encode_with_exif_rotation(image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode_image(image.rotate(90, expand=True), exif=exif)


@pytest.mark.parametrize(
    "encode_variant",
    [
        lambda image: encode_image(image.convert("RGBA"), "PNG"),
        lambda image: encode_image(Image.fromarray(np.uint16(image.convert("L")) * 257), "PNG"),
        lambda image: encode_image(image.convert("CMYK")),
        lambda image: encode_image(image, quality=25),
        lambda image: encode_image(image.resize((1920, 1080))),
        lambda image: encode_image(image.resize((320, 180))),
        lambda image: encode_image(ImageEnhance.Brightness(image).enhance(0.4)),
        encode_with_exif_rotation,
    ],
)
def test_the_same_scene_gives_similar_probabilities_in_any_encoding(classifier, encode_variant):
    expected, other = classifier([[ONE_FACE], [encode_variant(create_face_image(170))]])
    assert np.exp(other) == pytest.approx(np.exp(expected), abs=0.25)


@pytest.mark.parametrize("side", [48, 400])
def test_a_face_that_fills_the_frame_is_found(side):
    [face] = FaceDetector()(load_portrait().convert("L"))
    assert len(FaceDetector()(Image.fromarray(face).resize((side, side)))) == 1


def create_oversized_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0)
    valid_png = encode_image(Image.new("L", (1, 1)), "PNG")
    return valid_png[:12] + header + struct.pack(">I", zlib.crc32(header)) + valid_png[33:]


def test_a_bad_or_huge_image_fails_alone(classifier):
    strips = [encode_image(Image.new("L", size), "PNG") for size in [(1, 1), (60_000, 30), (24, 190)]]
    invalid_frames = [
        b"",
        b"not a picture",
        ONE_FACE[:900],
        create_oversized_png(),
        encode_image(create_face_image(170), "GIF"),
        *strips,
    ]
    [expected] = classifier([[ONE_FACE]])
    assert classifier([[frame] for frame in invalid_frames]) == [None] * len(invalid_frames)
    for vector in classifier([[frame, ONE_FACE] for frame in invalid_frames]):
        assert vector == pytest.approx(expected, abs=1e-4)


@settings(max_examples=25)
@given(st.integers(0, 700), st.binary(min_size=1, max_size=4))
def test_a_damaged_header_gives_a_vector_or_nothing(classifier, offset, damage):
    [vector] = classifier([[ONE_FACE[:offset] + damage + ONE_FACE[offset + len(damage) :]]])
    assert vector is None or np.isfinite(vector).all()


def test_the_setting_turns_faces_off(monkeypatch):
    monkeypatch.setenv("ERC_FACE_MODEL", "Off")
    assert load_face_classifier("cpu") is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("face.json", '{"widths": [8, 8]}'),
        ("labels.json", "{"),
        ("face.safetensors", ""),
        ("face.json", None),
    ],
)
def test_a_broken_bundle_gives_one_line(tmp_path, monkeypatch, name, content):
    directory = shutil.copytree(SHIPPED_FACE_BUNDLE, tmp_path / "mine")
    (directory / name).unlink() if content is None else (directory / name).write_text(content)
    monkeypatch.setenv("ERC_FACE_MODEL", str(directory))
    with pytest.raises(ModelError, match=r"\A.*mine: not a face bundle .*\Z"):
        load_face_classifier("cpu")

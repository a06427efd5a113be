from fractions import Fraction
from io import BytesIO

import av
import numpy as np
import pytest
from av.stream import Disposition
from PIL import Image, ImageOps

from erc_stream.errors import InputError
from erc_stream.records.chunks import AudioChunk, EndChunk, VideoChunk
from erc_stream.sources.files import open_source
from erc_stream.sources.options import ReadOptions
from tests.support.audio import create_tone
from tests.support.faces import create_face_image, write_video_file

IMAGE = create_face_image(0, size=(128, 96), height=80)
SOUND = create_tone(3, 300)


def read_frames(path, roles=("customer",), face=None):
    return [
        chunk
        for chunk in open_source(path, roles, options=ReadOptions(face=face))
        if isinstance(chunk, VideoChunk)
    ]


def open_frame(frame):
    return Image.open(BytesIO(frame.data)).convert("L")


def compute_mean_difference(frame, image):
    assert open_frame(frame).size == image.size
    return np.abs(np.float32(open_frame(frame)) - np.float32(image.convert("L"))).mean()


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "h264"), ("a.mkv", "mpeg4"), ("a.ts", "mpeg2video")])
def test_each_half_second_gives_a_frame_in_order_with_the_audio(tmp_path, name, codec):
    *chunks, end = open_source(
        write_video_file(tmp_path / name, IMAGE, SOUND, codec=codec, rate=25), ["customer"]
    )
    frames = [chunk for chunk in chunks if isinstance(chunk, VideoChunk)]
    assert [int(2 * frame.start) for frame in frames][:6] == list(range(6))
    assert len(frames) <= 7
    assert [chunk.start for chunk in chunks] == sorted(chunk.start for chunk in chunks)
    assert {(chunk.speaker, chunk.role) for chunk in chunks} == {("channel-1", "customer")}
    assert compute_mean_difference(frames[-1], IMAGE) < 5
    assert isinstance(end, EndChunk)


def test_with_two_speakers_a_face_is_read_only_when_it_is_named(tmp_path, caplog):
    path = write_video_file(tmp_path / "a.mp4", IMAGE, SOUND, layout="stereo")
    assert read_frames(path, ["customer", "agent"]) == []
    assert "--face channel-1" in caplog.text
    for face in ("channel-2", "Customer"):
        assert {frame.speaker for frame in read_frames(path, ["agent", "customer"], face)} == {"channel-2"}
    for face in ("channel-1", "agent", "channel-3"):
        assert read_frames(path, ["agent", "customer"], face) == []
    assert read_frames(path, ["customer", "customer"], "customer") == []


@pytest.mark.parametrize(
    ("roles", "setting"),
    [([], ""), (["unknown"], ""), (["agent"], ""), (["customer", "agent"], ""), (["customer"], "off")],
)
def test_no_picture_is_decoded_where_no_face_may_be_read(tmp_path, monkeypatch, roles, setting):
    monkeypatch.setenv("ERC_FACE_MODEL", setting)
    monkeypatch.delattr("erc_stream.sources.recordings.media.VideoTrack")
    *chunks, _ = open_source(write_video_file(tmp_path / "a.mp4", IMAGE, SOUND), roles)
    assert {type(chunk) for chunk in chunks} == {AudioChunk}


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_phone_video_is_turned_upright(tmp_path, degrees, mirrored):
    stored = (ImageOps.mirror(IMAGE) if mirrored else IMAGE).rotate(-degrees, expand=True)
    path = write_video_file(
        tmp_path / "a.mp4", stored, SOUND, prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored)
    )
    assert compute_mean_difference(read_frames(path)[-1], IMAGE) < 5


def test_frames_are_small_and_have_square_pixels(tmp_path):
    def set_wide_aspect_ratio(stream):
        stream.cctx.sample_aspect_ratio = Fraction(4, 3)

    path = write_video_file(
        tmp_path / "a.mp4",
        create_face_image(size=(960, 720)),
        create_tone(1, 300),
        prepare=set_wide_aspect_ratio,
    )
    assert {open_frame(frame).size for frame in read_frames(path)} == {(640, 360)}


def test_cover_art_is_not_the_speaker(tmp_path):
    def mark_as_cover_art(stream):
        stream.disposition, stream.cctx.pix_fmt = Disposition.attached_pic, "rgb24"

    path = write_video_file(
        tmp_path / "a.mp4", IMAGE, create_tone(1, 300), codec="png", rate=1, prepare=mark_as_cover_art
    )
    with av.open(str(path)) as container:
        assert len(container.streams.video) == 1
    assert read_frames(path) == []


def test_pictures_that_cannot_be_decoded_cost_no_audio(tmp_path, caplog):
    path = write_video_file(tmp_path / "a.mkv", IMAGE, SOUND)
    audio = [chunk for chunk in open_source(path, ["customer"]) if not isinstance(chunk, VideoChunk)]
    path.write_bytes(path.read_bytes().replace(b"V_MPEG4/ISO/ASP", b"V_UNHEARD/OF/IT"))
    assert list(open_source(path, ["customer"])) == audio
    assert "its video frames cannot be decoded" in caplog.text


def test_a_cut_video_gives_its_frames_and_then_the_error(tmp_path):
    path = write_video_file(tmp_path / "a.avi", IMAGE, create_tone(8, 300))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    chunks = []
    with pytest.raises(InputError, match="truncated"):
        chunks.extend(open_source(path, ["customer"]))
    assert {type(chunk) for chunk in chunks} == {AudioChunk, VideoChunk, EndChunk}

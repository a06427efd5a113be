import io
import logging
import select
import socket
import struct
import sys
from itertools import pairwise

import av
import numpy as np
import psutil
import pytest

from erc_stream.errors import InputError
from erc_stream.records.chunks import EndChunk
from erc_stream.sources.files import open_source
from erc_stream.sources.input_file import InputFile
from tests.sources.recordings.samples import CODECS, create_tones, write_recording


def get_samples(chunks, speaker):
    return np.frombuffer(b"".join(c.data for c in chunks[:-1] if c.speaker == speaker), np.int16)


def estimate_pitch_hz(samples, rate):
    return round(np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples), -1)


def read_until_error(path):
    chunks = []
    with pytest.raises(InputError) as caught:
        for chunk in open_source(path):
            chunks.append(chunk)
    assert "\n" not in str(caught.value)
    return chunks, str(caught.value)


def set_stdin(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize("rate", [8_000, 48_000])
@pytest.mark.parametrize("suffix", CODECS)
def test_each_channel_is_a_speaker_with_contiguous_chunks(tmp_path, suffix, rate):
    source = open_source(write_recording(tmp_path / f"call.{suffix}", rate=rate), ["customer", "agent"])
    chunks = list(source)
    assert source.is_media
    assert chunks[-1] == EndChunk(conversation="call")
    assert [(c.speaker, c.role) for c in chunks[:2]] == [("channel-1", "customer"), ("channel-2", "agent")]
    assert [c.start for c in chunks[:-1]] == [i // 2 / 10 for i in range(len(chunks) - 1)]
    for speaker, hertz in [("channel-1", 300), ("channel-2", 600)]:
        samples = get_samples(chunks, speaker)
        assert len(samples) / chunks[0].rate == pytest.approx(3, abs=0.3)
        assert estimate_pitch_hz(samples, chunks[0].rate) == hertz


def test_lossless_audio_keeps_every_sample(tmp_path):
    chunks = list(open_source(write_recording(tmp_path / "a.flac", seconds=1.25, rate=11_025), name="named"))
    assert np.array_equal(get_samples(chunks, "channel-2"), create_tones(2, 1.25, 11_025)[:, 1])
    assert {chunk.conversation for chunk in chunks} == {"named"}


@pytest.mark.parametrize(
    ("codec", "rate", "expected"),
    [("pcm_mulaw", 8_000, 8_000), ("pcm_f32le", 6_000, 8_000), ("pcm_s24le", 384_000, 192_000)],
)
def test_any_sample_format_and_rate_gives_valid_chunks(tmp_path, codec, rate, expected):
    chunks = list(open_source(write_recording(tmp_path / "a.wav", ["mono"], 1, rate, codec=codec)))
    samples = get_samples(chunks, "channel-1")
    assert (chunks[0].rate, len(samples), estimate_pitch_hz(samples, expected)) == (expected, expected, 300)


def test_mu_law_with_no_header_is_telephone_audio(tmp_path):
    (tmp_path / "a.ul").write_bytes(b"\xe7" * 8_000)
    chunks = list(open_source(tmp_path / "a.ul"))
    assert (chunks[0].rate, get_samples(chunks, "channel-1").tolist()) == (8_000, [260] * 8_000)


def test_a_gap_in_the_timestamps_stays_a_gap(tmp_path):
    path = write_recording(tmp_path / "a.mka", ["mono"], seconds=1, starts=(0, 600), codec="pcm_s16le")
    assert [c.start for c in list(open_source(path))[8:12]] == [0.8, 0.9, 600, 600.1]


def test_recordings_joined_end_to_end_play_in_turn(tmp_path):
    parts = [
        write_recording(tmp_path / f"{rate}.ts", ["mono"], rate=rate).read_bytes()
        for rate in (16_000, 32_000)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    chunks = list(open_source(tmp_path / "joined.ts"))[:-1]
    assert all(b.start == pytest.approx(a.start + a.duration) for a, b in pairwise(chunks))
    assert chunks[-1].start == pytest.approx(6, abs=0.3)


@pytest.mark.parametrize(
    ("name", "layouts", "roles", "speakers"),
    [
        ("a.flac", ["5.1"], [], 1),
        ("a.flac", ["5.1"], ["participant"] * 6, 6),
        ("a.wav", ["quad"], [], 4),
        ("a.wav", ["hexadecagonal"], [], 16),
        ("a.mka", ["mono", "mono"], [], 2),
        ("a.m4a", ["mono", "mono", "mono"], [], 3),
        ("a.mka", ["stereo", "stereo"], [], 2),
    ],
)
def test_surround_sound_and_several_streams(tmp_path, name, layouts, roles, speakers):
    chunks = list(open_source(write_recording(tmp_path / name, layouts), roles))[:-1]
    assert {c.speaker for c in chunks} == {f"channel-{n + 1}" for n in range(speakers)}
    assert all(a.start <= b.start for a, b in pairwise(chunks))


@pytest.mark.parametrize("layouts", [["stereo", "stereo"], ["mono", "stereo"]])
def test_a_file_whose_other_streams_are_skipped_ends_as_incomplete(tmp_path, caplog, layouts):
    *_, end = open_source(write_recording(tmp_path / "a.mka", layouts, seconds=0.2))
    assert "only 1 of its 2 audio streams can be read, as not all are mono" in end.incomplete
    assert "export each speaker as one channel" in caplog.text


def test_mono_streams_are_complete_unless_one_cannot_be_decoded(tmp_path):
    path = write_recording(tmp_path / "a.mka", ["mono", "mono"], seconds=0.2)
    assert list(open_source(path))[-1].incomplete is None
    path.write_bytes(path.read_bytes().replace(b"A_FLAC", b"A_NONE", 1))
    assert "the others cannot be decoded" in list(open_source(path))[-1].incomplete


@pytest.mark.parametrize(
    ("roles", "expected_role", "expected_shared_roles"),
    [
        ([], None, ()),
        (["customer"], "customer", None),
        (["unknown"], "unknown", None),
        (["customer", "agent"], "unknown", ("customer", "agent")),
        (["customer", "agent", "agent"], "unknown", ("customer", "agent")),
    ],
)
def test_two_roles_share_a_mono_recording(tmp_path, roles, expected_role, expected_shared_roles):
    chunks = list(open_source(write_recording(tmp_path / "a.wav", ["mono"]), roles))
    assert {(chunk.role, chunk.roles) for chunk in chunks[:-1]} == {(expected_role, expected_shared_roles)}


def test_three_people_on_two_channels_get_no_role(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        path = write_recording(tmp_path / "a.wav", ["stereo"])
        chunks = list(open_source(path, ["customer", "agent", "agent"]))
    assert {(chunk.role, chunk.roles) for chunk in chunks[:-1]} == {(None, None)}
    assert "3 roles for 2 channel" in caplog.text


@pytest.mark.parametrize("suffix", ["wav", "aiff", "flac", "mp3", "m4a", "mka", "webm", "opus"])
def test_a_truncated_file_yields_what_it_has_and_then_says_so(tmp_path, suffix):
    path = write_recording(tmp_path / f"a.{suffix}", seconds=10)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    chunks, message = read_until_error(path)
    assert message.startswith(f"{path}: is truncated")
    assert 4 < chunks[-2].start < 7
    assert chunks[-1].incomplete.startswith("the file is truncated")


@pytest.mark.parametrize("keep", [10, 44, 2_000])
@pytest.mark.parametrize("suffix", ["wav", "flac", "m4a"])
def test_a_file_cut_near_its_start_is_reported(tmp_path, suffix, keep):
    path = write_recording(tmp_path / f"a.{suffix}", index_first=False)
    path.write_bytes(path.read_bytes()[:keep])
    assert "truncated" in read_until_error(path)[1]


def test_damage_in_the_middle_costs_only_the_damaged_part(tmp_path):
    path = write_recording(tmp_path / "a.m4a", seconds=10)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 2_000] = b"\xaa" * 2_000
    path.write_bytes(data)
    chunks, message = read_until_error(path)
    assert "damaged" in message
    assert chunks[-2].start > 9.5


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "opus"])
def test_media_on_standard_input(tmp_path, monkeypatch, suffix):
    set_stdin(monkeypatch, write_recording(tmp_path / f"a.{suffix}").read_bytes())
    chunks = list(open_source("-"))
    assert chunks[-2].start == pytest.approx(2.9, abs=0.15)
    assert chunks[-1] == EndChunk(conversation="stdin")


def test_a_truncated_wav_on_standard_input_is_reported(tmp_path, monkeypatch):
    set_stdin(monkeypatch, write_recording(tmp_path / "a.wav").read_bytes()[:100_000])
    assert "standard input: is truncated" in read_until_error("-")[1]


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000])
def test_a_wav_written_without_its_size_is_not_called_truncated(tmp_path, size):
    path = write_recording(tmp_path / "a.wav")
    data = bytearray(path.read_bytes())
    for offset in (4, data.index(b"data") + 4):
        data[offset : offset + 4] = size.to_bytes(4, "little")
    path.write_bytes(data)
    assert len(get_samples(list(open_source(path)), "channel-1")) == 48_000


def declare_audio_size(path, size):
    """Rewrite the header as a recorder leaves it after `size` bytes of audio."""
    data = bytearray(path.read_bytes())
    chunk_id, order = (b"data", "little") if path.suffix == ".wav" else (b"SSND", "big")
    offset = data.index(chunk_id) + 4
    data[4:8], data[offset : offset + 4] = (offset + size - 4).to_bytes(4, order), size.to_bytes(4, order)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("name", "size"), [("a.wav", 0), ("a.wav", 32_000), ("a.aiff", 8), ("a.aiff", 32_008)]
)
def test_a_stale_header_hides_no_audio(tmp_path, name, size):
    chunks = list(open_source(declare_audio_size(write_recording(tmp_path / name), size)))
    assert np.array_equal(get_samples(chunks, "channel-2"), create_tones(2, 3, 16_000)[:, 1])
    assert chunks[-1].incomplete is None


def test_a_stale_wav_header_hides_no_audio_on_standard_input(tmp_path, monkeypatch):
    set_stdin(monkeypatch, declare_audio_size(write_recording(tmp_path / "a.wav"), 32_000).read_bytes())
    assert len(get_samples(list(open_source("-")), "channel-1")) == 48_000


@pytest.mark.parametrize("header", [b"LIST\xf4\x01\0\0", b"id3 \xf4\x01\0\0", b"ID3\x04\0\0\0\0"])
def test_metadata_after_the_audio_is_not_audio(tmp_path, header):
    path = write_recording(tmp_path / "a.wav")
    path.write_bytes(path.read_bytes() + header + bytes(500))
    assert len(get_samples(list(open_source(path)), "channel-1")) == 48_000


@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize(
    ("format_chunk", "block", "block_samples"),
    [
        (struct.pack("<HHIIHHHH", 0x31, 1, 8_000, 1_625, 65, 0, 2, 320), bytes(65), 320),
        (struct.pack("<HHIIHH", 1, 1, 8_000, 24_000, 3, 24), bytes(3), 1),
    ],
    ids=["gsm", "24-bit"],
)
def test_a_pad_byte_within_the_declared_size_is_not_damage(
    tmp_path, monkeypatch, format_chunk, block, block_samples, is_piped
):
    audio = block * 225 + b"\0"
    body = (
        b"WAVEfmt "
        + struct.pack("<I", len(format_chunk))
        + format_chunk
        + b"data"
        + struct.pack("<I", len(audio))
    )
    (path := tmp_path / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body + audio)) + body + audio)
    set_stdin(monkeypatch, path.read_bytes())
    assert len(get_samples(list(open_source("-" if is_piped else path)), "channel-1")) == 225 * block_samples


@pytest.mark.parametrize("suffix", ["wav", "m4a"])
def test_an_open_file_is_read_without_its_path(tmp_path, suffix):
    path = write_recording(tmp_path / f"a.{suffix}", index_first=False)
    file = io.BytesIO(path.read_bytes())
    assert list(open_source(InputFile(f"gone/a.{suffix}", file))) == list(open_source(path))
    assert not file.closed


def test_a_video_without_sound_is_reported(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=5, width=32, height=32)
        frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
        container.mux(stream.encode(frame) + stream.encode(None))
    assert "no audio track" in read_until_error(tmp_path / "a.mp4")[1]


@pytest.mark.parametrize("padding", ["", "#\0\n"])
def test_a_playlist_opens_no_other_file_and_no_connection(tmp_path, monkeypatch, padding):
    monkeypatch.chdir(tmp_path)
    write_recording(tmp_path / "other.ts")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{}\n#EXT-X-ENDLIST\n"
        playlists = {
            "local.m3u8": hls.format("other.ts"),
            "remote.m3u8": hls.format(url),
            "list.ffconcat": "ffconcat version 1.0\nfile other.ts\n",
        }
        for name, text in playlists.items():
            (tmp_path / name).write_text(text + padding)
        for name in [*playlists, url, "concat:other.ts"]:
            assert read_until_error(name)[0] == []
        assert select.select([server], [], [], 0)[0] == []


def test_progress_rises_to_one_and_the_file_is_open_only_while_it_is_read(tmp_path):
    def is_open():
        return str(path) in [file.path for file in psutil.Process().open_files()]

    path = write_recording(tmp_path / "a.wav")
    source = open_source(path)
    assert not is_open()
    progress_values = [source.get_progress(), *(source.get_progress() for _ in source)]
    assert progress_values == sorted(progress_values)
    assert (progress_values[0], progress_values[31], progress_values[-1]) == (0, 0.5, 1)
    assert not is_open()

    chunks = iter(open_source(path))
    next(chunks)
    assert is_open()
    chunks.close()
    assert not is_open()


@pytest.mark.parametrize("rate", [1, 1_476_403_008])
def test_an_impossible_sample_rate_is_refused(tmp_path, rate):
    path = write_recording(tmp_path / "a.wav", seconds=0.2)
    data = bytearray(path.read_bytes())
    data[24:28] = rate.to_bytes(4, "little")
    path.write_bytes(data)
    assert f"sample rate of {rate:,} Hz" in read_until_error(path)[1]

"""The microphone, through real PortAudio. ALSA's file device simulates the sound card."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from io import BytesIO
from itertools import islice
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import soxr
from PIL import Image

from erc_services.cli.commands.mic import format_level_meter
from erc_stream.errors import InputError
from erc_stream.records.chunks import AudioChunk, VideoChunk
from erc_stream.sources.devices.microphone import Microphone
from erc_stream.sources.files import open_source
from tests.support.faces import create_face_image
from tests.support.paths import SPEECH_DIRECTORY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs ALSA")

COMMAND = [str(Path(sys.executable).with_name("erc-stream")), "mic"]
SENTENCE_PATH = SPEECH_DIRECTORY / "sentence.flac"


@pytest.fixture
def speech():
    *chunks, _ = open_source(SENTENCE_PATH)
    return np.pad(np.frombuffer(b"".join(chunk.data for chunk in chunks), np.int16), (8_000, 32_000))


@pytest.fixture
def configure_alsa(tmp_path, monkeypatch):
    """Defines an input that records `samples` and copies them to `sink`. It fails or blocks with it."""

    def write_config(samples, sink="/dev/null", default='"studio"'):
        samples.tofile(tmp_path / "sound.raw")
        (tmp_path / "alsa.conf").write_text(
            f'pcm.studio {{ type file; slave.pcm {{ type null }}; file "{sink}"; '
            f'infile "{tmp_path}/sound.raw"; format raw }}\npcm.default {default}\n'
        )
        monkeypatch.setenv("ALSA_CONFIG_PATH", str(tmp_path / "alsa.conf"))

    return write_config


def run_mic(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=120)


def test_audio_buffered_before_the_first_read_is_not_lost(configure_alsa, speech, tmp_path):
    os.mkfifo(tmp_path / "recorded")
    configure_alsa(speech, sink=f"|cat >{tmp_path}/recorded")
    with Microphone("stud") as microphone, (tmp_path / "recorded").open("rb") as recorded:
        recorded.read(60 * 32_000)
        chunks = list(islice(microphone, 550))
    assert microphone.name == "studio"
    assert b"".join(chunk.data for chunk in chunks).startswith(speech.tobytes())
    assert [chunk.start for chunk in chunks] == [n / 10 for n in range(550)]
    assert {chunk.role for chunk in chunks} == {"participant"}


def test_two_speakers_share_the_microphone(configure_alsa, speech):
    configure_alsa(speech)
    with Microphone(shared_roles=("customer", "agent")) as microphone:
        chunk = next(iter(microphone))
    assert (chunk.role, chunk.roles) == ("unknown", ("customer", "agent"))


def test_the_level_meter_shows_the_signal_level(configure_alsa):
    configure_alsa(np.concatenate([np.zeros(1_600), np.resize([3_277, -3_277], 16_000)]).astype(np.int16))
    with Microphone() as microphone:
        bars = [format_level_meter(microphone.get_level_db()) for _ in islice(microphone, 2)]
    assert bars == [f"level {'·' * 20}  -90 dB", f"level {'█' * 13}{'·' * 7}  -20 dB"]


def test_an_input_that_stalls_without_an_error_is_reported(configure_alsa, speech, tmp_path):
    os.mkfifo(tmp_path / "unread")
    configure_alsa(speech, sink=tmp_path / "unread")
    with (
        (tmp_path / "unread").open("r+b", buffering=0),
        Microphone() as microphone,
        pytest.raises(InputError, match="stopped sending audio"),
    ):
        list(microphone)


def test_a_48_khz_stereo_input_is_transcribed_and_ctrl_c_gives_the_summary(configure_alsa, speech):
    # With no rate converter, the device accepts only its native sample rate.
    only_48_khz = '{ type plug; slave { pcm studio; rate 48000; channels 2 }; rate_converter "absent" }'
    configure_alsa(soxr.resample(speech, 16_000, 48_000).repeat(2), default=only_48_khz)
    with Microphone() as microphone:
        assert next(iter(microphone)).rate == 48_000

    with subprocess.Popen([*COMMAND, "--json"], stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            turn = json.loads(process.stdout.readline())
        finally:
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        later_events = [json.loads(line) for line in process.stdout]
    assert process.returncode == 0
    assert "charged twice" in turn["text"]
    assert (turn["role"], turn["start"]) == ("participant", pytest.approx(0.5, abs=0.3))
    assert (later_events[0]["type"], later_events[-1]["type"], later_events[-1]["turns"]) == (
        "emotion",
        "summary",
        1,
    )


def test_unplugging_gives_the_summary_so_far_and_one_clear_error(configure_alsa, speech):
    configure_alsa(speech, sink=f"|head -c {speech.nbytes} >/dev/null")
    result = run_mic("--input", "0")
    assert result.returncode == 1
    assert "charged twice" in result.stdout
    assert "summary" in result.stdout
    assert result.stderr.splitlines()[1:] == [
        'erc-stream: input "studio" stopped sending audio: check that it is plugged in, and start again'
    ]


def test_camera_frames_use_the_audio_clock_and_a_lost_camera_loses_no_audio(
    configure_alsa, speech, tmp_path, caplog
):
    image = create_face_image(100, size=(800, 600)).convert("L")

    def write_frames():
        with suppress(BrokenPipeError), (tmp_path / "camera").open("wb") as pipe:
            pipe.write(b"YUV4MPEG2 W800 H600 F30:1 Ip Cmono\n" + (b"FRAME\n" + image.tobytes()) * 30)

    os.mkfifo(tmp_path / "camera")
    Thread(target=write_frames, daemon=True).start()
    configure_alsa(speech)
    audio_end_seconds, frames = 0.0, []
    with Microphone(camera=str(tmp_path / "camera")) as microphone:
        for chunk in microphone:
            if isinstance(chunk, VideoChunk):
                assert (chunk.speaker, chunk.role, chunk.start) == (
                    "speaker",
                    "participant",
                    pytest.approx(audio_end_seconds),
                )
                frames.append(Image.open(BytesIO(chunk.data)).convert("L"))
            else:
                audio_end_seconds = chunk.start + chunk.duration
            if caplog.messages:
                break
    assert isinstance(chunk, AudioChunk)
    assert caplog.messages == [f'camera "{tmp_path}/camera" stopped, so no more faces are read']
    assert 1 <= len(frames) < 29
    assert np.abs(np.float32(frames[0]) - np.float32(image.resize((640, 480)))).mean() < 3


@pytest.mark.parametrize(
    ("arguments", "face_model", "expected_error"),
    [
        ({"camera": 63}, "", 'cannot open camera "63"'),
        ({"camera": str(SENTENCE_PATH)}, "", "is not a camera"),
        ({"camera": 63, "role": "agent"}, "", 'no face is read for the role "agent"'),
        ({"camera": 63}, "off", "turns faces off"),
    ],
)
def test_a_camera_that_cannot_or_may_not_be_used_is_refused(
    monkeypatch, arguments, face_model, expected_error
):
    monkeypatch.setenv("ERC_FACE_MODEL", face_model)
    with pytest.raises(InputError, match=expected_error), Microphone(**arguments):
        pass


def test_list_inputs(configure_alsa, speech):
    configure_alsa(speech)
    assert run_mic("--list-inputs").stdout.splitlines() == ["  0  studio", "  1  default  (default)"]


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ([], "no microphone was found"),
        (["--list-inputs"], "no microphone was found"),
        (["--input", "headset"], '"headset" does not name one input'),
        (["--input", "7"], '"7" does not name one input'),
        (["--role", "customer,agent", "--speakers", "1"], "one role"),
        (["--camera", "--speakers", "2"], "two people share"),
        (["--camera", "--role", "unknown"], "no face is read"),
    ],
)
def test_an_unusable_input_gives_one_error_line(tmp_path, monkeypatch, arguments, expected_error):
    (tmp_path / "none.conf").write_text("pcm.default { type absent }")
    monkeypatch.setenv("ALSA_CONFIG_PATH", str(tmp_path / "none.conf"))
    result = run_mic(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert expected_error in result.stderr


@pytest.mark.parametrize("arguments", [[], ["--list-inputs"]])
def test_without_portaudio_the_error_names_the_package(tmp_path, monkeypatch, arguments):
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes.util\nctypes.util.find_library = lambda _: None\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = run_mic(*arguments)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "libportaudio2" in result.stderr

"""Time and peak memory of the command line, on usual inputs, large ones and hard ones.

python -m benchmarks.commands --data DIRECTORY
"""

import csv
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import av
import numpy as np

from benchmarks.speech_sets import (
    TELEPHONE_RATE_HZ,
    parse_data_directory,
    read_channels,
    to_wideband_waveform,
)
from tests.support import faces
from tests.support.audio import (
    TEST_SAMPLE_RATE,
    add_noise,
    concatenate_audio,
    create_music,
    load_speech,
    write_audio_file,
)

COMMAND = str(Path(sys.executable).with_name("erc-stream"))
_ROLES = "--roles", "customer,agent"
CORPUS = Path(__file__).parents[1] / "corpora/service/train.csv"


def measure_command(*arguments: str | Path) -> tuple[float, str]:
    """Run erc-stream with `arguments`. Return its wall time in seconds, and a summary of its resource use."""
    start_time = perf_counter()
    with subprocess.Popen([COMMAND, *arguments], stdout=subprocess.PIPE) as process:
        turns = [perf_counter() - start_time for line in process.stdout if line.startswith(b'{"type":"turn"')]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    usage_summary = f"{usage.ru_utime + usage.ru_stime:6.1f} CPU s {usage.ru_maxrss / 1024:6.0f} MB"
    return perf_counter() - start_time, usage_summary + (
        f" {len(turns):6} turns from {turns[0]:.1f} s" if turns else ""
    )


def measure_torch_import() -> float:
    """Return the wall time in seconds of a process that only imports torch and torch-geometric."""
    start_time = perf_counter()
    subprocess.run([sys.executable, "-W", "ignore", "-c", "import torch, torch_geometric"], check=True)
    return perf_counter() - start_time


def print_measurement(name: str, *arguments: str | Path) -> None:
    seconds, usage_summary = measure_command(*arguments)
    print(f"{name:<34} {seconds:6.1f} s {usage_summary}", flush=True)


def read_waveforms(path: Path) -> list[np.ndarray]:
    """Return each channel of `path`, in the telephone band and at `TEST_SAMPLE_RATE`."""
    return list(map(to_wideband_waveform, read_channels(path)))


def write_repeated_call(call: Path, repeat_count: int, path: Path) -> Path:
    frame = av.AudioFrame.from_ndarray(np.stack(read_channels(call)), "s16p", "stereo")
    frame.sample_rate = TELEPHONE_RATE_HZ
    with av.open(str(path), "w") as container:
        stream = container.add_stream("pcm_s16le", rate=TELEPHONE_RATE_HZ, layout="stereo")
        for index in range(repeat_count):
            frame.pts = index * frame.samples
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_transcript(data_directory: Path, turns: int, path: Path) -> Path:
    with (
        (data_directory / "meld/train_sent_emo.csv").open(newline="") as source,
        path.open("w", newline="") as target,
    ):
        rows = [(row["Dialogue_ID"], row["Speaker"], row["Utterance"]) for row in csv.DictReader(source)]
        csv.writer(target).writerows([("conversation", "speaker", "text"), *rows[:turns]])
    return path


def main() -> None:
    data_directory = parse_data_directory(__doc__)
    call = data_directory / "calls/car-repair.flac"
    print(f"--help: {median(measure_command('--help')[0] for _ in range(11)):.2f} s")
    print(f"import torch, torch_geometric: {median(measure_torch_import() for _ in range(3)):.2f} s")
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)

        def write_audio(name: str, waveform: np.ndarray) -> Path:
            return write_audio_file(
                directory / f"{name}.wav", add_noise(waveform), TELEPHONE_RATE_HZ, "pcm_mulaw"
            )

        def write_video(minutes: int) -> Path:
            speech = np.resize(concatenate_audio("sentence", 1, "reply", 1), 60 * minutes * TEST_SAMPLE_RATE)
            return faces.write_video_file(
                directory / f"{minutes}.mp4", faces.create_face_image(170), add_noise(speech), rate=25
            )

        spanish_paths = sorted(data_directory.glob("fleurs/*-es-*.ogg"))
        spanish_parts = [part for path in spanish_paths for part in (read_waveforms(path)[0], 1)]
        inputs = {
            "one short sentence": write_audio("short", concatenate_audio(0.5, "sentence", 0.5)),
            "a 4-minute call": call,
            "the call 10 times over (41 min)": write_repeated_call(call, 10, directory / "ten.wav"),
            "the call mixed to mono": write_audio("mono", sum(read_waveforms(call)) / 2),
            "five sentences in Spanish": write_audio("spanish", concatenate_audio(*spanish_parts)),
            "10 minutes of hold music": write_audio("music", create_music(600)),
            "1 minute of unbroken speech": write_audio("minute", np.tile(load_speech("monologue"), 5)),
            "10 minutes of unbroken speech": write_audio("unbroken", np.tile(load_speech("monologue"), 52)),
            "10 minutes of letters and digits": write_audio(
                "spelled", np.tile(concatenate_audio("letters", 1, "card", 1), 50)
            ),
            "1 minute of video": write_video(1),
            "10 minutes of video": write_video(10),
            "a transcript of 900 turns": write_transcript(data_directory, 900, directory / "small.csv"),
            "a transcript of 9,000 turns": write_transcript(data_directory, 9_000, directory / "large.csv"),
        }
        for name, path in inputs.items():
            roles = _ROLES if "call" in name else ("--roles", "customer")
            print_measurement(name, "analyze", "--json", *roles, path)
        history = "--history", directory / "calls.db"
        print_measurement("the 4-minute call, with --history", "analyze", "--json", *_ROLES, *history, call)
        for turns in 200, 2_000:
            path = directory / f"labelled-{turns}.csv"
            path.write_bytes(b"".join(CORPUS.read_bytes().splitlines(keepends=True)[: turns + 1]))
            print_measurement(f"evaluate, {turns} turns", "evaluate", "--corpus", path)
            one_epoch = "--epochs=1", "--graph-epochs=0", "--out", directory / f"trained-{turns}"
            print_measurement(
                f"train, {turns} turns, one epoch", "train", "custom", "--corpus", path, *one_epoch
            )


if __name__ == "__main__":
    main()

"""How well `asr_confidence` separates garbled from correct words, on clean and degraded Harper Valley calls.

python -m benchmarks.asr_confidence --data DIRECTORY
"""

from io import BytesIO

import av
import numpy as np

from benchmarks.speech_sets import (
    TELEPHONE_RATE_HZ,
    compute_word_error_rate,
    load_harper_valley_dev,
    parse_data_directory,
)
from erc_stream.config import DEFAULT_WHISPER
from erc_stream.media.audio import Samples, resample, to_samples, to_waveform
from erc_stream.models.asr.recognizer import TranscriptionRequest
from erc_stream.models.asr.whisper.recognizer import load_recognizer
from erc_stream.records.segments import SAMPLE_RATE

SIDE_COUNT = 30
THRESHOLDS = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6)
CORRECT_ERROR_PERCENT, GARBLED_ERROR_PERCENT = 20, 50


def degrade_audio(samples: Samples, rng: np.random.Generator) -> Samples:
    """Add noise at 0 to 15 dB under the speech, and encode the result as MP3 at 8 kbit/s."""
    waveform = to_waveform(samples)
    noise = rng.normal(0, waveform.std() * 10 ** (-rng.uniform(0, 15) / 20), len(waveform))
    file = BytesIO()
    with av.open(file, "w", "mp3") as container:
        stream = container.add_stream("mp3", rate=TELEPHONE_RATE_HZ, layout="mono", bit_rate=8_000)
        frame = av.AudioFrame.from_ndarray((waveform + noise).astype(np.float32)[None], "flt", "mono")
        frame.sample_rate, frame.pts = TELEPHONE_RATE_HZ, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    with av.open(BytesIO(file.getvalue()), "r", "mp3") as container:
        return to_samples(np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)]))


def main() -> None:
    utterances = load_harper_valley_dev(parse_data_directory(__doc__), SIDE_COUNT)
    clips = [clip for clip in utterances if len(clip.text.split()) > 1]
    recognizer, rng = load_recognizer(DEFAULT_WHISPER, "cpu"), np.random.default_rng(0)
    conditions = {"clean": [clip.samples for clip in clips]}
    conditions["degraded"] = [degrade_audio(clip.samples, rng) for clip in clips]
    print("audio, words: count; percent under", *THRESHOLDS)
    for name, audio in conditions.items():
        results = recognizer.transcribe(
            [TranscriptionRequest(resample(samples, TELEPHONE_RATE_HZ, SAMPLE_RATE)) for samples in audio]
        )
        scored = [(clip, result) for clip, result in zip(clips, results, strict=True) if result.text]
        errors = np.array([compute_word_error_rate([clip], [result.text]) for clip, result in scored])
        confidences = np.array([result.confidence for _, result in scored])
        groups = {"correct": errors <= CORRECT_ERROR_PERCENT, "garbled": errors >= GARBLED_ERROR_PERCENT}
        for group, mask in groups.items():
            shares = (f"{100 * np.mean(confidences[mask] < threshold):.1f}" for threshold in THRESHOLDS)
            print(f"{name}, {group}: {mask.sum()};", *shares)


if __name__ == "__main__":
    main()

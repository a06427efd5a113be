"""Whisper with its speech adapter against the silent tail: word error rate and CPU time of ASR alone.

python -m benchmarks.speech_adapter --data DIRECTORY
"""

import time

from benchmarks.speech_sets import (
    TELEPHONE_RATE_HZ,
    compute_word_error_rate,
    load_harper_valley_dev,
    load_librispeech,
    parse_data_directory,
)
from erc_stream.config import DEFAULT_WHISPER
from erc_stream.media.audio import resample
from erc_stream.models.asr.whisper.recognizer import load_recognizer
from erc_stream.records.segments import SAMPLE_RATE


def main() -> None:
    data_directory = parse_data_directory(__doc__)
    sets = {
        "Harper Valley dev": load_harper_valley_dev(data_directory),
        "LibriSpeech": load_librispeech(data_directory),
    }
    for use_adapter in True, False:
        recognizer = load_recognizer(DEFAULT_WHISPER, "cpu", use_adapter=use_adapter)
        for name, clips in sets.items():
            audio = [resample(clip.samples, TELEPHONE_RATE_HZ, SAMPLE_RATE) for clip in clips]
            start_time = time.process_time()
            texts = recognizer(audio)
            speed = sum(map(len, audio)) / SAMPLE_RATE / (time.process_time() - start_time)
            short = [index for index, clip in enumerate(clips) if len(clip.text.split()) <= 2]
            short_error = compute_word_error_rate([clips[i] for i in short], [texts[i] for i in short])
            print(
                f"{'adapter' if use_adapter else 'silent tail'}, {name}: word error rate "
                f"{compute_word_error_rate(clips, texts):.2f} on {len(clips)} utterances, "
                f"{short_error:.1f} on {len(short)} of one or two words; "
                f"{speed:.1f} audio seconds per CPU second",
                flush=True,
            )


if __name__ == "__main__":
    main()

"""The CPU time that the tone of voice adds to recognising a turn, on the default Whisper and one thread.

    OMP_NUM_THREADS=1 python -m benchmarks.voice --data DIRECTORY

The voice model's own time is counted inside the run, since two whole runs differ by more than it.
"""

import time

from benchmarks.speech_sets import TELEPHONE_RATE_HZ, load_harper_valley, parse_data_directory
from erc_stream.config import DEFAULT_WHISPER, SHIPPED_VOICE_BUNDLE
from erc_stream.media.audio import resample
from erc_stream.models.asr.recognizer import TranscriptionRequest
from erc_stream.models.asr.whisper.recognizer import load_recognizer
from erc_stream.models.voice.classifier import VoiceModel
from erc_stream.records.segments import SAMPLE_RATE


class TimedVoiceModel(VoiceModel):
    seconds = 0.0

    def classify_utterances(self, states):
        start = time.thread_time()
        vectors = super().classify_utterances(states)
        self.seconds += time.thread_time() - start
        return vectors


def main() -> None:
    turns = [
        resample(
            clip.samples[int(start * TELEPHONE_RATE_HZ) : int(end * TELEPHONE_RATE_HZ)],
            TELEPHONE_RATE_HZ,
            SAMPLE_RATE,
        )
        for clip in load_harper_valley(parse_data_directory(__doc__))
        for start, end in clip.spans
    ]
    recognizer, voice = load_recognizer(DEFAULT_WHISPER, "cpu"), TimedVoiceModel(SHIPPED_VOICE_BUNDLE, "cpu")
    start = time.process_time()
    recognizer.transcribe([TranscriptionRequest(turn, encoder_head=voice) for turn in turns])
    asr_seconds = time.process_time() - start - voice.seconds
    milliseconds_per_turn = 1000 / len(turns)
    print(
        f"{len(turns)} turns: words {asr_seconds * milliseconds_per_turn:.1f} ms each, "
        f"voice {voice.seconds * milliseconds_per_turn:.1f} ms"
    )
    print(f"the voice adds {100 * voice.seconds / asr_seconds:.1f}%")


if __name__ == "__main__":
    main()

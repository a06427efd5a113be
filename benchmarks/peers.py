"""The peer for throughput. It runs on one thread, its most efficient setting per CPU second."""

from pathlib import Path

import ctranslate2
from faster_whisper import WhisperModel

from benchmarks.speech_sets import WHISPER_MODEL_ID, to_wideband_waveform
from erc_stream.inference.model_cache import compute_weights_fingerprint, fetch_model, get_or_build_artifact
from erc_stream.inference.transformers_logging import silence_transformers
from erc_stream.media.audio import Samples

_GREEDY_OPTIONS = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}


class FasterWhisper:
    """base.en's recognition alone, int8 and greedy."""

    def __init__(self) -> None:
        directory = fetch_model(WHISPER_MODEL_ID)

        def convert_model(target: Path) -> None:
            converter = ctranslate2.converters.TransformersConverter(
                str(directory), copy_files=["tokenizer.json"]
            )
            converter.convert(str(target), quantization="int8", force=True)

        with silence_transformers():
            converted = get_or_build_artifact(
                f"faster-whisper-{compute_weights_fingerprint(directory)}", convert_model
            )
        self._model = WhisperModel(str(converted), "cpu", compute_type="int8", cpu_threads=1)

    def __call__(self, samples: Samples) -> str:
        return " ".join(
            segment.text
            for segment in self._model.transcribe(to_wideband_waveform(samples), **_GREEDY_OPTIONS)[0]
        )

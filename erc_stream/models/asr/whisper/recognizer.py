"""Whisper as a `SpeechRecognizer`: batching, and the fallbacks for unreliable transcriptions.

1. Each utterance is encoded once. Without a speech adapter it gets a silent tail: see `silent_tail`.
2. With a tail, a text that repeats itself is decoded again, with a longer one.
3. If the text is still unreliable, the utterance is decoded in parts: see `splitting`.
4. Words that resemble a custom term are scored against it: see `vocabulary`.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from erc_stream.errors import ModelError, get_first_line
from erc_stream.inference.model_cache import fetch_model
from erc_stream.inference.thread_pool import get_worker_count, parallel_map
from erc_stream.media.audio import Samples, Waveform, normalize_peak
from erc_stream.models.asr.arrays import Array, concatenate_arrays
from erc_stream.models.asr.recognizer import (
    EncoderHead,
    LanguageDetection,
    Transcription,
    TranscriptionRequest,
)
from erc_stream.models.asr.repetition import has_repeated_ngram, remove_duplicate_phrase, truncate_token_loop
from erc_stream.models.asr.splitting import (
    ends_in_repetition,
    has_long_digit_run,
    is_too_short,
    join_parts,
    split_at_pause,
)
from erc_stream.models.asr.whisper.adapter import SPEECH_BUNDLE, SpeechAdapter, find_shipped_adapter
from erc_stream.models.asr.whisper.backend import WhisperBackend
from erc_stream.models.asr.whisper.checkpoint import WhisperCheckpoint
from erc_stream.models.asr.whisper.decoding import DecodingRequest, DecodingResult, GreedyDecoder
from erc_stream.models.asr.whisper.exact_window import ExactWindow
from erc_stream.models.asr.whisper.mel import SAMPLES_PER_POSITION
from erc_stream.models.asr.whisper.onnx_backend import OnnxWhisperBackend, export_checkpoint
from erc_stream.models.asr.whisper.pooling import unpool_positions
from erc_stream.models.asr.whisper.silent_tail import SilentTail, SilentTailConfig
from erc_stream.records.segments import MAX_SEGMENT_SECONDS, SAMPLE_RATE

if TYPE_CHECKING:
    from erc_stream.models.asr.vocabulary import Candidate, Vocabulary

_MAX_SAMPLES = int(MAX_SEGMENT_SECONDS * SAMPLE_RATE)
_BASE_TOKEN_LIMIT, _MAX_TOKENS_PER_SECOND = 10, 8
_MAX_SPLIT_DEPTH = 3
_PART_PAD_SAMPLES = SAMPLE_RATE // 10  # without silence around it, a part loses words at its edges
_MAX_THREAD_COUNT = 4
_CPU_BATCH_SIZE = 16
_MODEL_SIZE_PATTERN = re.compile(r"(tiny|base|small|medium)(\.en)?|large-v[23](-turbo)?")


@dataclass
class _Utterance:
    """The working state of one request, or of a part of one. It depends on no other utterance."""

    waveform: Waveform
    decode_text: bool = True
    encoder_head: EncoderHead | None = None
    requested_language: str | LanguageDetection = "en"
    is_part: bool = False
    decoded_language: str | None = None
    has_speech: bool = True
    encoder_states: Array = field(init=False)
    head_output: NDArray[np.float32] | None = None
    text: str = ""
    log_probabilities: list[float] = field(default_factory=list)
    has_repetition: bool = False

    @property
    def prompt_language(self) -> str | LanguageDetection:
        """Detection runs once: a retry and a part keep its result."""
        return self.decoded_language or self.requested_language

    @property
    def language(self) -> str | None:
        if isinstance(self.requested_language, str):
            return self.decoded_language or self.requested_language
        return self.decoded_language if self.has_speech else None

    @property
    def is_unreliable(self) -> bool:
        return (
            self.has_repetition
            or ends_in_repetition(self.text)
            or has_long_digit_run(self.text)
            or is_too_short(self.text, self.waveform, is_part=self.is_part)
        )

    @property
    def confidence(self) -> float | None:
        return math.exp(fmean(self.log_probabilities)) if self.text else None

    @property
    def max_new_tokens(self) -> int:
        """More than the fastest speech or spelling needs, so reaching it indicates a loop."""
        return _BASE_TOKEN_LIMIT + _MAX_TOKENS_PER_SECOND * len(self.waveform) // SAMPLE_RATE


class WhisperRecognizer:
    """Speech-to-text. Batches run in parallel on the thread pool.

    Args:
        checkpoint: The model that the backends run.
        backend: Runs each batch.
        batch_size: The maximum number of utterances in a batch.
        multithreaded_backend: The same model on several CPU threads. It runs a batch that is the only one,
            which would otherwise leave cores idle. If it is given, the encoder takes one utterance per
            batch, which balances the load.
        tail_config: The lengths of the window and of the silent tail.
    """

    def __init__(
        self,
        checkpoint: WhisperCheckpoint,
        backend: WhisperBackend,
        batch_size: int,
        multithreaded_backend: WhisperBackend | None = None,
        tail_config: SilentTailConfig | None = None,
    ) -> None:
        self.checkpoint = checkpoint
        self._backend, self._multithreaded_backend = backend, multithreaded_backend
        self._batch_size = batch_size
        self._last_layer = checkpoint.dimensions.encoder_layers
        self._decoder = GreedyDecoder(checkpoint)
        self._window: ExactWindow | SilentTail = ExactWindow()
        if tail_config or not checkpoint.adapter:
            self._window = SilentTail(tail_config or SilentTailConfig(), backend, self._last_layer)

    @cached_property
    def encoder_fingerprint(self) -> str:
        return self.checkpoint.compute_encoder_fingerprint()

    def __call__(self, utterances: Sequence[Samples]) -> list[str]:
        """Return only the text of each of the 16 kHz `utterances`."""
        return [result.text for result in self.transcribe([TranscriptionRequest(s) for s in utterances])]

    def transcribe(self, requests: Sequence[TranscriptionRequest]) -> list[Transcription]:
        """Return one transcription per request. One encoder pass serves the decoder and the encoder head."""
        utterances = {
            index: _Utterance(
                normalize_peak(request.samples[:_MAX_SAMPLES]),
                request.decode_text,
                request.encoder_head,
                request.language,
            )
            for index, request in enumerate(requests)
            if len(request.samples) and (request.decode_text or request.encoder_head)
        }
        self._transcribe_with_fallback(list(utterances.values()), _MAX_SPLIT_DEPTH)
        self._apply_vocabularies([(one, requests[index].vocabulary) for index, one in utterances.items()])
        results = [Transcription()] * len(requests)
        for index, utterance in utterances.items():
            results[index] = Transcription(
                utterance.text, utterance.language, utterance.confidence, utterance.head_output
            )
        return results

    def _transcribe_with_fallback(self, utterances: list[_Utterance], split_depth: int) -> None:
        """Transcribe `utterances`, and halve the unreliable ones recursively, up to `split_depth` times."""
        utterances = sorted(utterances, key=lambda utterance: -len(utterance.waveform))
        encoder_batch_size = 1 if self._multithreaded_backend else self._batch_size
        self._run_batches(self._encode_batch, utterances, encoder_batch_size)
        self._decode_utterances([u for u in utterances if u.decode_text], is_retry=False)
        if isinstance(self._window, SilentTail):
            self._decode_utterances([u for u in utterances if u.has_repetition], is_retry=True)
        splits = [
            (
                utterance,
                [
                    _Utterance(
                        np.pad(half, _PART_PAD_SAMPLES),
                        requested_language=utterance.prompt_language,
                        is_part=True,
                    )
                    for half in halves
                ],
            )
            for utterance in utterances
            if split_depth and utterance.is_unreliable and (halves := split_at_pause(utterance.waveform))
        ]
        if splits:
            self._transcribe_with_fallback([part for _, parts in splits for part in parts], split_depth - 1)
        for utterance, parts in splits:
            if text := join_parts([part.text for part in parts]):
                utterance.text = text
                utterance.log_probabilities = [value for part in parts for value in part.log_probabilities]

    def _apply_vocabularies(self, pairs: list[tuple[_Utterance, Vocabulary | None]]) -> None:
        def rescore_candidates(pair: tuple[_Utterance, list[Candidate]]) -> None:
            from erc_stream.models.asr.vocabulary import select_text  # imports jellyfish and rapidfuzz

            utterance, candidates = pair
            states = self._window.extend_states(utterance.encoder_states, is_retry=False)
            texts = [utterance.text, *(candidate.apply_to(utterance.text) for candidate in candidates)]
            original, *scores = self._decoder.score_texts(
                self._backend, states, utterance.prompt_language, texts
            )
            utterance.text = select_text(utterance.text, candidates, [original - score for score in scores])

        parallel_map(
            rescore_candidates,
            [
                (utterance, candidates)
                for utterance, vocabulary in pairs
                if vocabulary and (candidates := vocabulary.find_candidates(utterance.text))
            ],
        )

    def _decode_utterances(self, utterances: list[_Utterance], *, is_retry: bool) -> None:
        self._run_batches(partial(self._decode_batch, is_retry=is_retry), utterances, self._batch_size)

    def _run_batches(
        self,
        process_batch: Callable[[WhisperBackend, list[_Utterance]], None],
        utterances: list[_Utterance],
        batch_size: int,
    ) -> None:
        batches = [utterances[start : start + batch_size] for start in range(0, len(utterances), batch_size)]
        has_idle_cores = len(batches) == 1 and get_worker_count() > 1
        backend = (self._multithreaded_backend or self._backend) if has_idle_cores else self._backend
        parallel_map(partial(process_batch, backend), batches)

    def _encode_batch(self, backend: WhisperBackend, utterances: list[_Utterance]) -> None:
        waveforms = [self._window.pad_waveform(utterance.waveform) for utterance in utterances]
        layers = [
            [
                *(u.encoder_head.layers if u.encoder_head else ()),
                *([self._last_layer] if u.decode_text else ()),
            ]
            for u in utterances
        ]
        head_inputs: dict[int, list[tuple[_Utterance, Array]]] = {}
        for utterance, layer_states in zip(utterances, backend.encode(waveforms, layers), strict=True):
            if utterance.decode_text:
                utterance.encoder_states = layer_states[-1]
            if head := utterance.encoder_head:
                position_count = len(utterance.waveform) // SAMPLES_PER_POSITION
                states = self._build_head_input(head, layer_states, position_count)
                head_inputs.setdefault(id(head), []).append((utterance, states))
        for pairs in head_inputs.values():
            head = pairs[0][0].encoder_head
            assert head is not None
            outputs = head.classify_utterances([states for _, states in pairs])
            for (utterance, _), output in zip(pairs, outputs, strict=True):
                utterance.head_output = output

    def _build_head_input(
        self, head: EncoderHead, layer_states: Sequence[Array], position_count: int
    ) -> Array:
        """Concatenate the first `position_count` positions of the layers of `head`, all at 20 ms."""
        unpadded_states = [
            unpool_positions(states, position_count)
            if self.checkpoint.is_pooled(layer)
            else states[:position_count]
            for layer, states in zip(head.layers, layer_states, strict=False)
        ]
        return concatenate_arrays(unpadded_states, axis=1)

    def _decode_batch(self, backend: WhisperBackend, utterances: list[_Utterance], *, is_retry: bool) -> None:
        requests = [
            DecodingRequest(
                self._window.extend_states(u.encoder_states, is_retry=is_retry),
                u.max_new_tokens,
                u.prompt_language,
            )
            for u in utterances
        ]
        for utterance, result in zip(utterances, self._decoder.decode(backend, requests), strict=True):
            self._apply_result(utterance, result)

    def _apply_result(self, utterance: _Utterance, result: DecodingResult) -> None:
        """Store the text of `result` without its repetitions. An empty retry keeps the earlier text."""
        duration_seconds = len(utterance.waveform) / SAMPLE_RATE
        utterance.decoded_language = result.language
        has_loop = len(result.tokens) == utterance.max_new_tokens
        tokens = truncate_token_loop(result.tokens) if has_loop else result.tokens
        text = self._decoder.detokenize(tokens)
        if result.is_no_speech(text):
            text, has_loop, utterance.has_speech = "", False, bool(utterance.text)
        utterance.has_repetition = has_loop
        if isinstance(self._window, SilentTail):  # with an adapter, a repeated phrase was really spoken
            utterance.has_repetition |= has_repeated_ngram(text, duration_seconds)
            text = remove_duplicate_phrase(text, duration_seconds)
        if any(map(str.isalnum, text)):
            utterance.text = text
            utterance.log_probabilities = result.log_probabilities[: len(tokens)]


def load_recognizer(
    whisper: str, device: str, *, use_adapter: bool = True, encoder_only: bool = False
) -> WhisperRecognizer:
    """Load Whisper with the fastest backend for `device`.

    Args:
        whisper: A size such as `base.en`, a Hugging Face model name, a model directory or a speech bundle.
        device: A result of `pick_device`.
        use_adapter: If false, the base model is loaded without the bundle's or the shipped adapter.
        encoder_only: Saves memory if the recognizer is to run only encoder heads.
    """
    with _translate_loading_errors(whisper):
        return _create_recognizer(_open_checkpoint(whisper, use_adapter), device, encoder_only)


def load_multilingual_recognizer(whisper: str, device: str) -> WhisperRecognizer:
    """Like `load_recognizer`, but raise `ModelError` if `whisper` is English-only."""
    with _translate_loading_errors(whisper):
        return _create_recognizer(_open_multilingual_checkpoint(whisper), device, encoder_only=False)


def prepare_multilingual_recognizer(whisper: str, device: str) -> None:
    """Download `whisper` and export it for `device`, so that it loads quickly. Nothing stays in memory."""
    with _translate_loading_errors(whisper):
        checkpoint = _open_multilingual_checkpoint(whisper)
        if device == "cpu":
            export_checkpoint(checkpoint)


def _create_recognizer(checkpoint: WhisperCheckpoint, device: str, encoder_only: bool) -> WhisperRecognizer:
    if device == "cpu":
        thread_counts = sorted({1, min(get_worker_count(), _MAX_THREAD_COUNT)})
        backends = parallel_map(
            lambda count: OnnxWhisperBackend(checkpoint, count, encoder_only), thread_counts
        )
        return WhisperRecognizer(checkpoint, backends[0], _CPU_BATCH_SIZE, backends[-1])

    from erc_stream.models.asr.whisper.torch_backend import TorchWhisperBackend  # imports transformers

    backend = TorchWhisperBackend(checkpoint, device, encoder_only)
    return WhisperRecognizer(checkpoint, backend, backend.max_batch_size)


def _open_multilingual_checkpoint(whisper: str) -> WhisperCheckpoint:
    checkpoint = _open_checkpoint(whisper, use_adapter=True)
    if not checkpoint.generation_config.is_multilingual:
        raise ModelError(f'Whisper "{whisper}" is English-only: give a multilingual size, such as small')
    return checkpoint


@contextmanager
def _translate_loading_errors(whisper: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # the libraries that read the directory share no exception class
        raise ModelError(
            f'cannot load "{whisper}" as a Whisper model ({get_first_line(error)}): '
            "give a size such as base.en"
        ) from error


def _open_checkpoint(whisper: str, use_adapter: bool) -> WhisperCheckpoint:
    bundle_directory = Path(whisper).expanduser()
    is_bundle = (bundle_directory / SPEECH_BUNDLE.config_file).is_file()
    adapter = SpeechAdapter(bundle_directory) if is_bundle else None
    name = adapter.config.whisper if adapter else whisper
    base = WhisperCheckpoint(
        fetch_model(f"openai/whisper-{name}" if _MODEL_SIZE_PATTERN.fullmatch(name) else name)
    )
    if not use_adapter:
        return base
    fingerprint = base.compute_base_fingerprint()
    if adapter and adapter.config.base_fingerprint != fingerprint:
        raise ModelError(f'{whisper}: the adapter was trained on other weights than those of "{name}"')
    return WhisperCheckpoint(base.directory, adapter or find_shipped_adapter(fingerprint))

"""Whisper's decoding policy for every backend: prompt, suppression, greedy search, stopping, no-speech."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenizers import Tokenizer

from erc_stream.models.asr.arrays import Array, get_array_library
from erc_stream.models.asr.recognizer import LanguageDetection
from erc_stream.models.asr.splitting import has_repeated_word
from erc_stream.models.asr.whisper.backend import DecoderSession, WhisperBackend, list_best_tokens
from erc_stream.models.asr.whisper.checkpoint import WhisperCheckpoint

_NO_SPEECH_THRESHOLD = 0.65
_REPEATED_WORD_NO_SPEECH_THRESHOLD = 0.85  # a word that is spoken many times scores up to 0.7
# With its adapter, a multilingual model scores a short phrase up to 0.89, and noise from 0.91.
_MULTILINGUAL_ADAPTER_NO_SPEECH_THRESHOLD = 0.88
_MIN_LOGIT_DIFFERENCE = -100.0  # a forced token may be a suppressed one


@dataclass(frozen=True)
class DecodingRequest:
    """`encoder_states` is [positions, width]. Decoding stops at end-of-text or after `max_new_tokens`.

    `forced_tokens` are emitted first, in place of the most probable ones, so that they are scored.
    """

    encoder_states: Array
    max_new_tokens: int
    language: str | LanguageDetection = "en"
    forced_tokens: Sequence[int] = ()


@dataclass
class DecodingResult:
    """`tokens` excludes the prompt and end-of-text.

    `log_probabilities` has one value per token, normalized over the tokens that are not suppressed.
    """

    no_speech_probability: float
    language: str = "en"
    tokens: list[int] = field(default_factory=list)
    log_probabilities: list[float] = field(default_factory=list)
    no_speech_threshold: float = _NO_SPEECH_THRESHOLD

    def is_no_speech(self, text: str) -> bool:
        """Whether the audio has no speech, so that its decoded `text` is a hallucination."""
        threshold = _REPEATED_WORD_NO_SPEECH_THRESHOLD if has_repeated_word(text) else 0.0
        return self.no_speech_probability > max(threshold, self.no_speech_threshold)


class GreedyDecoder:
    """Greedy search without timestamps. It keeps no state between calls, so threads can share it."""

    def __init__(self, checkpoint: WhisperCheckpoint) -> None:
        self._config = checkpoint.generation_config
        self._tokenizer = Tokenizer.from_file(str(checkpoint.directory / "tokenizer.json"))
        self._no_speech_threshold = _NO_SPEECH_THRESHOLD
        if checkpoint.adapter and self._config.is_multilingual:
            self._no_speech_threshold = _MULTILINGUAL_ADAPTER_NO_SPEECH_THRESHOLD
        self._language_tokens = {name.strip("<|>"): token for name, token in self._config.lang_to_id.items()}

    def build_prompt(self, language: str) -> list[int]:
        """Return the tokens that precede a text in `language`. The first is the same in every language."""
        task = f"<|{language}|><|transcribe|>" if self._config.is_multilingual else ""
        prompt = f"<|startoftranscript|>{task}<|notimestamps|>"
        tokens: list[int] = self._tokenizer.encode(prompt, add_special_tokens=False).ids
        return tokens

    def decode(self, backend: WhisperBackend, requests: Sequence[DecodingRequest]) -> list[DecodingResult]:
        """Decode `requests` as one batch on `backend`.

        The logits stay on the backend's device: a step copies one token and one log-probability per row.

        Raises:
            FloatingPointError: A probability is not finite.
        """
        prompt = self.build_prompt("en")
        max_length = len(prompt) + max(request.max_new_tokens for request in requests)
        with backend.start_decoding([request.encoder_states for request in requests], max_length) as session:
            session.step(prompt[:1] * len(requests))
            start_logits = session.compute_logits()
            results = [
                DecodingResult(probability, no_speech_threshold=self._no_speech_threshold)
                for probability in _compute_softmax(start_logits)[:, self._config.no_speech_token_id].tolist()
            ]
            if self._config.is_multilingual:
                rows = _compute_softmax(start_logits[:, list(self._language_tokens.values())]).tolist()
                for index, (request, result) in enumerate(zip(requests, results, strict=True)):
                    result.language, is_transcribed = self._select_language(request.language, rows[index])
                    if not is_transcribed:
                        session.drop_sequence(index)
            if session.active_indices:
                self._generate_tokens(session, requests, results)
        if not all(math.isfinite(r.no_speech_probability + sum(r.log_probabilities)) for r in results):
            raise FloatingPointError("the decoder's probabilities are not finite")
        return results

    def score_texts(
        self, backend: WhisperBackend, states: Array, language: str | LanguageDetection, texts: Sequence[str]
    ) -> list[float]:
        """Return the log-probability of each of the non-empty `texts`, given encoder `states`."""
        requests = [
            DecodingRequest(states, len(tokens), language, tokens) for tokens in map(self.tokenize, texts)
        ]
        return [sum(result.log_probabilities) for result in self.decode(backend, requests)]

    def _select_language(
        self, language: str | LanguageDetection, probabilities: list[float]
    ) -> tuple[str, bool]:
        if isinstance(language, str):
            return language, True
        selected = language.select_language(dict(zip(self._language_tokens, probabilities, strict=True)))
        return selected, selected in language.transcribed_languages

    def _generate_tokens(
        self, session: DecoderSession, requests: Sequence[DecodingRequest], results: list[DecodingResult]
    ) -> None:
        config = self._config
        prompts = [self.build_prompt(results[index].language)[1:] for index in session.active_indices]
        for tokens in zip(*prompts, strict=True):
            session.step(tokens)
        has_forced_tokens = any(request.forced_tokens for request in requests)
        logits = session.compute_logits()
        logits[:, config.suppress_tokens + config.begin_suppress_tokens] = -math.inf
        choices: Sequence[tuple[int, float]] = list_best_tokens(logits)
        while True:
            for row, index in enumerate(list(session.active_indices)):
                result, (token, log_probability) = results[index], choices[row]
                for forced_token in requests[index].forced_tokens[len(result.tokens) :][:1]:
                    difference = max(
                        float(logits[row, forced_token] - logits[row, token]), _MIN_LOGIT_DIFFERENCE
                    )
                    token, log_probability = forced_token, log_probability + difference
                if token != config.eos_token_id:
                    result.tokens.append(token)
                    result.log_probabilities.append(log_probability)
                if token == config.eos_token_id or len(result.tokens) == requests[index].max_new_tokens:
                    session.drop_sequence(index)
            if not session.active_indices:
                return
            session.step([results[index].tokens[-1] for index in session.active_indices])
            if has_forced_tokens:
                logits = session.compute_logits()
                logits[:, config.suppress_tokens] = -math.inf
            choices = list_best_tokens(logits) if has_forced_tokens else session.select_tokens()

    def tokenize(self, text: str) -> list[int]:
        """Return the tokens that the decoder would emit for `text`."""
        tokens: list[int] = self._tokenizer.encode(text and f" {text}", add_special_tokens=False).ids
        return tokens

    def detokenize(self, tokens: Sequence[int]) -> str:
        """Return the text of `tokens`, without special and timestamp tokens."""
        text: str = self._tokenizer.decode([token for token in tokens if token < self._config.eos_token_id])
        return text.strip()


def _compute_softmax(logits: Any) -> Any:
    library = get_array_library(logits)
    exponentials = library.exp(logits - library.amax(logits, axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)

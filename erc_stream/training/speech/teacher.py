"""Distillation targets from the model without an adapter, which reads the clean audio with a silent tail."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import torch
from torch import Tensor

from erc_stream.media.audio import Samples, normalize_peak
from erc_stream.models.asr.recognizer import TranscriptionRequest
from erc_stream.models.asr.whisper.decoding import GreedyDecoder
from erc_stream.models.asr.whisper.recognizer import WhisperRecognizer
from erc_stream.models.asr.whisper.silent_tail import SilentTail, SilentTailConfig
from erc_stream.records.segments import SAMPLE_RATE
from erc_stream.training.speech.clips import AsrClip
from erc_stream.training.speech.network import TrainableWhisper
from erc_stream.training.speech.references import correct_hypothesis, find_word_spellings, is_formatted

_MIN_MEAN_LOG_PROBABILITY = -0.7
_MIN_LANGUAGE_PROBABILITY = 0.3
_LANGUAGE_LABEL_WEIGHT = 0.5
_MAX_WORDS_PER_SECOND = 6.0
_TRANSCRIPTION_BATCH_SIZE, _FORCING_BATCH_SIZE = 256, 8


@dataclass(frozen=True)
class DistillationExample:
    """The decoder takes `tokens` and is to predict `labels`.

    Attributes:
        teacher_states: The teacher's last decoder states, [tokens, width].
        label_weights: For each token, the share of its target that is the label, and not the teacher's.
    """

    samples: Samples
    tokens: Tensor
    labels: Tensor
    teacher_states: Tensor
    label_weights: Tensor


class Teacher:
    """Builds examples with `recognizer`, which has no adapter, on `device`.

    `reference_weight` is the label weight of a clip that has a transcript.
    """

    def __init__(self, recognizer: WhisperRecognizer, device: str, reference_weight: float) -> None:
        self._recognizer, self._reference_weight = recognizer, reference_weight
        self._config = recognizer.checkpoint.generation_config
        self._decoder = GreedyDecoder(recognizer.checkpoint)
        self._network = TrainableWhisper(recognizer.checkpoint, device)
        self._silent_tail = SilentTail(SilentTailConfig(), self._network, self._network.last_layer)

    def build_examples(self, clips: Sequence[AsrClip]) -> list[DistillationExample]:
        """Return an example for each of `clips` that has a reference or a confident hypothesis."""
        clips = sorted(clips, key=lambda clip: len(clip.samples))
        requests = [
            TranscriptionRequest(
                clip.samples, clip.reference is None or not is_formatted(clip.reference), None, clip.language
            )
            for clip in clips
        ]
        hypotheses = [
            transcription.text
            for batch in batched(requests, _TRANSCRIPTION_BATCH_SIZE, strict=False)
            for transcription in self._recognizer.transcribe(batch)
        ]
        spellings, targets = find_word_spellings(hypotheses), []
        for clip, hypothesis in zip(clips, hypotheses, strict=True):
            text = clip.reference and correct_hypothesis(hypothesis, clip.reference, spellings)
            text = hypothesis if text is None else text
            max_word_count = 1 + _MAX_WORDS_PER_SECOND * len(clip.samples) / SAMPLE_RATE
            if (text or clip.reference == "") and len(text.split()) <= max_word_count:
                targets.append((clip, text))
        batches = batched(targets, _FORCING_BATCH_SIZE, strict=False)
        return [example for batch in batches for example in self._force_targets(batch)]

    def _force_targets(self, targets: Sequence[tuple[AsrClip, str]]) -> Iterator[DistillationExample]:
        network, decoder = self._network, self._decoder
        waveforms = [self._silent_tail.pad_waveform(normalize_peak(clip.samples)) for clip, _ in targets]
        encoder_states = [
            torch.as_tensor(self._silent_tail.extend_states(states, is_retry=False))
            for [states] in network.encode(waveforms, [[network.last_layer]] * len(targets))
        ]
        sequences = [
            torch.tensor(decoder.build_prompt(clip.language) + decoder.tokenize(text))
            for clip, text in targets
        ]
        all_states = torch.split(network.decode_forced(encoder_states, sequences), list(map(len, sequences)))
        for (clip, text), tokens, states in zip(targets, sequences, all_states, strict=True):
            labels = torch.cat([tokens[1:], torch.tensor([self._config.eos_token_id])])
            text_start = len(decoder.build_prompt(clip.language)) - 1
            if clip.reference is None and not self._is_confident(states[text_start:], labels[text_start:]):
                continue
            is_language_labelled = bool(text) and self._config.is_multilingual
            if is_language_labelled and not self._is_language_audible(states[0], labels[0]):
                continue
            weight = self._reference_weight * (clip.reference is not None) if text else 1.0
            weights = torch.full((len(labels),), weight)
            # The first position decides whether there is speech, at which the teacher is poor. In a
            # multilingual model it also names the language, which a hard label would make overconfident.
            weights[:text_start] = 0.0
            weights[0] = _LANGUAGE_LABEL_WEIGHT if is_language_labelled else 1.0
            if not text:
                labels[0] = self._config.no_speech_token_id
            yield DistillationExample(clip.samples, tokens, labels, states, weights)

    def _is_language_audible(self, first_state: Tensor, language_token: Tensor) -> bool:
        """A transcript of unintelligible audio would teach the adapter to invent words."""
        log_probabilities = self._network.compute_log_probabilities(first_state[None])[0].cpu()
        return bool(log_probabilities[language_token].exp() > _MIN_LANGUAGE_PROBABILITY)

    def _is_confident(self, states: Tensor, labels: Tensor) -> bool:
        log_probabilities = self._network.compute_log_probabilities(states).cpu().gather(1, labels[:, None])
        return bool(log_probabilities.mean() > _MIN_MEAN_LOG_PROBABILITY)

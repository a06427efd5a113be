"""Custom vocabulary: missed terms in synthetic telephone speech, and terms inserted into other speech.

python -m benchmarks.vocabulary --data DIRECTORY [--split dev]

Requires `pip install piper-tts`. The names are invented. Settings were chosen on the dev split.
"""

import argparse
import re
import time
from itertools import cycle
from pathlib import Path

from benchmarks.speech_sets import TELEPHONE_RATE_HZ, load_harper_valley_dev, load_librispeech
from erc_stream.config import DEFAULT_WHISPER
from erc_stream.media.audio import Samples, resample, to_samples
from erc_stream.models.asr.recognizer import TranscriptionRequest
from erc_stream.models.asr.vocabulary import Vocabulary
from erc_stream.models.asr.whisper.recognizer import load_recognizer
from erc_stream.records.segments import SAMPLE_RATE
from erc_stream.training.data.audio_augmentation import simulate_telephone_channel
from tools.synthetic_speech import synthesize_speech

TERMS = {
    "dev": "Zentrix, Kwikpay, Velora, Norvanta, Brightwyre, Lumeo, Paxlo, FlexiSave, Orbiq, Tellaro, "
    "Qlarity, Myndra, Solvex Prime, Aerolyn, Cheq, Nuvexa, Hartwick Mutual, Zyppo, Kordia, "
    "SkyLynx, Bankr, Fennimore, Ovanta, Trustly Plus, Xandrel, Dynaflo, Karde, Ellipta, Monzara, "
    "Pryme",
    "test": "Vantiq, Klarvo, Syntrel, GloFiber, Ambrix, Nexora, Tymely, Corvane, Halvorsen Direct, Wexlo,"
    " Payzen, Ionara, Streamr, Bellavie, Quentro, Lyvo, Marlix Gold, Fynd, Optivo, Zelmont, "
    "AutoShyld, Kestra, Rovani, Billr, Thermiq, Calloway Energy, Juniva, Savr, Drayvon, Ecolyte",
}
SENTENCES = (
    "I am calling about my {} account.",
    "Can you tell me how much {} costs every month?",
    "{} charged me twice last week.",
    "Thank you for calling {}, how can I help?",
    "I would like to switch to {}.",
)


def synthesize_examples(terms: list[str]) -> list[tuple[str, Samples]]:
    sentences = cycle(SENTENCES)
    return [
        (term, simulate_telephone_channel(to_samples(synthesize_speech(voice, next(sentences).format(term)))))
        for term in terms
        for voice in ("ljspeech", "john")
    ]


def load_other_speech(data_directory: Path, split: str) -> list[Samples]:
    """Bank calls, whose words resemble several of the terms, and read books."""
    offset = int(split == "test")
    clips = load_harper_valley_dev(data_directory)[offset::2] + load_librispeech(data_directory)[offset::8]
    return [resample(clip.samples, TELEPHONE_RATE_HZ, SAMPLE_RATE) for clip in clips]


def find_terms(terms: list[str], text: str) -> set[str]:
    return {term for term in terms if re.search(rf"\b{term}\b", text, re.IGNORECASE)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=TERMS, default="test")
    arguments = parser.parse_args()
    terms = TERMS[arguments.split].split(", ")
    examples = synthesize_examples(terms)
    others = [("", samples) for samples in load_other_speech(arguments.data, arguments.split)]
    recognizer = load_recognizer(DEFAULT_WHISPER, "cpu")
    for vocabulary in None, Vocabulary(terms):
        start_time = time.process_time()
        results = recognizer.transcribe(
            [TranscriptionRequest(samples, vocabulary=vocabulary) for _, samples in examples + others]
        )
        pairs = [
            (term, find_terms(terms, result.text))
            for (term, _), result in zip(examples + others, results, strict=True)
        ]
        miss_count = sum(bool(term) and term not in found for term, found in pairs)
        print(
            f"{'with' if vocabulary else 'without'} the vocabulary: "
            f"{miss_count} of {len(examples)} terms missed, "
            f"{sum(len(found - {term}) for term, found in pairs)} inserted in {len(pairs)} utterances; "
            f"{time.process_time() - start_time:.1f} CPU seconds"
        )


if __name__ == "__main__":
    main()

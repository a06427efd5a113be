"""Rebuild tests/support/speech/: `python tools/voice_test_clips.py`."""

import json
from pathlib import Path

from synthetic_speech import SAMPLE_RATE, synthesize_speech, synthesize_with_espeak, write_audio_file

OUTPUT_DIRECTORY = Path(__file__).parent.parent / "tests" / "support" / "speech"

# name: voice, text, length_scale
CLIPS = {
    "sentence": ("ljspeech", "I was charged twice for the same order last week.", 1.0),
    "reply": ("john", "Let me look at your account and find out what happened.", 1.0),
    "thank-you": ("ljspeech", "Thank you.", 1.0),
    "no": ("john", "No.", 0.3),
    "letters": ("john", "K, B, B, T, T, Q, R, R, R, X, D, D.", 1.0),
    "card": (
        "ljspeech",
        "four one one one, one one one one, one one one one, one one one one, twelve, twenty nine.",
        1.15,
    ),
    "monologue": (
        "ljspeech",
        "I ordered a table in the spring and it came with a broken leg so I called the shop and they "
        "told me to send it back and then I waited at home all day for a driver who never came and "
        "nobody has written to me about the money since then",
        1.0,
    ),
    "brand": ("john", "I would like to cancel my Quorvia subscription today.", 1.0),
}
# name: eSpeak NG voice, text
FOREIGN_CLIPS = {
    "fr-complaint": ("fr-fr", "J'attends ma commande depuis trois semaines et personne ne me répond."),
    "de-complaint": ("de", "Ich warte seit drei Wochen auf meine Bestellung und niemand antwortet mir."),
    "it-complaint": ("it", "Aspetto il mio ordine da tre settimane e nessuno mi risponde."),
}

if __name__ == "__main__":
    clips = [
        (
            name,
            text,
            f"en_US-{voice}-medium",
            synthesize_speech(voice, text, length_scale=scale, max_pause_seconds=0.14),
        )
        for name, (voice, text, scale) in CLIPS.items()
    ]
    clips += [
        (name, text, f"espeak-ng {voice}", 0.7 * synthesize_with_espeak(voice, text, words_per_minute=150))
        for name, (voice, text) in FOREIGN_CLIPS.items()
    ]
    index = {}
    for name, text, voice, samples in clips:
        write_audio_file(OUTPUT_DIRECTORY / f"{name}.flac", samples[None], codec="flac")
        index[name] = {"text": text, "voice": voice, "seconds": len(samples) / SAMPLE_RATE}
    (OUTPUT_DIRECTORY / "index.json").write_text(json.dumps(index, indent=2, ensure_ascii=False) + "\n")

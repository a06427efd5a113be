"""The voice bundle's model card."""

from collections.abc import Sequence

from erc_stream.records.segments import SAMPLE_RATE
from erc_stream.training.model_card import USE_RESTRICTION, Table, format_markdown_table
from erc_stream.training.voice.crema_d import LABELS
from erc_stream.training.voice.datasets import SpeechClip
from erc_stream.training.voice.training_loop import VoiceRecipe

_SOURCES = {
    "CREMA-D": ("CREMA-D (Cao et al.): acted emotions, with its listeners' votes", "ODbL"),
    "LibriSpeech": ("LibriSpeech (Panayotov et al.): read books, labelled neutral", "CC BY 4.0"),
    "calls": ("The calls in the command below, labelled neutral", "their own"),
}
_CARD_TEMPLATE = """\
# Tone of voice

A speech emotion classifier. It outputs log-probabilities of: {labels}.

It is a small head on layers {layers} of the encoder of Whisper `{whisper}`, and works with no other. The
encoder is not in this directory, and has its own licence.

## Data

{data}

Each clip was augmented in {recipe.passes} passes: alternately with random reverberation, equalization, noise
and codecs, and with a clean channel, always at a random level.
Speakers whose number is 0 modulo 5 form the test split, and 1 modulo 5 the dev split. Neither is
trained on.

## Scores

On the test speakers and calls, as 8 kHz mu-law, through the serving path on `{device}`. One run, with seed
{recipe.seed}. The gold label is the acted emotion, and chance is 16.7. In a group of a few
speakers, individual differences outweigh those of sex or age.

{scores}

## Known failures

- Its emotional data is actors speaking twelve sentences of American English. Real anger is often quieter,
  and polite frustration may not be detected. It has not been scored on real emotional calls.
- Ordinary speech was labelled neutral without listening, so the model is biased toward neutral on speech
  unlike the actors', most of all for sadness, disgust and fear. A firm, flat voice can still be classified
  as anger.
- Children, strong accents, illness and speech disorders are not in its data. A hoarse, shaky or slow voice
  may be classified as emotional.
- An utterance gets one prediction, so a short outburst in a long one is diluted. Under 0.7 s there is none.
{use_restriction}
"""


def format_voice_card(
    recipe: VoiceRecipe,
    train_clips: Sequence[SpeechClip],
    scores: Table,
    *,
    whisper: str,
    device: str,
) -> str:
    """Return the Markdown body of the card.

    Args:
        recipe: The run's hyperparameters.
        train_clips: The training clips.
        scores: The result of `evaluate_voice_classifier`.
        whisper: The Whisper model's name.
        device: The device on which `scores` were measured.
    """
    dataset_rows = [["Set", "Licence", "Speakers", "Minutes"]]
    for source, description in _SOURCES.items():
        if source_clips := [clip for clip in train_clips if clip.source == source]:
            minutes = sum(len(clip.samples) for clip in source_clips) / SAMPLE_RATE / 60
            dataset_rows.append(
                [*description, str(len({clip.speaker for clip in source_clips})), f"{minutes:.0f}"]
            )
    return _CARD_TEMPLATE.format(
        labels=", ".join(LABELS),
        use_restriction=USE_RESTRICTION,
        layers=", ".join(map(str, recipe.layers)),
        recipe=recipe,
        data=format_markdown_table(dataset_rows),
        scores=format_markdown_table(scores),
        whisper=whisper,
        device=device,
    )

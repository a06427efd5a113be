"""The face bundle's model card."""

from erc_stream.training.face.ferplus import LABELS
from erc_stream.training.face.training_loop import FaceRecipe
from erc_stream.training.model_card import USE_RESTRICTION, Table, format_markdown_table

_CARD_TEMPLATE = """\
# Face

A facial expression classifier. It outputs
log-probabilities of: {labels}.

It is a convolutional network on 48 x 48 grayscale crops, trained from scratch. OpenCV detects the face. Its
detector is not in this directory, and has the Intel licence for OpenCV, a BSD-style one.

## Data

| Set | Licence |
| --- | --- |
| FER2013 (Goodfellow et al.): faces from a web image search | **Not stated** |
| FER+ (Barsoum et al.): ten people's votes on each of them | MIT |

**The images have no stated licence**, and nothing says that the people in them agreed. If that bars your use,
set `ERC_FACE_MODEL=off`, or set it to a bundle that `erc-stream train-face` made from faces of your own.

It was trained on {train_count:,} faces, with the vote distributions as soft labels. Another
{duplicate_count:,} were removed as duplicates or near duplicates of a dev or test face. Augmentation applied
random affine transforms, flips and lighting to all faces, and blur, noise, occlusion or JPEG compression
to some.

## Scores

On FER+'s crops, through the serving classifier on `{device}`. One run, with seed {recipe.seed}. Faces whose
most frequent vote is "unknown" or "not a face" are left out. A majority label has over half of the votes,
once single votes are dropped: that is the rule of FER+'s own scoring.

{scores}

## Known failures

- It was trained on still photographs, many of them posed. Speaking moves the mouth and brows, and may be
  classified as surprise, joy or anger. It has not been scored on real video calls.
- Disgust, contempt and fear are rare in its data, and are often missed. Mild sadness is often
  classified as neutral.
- FER+ records no sex, age or skin colour, so neither this model nor the detector has been scored by them.
  Expect both to work unequally, above all on dark skin in poor light.
- The detector misses faces that are small, turned, tilted or covered. A missed second face leaves the first
  attributed to the speaker, as is a portrait on the wall when nobody else is in view.
{use_restriction}
"""


def format_face_card(
    recipe: FaceRecipe, scores: Table, *, train_count: int, duplicate_count: int, device: str
) -> str:
    """Return the Markdown body of the card.

    Args:
        recipe: The run's hyperparameters.
        scores: The result of `evaluate_face_classifier`.
        train_count: The number of training faces.
        duplicate_count: The number of training faces removed as near duplicates.
        device: The device on which `scores` were measured.
    """
    return _CARD_TEMPLATE.format(
        labels=", ".join(LABELS),
        use_restriction=USE_RESTRICTION,
        recipe=recipe,
        train_count=train_count,
        duplicate_count=duplicate_count,
        scores=format_markdown_table(scores),
        device=device,
    )

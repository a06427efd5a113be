"""Near-duplicate detection. FER2013 repeats many photographs, resized, shifted or mirrored."""

import torch
from torch import Tensor
from torch.nn import functional

_MIN_DUPLICATE_CORRELATION = 0.96  # slightly lower pairs are mostly different people in the same pose
_BATCH_SIZE = 4096


def find_near_duplicates(faces: Tensor, reference_faces: Tensor) -> Tensor:
    """Return a mask of the `faces` [faces, height, width] that also occur in `reference_faces`."""
    references = torch.cat(
        [_compute_thumbnails(reference_faces), _compute_thumbnails(reference_faces.flip(-1))]
    )
    return torch.cat(
        [
            (_compute_thumbnails(batch) @ references.T).amax(dim=1) > _MIN_DUPLICATE_CORRELATION
            for batch in torch.split(faces, _BATCH_SIZE)
        ]
    )


def _compute_thumbnails(faces: Tensor) -> Tensor:
    """Return downsampled faces, normalized so that a dot product is their correlation."""
    pixels = functional.avg_pool2d(faces.float(), 4).flatten(1)
    return functional.normalize(pixels - pixels.mean(dim=1, keepdim=True))

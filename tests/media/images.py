"""Images for tests."""

from io import BytesIO

import numpy as np
from PIL import Image


def encode_image(image, image_format="JPEG", **options):
    data = BytesIO()
    image.save(data, image_format, **options)
    return data.getvalue()


def create_noise_image(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))
